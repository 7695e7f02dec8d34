"""Four cheap detectors as one graph, which gives the share of training rows that are less unusual.

The weights and sizes were chosen on the tables that `benchmarks/anomalies.py` marks as such.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oml_pg.algorithms.anomalies.columns import RARE, Reading, encode, knots_for, tail_rarity
from oml_pg.algorithms.anomalies.isolation import isolation_graph
from oml_pg.algorithms.anomalies.ranks import rank_curve
from oml_pg.dataset import Floats
from oml_pg.model.agreement import require_agreement
from oml_pg.model.graph import Node, chain, evaluate
from oml_pg.model.operators import Affine, Features, Link, Select, Standardize
from oml_pg.model.pivots import Nearest
from oml_pg.model.transforms import Curves

PIPELINE = "ensemble(isolation forest, densities and tails, nearest points, Mahalanobis distance)"

_FOREST, _DENSITIES, _NEAREST, _MAHALANOBIS = 0.7, 1.4, 2.8, 0.3
_RARITY, _RARITY_IN_ALL = 0.5, 3.0
_TREES, _ROWS_A_TREE = 50, 256
_GROUPS, _POINTS_A_GROUP = 5, 64
_ROWS_A_POINT = 8
_INNER_SHARE = 0.85
_MOST_AXES, _MOST_WEIGHTS = 48, 8000
_RIDGE = 0.03
_FITTED_ROWS, _FITTED_CELLS = 20_000, 2_000_000


@dataclass(frozen=True)
class Detector:
    graph: Node
    scores: Floats
    """Of the training rows."""
    agreement: float | None
    """The mean rank correlation of two detectors."""


def fit_detector(x: Floats, readings: Sequence[Reading], seed: int, size: float = 1) -> Detector:
    """`x` is in random order. A `size` below 1 makes a model that is cheaper to score."""
    from threadpoolctl import threadpool_limits

    features = Node(Features(x.shape[1]))
    x = features.operator.apply(x)
    encoded = encode(features, x, readings)
    parts = tuple(node for one in encoded for node in one.measures)
    sums = Node(Affine(np.tile(np.eye(2), (len(parts), 1)), np.zeros(2)), parts)
    members = {_column(sums, 0): _DENSITIES}
    rarities = [_column(sums, 1)]
    few = x[: min(_FITTED_ROWS, max(2000, _FITTED_CELLS // x.shape[1]))]
    # On one thread the sums keep one order, so the model does not depend on the machine's cores.
    with threadpool_limits(1):
        if coordinates := {node: f for one in encoded for node, f in one.coordinates.items()}:
            for_trees = tuple(node for one in encoded for node in one.for_trees)
            axes, mahalanobis = _principal_axes(coordinates, few, size)
            members[_forest(for_trees, few, seed, size)] = _FOREST
            members[_nearest_points(axes, few, seed, size)] = _NEAREST
            members[mahalanobis] = _MAHALANOBIS
            places = np.sort(evaluate(mahalanobis, few)[:, 0])
            knots = knots_for(places)
            rarities.append(mahalanobis.then(Curves(0, knots, tail_rarity(knots, places)[:, None])))
        found = evaluate(list(members), few)
        odds = _odds(members, found)
        # Among many features, most rows have some value that is a little rare.
        weight = min(_RARITY, _RARITY_IN_ALL / len(readings))
        weights = np.array([[1.0], *[[weight]] * len(rarities)])
        measure = chain((odds, *rarities), [Affine(weights, np.zeros(1)), Link("log1p")])
        measures = evaluate(measure, x)
    ranks = rank_curve(measures[:, 0], unit=1.0)
    return Detector(measure.then(ranks), ranks.apply(measures)[:, 0], _agreement(found))


def _column(node: Node, place: int) -> Node:
    return node.then(Select(np.array([place])))


def _agreement(found: Floats) -> float | None:
    ranks = pd.DataFrame(found[:, found.std(axis=0) > 1e-6]).corr("spearman").to_numpy()
    return float(ranks[np.triu_indices_from(ranks, 1)].mean()) if len(ranks) > 1 else None


def _odds(members: dict[Node, float], found: Floats) -> Node:
    """Their weighted sum, on the scale of a rarity: 1 at the median, and 100 at the top 1%."""
    spreads = found.std(axis=0)
    weights = np.array([*members.values()]) / np.where(spreads > 1e-6, spreads, np.inf)
    middle, edge = np.quantile(found @ weights, [0.5, 1 - RARE])
    slope = -np.log(RARE) / max(edge - middle, 1)
    summing = Affine(slope * weights[:, None], np.array([-slope * middle]))
    return chain(tuple(members), [summing, Link("exp")])


def _forest(inputs: tuple[Node, ...], x: Floats, seed: int, size: float) -> Node:
    from sklearn.ensemble import IsolationForest

    # A tree finds its own rows less unusual than new ones, so none takes more than half.
    n_rows = min(_ROWS_A_TREE, max(2, len(x) // 2))
    forest = IsolationForest(
        n_estimators=max(10, round(_TREES * size)), max_samples=n_rows, random_state=seed
    )
    given = evaluate(inputs, x)
    graph = isolation_graph(forest.fit(given), inputs)
    own = -forest.score_samples(given[:100])[:, None]
    require_agreement(evaluate(graph, x[:100]), own, "The arrays and the library")
    return graph


def _principal_axes(coordinates: dict[Node, float], x: Floats, size: float) -> tuple[Node, Node]:
    """A row's place on the leading axes, and the asinh of its squared Mahalanobis distance."""
    inputs = tuple(coordinates)
    factors = np.repeat([*coordinates.values()], [node.width for node in inputs])
    points = evaluate(inputs, x) * factors
    width, center = points.shape[1], points.mean(axis=0)
    variances, directions = np.linalg.eigh((points - center).T @ (points - center) / len(points))
    n_axes = min(width, max(4, int(size * min(_MOST_AXES, _MOST_WEIGHTS / width))))
    variances, leading = variances[::-1].clip(0), directions[:, ::-1][:, :n_axes]
    # Tiny weights are rounding errors, on which SQL would underflow.
    leading = np.where(np.abs(leading) > 1e-12, leading, 0)
    axes = Node(Affine(factors[:, None] * leading, -center @ leading), inputs)
    ridge = _RIDGE * variances.mean() + 1e-6
    weights, parts = 1 / (variances[:n_axes] + ridge), [axes]
    if n_axes < width:  # What those axes leave of a row counts as one round spread.
        rest = 1 / (variances[n_axes:].mean() + ridge)
        weights = np.append(weights - rest, np.full(width, rest))
        parts.append(Node(Standardize(center / factors, factors), inputs))
    squared = Affine(weights[:, None] / width, np.zeros(1))
    return axes, chain(tuple(parts), [Link("square"), squared, Link("asinh")])


