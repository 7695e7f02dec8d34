"""Details that are counts and statistics of the training rows."""

import numpy as np

from oml_pg.compat.details.tables import ATTRIBUTE, Tables, Trained, table
from oml_pg.explain.terms import level_name, nodes_of
from oml_pg.features.expressions import Feature
from oml_pg.model.graph import evaluate
from oml_pg.model.operators import Bin, Lookup, Operator, table_rows

_MAX_VALUES = 100
_TARGET = ("TARGET_NAME", "TARGET_VALUE")


def bayes_tables(trained: Trained) -> Tables:
    """Shares as counted, before smoothing and calibration, for each feature's commonest values."""
    predictor, rows = trained.predictor, trained.rows
    target, y = predictor.target, rows.y.astype(np.intp)
    labels = [(target.column, target.label(text)) for text in target.classes]
    totals, sizes = np.bincount(y, rows.weight), np.bincount(y)
    priors = [(*labels[n], totals[n] / totals.sum(), sizes[n]) for n in np.flatnonzero(sizes)]
    conditionals = []
    for feature, (node, lookup) in zip(
        predictor.features, nodes_of(predictor, Lookup), strict=False
    ):
        codes = table_rows(evaluate(node.inputs, rows.x)[:, 0], len(lookup.table))
        shown = np.isin(codes, np.argsort(-np.bincount(codes), kind="stable")[:_MAX_VALUES])
        cells = (codes * len(totals) + y)[shown]
        counts, weights = np.bincount(cells), np.bincount(cells, rows.weight[shown])
        for cell in np.flatnonzero(counts):
            code, place = divmod(int(cell), len(totals))
            value = _value_name(feature, node.inputs[0].operator, code)
            share = weights[cell] / totals[place]
            conditionals.append(
                (*labels[place], feature.column, feature.part, value, share, counts[cell])
            )
    return {
        "priors": table([*_TARGET, "PRIOR_PROBABILITY", "COUNT"], priors),
        "conditionals": table(
            [*_TARGET, *ATTRIBUTE, "CONDITIONAL_PROBABILITY", "COUNT"], conditionals
        ),
    }


def _value_name(feature: Feature, coder: Operator, code: int) -> str:
    if not isinstance(coder, Bin):
        return level_name(feature, code)
    ends = [-np.inf, *coder.edges, np.inf]
    return f"[{ends[code]:.10g}, {ends[code + 1]:.10g})" if code < len(ends) - 1 else "(null)"


def associations(trained: Trained) -> Tables:
    """Each column's importance is that of its best feature. One that was left out has none."""
    prepared = trained.prepared
    shares = prepared.meta_features.associations
    found = {
        column: max(shares[place] for place in places)
        for column, places in prepared.selection.features_by_column.items()
    }
    case_id = prepared.plan.case if prepared.plan.has_case_id else ()
    found |= {column: 0.0 for column in prepared.selection.left_out if column not in case_id}
    ranked = table(["variable", "importance"], sorted(found.items(), key=lambda pair: -pair[1]))
    ranks = ranked["importance"].rank(method="dense", ascending=False).astype(int)
    return {"importance": ranked.assign(rank=ranks)}
