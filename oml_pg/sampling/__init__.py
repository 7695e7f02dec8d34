"""Repeatable samples and folds, read in shards into a NumPy matrix."""
