"""Feature sets and preprocessors."""
