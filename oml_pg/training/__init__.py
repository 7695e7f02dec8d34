"""The way from a frame to a saved version, shared by every interface."""
