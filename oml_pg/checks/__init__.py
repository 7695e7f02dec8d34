"""Checks on the training rows: leakage, duplicates and jumps in the labels."""
