"""Gradient boosting. Each library is imported only by the process that fits it."""
