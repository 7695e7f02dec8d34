"""How sure a score is, and what it has to beat."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats, Integers
from oml_pg.metrics import confusion
from oml_pg.metrics.decision import CostMatrix
from oml_pg.metrics.table import Loss, Metric, decide

_LEAST_RESAMPLES, _MOST_RESAMPLES, _RESAMPLED_ROWS = 30, 200, 1_000_000
# Each fold's rows teach the other folds' models, which at worst doubles a score's variance.
_SHARED_ROWS_FACTOR = math.sqrt(2)
# With the margin's 1.96 this makes 3.69, the 97.5% point of one row's weight in the bootstrap.
_EXTRA_ROW = 1.73
_WIDEST = 4  # A wider factor on an error would say no more.


@dataclass(frozen=True)
class Scored:
    """Rows with the outputs of a model that did not learn from them."""

    y: Floats
    outputs: Floats
    weight: Floats
    unit: Floats
    """Equal for rows that are not independent of each other, such as one customer's."""
    threshold: float | Floats = 0.5
    is_cross_validated: bool = False
    costs: CostMatrix = ()

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Scored":
        thresholds = np.broadcast_to(self.threshold, len(self.y))
        parts = (part[rows] for part in (self.y, self.outputs, self.weight, self.unit, thresholds))
        y, outputs, weight, unit, threshold = parts
        return Scored(y, outputs, weight, unit, threshold, self.is_cross_validated, self.costs)

    @cached_property
    def decisions(self) -> Integers:
        return decide(self.outputs, self.threshold, self.costs)

    def score(self, metric: Metric, factors: Floats | float = 1.0) -> float:
        """`factors` multiply the rows' weights."""
        weight = self.weight * factors
        if metric.of_confusion is None:
            return metric.score(self.y, self.outputs, weight)
        cells = confusion.count(self.y, self.decisions, weight, self.outputs.shape[1])
        return float(metric.of_confusion(cells))


