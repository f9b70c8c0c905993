"""The implementations of the commands. They return typed results and print nothing."""
