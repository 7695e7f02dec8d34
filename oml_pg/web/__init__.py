"""The web interface: pages over the public API."""