def margin_of_error(statistic: Callable[[Floats], float], unit: Floats) -> float:
    """Half the width of a 95% interval, for a statistic of factors on the rows' weights.

    This is the Bayesian bootstrap, by unit. It drops no row, so no resample lacks a class.
    """
    distinct, members = np.unique(unit, return_inverse=True)
    if (n_units := len(distinct)) < 2:
        return math.nan
    n_resamples = min(_MOST_RESAMPLES, max(_LEAST_RESAMPLES, _RESAMPLED_ROWS // len(unit)))
    random = np.random.default_rng(0)
    values = [statistic(random.exponential(size=n_units)[members]) for _ in range(n_resamples)]
    variance = np.var(values, ddof=1) * (n_units + 1) / (n_units - 1)
    return _student_quantile(min(n_units, n_resamples) - 1) * math.sqrt(variance)


def _student_quantile(freedom: int) -> float:
    """The 97.5% point, by its series in 1 / freedom. SciPy's import would cost more than a fit."""
    return float(np.polyval([1.59, 2.556, 2.822, 2.372, 1.96], 1 / freedom))


def score_interval(metric: Metric, scored: Scored) -> tuple[float, float]:
    """95%. NaN where the metric is undefined, or all rows are one unit."""
    score = scored.score(metric)
    if math.isnan(score) or not np.ptp(scored.unit):
        return math.nan, math.nan
    is_loss = metric.name.startswith("neg_")
    low = high = score
    if metric.loss is Loss.LOG and not is_loss:
        # Resampling finds no doubt in a perfect score, or in a class of two rows. So, as Clopper
        # and Pearson's interval does, each end allows for one more row that speaks for it.
        scored, rows = _with_a_miss_and_a_hit(scored), np.ones(len(scored.y))
        ends = _EXTRA_ROW * np.eye(2) + 1e-12
        low, high = (scored.score(metric, np.append(rows, end)) for end in ends)
    margin = margin_of_error(lambda factors: scored.score(metric, factors), scored.unit)
    margin *= _SHARED_ROWS_FACTOR if scored.is_cross_validated else 1
    return _possible(metric, min(low, score) - margin, max(high, score) + margin)


def next_score_interval(
    metric: Metric, scored: Scored, moments: Floats | None
) -> tuple[float, float]:
    """For the score that as many new entities get or, given the rows' `moments`, another period."""
    score, between = scored.score(metric), _margin_between_periods(metric, scored, moments)
    # Both scores vary by chance.
    down, up = (
        max(math.sqrt(2) * abs(end - score), between) for end in score_interval(metric, scored)
    )
    if metric.name.startswith("neg_") and score < 0:
        # An error changes by a factor.
        return score * math.exp(min(down / -score, math.log(_WIDEST))), score * max(
            math.exp(up / score), 1 / _WIDEST
        )
    return _possible(metric, score - down, score + up)


def _possible(metric: Metric, low: float, high: float) -> tuple[float, float]:
    if metric.name.startswith("neg_"):
        return low, min(high, 0.0)
    return max(low, {"r2": -math.inf, "matthews_corrcoef": -1.0}.get(metric.name, 0.0)), min(
        high, 1.0
    )


def _margin_between_periods(metric: Metric, scored: Scored, moments: Floats | None) -> float:
    """Periods differ by more than resampling one of them can show."""
    if moments is None:
        return 0.0
    periods = np.searchsorted(np.quantile(moments, [0.25, 0.5, 0.75]), moments)
    scores = [scored[periods == period].score(metric) for period in np.unique(periods)]
    scores = [score for score in scores if not math.isnan(score)]
    return _student_quantile(len(scores) - 1) * float(np.std(scores, ddof=1)) if scores[2:] else 0.0


def _with_a_miss_and_a_hit(scored: Scored) -> Scored:
    """Two more rows, of the rarest class."""
    labels, sizes = np.unique(scored.y, return_counts=True)
    rarest, width = int(labels[sizes.argmin()]), scored.outputs.shape[1]
    hit = np.eye(max(2, width))[rarest, -width:]
    thresholds = np.broadcast_to(scored.threshold, len(scored.y))
    return Scored(
        np.append(scored.y, [rarest] * 2),
        np.vstack([scored.outputs, 1 - hit, hit]),
        np.append(scored.weight, [scored.weight[scored.y == rarest].mean()] * 2),
        np.append(scored.unit, [-math.inf, math.inf]),
        np.append(thresholds, [0.5] * 2),
        scored.is_cross_validated,
        scored.costs,
    )


def lead_over(metric: Metric, scored: Scored, other: Scored) -> tuple[float, float]:
    """How much better the first of two answers for the same rows is, and its margin of error."""
    margin = margin_of_error(lambda f: scored.score(metric, f) - other.score(metric, f), other.unit)
    margin *= _SHARED_ROWS_FACTOR if scored.is_cross_validated else 1
    return scored.score(metric) - other.score(metric), margin


def baseline(metric: Metric, scored: Scored, y: Floats, weight: Floats) -> Scored:
    """The same rows with the best constant answer for the targets `y`, which needs no feature."""
    width = scored.outputs.shape[1]
    if metric.loss is Loss.LOG:
        answer = (np.bincount(y.astype(np.intp), weight, max(2, width)) / weight.sum())[-width:]
    elif metric.loss is Loss.ABSOLUTE:
        answer = np.quantile(y, [0.5], weights=weight, method="inverted_cdf")
    elif metric.loss is Loss.SQUARED_LOG:
        answer = np.expm1([np.average(np.log1p(y), weights=weight)])
    else:
        answer = np.array([np.average(y, weights=weight)])
    naive = replace(scored, outputs=np.broadcast_to(answer, scored.outputs.shape), costs=())
    thresholds = (0.0, 1.0) if metric.tunes_threshold else (0.5,)
    choices = (replace(naive, threshold=threshold) for threshold in thresholds)
    return max(choices, key=lambda choice: choice.score(metric))


def last_known(
    constant: Scored, moments: Floats, entities: Floats, y: Floats, asked: Floats
) -> Scored:
    """The same rows with their entity's mean label at its latest time before theirs.

    The arrays cover all rows. `asked` has the entity and the time for each of `constant`'s, whose
    answer stands in where none is known.
    """
    # Complex numbers sort by their real part first.
    cells, members = np.unique(entities + 1j * moments, return_inverse=True)
    found = np.searchsorted(cells, asked[:, 0] + 1j * asked[:, 1]) - 1
    is_known = ((found >= 0) & (cells[found].real == asked[:, 0]))[:, None]
    sizes, prior = np.bincount(members)[found, None], constant.outputs
    width = prior.shape[1]
    labels = [y] if width == 1 else [y == label for label in range(width)]
    sums = np.column_stack([np.bincount(members, label)[found] for label in labels])
    return replace(constant, outputs=np.where(is_known, sums / sizes, prior), threshold=0.5)
