"""The models of the `neural` extra. Only their fits and predictions import PyTorch."""
