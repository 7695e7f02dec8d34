"""OML4Py's explanations."""

from oml_pg.compat.explanation import GlobalFeatureImportance

__all__ = ["GlobalFeatureImportance"]
