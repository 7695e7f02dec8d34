"""OML4Py's model classes."""

from oml_pg.compat.clustering import km
from oml_pg.compat.models import ai, dt, gbm, glm, nb, nn, random_machines, rf, svm
from oml_pg.compat.smoothing import esm
from oml_pg.core.methods import __getattr__ as __getattr__

__all__ = ["ai", "dt", "esm", "gbm", "glm", "km", "nb", "nn", "random_machines", "rf", "svm"]
