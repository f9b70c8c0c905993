"""Creation of a competition directory."""
