"""The text that the front ends print."""
