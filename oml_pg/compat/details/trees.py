"""The nodes of a tree, and the importance of the columns of any trees."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from oml_pg.compat.details.tables import Tables, Trained, table
from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.db.quoting import literal
from oml_pg.explain.terms import Term, level_name, nodes_of, terms_of
from oml_pg.metrics.table import decide
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.trees import Trees

_MAX_ROUTED, _MIN_ROUTED_ROWS = 500_000, 500
_MAX_LISTED_LEVELS = 30
_NODE_COLUMNS = (
    "parent",
    "node.id",
    "row.count",
    "prediction",
    "split",
    "surrogate",
    "full.splits",
)


def _goes_left(trees: Trees, splits: Integers | int, values: Floats) -> Integers:
    left = np.where(np.isnan(values), trees.missing_left[splits], values <= trees.threshold[splits])
    return np.asarray(left)


def importance(trained: Trained) -> Tables:
    """Each feature's share of the variance that the splits put into the trees' outputs."""
    features, ensembles = trained.predictor.features, nodes_of(trained.predictor, Trees)
    n_trees = sum(len(trees.roots) for _, trees in ensembles)
    rows = trained.rows[: max(_MIN_ROUTED_ROWS, _MAX_ROUTED // max(1, n_trees))]
    gains = np.zeros(len(features))
    for node, trees in ensembles:
        places = np.array([term.place for term in terms_of(node.inputs, features)])
        np.add.at(
            gains, places[trees.column], _gains(trees, evaluate(node.inputs, rows.x), rows.weight)
        )
    shares = gains / (gains.sum() or 1)
    ranked = [(features[n].column, features[n].part, shares[n]) for n in np.argsort(-shares)]
    columns = ("ATTRIBUTE_NAME", "ATTRIBUTE_SUBNAME", "ATTRIBUTE_IMPORTANCE")
    return {"importance": table(columns, ranked)}


def _gains(trees: Trees, x: Floats, weight: Floats) -> Floats:
    row, at = np.tile(np.arange(len(x)), len(trees.roots)), np.repeat(trees.roots, len(x))
    while len(moving := np.flatnonzero(at < trees.n_splits)):
        splits = at[moving]
        left = _goes_left(trees, splits, x[row[moving], trees.column[splits]])
        at[moving] = trees.children[splits, 1 - left]
    sizes = np.bincount(at, weight[row], trees.n_splits + len(trees.values))
    sums = np.pad(trees.values, [(trees.n_splits, 0), (0, 0)]) * sizes[:, None]
    for splits in reversed(list(trees.levels())):
        sizes[splits] = sizes[trees.children[splits]].sum(axis=1)
        sums[splits] = sums[trees.children[splits]].sum(axis=1)
    squares = (sums**2).sum(axis=1) / np.where(sizes > 0, sizes, 1)
    return np.asarray((squares[trees.children].sum(axis=1) - squares[: trees.n_splits]).clip(0))


def nodes(trained: Trained) -> Tables:
    """Nodes are numbered from the root down, the left side first."""
    predictor, rows, target = trained.predictor, trained.rows, trained.predictor.target
    if not (ensembles := nodes_of(predictor, Trees)):
        return {}
    outputs = evaluate(predictor.graph, rows.x)
    described, counted = [], []
    for number, (parent, members, path) in enumerate(_walk(trained, *ensembles[0])):
        mean = np.average(outputs[members], axis=0, weights=rows.weight[members])
        prediction = float(mean[0])
        if target.task.has_classes:
            (chosen,) = decide(mean[None], predictor.threshold, predictor.costs)
            prediction = target.label(target.classes[chosen])
            pairs = zip(*np.unique(rows.y[members], return_counts=True), strict=True)
            counted += [(number, target.label(target.classes[int(y)]), n) for y, n in pairs]
        split, splits = (path[-1], " AND ".join(f"({s})" for s in path)) if path else (None, None)
        described.append((parent, number, len(members), prediction, split, None, splits))
    found = {"nodes": table(_NODE_COLUMNS, described).astype({"parent": pd.Int64Dtype()})}
    if counted:
        found["distributions"] = table(["NODE_ID", "TARGET_VALUE", "TARGET_COUNT"], counted)
    return found


def _walk(
    trained: Trained, node: Node, trees: Trees
) -> Iterator[tuple[int | None, Integers, list[str]]]:
    """Each node that rows reach: its parent's number, those rows, and the conditions so far."""
    given = trained.rows.x
    x, terms = evaluate(node.inputs, given), terms_of(node.inputs, trained.predictor.features)
    waiting: list[tuple[int, int | None, Integers, list[str]]]
    waiting, number = [(int(trees.roots[0]), None, np.arange(len(x)), [])], 0
    while waiting:
        at, parent, members, path = waiting.pop()
        yield parent, members, path
        if at < trees.n_splits:
            term = terms[trees.column[at]]
            left = _goes_left(trees, at, x[members, trees.column[at]])
            for side, sign in [(1, ">"), (0, "<=")]:
                if len(part := members[left != side]):
                    condition = _condition(term, sign, trees.threshold[at], given[part, term.place])
                    waiting.append((trees.children[at, side], number, part, [*path, condition]))
        number += 1


def _condition(term: Term, sign: str, threshold: float, values: Floats) -> str:
    """`values` are the feature's in the rows that meet the condition."""
    name, is_known = term.feature.name, np.abs(values) <= LARGEST_INPUT
    if not is_known.any():
        return f"{name} IS NULL"
    if term.feature.levels is not None:
        levels = [literal(level_name(term.feature, code)) for code in np.unique(values[is_known])]
        more = ", ..." if len(levels) > _MAX_LISTED_LEVELS else ""
        known = f"{name} IN ({', '.join(levels[:_MAX_LISTED_LEVELS])}{more})"
    elif threshold >= LARGEST_INPUT:
        known = f"{name} IS NOT NULL"
    else:
        known = f"{name} {sign} {threshold:.7g}"
    return known if is_known.all() else f"{known} OR {name} IS NULL"
