"""Checks that the parts of an exported version agree with each other, and with its model.

Each part has its type already. A failed check raises `ValueError` with the part's name.
"""

import math
from collections.abc import Iterable, Mapping, Sized
from typing import Any, cast

import pandas as pd

from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.algorithms.solvers.kernel_svm import KERNELS
from oml_pg.catalog.details import ROUNDING, Details, Exported, ModelClass
from oml_pg.db.quoting import check_name
from oml_pg.errors import OptionError
from oml_pg.explain.effects import are_values_of, shown_feature
from oml_pg.features.costs import cost_matrix
from oml_pg.features.drift import PREDICTION, is_watched
from oml_pg.features.expressions import Feature
from oml_pg.features.monotone import signs_of
from oml_pg.features.target import IS_ANOMALY
from oml_pg.frame.types import MOMENTS, NUMBERS
from oml_pg.metrics.decision import RULE_OPTIONS, checked_rule, is_by_class
from oml_pg.metrics.table import METRICS, metric_names
from oml_pg.model.monotonicity import is_monotone
from oml_pg.options import TrainOptions
from oml_pg.scoring.predictor import Predictor
from oml_pg.task import CLUSTERING, TASKS

_TRAINED = ("holdout", "cross_validation")
_RANKINGS = {"roc", "precision_recall", "lift"}
_LOWEST_SCORES = {
    "r2": -math.inf,
    "matthews_corrcoef": -1.0,
    "silhouette": -1.0,
    "detector_agreement": -1.0,
}
# They may name a plug-in that is not installed here, and that only a retraining needs.
_SEARCH_OPTIONS = ("algorithms", "exclude", "space")


def check_consistency(version: Exported, model: Predictor) -> None:
    details = version["details"]
    _check_kind(version, model)
    _check_scores(version, len(model.target.classes))
    _check_columns(details, model)
    _check_bins(details, model)
    _check_charts(details, model.target.classes)
    require("decision" in details or not model.costs, "details.decision", "it is absent")
    if "decision" in details:
        _check_decision(details, model)
    _check_split(details, model)
    _check_search(version)
    _check_options(version, model)
    _check_effects(details, model)
    if "monotone" in details:
        _check_monotone(details["monotone"], model)
    if "coefficients" in details:
        _check_coefficients(details, model)
    if "model_class" in details:
        _check_model_class(details["model_class"], version, model)


def require(is_sound: object, part: str, fault: str) -> None:
    if not is_sound:
        raise ValueError(f"{part}: {fault}")


def _adds_up(shares: Iterable[float]) -> bool:
    return abs(sum(shares) - 1) <= ROUNDING


def _are_figures(cells: Iterable[object]) -> bool:
    return all(isinstance(cell, int | float | None) for cell in cells)


def _are_equally_long(lists: Iterable[Sized]) -> bool:
    return len(set(map(len, lists))) == 1


def _check_kind(version: Exported, model: Predictor) -> None:
    details, source, target = version["details"], version["score_source"], model.target
    task = TASKS[version["task"]]
    require(version["target"] == target.column, "target", "it is not the model's")
    require(task.has_classes == bool(target.classes), "task", "it is not the model's")
    sources = (*_TRAINED, "given_rows", "none") if task.has_target else ("training_rows",)
    fits = source in sources or (task.gives_score and source == "none")
    require(fits, "score_source", "it is not for this task")
    require(not task.gives_score or target == IS_ANOMALY, "task", "it is not the model's")
    is_registered, is_trained = source in ("given_rows", "none"), source in _TRAINED
    agrees = (details.get("registered", False), "holdout" in details) == (is_registered, is_trained)
    require(agrees, "score_source", "it contradicts details.registered or details.holdout")
    n_sizes = len(details.get("cluster_sizes", ()))
    fits = n_sizes == (task == CLUSTERING) * len(target.classes)
    require(fits, "details.cluster_sizes", "there is not one for each cluster")
    n_rows = details["rows"]["labelled"] / details["share_scanned"]
    require(n_rows < 2**62, "details.share_scanned", "no table is that large")


def _check_scores(version: Exported, n_classes: int) -> None:
    details, metric, score = version["details"], version["metric"], version["score"]
    binary_only = {name for name, one in METRICS.items() if one.binary_only and n_classes != 2}
    fitting = set(metric_names(TASKS[version["task"]])) - binary_only
    require(metric in fitting, "metric", "it is not for this task")
    for name, value in version["metrics"].items():
        require(name in fitting, f"metrics.{name}", "it is not for this task")
        _require_in_range(f"metrics.{name}", name, value)
    is_scored = version["score_source"] != "none"
    require((metric in version["metrics"]) == is_scored, "metrics", "they contradict score_source")
    require(score == version["metrics"].get(metric), "score", f"it is not metrics.{metric}")
    _require_in_range("details.baseline_score", metric, details["baseline_score"])
    low, high = details["score_interval"]
    for end in (low, high):
        _require_in_range("details.score_interval", metric, end)
    holds = (low is None or (score is not None and low <= score + ROUNDING)) and (
        high is None or (score is not None and high >= score - ROUNDING)
    )
    require(holds, "details.score_interval", "it does not hold the score")


