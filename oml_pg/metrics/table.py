"""Every metric by name. Higher is better, and NaN means that the rows leave it undefined.

They equal scikit-learn's, which the tests check. They are written on NumPy because the
coordinating process would otherwise spend a second importing scikit-learn, and because a
confusion matrix scores every threshold at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np

from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.errors import Message, OptionError, Term, suggest
from oml_pg.metrics import confusion, scores
from oml_pg.metrics.decision import CostMatrix, Rule, cheapest_classes
from oml_pg.task import CLASSIFICATION, REGRESSION, Task, supervised_task


class Loss(StrEnum):
    """A smooth loss by row that stands in for a metric in early stopping and blending."""

    LOG = "log"
    SQUARED = "squared"
    ABSOLUTE = "absolute"
    SQUARED_LOG = "squared_log"


@dataclass(frozen=True)
class Metric:
    name: str
    loss: Loss
    of_outputs: Callable[[Floats, Floats, Floats], float] | None = None
    of_confusion: Callable[[Floats], Floats] | None = None
    binary_only: bool = False
    tunes_threshold: bool = False
    task: Task = CLASSIFICATION
    rule: Rule | None = None
    """If there is one, it sets the threshold."""

    @property
    def costs(self) -> CostMatrix:
        return self.rule.matrix if self.rule else ()

    def fits(self, n_classes: int) -> bool:
        return self.task == supervised_task(n_classes) and (n_classes == 2 or not self.binary_only)

    def score(
        self,
        y: Floats,
        outputs: Floats,
        weight: Floats,
        threshold: float | Floats = 0.5,
        costs: CostMatrix = (),
    ) -> float:
        """`outputs` has one column a class, or a single one for regression and two classes."""
        with np.errstate(all="ignore"):
            if self.of_confusion is not None:
                predicted = decide(outputs, threshold, costs)
                cells = confusion.count(y, predicted, weight, outputs.shape[1])
                value = float(self.of_confusion(cells))
            else:
                assert self.of_outputs is not None
                value = float(self.of_outputs(y, outputs, weight))
        return value if np.isfinite(value) else np.nan

    def best_threshold(self, y: Floats, outputs: Floats, weight: Floats) -> float:
        """The probability above which the positive class is predicted."""
        if self.rule and not self.costs:
            return self.rule.threshold(y, outputs[:, 0], weight)
        if not self.tunes_threshold or self.of_confusion is None or outputs.shape[1] > 1:
            return 0.5
        thresholds, cells = confusion.count_by_threshold(y, outputs[:, 0], weight)
        values = self.of_confusion(cells)
        best = thresholds[values >= values.max()]
        return float(best[np.argmin(np.abs(best - 0.5))])

    def error(self, score: float) -> float:
        """How far a score is from perfect."""
        return -score if self.name.startswith("neg_") else 1 - score

    def skill(self, score: float, baseline: float) -> float:
        """The share of the baseline's error that a model removes."""
        return 1 - self.error(score) / self.error(baseline) if self.error(baseline) else np.nan


def decide(outputs: Floats, threshold: float | Floats, costs: CostMatrix = ()) -> Integers:
    """The predicted class of each row. A tie goes to the first."""
    if outputs.shape[1] == 1:
        return (outputs[:, 0] > threshold).astype(np.intp)
    return cheapest_classes(outputs, costs) if costs else np.asarray(outputs.argmax(axis=1))


def _rate_metrics() -> list[Metric]:
    # Precision or recall alone would drive a tuned threshold to an extreme.
    return [
        Metric(
            f"{rate.__name__}_{average}" if average else rate.__name__,
            Loss.LOG,
            of_confusion=partial(confusion.averaged, rate, average),
            binary_only=not average,
            tunes_threshold=average != "micro" and rate is confusion.f1,
        )
        for rate in (confusion.f1, confusion.precision, confusion.recall)
        for average in ("", "macro", "micro", "weighted")
    ]


