"""Model specifications and the built-in estimators."""
