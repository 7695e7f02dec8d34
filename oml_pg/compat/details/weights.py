"""The weights of a linear SVM and of a network, and the coefficients of a GLM with their tests."""

import numpy as np
import pandas as pd

from oml_pg.compat.details.tables import ATTRIBUTE, Tables, Trained, table
from oml_pg.compat.inputs import place_of_class
from oml_pg.compat.settings import find_setting
from oml_pg.explain import coefficients
from oml_pg.explain.terms import Term, linear_part, nodes_of, output_classes, terms_of, to_own_units
from oml_pg.model.operators import Affine, Link
from oml_pg.scoring.predictor import Predictor


def _attribute(term: Term | None) -> tuple[str | None, ...]:
    return (term.feature.column, term.feature.part, term.value) if term else (None,) * 3


def _has_every_class(predictor: Predictor) -> bool:
    """Otherwise a last step spreads the outputs over more classes than the weights have."""
    return not predictor.target.task.has_classes or isinstance(predictor.graph.operator, Link)


def margin_tables(predictor: Predictor) -> Tables:
    if not _has_every_class(predictor):
        return {}
    _, terms, weights = linear_part(predictor)
    rows = [
        (label, *_attribute(term), weight)
        for label, own in zip(
            output_classes(predictor), (to_own_units(terms) @ weights).T, strict=True
        )
        for term, weight in zip([None, *terms], own, strict=True)
    ]
    return {"coef": table(["TARGET_VALUE", *ATTRIBUTE, "COEF"], rows)}


def network_tables(predictor: Predictor) -> Tables:
    if not _has_every_class(predictor):
        return {}
    # A regression's last step only restores the target's unit.
    layers = nodes_of(predictor, Affine)[: None if predictor.target.task.has_classes else -1]
    inputs, labels = terms_of(layers[0][0].inputs, predictor.features), output_classes(predictor)
    activations = find_setting("nn", "activation").values
    topology = []
    for number, (node, layer) in enumerate(layers[1:]):
        link = node.inputs[0].operator
        function = link.function if isinstance(link, Link) else "linear"
        topology.append((number, len(layer.weights), activations.show(function)))
    rows = [
        (
            number,
            source - 1 if source else None,
            end,
            *_attribute(inputs[source - 1] if source and not number else None),
            labels[end] if number == len(layers) - 1 else None,
            weight,
        )
        for number, (_, layer) in enumerate(layers)
        for (source, end), weight in np.ndenumerate(np.vstack([layer.bias, layer.weights]))
    ]
    weights = table(["LAYER", "IDX_FROM", "IDX_TO", *ATTRIBUTE, "TARGET_VALUE", "WEIGHT"], rows)
    return {
        "topology": table(["HIDDEN_LAYER_ID", "NUM_NODE", "ACTIVATION_FUNCTION"], topology),
        "weights": weights.astype({"IDX_FROM": pd.Int64Dtype()}),
    }


def glm_tables(trained: Trained) -> Tables:
    predictor, rows, settings = trained.predictor, trained.rows, trained.settings
    target, reference = predictor.target, int(np.argmax(trained.prepared.stats.class_rows))
    if target.task.has_classes:
        if len(np.unique(rows.y)) < len(target.classes):
            return {}  # The model's own outputs are fewer than the target's classes.
        if "reference_class" in settings:
            reference = place_of_class(target, settings["reference_class"])
    coef, details = coefficients.measure(predictor, rows, reference, settings.get("penalty"))
    return {"coef": coef, "fit_details": table(["name", "value"], sorted(details.items()))}
