"""The fit task, the scheduler and the executors."""
