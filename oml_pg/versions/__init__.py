"""Saving a version, deciding whether to deploy it, and moving it as a file."""
