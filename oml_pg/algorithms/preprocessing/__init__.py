"""The steps that come before a model."""
