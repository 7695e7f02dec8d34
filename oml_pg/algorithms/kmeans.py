"""k-means over numbers and categories, fitted by scikit-learn."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Floats, Integers, without_rare_values
from oml_pg.errors import DataError
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Features, Link, Lookup, Select, Standardize, table_rows
from oml_pg.model.pivots import Distances

MAX_INDICATORS = 50
MOST_CHOSEN = 15
JUDGED_ROWS = 2000
_SILHOUETTE_TIE = 0.01
_STARTS, _CELLS_FOR_STARTS = 10, 2_000_000


@dataclass(frozen=True)
class Clustering:
    graph: Node
    """Gives each cluster's probability, as a classifier would. The largest cluster is first."""
    library_outputs: Floats
    """For the probe rows, from scikit-learn's own distances."""
    labels: Integers
    squared_distances: Floats
    """From each row to its centroid."""
    silhouettes: dict[int, float]
    """By each number of clusters that was tried."""


def cluster(
    x: Floats, n_codes: Sequence[int], is_scaled: Sequence[bool], settings: Settings, probes: Floats
) -> Clustering:
    """`x` is in random order. Its graph's `Distances` has one input for each feature."""
    from scipy.special import softmax
    from threadpoolctl import threadpool_limits

    features = Node(Features(x.shape[1]))
    inputs = tuple(
        _encoded(features, place, column, n_codes[place], is_scaled[place])
        for place, column in enumerate(features.operator.apply(x).T)
    )
    points = evaluate(inputs, x)
    if not np.ptp(points, axis=0).any():
        raise DataError(
            "All rows are alike, so there is nothing to cluster. Add columns that vary."
        )
    # On one thread the sums keep one order, so the clusters do not depend on the machine's cores.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of fewer distinct rows than clusters.
        tried = {} if "n_clusters" in settings else _silhouettes(points[:JUDGED_ROWS], settings)
        best = max(tried.values(), default=0) - _SILHOUETTE_TIE
        count = settings.get("n_clusters") or min(n for n in tried if tried[n] >= best)
        fitted = _k_means(points, count, settings)
        sizes = np.bincount(fitted.labels_)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        centroids, labels = fitted.cluster_centers_[order], np.zeros(len(sizes), np.intp)
        labels[order] = np.arange(len(order))
        labels = labels[fitted.labels_]
        tried[len(order)] = _silhouette(points[:JUDGED_ROWS], labels[:JUDGED_ROWS])

    squared = np.square(points - centroids[labels]).sum(axis=1)
    # The probabilities of equal, round Gaussians with the clusters' pooled variance.
    variance = max(squared.mean(), 1e-4 * points.var(axis=0).sum()) / x.shape[1]
    logits = -np.eye(len(order)) / (2 * variance)
    library = softmax(fitted.transform(evaluate(inputs, probes))[:, order] ** 2 @ logits, axis=1)
    link = "softmax"
    if len(order) == 2:
        logits, library, link = logits[:, 1:] - logits[:, :1], library[:, 1:], "sigmoid"
    scores = Affine(logits, np.zeros(logits.shape[1]))
    graph = Node(Distances(centroids), inputs).then(scores, Link(link))
    return Clustering(graph, library, labels, squared, tried)


def _encoded(features: Node, place: int, column: Floats, n_codes: int, is_scaled: bool) -> Node:
    """Two levels are as far apart as one standard deviation. A missing value sits at the mean."""
    known = column[~np.isnan(column)]
    if n_codes:
        counts = np.bincount(table_rows(known, n_codes), minlength=n_codes)
        shown = np.argsort(-counts, kind="stable")[: max(1, int(np.count_nonzero(counts)))]
        table = (np.arange(n_codes)[:, None] == shown[:MAX_INDICATORS]) * 0.5**0.5
        mean = counts @ table / max(1, len(known))
        return features.then(Lookup(place, np.vstack([table, mean])))
    known = without_rare_values(known)
    center, spread = (known.mean(), known.std()) if len(known) else (0.0, 0.0)
    varies = spread > 1e-100 and np.ptp(known) > 0
    # Subtracting a centre of some size absorbs the tiny values on which SQL would underflow.
    center = center if abs(center) > spread * 1e-9 else spread * 1e-9
    factor = (1 / spread if is_scaled else 1.0) if varies else 0.0
    scaler = Standardize(np.array([center]), np.array([factor]))
    return features.then(Select(np.array([place])), scaler)


def _k_means(points: Floats, count: int, settings: Settings) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(
        min(count, len(points)),
        n_init=int(np.clip(_STARTS * _CELLS_FOR_STARTS / (points.size * count), 1, _STARTS)),
        max_iter=settings.get("iterations", 300),
        tol=settings.get("tolerance", 1e-6),
        random_state=settings.get("seed", 0),
    ).fit(points)


def _silhouettes(points: Floats, settings: Settings) -> dict[int, float]:
    most = np.clip(min(len(np.unique(points, axis=0)), len(points) // 2), 2, MOST_CHOSEN)
    return {
        count: _silhouette(points, _k_means(points, count, settings).labels_)
        for count in range(2, most + 1)
    }


def _silhouette(points: Floats, labels: Integers) -> float:
    """0 where it is undefined: with one cluster, or one for each row."""
    from sklearn.metrics import silhouette_score

    is_defined = 1 < len(np.unique(labels)) < len(points)
    return float(silhouette_score(points, labels)) if is_defined else 0.0
