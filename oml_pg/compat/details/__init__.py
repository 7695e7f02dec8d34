"""The tables that describe a fitted model, read from its graph and its training rows."""
