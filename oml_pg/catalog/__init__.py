"""Reads and writes of the `oml` schema."""