_of_numbers = partial(Metric, task=REGRESSION)
METRICS = {
    metric.name: metric
    for metric in (
        Metric("roc_auc", Loss.LOG, scores.roc_auc, binary_only=True),
        Metric("average_precision", Loss.LOG, scores.average_precision, binary_only=True),
        Metric("neg_log_loss", Loss.LOG, scores.neg_log_loss),
        Metric("accuracy", Loss.LOG, of_confusion=confusion.accuracy),
        Metric("balanced_accuracy", Loss.LOG, None, confusion.balanced, tunes_threshold=True),
        Metric("matthews_corrcoef", Loss.LOG, None, confusion.matthews, tunes_threshold=True),
        *_rate_metrics(),
        _of_numbers("r2", Loss.SQUARED, scores.r2),
        _of_numbers("neg_root_mean_squared_error", Loss.SQUARED, scores.neg_root_mean_squared),
        _of_numbers("neg_mean_squared_error", Loss.SQUARED, scores.neg_mean_squared),
        _of_numbers("neg_relative_squared_error", Loss.SQUARED, scores.neg_relative_squared),
        _of_numbers("neg_mean_absolute_error", Loss.ABSOLUTE, scores.neg_mean_absolute),
        _of_numbers("neg_median_absolute_error", Loss.ABSOLUTE, scores.neg_median_absolute),
        _of_numbers("neg_relative_absolute_error", Loss.ABSOLUTE, scores.neg_relative_absolute),
        _of_numbers("neg_mean_squared_log_error", Loss.SQUARED_LOG, scores.neg_mean_squared_log),
    )
}


def find_metric(name: str) -> Metric:
    if not isinstance(name, str) or name not in METRICS:
        raise OptionError(f"There is no metric {name!r}.", suggest(name, METRICS), "metric")
    return METRICS[name]


def metric_names(task: Task) -> list[str]:
    """A task without a target has only its default metric, which its own training computes."""
    return [name for name, one in METRICS.items() if one.task == task] or [task.default_metric]


def metric_for(name: str | None, n_classes: int) -> Metric:
    """The metric of that name, checked against the task, or else the task's default."""
    default = "roc_auc" if n_classes == 2 else supervised_task(n_classes).default_metric
    metric = find_metric(name or default)
    if not metric.fits(n_classes):
        task = f"a target with {n_classes} classes" if n_classes else "regression"
        fitting = [Term("metric", one.name) for one in METRICS.values() if one.fits(n_classes)]
        cause = Message("The metric '{}' does not fit {}.", Term("metric", metric.name), task)
        remedy = Message("Set {task=}, or choose from: {}.", Message.joined(", ", fitting))
        raise OptionError(cause, remedy, "metric")
    return metric


def score_all(
    n_classes: int,
    y: Floats,
    outputs: Floats,
    weight: Floats,
    threshold: float | Floats,
    costs: CostMatrix = (),
) -> dict[str, float]:
    return {
        name: metric.score(y, outputs, weight, threshold, costs)
        for name, metric in METRICS.items()
        if metric.fits(n_classes)
    }


def loss_inputs(loss: Loss, y: Floats, outputs: Floats) -> Floats:
    """The one number a row that `row_losses` needs. A blend's is the blend of its members'."""
    return scores.probability_of_actual(y, outputs) if loss is Loss.LOG else outputs[:, 0]


def row_losses(loss: Loss, y: Floats, inputs: Floats) -> Floats:
    if loss is Loss.LOG:
        return -np.log(np.maximum(inputs, scores.EPSILON))
    if loss is Loss.SQUARED_LOG:
        y, inputs = np.log1p(y), np.log1p(np.maximum(inputs, scores.EPSILON - 1))
    return np.abs(y - inputs) if loss is Loss.ABSOLUTE else np.square(y - inputs)


def mean_loss(loss: Loss, rows: Batch, outputs: Floats) -> float:
    losses = row_losses(loss, rows.y, loss_inputs(loss, rows.y, outputs))
    return float(np.average(losses, weights=rows.weight))
