"""The details of a clustering, in the columns' own units."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.kmeans import Clustering
from oml_pg.algorithms.space import Settings
from oml_pg.compat.details.tables import Tables, table
from oml_pg.dataset import LARGEST_INPUT, Floats
from oml_pg.explain.terms import level_name
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import MOMENTS

BINS = 10
_MIN_SUPPORT = 0.1
_MAX_HISTOGRAMS = 5000
_RULE_SHARE = 0.9
_CENTROIDS = ("CLUSTER_ID", "ATTRIBUTE_NAME", "MEAN", "MODE_VALUE", "VARIANCE")
_HISTOGRAMS = ("cluster.id", "variable", "bin.id", "lower.bound", "upper.bound", "label", "count")
_RULES = ("cluster.id", "lhs.var", "lhs.var.support", "lhs.var.conf", "predicate")


def cluster_tables(
    features: Sequence[Feature], x: Floats, found: Clustering, settings: Settings
) -> Tables:
    bins, least = settings.get("bins", BINS), settings.get("min_support", _MIN_SUPPORT)
    sizes = np.bincount(found.labels)
    ids = np.arange(1, len(sizes) + 1)
    members = np.split(np.argsort(found.labels, kind="stable"), sizes.cumsum()[:-1])
    has_histograms = len(ids) * len(features) <= _MAX_HISTOGRAMS
    centroids, histograms, rules = [], [], []
    for feature, column in zip(features, x.T, strict=True):
        known = _known(column)
        edges = np.linspace(known.min(), known.max(), bins + 1) if len(known) else known
        for number, rows in enumerate(members, 1):
            values, key = _known(column[rows]), (number, feature.column)
            centroids.append((*key, *_centroid(feature, values)))
            if has_histograms and len(values):
                histograms += [(*key, *one) for one in _histogram(feature, values, edges)]
                if len(values) >= least * len(rows):
                    support, predicate = _rule(feature, values)
                    rules.append((*key, support, support / len(rows), predicate))
    none = np.full(len(ids), np.nan)
    tables = {
        "clusters": pd.DataFrame(
            {
                "CLUSTER_ID": ids,
                "ROW_CNT": sizes,
                "PARENT_CLUSTER_ID": none,
                "TREE_LEVEL": 1,
                "DISPERSION": np.bincount(found.labels, found.squared_distances) / sizes,
            }
        ),
        "taxonomy": pd.DataFrame({"PARENT_CLUSTER_ID": ids, "CHILD_CLUSTER_ID": none}),
        "centroids": _by_cluster(_CENTROIDS, centroids).astype({"MODE_VALUE": "string"}),
        "silhouettes": table(("NUM_CLUSTERS", "SILHOUETTE"), sorted(found.silhouettes.items())),
    }
    if has_histograms:
        tables["cluster_hists"] = _by_cluster(_HISTOGRAMS, histograms)
        tables["rules"] = _by_cluster(_RULES, rules)
    return tables


def wide_centroids(centroids: pd.DataFrame, features: Sequence[Feature]) -> pd.DataFrame:
    """A row for each cluster, and a column for each of the table's."""
    columns = {}
    for feature in features:
        own = centroids[centroids["ATTRIBUTE_NAME"] == feature.column].set_index("CLUSTER_ID")
        values: Any = own["MEAN" if feature.levels is None else "MODE_VALUE"]
        if feature.kind in MOMENTS:
            values = pd.to_datetime(
                values.round(), unit="s", utc=feature.type.name == "timestamptz"
            )
        columns[feature.column] = values
    return pd.DataFrame(columns)


def _by_cluster(columns: Sequence[str], rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return table(columns, sorted(rows, key=lambda row: row[0]))


def _known(values: Floats) -> Floats:
    return values[np.abs(values) <= LARGEST_INPUT]


def _levels(feature: Feature, codes: Floats) -> list[tuple[str, int]]:
    """With their counts, the commonest first."""
    counts = np.bincount(codes.astype(np.intp))
    order = np.argsort(-counts, kind="stable")
    return [(level_name(feature, n), int(counts[n])) for n in order if counts[n]]


def _centroid(feature: Feature, values: Floats) -> tuple[float, str | None, float]:
    if not len(values):
        return np.nan, None, np.nan
    if feature.levels is not None:
        return np.nan, _levels(feature, values)[0][0], np.nan
    return values.mean(), None, values.var(ddof=1) if len(values) > 1 else 0.0


def _shown(feature: Feature, value: float) -> str:
    if feature.kind in MOMENTS:
        return str(np.datetime64(round(value), "s"))
    return f"{value:.10g}"


def _histogram(feature: Feature, values: Floats, edges: Floats) -> Iterator[tuple[Any, ...]]:
    if feature.levels is not None:
        for number, (level, count) in enumerate(_levels(feature, values)[: len(edges) - 1], 1):
            yield number, np.nan, np.nan, level, count
        return
    for number, count in enumerate(np.histogram(values, edges)[0].tolist(), 1):
        low, high = edges[number - 1 : number + 1]
        yield number, low, high, f"{_shown(feature, low)}:{_shown(feature, high)}", count


def _rule(feature: Feature, values: Floats) -> tuple[int, str]:
    """A condition that most of a cluster's values meet, and how many do."""
    if feature.levels is not None:
        levels, counts = zip(*_levels(feature, values)[:BINS], strict=True)
        size = int(np.searchsorted(np.cumsum(counts), _RULE_SHARE * len(values))) + 1
        return sum(counts[:size]), f"{feature.column} in {list(levels[:size])}"
    tail = (1 - _RULE_SHARE) / 2
    low = np.quantile(values, tail, method="lower")
    high = np.quantile(values, 1 - tail, method="higher")
    support = int(((low <= values) & (values <= high)).sum())
    return support, f"{_shown(feature, low)} <= {feature.column} <= {_shown(feature, high)}"