def _nearest_points(axes: Node, x: Floats, seed: int, size: float) -> Node:
    """The mean logarithm of the squared distance to the nearest point of each of several groups.

    The points come from the denser rows, or a cluster of anomalies would vouch for its own.
    """
    from scipy.spatial.distance import cdist

    random, rows = np.random.default_rng(seed), evaluate(axes, x[:2000])
    shape = max(2, round(_GROUPS * size)), int(np.clip(len(rows) // 8, 1, _POINTS_A_GROUP))
    n_averaged = int(np.clip(len(rows) // 20, 2, _ROWS_A_POINT))

    def drawn(among: Floats, shape: tuple[int, int]) -> Nearest:
        """Each point is the mean of a row's neighbours, so that no row is at a distance of 0."""
        chosen = among[random.integers(len(among), size=shape[0] * shape[1])]
        near = cdist(chosen, rows, "sqeuclidean").argsort(axis=1, kind="stable")
        return Nearest(rows[near[:, 1 : n_averaged + 1]].mean(axis=1), shape[1])

    first = np.log1p(drawn(rows, (32, min(8, shape[1]))).apply(rows)).mean(axis=1)
    nearest = drawn(rows[first <= np.quantile(first, _INNER_SHARE)], shape)
    usual = max(float(nearest.apply(rows).mean()), 1e-3)
    scaling = Affine(np.eye(shape[0]) * 4 / usual, np.zeros(shape[0]))
    mean = Affine(np.full((shape[0], 1), 1 / shape[0]), np.zeros(1))
    return axes.then(nearest, scaling, Link("log1p"), mean)
