"""Generates the SQL that scores with a model."""
