"""Fitting routines that several algorithms share."""
