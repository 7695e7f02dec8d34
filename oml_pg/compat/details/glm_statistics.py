"""The tables of `oml.glm`: its coefficients with their tests, and the statistics of its fit."""

import numpy as np

from oml_pg.compat.details.tables import Evidence, Tables, table
from oml_pg.compat.weights import place_of_class
from oml_pg.explain import coefficients


def tables(evidence: Evidence) -> Tables:
    if not evidence.has_every_class:
        return {}
    predictor, settings = evidence.predictor, evidence.settings
    reference = int(np.argmax(evidence.prepared.stats.class_rows))
    if predictor.target.classes and "reference_class" in settings:
        reference = place_of_class(predictor.target, settings["reference_class"])
    fitted = coefficients.Evidence(predictor, evidence.rows, reference, settings.get("penalty"))
    coef, details = coefficients.measure(fitted)
    return {"coef": coef, "fit_details": table(["name", "value"], sorted(details.items()))}
