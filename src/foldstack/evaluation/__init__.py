"""Metrics, standard errors and comparisons."""
