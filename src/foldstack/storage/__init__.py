"""Cache keys, artifacts and records under the output directory."""
