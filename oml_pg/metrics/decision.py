"""Decision rules: how a threshold, two costs or a share of rows turns a score into a class.

A version stores `flag_rates` and `calibration`, so that `sql/decisions.sql` can work out a later
rule without any row. A test holds the two against each other.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from oml_pg.dataset import Floats, Integers
from oml_pg.errors import Message, OptionError, invalid_option
from oml_pg.metrics.scores import neg_log_loss

RULE_OPTIONS = ("threshold", "costs", "flag_rate")
MISTAKES = ("false_positive", "false_negative")
AUTOMATIC = "auto"
# Every rate of two significant digits from 0.1%, and of one from 0.01%.
_RATES = np.concatenate(
    [np.arange(10) / 1e4, *(np.arange(10, 100) / scale for scale in (1e4, 1e3, 1e2)), [1]]
)
CostMatrix = tuple[tuple[float, ...], ...]
"""For more than two classes: the costs by actual and then predicted class. Empty for none."""
_MOST_EXACT_SCORES = 2000
_LARGEST_LOGIT, _LEAST_CHANCE, _LEAST_SLOPE = 30, 1e-6, 0.01
_BEYOND_CHANCE = 9.2  # The 99% point of chi-squared with two degrees of freedom.


@dataclass(frozen=True)
class Rule:
    """`given` has one of `RULE_OPTIONS`."""

    given: Mapping[str, Any]
    rows_by_class: tuple[float, ...] = (1.0, 1.0)
    """How many of the table's rows a sampled row stands for. A rate counts rows, not weights."""
    matrix: CostMatrix = ()

    def threshold(self, y: Floats, scores: Floats, weight: Floats) -> float:
        """From rows that the model did not learn from."""
        if "costs" in self.given:
            return threshold_for_costs(self.given["costs"], calibration(y, scores, weight))
        if "flag_rate" in self.given:
            rates = flag_rates(scores, np.asarray(self.rows_by_class)[y.astype(np.intp)])
            return threshold_for_rate(self.given["flag_rate"], rates)
        return float(self.given["threshold"])


def checked_rule(threshold: object, costs: object, flag_rate: object) -> dict[str, Any]:
    """The one option that is given, in plain numbers. Empty for none, and for "auto"."""
    named = zip(RULE_OPTIONS, (threshold, costs, flag_rate), strict=True)
    if sum(value is not None for _, value in named) > 1:
        raise OptionError(Message("Give only one of {threshold}, {costs} and {flag_rate}."))
    if costs is not None:
        return {"costs": _checked_costs(costs)}
    if flag_rate is not None:
        if not 0 < (rate := _number(flag_rate)) < 1:
            wanted = "a share above 0 and below 1, such as 0.05"
            raise invalid_option("flag_rate", f"must be {wanted}, not {flag_rate!r}")
        return {"flag_rate": rate}
    if threshold is None or (isinstance(threshold, str) and threshold == AUTOMATIC):
        return {}
    if not 0 <= _number(threshold) <= 1:
        raise invalid_option("threshold", f"must be a number from 0 to 1, not {threshold!r}")
    return {"threshold": _number(threshold)}


def _checked_costs(costs: object) -> dict[str, Any]:
    if isinstance(costs, Mapping) and costs.keys() == set(MISTAKES):
        numbers = {name: _number(costs[name]) for name in MISTAKES}
        if all(1e-15 <= value <= 1e15 for value in numbers.values()):
            return numbers
    elif isinstance(costs, Mapping) and all(isinstance(row, Mapping) for row in costs.values()):
        rows = {
            class_key(actual): {class_key(label): _number(cost) for label, cost in row.items()}
            for actual, row in costs.items()
        }
        if rows and all(abs(cost) <= 1e15 for row in rows.values() for cost in row.values()):
            return rows
    wanted = 'two numbers above 0, as in {"false_positive": 1, "false_negative": 5}'
    wanted += ', or numbers by actual and predicted class, as in {"cat": {"dog": 2}}'
    raise invalid_option("costs", f"must be {wanted}, not {costs!r}")


def class_key(label: object) -> str:
    """A class as a key in JSON. A frame of costs may hold a whole number as a float."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def is_by_class(given: Mapping[str, Any]) -> bool:
    """Whether the rule is costs by actual and predicted class."""
    return any(isinstance(row, Mapping) for row in given.get("costs", {}).values())


def cheapest_classes(outputs: Floats, costs: CostMatrix) -> Integers:
    """Summed in the order that SQL does, so that both part a near tie alike."""
    expected = sum(outputs[:, [actual]] * np.array(row) for actual, row in enumerate(costs))
    return np.asarray(np.argmin(expected, axis=1))


def _number(value: object) -> float:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def flag_rates(scores: Floats, rows: Floats) -> dict[str, list[float]]:
    """Rising thresholds, and the share of `rows` that score above each. Scores are from 0 to 1."""
    thresholds = _between(scores)
    shares = _above(scores, rows, thresholds) / rows.sum()
    places = np.arange(len(shares))
    nearest = np.unique(np.interp(_RATES, shares[::-1], places[::-1]).round().astype(np.intp))
    return {"threshold": thresholds[nearest].tolist(), "share": shares[nearest].round(8).tolist()}


def threshold_for_rate(rate: float, rates: Mapping[str, Any]) -> float:
    """Rows of equal score stay together, so the share is the nearest one, or else the smaller."""
    misses = np.abs(np.asarray(rates["share"], float) - rate)
    return float(np.asarray(rates["threshold"], float)[misses == misses.min()].max())


def calibration(
    y: Floats, scores: Floats, weight: Floats, has_slope: bool = True
) -> dict[str, float]:
    """The line from a score's logit to the true one: the identity, unless the rows refute that."""
    chances = scores.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    terms = np.column_stack([np.log(chances / (1 - chances)), np.ones(len(y))])
    weight = weight * weight.sum() / np.square(weight).sum()  # To the effective number of rows.
    sizes = np.array([weight[y == label].sum() for label in (0, 1)])
    # Platt's targets keep the slope finite where the scores part the classes.
    goals = np.where(y == 1, 1 - 1 / (sizes[1] + 2), 1 / (sizes[0] + 2))
    line = _fit_line(terms, goals, weight, np.array([float(not has_slope), 0]), has_slope)
    if line[0] < _LEAST_SLOPE:
        line = _fit_line(terms, goals, weight, np.array([_LEAST_SLOPE, 0]), False)
    fitted, plain = (neg_log_loss(y, p[:, None], weight) for p in (_chance(terms @ line), chances))
    if 2 * (fitted - plain) * weight.sum() < _BEYOND_CHANCE or not sizes.all():
        return {"slope": 1.0, "intercept": 0.0}
    return {"slope": float(line[0]), "intercept": float(line[1])}


