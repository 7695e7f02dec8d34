"""Metrics, numbers and the verdict in plain words."""

import math
from dataclasses import dataclass

from oml_pg.built_in_algorithms import BUILT_IN
from oml_pg.report.subject import Subject
from oml_pg.task import ANOMALY, CLUSTERING, REGRESSION

_MEANINGS = {
    "roc_auc": (
        "ROC AUC",
        "How often the model ranks a positive row above a negative one. "
        "0.5 is a coin toss and 1 is perfect.",
    ),
    "average_precision": (
        "Average precision",
        "The share of flagged rows that are positive, averaged over all cut-offs. 1 is perfect.",
    ),
    "log_loss": (
        "Log loss",
        "A penalty for giving the true answer a low probability. 0 is perfect.",
    ),
    "accuracy": ("Accuracy", "The share of rows that the model gets right. 1 is perfect."),
    "balanced_accuracy": (
        "Balanced accuracy",
        "The share that the model gets right, with each class counting equally. 1 is perfect.",
    ),
    "matthews_corrcoef": (
        "Matthews correlation",
        "How closely predicted and actual classes agree. 0 is chance and 1 is perfect.",
    ),
    "f1": ("F1", "A balance of finding a class's rows and raising no false alarms. 1 is perfect."),
    "precision": ("Precision", "The share of rows given a class that truly have it. 1 is perfect."),
    "recall": ("Recall", "The share of a class's rows that the model finds. 1 is perfect."),
    "r2": ("R²", "The share of the target's variation that the model explains. 1 is perfect."),
    "root_mean_squared_error": (
        "Root mean squared error",
        "The typical size of a miss, in the target's own units, with large misses counting more. "
        "0 is perfect.",
    ),
    "mean_squared_error": (
        "Mean squared error",
        "The average of the squared misses. 0 is perfect.",
    ),
    "relative_squared_error": (
        "Relative squared error",
        "The squared misses, as a share of those of answering the average. 0 is perfect.",
    ),
    "mean_absolute_error": (
        "Mean absolute error",
        "The average size of a miss, in the target's own units. 0 is perfect.",
    ),
    "median_absolute_error": (
        "Median absolute error",
        "Half of the predictions miss by less than this, in the target's own units. 0 is perfect.",
    ),
    "relative_absolute_error": (
        "Relative absolute error",
        "The size of the misses, as a share of those of a constant answer. 0 is perfect.",
    ),
    "mean_squared_log_error": (
        "Mean squared log error",
        "A penalty for misses that are large in proportion to the actual value. 0 is perfect.",
    ),
    "detector_agreement": (
        "Agreement of its detectors",
        "How alike they rank the rows, from 0 (unrelated) to 1. It is no measure of accuracy.",
    ),
    "mase": (
        "MASE",
        "The average miss, over the average change from one season to the next in each series' "
        "own history. 0 is perfect.",
    ),
    "rmsse": (
        "RMSSE",
        "The typical miss, with large ones counting more, over the typical change from one season "
        "to the next in each series' own history. 0 is perfect.",
    ),
    "silhouette": (
        "Silhouette",
        "How much closer rows lie to their own cluster than to the next. "
        "Near 0 the clusters overlap, and 1 is fully apart.",
    ),
}
_TITLES = {"km": "K-means", "anomaly_ensemble": "Anomaly detectors"} | {
    name: title for name, (_, title) in BUILT_IN.items()
}
_TITLES |= {"seasonal_naive": "Seasonal naive", "ets": "Exponential smoothing", "theta": "Theta"}
_AVERAGES = ("macro", "micro", "weighted")
_ROWS = {
    "holdout": "rows that it had not seen, and that played no part in choosing it",
    "cross_validation": "rows by cross-validation, in which each is predicted by a fit without it",
    "given_rows": "rows that were given when it was registered",
    "training_rows": "of the rows that it was fitted on",
}


@dataclass(frozen=True)
class Measure:
    """A metric as people say it: an error is positive, and lower is better."""

    title: str
    meaning: str
    is_error: bool

    @classmethod
    def of(cls, metric: str) -> "Measure":
        name = metric.removeprefix("neg_")
        stem, _, average = name.rpartition("_")
        title, meaning = _MEANINGS.get(stem if average in _AVERAGES else name, (name, ""))
        title += f", {average} average" if average in _AVERAGES else ""
        return cls(title, meaning, name != metric)

    @property
    def direction(self) -> str:
        return "lower is better" if self.is_error else "higher is better"

    def value(self, score: float) -> float:
        return abs(score) if self.is_error else score

    def text(self, score: float) -> str:
        if self.is_error or not abs(score) <= 1:
            return number(self.value(score), 4)
        # Only a perfect score may read as one.
        return f"{min(score, 0.999) if score < 1 else score:z.3f}"


def algorithm(name: str) -> str:
    if name == "blend":
        return "A blend of models"
    return f"{_TITLES[name]} ({name})" if name in _TITLES else name


def number(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return "undefined"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def percent(share: float) -> str:
    """Only none and all read as 0% and 100%."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def duration(seconds: float) -> str:
    units = (("hours", 3600), ("minutes", 60))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), ("seconds", 1))
    return f"{number(seconds / size, 2)} {unit}"


def verdict(model: Subject) -> tuple[str, str]:
    """The headline, and the sentences that back it."""
    score, measure = model.metrics.get(model.metric, math.nan), Measure.of(model.metric)
    if model.task == ANOMALY.name and model.threshold is not None:
        return (
            f"The model flags a row that is more unusual than {100 * model.threshold:.4g}% of "
            "the rows that it knows.",
            f"A row's score is the share of those {model.rows['sampled']:,} rows that are less "
            "unusual. Unusual need not mean wrong, so look at the reasons for a few flagged rows. "
            "With no labels, there is no accuracy to report.",
        )
    if model.score_source not in _ROWS:
        return "This model has not been scored.", "It was registered without a target column."
    basis = f"It was scored on {model.rows['scored']:,} {_ROWS[model.score_source]}."
    if model.task == CLUSTERING.name:
        return (
            f"The model sorts the rows into {len(model.classes):,} clusters.",
            f"{basis} Clusters have no right answer, so there is no baseline to beat.",
        )
    if model.score_source == "given_rows":
        return (
            "This model was trained elsewhere, so its score may be too good.",
            f"{basis} It may have learned from those very rows.",
        )
    baseline = model.baseline_score
    if math.isnan(score) or math.isnan(baseline):
        return "These rows cannot show how good the model is.", f"{basis} Too few of them differ."
    if score <= baseline:
        return "The model is no better than the baseline.", f"{basis} Do not rely on it."
    # A threshold that was set afterwards leaves no interval.
    is_unmeasured = bool(model.decision_rule) and math.isnan(model.score_interval[0])
    if not (model.beats_baseline and (is_unmeasured or model.score_interval[0] > baseline)):
        return (
            "The model is not clearly better than the baseline.",
            f"{basis} Its lead could be chance, and more rows would tell.",
        )
    if measure.is_error and model.task == REGRESSION.name:
        basis += f" Its error is {percent(1 - score / baseline)} lower than the baseline's."
    elif len(model.classes) > 2 and "accuracy" in model.metrics:
        basis += f" It gave the right class to {percent(model.metrics['accuracy'])} of them."
    return "The model is better than the baseline.", basis
