"""Connections, the private local cluster, and installing the catalog."""
