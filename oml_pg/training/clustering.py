"""Clusters a frame's rows, and stores the result. The clusters' labels are 1, 2, ..."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from oml_pg.algorithms.kmeans import JUDGED_ROWS, MAX_INDICATORS, MOST_CHOSEN, Clustering, cluster
from oml_pg.algorithms.space import Settings
from oml_pg.catalog.versions import Version
from oml_pg.dataset import Floats
from oml_pg.errors import DataError
from oml_pg.features.expressions import Feature
from oml_pg.features.selection import Selection, is_named_like_an_id
from oml_pg.features.target import Target
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import INT4, Kind
from oml_pg.options import TrainOptions
from oml_pg.scoring.predictor import Predictor
from oml_pg.task import CLUSTERING
from oml_pg.training.source import Source, open_source
from oml_pg.training.summary import Fit, Scores, version_without_search
from oml_pg.versions.save import save_in_own_run

CLUSTER_ID = "CLUSTER_ID"
MAX_CELLS = 12_000_000
MAX_CENTROID_VALUES = 100_000
_MAX_ROWS = 1_000_000
_PROBES = 32

Describe = Callable[[list[Feature], Floats, Clustering], Any]


def fit_clusters(
    frame: Proxy, options: TrainOptions, settings: Settings, describe: Describe
) -> Version:
    """`describe` gets the features, their rows and the clusters, and gives the class's record."""
    with open_source(*plan_of(frame), options) as opened:
        source = opened.planned()
        selection = _select(source)
        features = selection.features
        width = sum(min(feature.n_codes, MAX_INDICATORS) or 1 for feature in features)
        if (asked := settings.get("n_clusters", MOST_CHOSEN)) * width > MAX_CENTROID_VALUES:
            raise DataError(
                f"{asked} centroids of {width:,} values each pass the limit of "
                f"{MAX_CENTROID_VALUES:,} values. Ask for fewer clusters, or give fewer columns."
            )
        n_rows = min(settings.get("max_rows", _MAX_ROWS), _MAX_ROWS, MAX_CELLS // width)
        x, _ = source.read(features, n_rows)
    if len(x) < 2:
        raise DataError("Clustering needs at least 2 rows. Give more.")
    if n_rows < min(source.n_rows, settings.get("max_rows", source.n_rows)):
        warnings.warn(
            f"To bound memory, km was fitted on a sample of {len(x):,} of the "
            f"{source.n_rows:,} rows. With fewer columns it takes more rows.",
            stacklevel=3,
        )
    n_codes = [feature.n_codes for feature in features]
    is_scaled = [settings.get("scaled", True) and f.type.kind is not Kind.BOOLEAN for f in features]
    real = x[:_PROBES]
    probes = np.vstack([real, np.where(n_codes, 0.0, real[:4]), real[:1] * np.nan])
    found = cluster(x, n_codes, is_scaled, settings, probes)
    count = len(np.unique(found.labels))
    if count < settings.get("n_clusters", 0):
        warnings.warn(f"Only {count} rows differ, so there are {count} clusters.", stacklevel=3)
    target = Target(CLUSTER_ID, INT4, tuple(str(number + 1) for number in range(count)), CLUSTERING)
    model = Predictor(tuple(features), target, found.graph, 0.5)
    fit = Fit("km", f"km(features), {count} clusters", len(x))
    metrics: dict[str, float | None] = {"silhouette": found.silhouettes[count]}
    scores = Scores("silhouette", metrics, "training_rows", min(len(x), JUDGED_ROWS))
    checked = probes, found.library_outputs
    new = version_without_search(source, selection, x, model, fit, scores, checked)
    new.summary.details["cluster_sizes"] = np.bincount(found.labels).tolist()
    new.summary.details["model_class"] = describe(features, x, found)
    return save_in_own_run(frame, "cluster", options, new)


def _select(source: Source) -> Selection:
    plan, columns = source.plan, source.columns
    reserved = {plan.case[0]: "the case id"} if plan.has_case_id and len(plan.case) == 1 else {}
    keep = [column.name for column in columns if not is_named_like_an_id(column.name)]
    found = source.select_features(reserved, keep, source.n_rows, {})
    # A column has one say in the distance, so a date counts as a moment and not also as its parts.
    whole = [place for place, feature in enumerate(found.features) if feature.part is None]
    used = {found.features[place].column for place in whole}
    if not used:
        raise DataError("No column holds numbers, booleans, categories or dates that vary.")
    kept = found.keeping(whole, "it is no single number or category")
    left_out = {name: reason for name, reason in kept.left_out.items() if name not in used}
    return Selection(kept.features, left_out, kept.profiles)
