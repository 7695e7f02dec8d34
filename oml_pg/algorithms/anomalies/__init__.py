"""Detectors of unusual rows, which need no target."""
