"""Member selection, meta-learners, thresholds and post-processing, on NumPy arrays."""