def _require_in_range(part: str, metric: str, value: float | None) -> None:
    low, high = (-math.inf, 0) if metric.startswith("neg_") else (_LOWEST_SCORES.get(metric, 0), 1)
    is_possible = value is None or low - ROUNDING <= value <= high + ROUNDING
    require(is_possible, part, f"{metric} lies from {low:g} to {high:g}, and cannot be {value}")


def _check_columns(details: Details, model: Predictor) -> None:
    require(details["importance"] == model.ranking, "details.importance", "it is not the model's")
    for finding in details["findings"]:
        is_named = finding["column"] or not finding["left_out"]
        require(is_named, "details.findings", "one leaves out a column and does not name it")
    for feature in (one for one in model.features if not one.is_sequence):
        part = f"details.profile.{feature.name}"
        require(feature.name in details["profile"], part, "it is absent")
        profile = details["profile"][feature.name]
        own = {"min", "max", "mean", "std"} if feature.levels is None else {"levels"}
        fits = profile.keys() == {"count", "missing", "distinct", *own}
        require(fits, part, "it does not fit its feature")
        low, high = profile.get("min"), profile.get("max")
        require(low is high if low is None or high is None else low <= high, part, "it is no range")


def _check_bins(details: Details, model: Predictor) -> None:
    watched = list(filter(is_watched, model.features))
    fits = [bins["feature"] for bins in details["bins"]] == [feature.name for feature in watched]
    require(fits, "details.bins", "they are not of the model's features")
    for place, (feature, bins) in enumerate(zip(watched, details["bins"], strict=True)):
        _check_spread(
            bins, f"details.bins.{place}", None if feature.levels is None else feature.codes
        )
    if predicted := details.get("prediction_bins"):
        part, n_classes = "details.prediction_bins", len(model.target.classes)
        places = [str(n + 1) for n in range(n_classes)] if n_classes > 2 else None
        require(predicted["feature"] == PREDICTION, part, "it has another name")
        for shares in predicted["shares"], predicted["held_out_shares"]:
            _check_spread({**predicted, "shares": shares}, part, places)


def _check_spread(bins: Mapping[str, Any], part: str, keys: Iterable[str] | None) -> None:
    """`keys` are those of a category's levels."""
    edges, levels, n_bins = bins.get("edges"), bins.get("levels"), len(bins["shares"])
    require(_adds_up([bins["null_rate"], *bins["shares"]]), part, "its shares do not make 1")
    if keys is None:
        fits = levels is None and len(edges or ()) == n_bins + 1
        require(fits and edges == sorted(edges or ()), part, "its edges do not bound its bins")
    else:
        fits = edges is None and levels is not None and levels.keys() == set(keys)
        require(fits, part, "its levels are not the model's")
        require(max((levels or {}).values(), default=0) < n_bins, part, "a level has no bin")


def _check_charts(details: Details, classes: tuple[str, ...]) -> None:
    if "holdout" not in details:
        return
    charts: dict[str, Any] = {**details["holdout"]}
    needed, extra = {"calibration" if classes else "pairs"}, {"confusion"} if classes else set()
    if len(classes) == 2:
        needed |= _RANKINGS if _RANKINGS & charts.keys() else set()
        # A version of 0.1.0 loses it with its threshold.
        if "decision" not in details or "counts" in details["decision"]:
            needed.add("confusion")
    fits = needed <= charts.keys() <= needed | extra
    require(fits, "details.holdout", "these are not the charts of this task")
    if confusion := charts.pop("confusion", None):
        part, rows = "details.holdout.confusion", confusion["rows"]
        require(tuple(confusion["classes"]) == classes, part, "its classes are not the model's")
        require(_are_equally_long([classes, rows, *rows]), part, "it is not square")
        # The cells are weighted to a mean of 1 a row, and rounded.
        total, n_scored = sum(map(sum, rows)), details["rows"]["scored"]
        require(total and abs(total - n_scored) < 0.5, part, "it does not count the scored rows")
    for name, series in charts.items():
        fits = _are_equally_long(series.values())
        require(fits, f"details.holdout.{name}", "its lists differ in length")


