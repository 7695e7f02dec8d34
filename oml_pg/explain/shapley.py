"""Shapley values on arrays. `scoring/sql/reasons.py` takes the same steps in SQL."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats, Integers
from oml_pg.metrics.decision import cheapest_classes
from oml_pg.model.graph import evaluate
from oml_pg.scoring.permutations import Permutations
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.reasons import LEAST_DISTANCE, ROUNDING, SMOOTHING

_CELLS_AT_ONCE = 250_000


@dataclass(frozen=True)
class ShapleyValues:
    """For each row, `base` and its `weights` add up to `output`."""

    base: Floats
    output: Floats
    weights: Floats
    """(rows, columns)."""


def differs(a: Floats, b: Floats) -> NDArray[np.bool_]:
    return np.asarray((a != b) & ~(np.isnan(a) & np.isnan(b)))


def linked_outputs(predictor: Predictor, x: Floats) -> Floats:
    """The model's one number, or each class's log-odds, in which columns interact far less."""
    found = evaluate(predictor.graph, x)
    if predictor.target.task.has_classes:
        found = np.log((found + SMOOTHING) / (1 - found + SMOOTHING))
    return np.hstack([-found, found]) if len(predictor.target.classes) == 2 else found


class Explainer:
    def __init__(self, predictor: Predictor) -> None:
        permutations = Permutations.of(predictor)
        self.predictor = predictor
        self.background, self.orders = permutations.background, permutations.orders
        self._columns = list(predictor.columns.values())
        # The step at which each permutation replaces each feature. An unused one stays.
        self._steps = np.full(self.background.shape, self.orders.shape[1], np.int32)
        for steps, order in zip(self._steps, self.orders, strict=True):
            for step, column in enumerate(order):
                steps[self._columns[column]] = step
        self._ends = linked_outputs(self.predictor, self.background)

    def explain(self, x: Floats, classes: Integers | None = None) -> ShapleyValues:
        """`classes` has the position of each row's class. None asks for the usual one."""
        actual = linked_outputs(self.predictor, x)
        watched = self._usual(actual) if classes is None else classes
        output, base = actual[np.arange(len(x)), watched], self._ends.mean(axis=0)[watched]
        weights = np.zeros((len(x), len(self._columns)))
        n_rows = max(1, 4 * _CELLS_AT_ONCE // self.background.size)
        for start in range(0, len(x), n_rows):
            part = slice(start, start + n_rows)
            weights[part] = self._weights(x[part], output[part], watched[part])
        weights[np.abs(weights) <= ROUNDING * (np.abs(base) + np.abs(output))[:, None]] = 0
        return self._in_own_unit(base, output, weights)

    def weights_of(self, x: Floats, drawn: Integers) -> Floats:
        """What `explain` gives each column in that column's own rows of `x`, `drawn[column]`."""
        needed, places = np.unique(drawn.ravel(), return_inverse=True)
        x, drawn = x[needed], places.reshape(drawn.shape)
        unlike = np.array([self.unlike(column, x[rows]) for column, rows in enumerate(drawn)])
        steps = self._steps[:, [own[0] for own in self._columns]].T
        columns, draws, permutations = np.nonzero(unlike & (steps < self.orders.shape[1])[:, None])
        actual = linked_outputs(self.predictor, x)
        watched, rows = self._usual(actual), drawn[columns, draws]
        before, after = (
            self._after(x, watched, rows, permutations, steps[columns, permutations] - back)
            for back in (1, 0)
        )
        sums = np.bincount(columns * len(drawn[0]) + draws, before - after, drawn.size)
        weights = sums.reshape(*drawn.shape, 1) / len(self.orders)
        base, output = self._ends.mean(axis=0)[watched[drawn]], actual[drawn, watched[drawn]]
        return self._in_own_unit(base, output, weights).weights[..., 0]

    def unlike(self, column: int, x: Floats) -> NDArray[np.bool_]:
        """(rows, permutations): whether the column's step changes anything."""
        own = self._columns[column]
        return np.asarray(differs(x[:, None, own], self.background[:, own]).any(axis=2))

    def _weights(self, x: Floats, output: Floats, watched: Integers) -> Floats:
        n_permutations, n_columns = len(self.orders), len(self._columns)
        unlike = np.stack([self.unlike(column, x) for column in range(n_columns)], axis=2)
        rows, permutations, steps = np.nonzero(np.take_along_axis(unlike, self.orders[None], 2))
        which = rows * n_permutations + permutations
        is_first, goes_on = np.diff(which, prepend=-1) != 0, np.diff(which, append=-1) == 0
        after = self._ends[permutations, watched[rows]]
        after[goes_on] = self._after(
            x, watched, rows[goes_on], permutations[goes_on], steps[goes_on]
        )
        changes = np.where(is_first, output[rows], np.roll(after, 1)) - after
        cells = rows * n_columns + self.orders[permutations, steps]
        sums = np.bincount(cells, changes, len(x) * n_columns)
        return sums.reshape(len(x), n_columns) / n_permutations

    def _after(
        self, x: Floats, watched: Integers, rows: Integers, permutations: Integers, steps: Integers
    ) -> Floats:
        """The output of each of `rows` when its permutation has taken its step."""
        found, size = np.empty(len(rows)), max(64, _CELLS_AT_ONCE // x.shape[1])
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            is_replaced = self._steps[permutations[part]] <= steps[part, None]
            mixed = np.where(is_replaced, self.background[permutations[part]], x[rows[part]])
            found[part] = linked_outputs(self.predictor, mixed)[
                np.arange(len(mixed)), watched[rows[part]]
            ]
        return found

    def _in_own_unit(self, base: Floats, output: Floats, weights: Floats) -> ShapleyValues:
        """One factor a row turns log-odds into probability, so that signs and ratios stay."""
        if not self.predictor.target.task.has_classes:
            return ShapleyValues(base, output, weights)
        distance, span = output - base, 1 + 2 * SMOOTHING
        start, end = 1 / (1 + np.exp(-base)), 1 / (1 + np.exp(-output))
        is_far = np.abs(distance) > LEAST_DISTANCE
        slope = np.divide(end - start, distance, out=start * (1 - start), where=is_far)
        base, output = (np.clip(span * q - SMOOTHING, 0, 1) for q in (start, end))
        return ShapleyValues(base, output, weights * (span * slope)[..., None])

    def _usual(self, outputs: Floats) -> Integers:
        if self.predictor.explains_positive:
            return np.ones(len(outputs), np.intp)
        costs = self.predictor.costs
        return cheapest_classes(outputs, costs) if costs else np.asarray(outputs.argmax(axis=1))