def _fit_line(
    terms: Floats, goals: Floats, weight: Floats, line: Floats, has_slope: bool
) -> Floats:
    """Newton's steps for a logistic regression, cut short so that they cannot overshoot."""
    free = terms * [has_slope, 1]
    for _ in range(100):
        chances = _chance(terms @ line)
        curvature = np.einsum("i,ij,ik->jk", weight * chances * (1 - chances), free, free)
        gradient = np.einsum("i,ij->j", weight * (goals - chances), free)
        step = np.linalg.solve(curvature + 1e-6 * np.eye(2), gradient)
        moved = np.abs(free @ step).mean()
        line = line + step / max(1, moved)
        if moved < 1e-6:
            break
    return line


def _chance(logits: Any) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT))))


def threshold_for_f1(y: Floats, scores: Floats, weight: Floats) -> float:
    """By the F1 that the calibrated scores lead one to expect. That of few rows is mostly luck."""
    line, chances = calibration(y, scores, weight), scores.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    hits = weight * _chance(line["slope"] * np.log(chances / (1 - chances)) + line["intercept"])
    thresholds = _between(scores)
    expected = _above(scores, hits, thresholds) / (hits.sum() + _above(scores, weight, thresholds))
    return float(thresholds[expected.argmax()])


def threshold_for_costs(costs: Mapping[str, float], line: Mapping[str, Any]) -> float:
    """The score at which a false alarm and a miss are expected to cost the same."""
    alarm, miss = (costs[name] for name in MISTAKES)
    if (line["slope"], line["intercept"]) == (1, 0):
        return alarm / (alarm + miss)
    return float(_chance((math.log(alarm / miss) - line["intercept"]) / line["slope"]))


def counts_by_threshold(
    y: Floats, scores: Floats, weight: Floats, marks: list[float]
) -> dict[str, Any]:
    """The positives and the negatives above rising thresholds, from 0, in weights of mean 1.

    A count holds up to the next threshold: exactly for few scores, and else at the `marks` and at
    every thousandth.
    """
    weight, thresholds = weight / weight.mean(), np.union1d(scores, [0])
    if len(thresholds) > _MOST_EXACT_SCORES:
        shares = np.linspace(0, 1, 201)
        spread = [np.quantile(scores[y == label], shares) for label in np.unique(y)]
        thresholds = np.unique(np.concatenate([np.arange(1001) / 1000, marks, *spread]))
    hits, alarms = (_above(scores, weight * (y == label), thresholds) for label in (1, 0))
    changes = np.append(True, np.diff(hits + alarms) < 0)
    return {
        "positives": round(float(weight[y == 1].sum()), 6),
        "negatives": round(float(weight[y == 0].sum()), 6),
        "threshold": thresholds[changes].tolist(),
        "true_positives": hits[changes].round(6).tolist(),
        "false_positives": alarms[changes].round(6).tolist(),
    }


def _between(scores: Floats) -> Floats:
    """Thresholds halfway, since SQL and the arrays may differ in a score's last digits."""
    distinct = np.unique(scores)
    return np.concatenate([[0], (distinct[:-1] + distinct[1:]) / 2, [1]])


def _above(scores: Floats, weight: Floats, thresholds: Floats) -> Floats:
    passed = np.bincount(np.searchsorted(thresholds, scores), weight, len(thresholds) + 1)
    return np.asarray(passed[::-1].cumsum()[::-1][1:], float)


def describe_rule(given: Mapping[str, Any], outcome: Mapping[str, Any] | None) -> str:
    """Goes on from a threshold's value. `outcome` is the definition of the model's, if any."""
    if is_by_class(given):
        return "for the least expected cost"
    if "costs" in given:
        alarm, miss = (given["costs"][name] for name in MISTAKES)
        return f"for a false alarm that costs {alarm:g} and a miss that costs {miss:g}"
    if "flag_rate" in given:
        whom = "entities" if outcome else "rows"
        if outcome and outcome.get("entities") != "all":
            whom += " with earlier activity"
        return f"to flag the top {100 * given['flag_rate']:g}% of {whom}"
    return "as given" if given else ""