def _check_decision(details: Details, model: Predictor) -> None:
    part, decision = "details.decision", details["decision"]
    try:
        rule = checked_rule(*map(decision["rule"].get, RULE_OPTIONS))
    except OptionError as error:
        raise ValueError(f"{part}.rule: {error}") from error
    require(rule == decision["rule"], f"{part}.rule", "it is no rule")
    fits = decision["threshold"] == model.threshold == rule.get("threshold", model.threshold)
    try:
        matrix = cost_matrix(rule["costs"], model.target) if is_by_class(rule) else ()
    except OptionError as error:
        raise ValueError(f"{part}.rule: {error}") from error
    fits = fits and matrix == model.costs and bool(matrix) == (len(model.target.classes) > 2)
    require(fits, part, "it is not the model's")
    require("flag_rates" in decision or "flag_rate" not in rule, part, "it lacks flag_rates")
    unweighted: Any = details.get("unweighted", {})
    tables = [(name, table) for one in (decision, unweighted) for name, table in one.items()]
    for name, table in (one for one in tables if one[0] in ("flag_rates", "counts")):
        lists = {k: v for k, v in cast(Any, table).items() if isinstance(v, list)}
        require(_are_equally_long(lists.values()), f"{part}.{name}", "its lists differ in length")
        for key, values in lists.items():
            is_sorted = values == sorted(values, reverse=key != "threshold")
            require(
                is_sorted and lists["threshold"][-1] <= 1, f"{part}.{name}", "it is out of order"
            )
    for counts in filter(None, [one.get("counts") for one in (decision, unweighted)]):
        total = counts["positives"] + counts["negatives"]
        fits = (
            total and counts["threshold"][0] == 0 and abs(total - details["rows"]["scored"]) < 0.5
        )
        fits = fits and counts["true_positives"][0] <= counts["positives"] + 1e-3
        fits = fits and counts["false_positives"][0] <= counts["negatives"] + 1e-3
        require(fits, f"{part}.counts", "they do not count the scored rows")


def _check_split(details: Details, model: Predictor) -> None:
    split, part = details["split"], "details.split"
    roles = {split["group"], split["time"], split["weight"], *split["copies"]}
    require(model.target.column not in roles, part, "the target has a second role")
    require(not (split["has_case_id"] and split["most_copies"]), part, "a case id has no copies")
    require(split["time"] or not split["gap"], part, "it has a gap and no time")
    fits = all(-(2**63) <= int(pattern) < 2**63 for pattern in split["common"])
    require(fits, f"{part}.common", "one is no hash")
    kinds = {feature.kind for feature in model.features if feature.column == split["time"]}
    try:
        parts = [Feature.from_json(one) for one in split.get("time_parts", ())]
        for one in parts:
            check_name(one.column)
            is_plain = one == Feature(one.column, one.type) and one.kind in NUMBERS | MOMENTS
            require(is_plain or (one.is_moment and not one.content), part, "it is no time")
            one.input_sql("NULL")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{part}.time_parts: one is no feature") from error
    fits = parts[0].column == split["time"] if parts else kinds <= NUMBERS | MOMENTS
    require(fits, f"{part}.time", "that column holds no time")
    if (seen := details.get("seen")) is not None:
        fits = list(seen) == ["latest" if split["time"] else "hashes"] and seen.get("hashes") != []
        require(fits, "details.seen", "it does not fit details.split")


def _check_search(version: Exported) -> None:
    details = version["details"]
    weights, winners = dict(details["weights"]), details.get("winners", [])
    fits = _adds_up(weights.values()) if version["score_source"] in _TRAINED else not weights
    require(
        fits and len(weights) == len(details["weights"]), "details.weights", "they do not make 1"
    )
    require(len(winners) == len(weights), "details.winners", "they do not match details.weights")
    if winners:
        algorithm = "blend" if winners[1:] else winners[0]["algorithm"]
        require(version["algorithm"] == algorithm, "algorithm", "it is not that of details.winners")
    chances = details.get("kernel_probabilities")
    maker = details["model_class"]["class"] if "model_class" in details else None
    if chances is not None or maker == "random_machines":
        fits = chances is not None and chances.keys() == set(KERNELS) and _adds_up(chances.values())
        require(fits, "details.kernel_probabilities", "they are not the shares of the kernels")


