"""OML4Py's model classes."""

from oml_pg.compat.models import ai, dt, gbm, glm, km, nb, nn, rf, svm, xgb

__all__ = ["ai", "dt", "gbm", "glm", "km", "nb", "nn", "rf", "svm", "xgb"]
