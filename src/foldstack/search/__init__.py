"""Optuna studies and training budgets."""