def _check_options(version: Exported, model: Predictor) -> None:
    """A retraining takes them, with the version's own target, task and metric."""
    given, split = version["options"], version["details"]["split"]
    own = {name: value for name, value in given.items() if name not in _SEARCH_OPTIONS}
    target = version["target"] if TASKS[version["task"]].has_target else ""
    try:
        options = TrainOptions.parse({"target": target, **own})
    except OptionError as error:
        raise ValueError(f"options: {error}") from error
    is_chosen = "split_choice" in version["details"]
    agreements = {
        "target": options.target == target,
        "task": options.task in (None, version["task"]),
        "metric": options.metric in (None, version["metric"]),
        "positive": options.positive is None or len(model.target.classes) == 2,
        "case_id": not options.case_id or list(options.case_id) == split["case"],
        "monotone": options.monotone == version["details"].get("monotone"),
        "weight": options.weight == split["weight"],
        "time_column": (options.time_column or None) == (None if is_chosen else split["time"]),
        "time_gap": options.time_gap is not None or not split["gap"],
        "group_column": (options.group_column or None) == (None if is_chosen else split["group"]),
    }
    agreements["outcome"] = bool(options.outcome) == ("outcome" in version["details"])
    if options.outcome:  # It has split its own cases by their dates.
        agreements |= dict.fromkeys(("case_id", "time_column", "time_gap"), True)
    # A version whose job is gone has no options at all.
    for name, agrees in agreements.items() if given else ():
        require(agrees, f"options.{name}", "it contradicts the version or its details.split")


def _check_effects(details: Details, model: Predictor) -> None:
    for effect in details.get("effects", ()):
        part, values, outputs = "details.effects", effect["values"], effect["outputs"]
        place = (
            shown_feature(model, effect["column"]) if effect["column"] in model.columns else None
        )
        require(place is not None, part, "one is of no column of the model")
        fits = list(map(len, outputs)) == [model.target.n_outputs] * len(values)
        fits &= not model.target.classes or all(
            0 <= p <= 1 + ROUNDING for own in outputs for p in own
        )
        require(fits, part, "its outputs do not fit the model")
        require(are_values_of(model.features[place or 0], values), part, "a value does not fit")


def _check_monotone(monotone: Mapping[str, int], model: Predictor) -> None:
    own = [feature for feature in model.features if feature.column in monotone]
    fits = (
        len(own) == len(monotone) == len({feature.column for feature in own if feature.is_amount})
    )
    fits = fits and is_monotone(model.graph, signs_of(model.features, monotone))
    require(fits, "details.monotone", "the model does not keep these constraints")


def _check_coefficients(details: Details, model: Predictor) -> None:
    part, table = "details.coefficients", details["coefficients"]
    columns = ["nonreference"] if model.target.task.has_classes else []
    columns += ["attribute name", "attribute value"]
    columns += ["coefficient", "std error", "t value", "p value"]
    require(table["columns"] == columns, part, "it has other columns")
    require(_are_equally_long([columns, *table["data"]]), part, "a row does not fill the columns")
    figures = (cell for row in table["data"] for cell in row[-4:])
    require(_are_figures(figures), part, "a figure is no number")


def _check_model_class(record: ModelClass, version: Exported, model: Predictor) -> None:
    """What the class reads by name. It passes the rest on as it is."""
    part, maker = "details.model_class", record["class"]
    # Any other name is oml.ai, or a user's subclass.
    if maker in (*ALGORITHMS, "svm", "km"):
        fits = f"{version['algorithm']}_".startswith(f"{maker}_")
        fits = maker == "svm" if TASKS[version["task"]].gives_score else fits
        require(fits, f"{part}.class", "it does not make this algorithm")
    tables: dict[str, dict[str, list[Any]]] = {}
    for name, columns in record["tables"]:
        tables[name] = {column: cells for column, _, cells in columns}
        fits = _are_equally_long(tables[name].values())
        require(fits, f"{part}.tables.{name}", "its columns differ in length")
        try:
            for _, kind, cells in columns:
                pd.Series(cells, dtype=kind)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{part}.tables.{name}: {error}") from error

    def rows_of(table: str, *columns: str) -> list[tuple[Any, ...]]:
        found = tables.get(table, {})
        require(found.keys() >= set(columns), f"{part}.tables.{table}", "it lacks a column")
        return list(zip(*(found[column] for column in columns), strict=True))

    if "fit_details" in tables:
        figures = dict(rows_of("fit_details", "name", "value"))
        fits = figures.keys() >= {"AIC", "CONVERGED", "DEVIANCE", "NULL_DEVIANCE"}
        fits &= figures.get("RANK") is not None
        fits &= _are_figures(figures.values())
        require(fits, f"{part}.tables.fit_details", "it lacks a statistic")
    if sizes := dict(enumerate(version["details"].get("cluster_sizes", ()), 1)):
        fits = record["computed"].get("CLUS_NUM_CLUSTERS") == str(len(sizes))
        fits &= rows_of("clusters", "CLUSTER_ID", "ROW_CNT") == list(sizes.items())
        require(fits, part, "it contradicts details.cluster_sizes")
        centroids = rows_of("centroids", "CLUSTER_ID", "ATTRIBUTE_NAME", "MEAN", "MODE_VALUE")
        keys = [(number, feature.column) for number in sizes for feature in model.features]
        fits = [row[:2] for row in centroids] == keys
        fits &= _are_figures(row[2] for row in centroids)
        require(fits, f"{part}.tables.centroids", "they are not of the model's columns")
