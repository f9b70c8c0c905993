"""Readers, the schema, the target, the splits and the submission format."""
