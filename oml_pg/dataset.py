"""Training rows as arrays: what sampling hands to the search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.task import Task, supervised_task

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

LARGEST_INPUT = 1e30
"""Anything larger counts as missing, so that no later step can overflow."""
_MOST_RARE_ROWS, _ROWS_A_COLUMN = 4, 3
USUAL_ROWS, USUAL_CELLS = 1_000_000, 16_000_000
"""The largest sample, unless a time budget and the memory both allow more."""
HELD_OUT = -1
"""The fold of rows that take no part in any choice."""
SET_ASIDE = -2
"""The fold of rows too near the held-out ones, in time or by group. Only the last fit sees them."""
ROW_FACTS = np.dtype(
    [
        ("row", "i8"),
        ("y", "f8"),
        ("weight", "f8"),
        ("position", "f8"),  # Its time, or else its hash.
        ("unit", "f8"),  # Equal for rows that are not independent of each other.
        ("fold", "i1"),
        ("teaches", "u1"),  # In time order: a bit for each fold whose model may learn from it.
    ]
)


@dataclass(frozen=True)
class Text:
    """Where a free text lies among the features."""

    sequence: tuple[int, ...]
    """Its words in their order, which only an algorithm that `reads_text` is given."""
    words: tuple[int, ...]
    """The features that each tell of one of its words."""


@dataclass(frozen=True)
class Shape:
    """What an algorithm may know about a table before it sees the rows."""

    n_rows: int
    n_codes: tuple[int, ...]
    """For each feature: 0 for a number, else how many codes its category has."""
    n_classes: int
    """0 for regression. With two classes, the second is the positive one."""
    has_ordered_classes: bool = False
    given_task: Task | None = None
    """Needed unless the rows have a target column to learn."""
    monotone: tuple[int, ...] = ()
    """For each feature: 1 or -1 if the output may only rise or fall with it, else 0. Or empty."""
    texts: tuple[Text, ...] = ()
    dates: tuple[tuple[int, int], ...] = ()
    """In a split by time: the places of each date, and of its day of the year."""

    @property
    def n_features(self) -> int:
        return len(self.n_codes)

    @property
    def scale(self) -> float:
        """How many times the usual largest sample it is, at least 1. A fit's memory follows it."""
        n_cells = self.n_rows * (self.n_features + 4)
        return max(1.0, self.n_rows / USUAL_ROWS, n_cells / USUAL_CELLS)

    @property
    def is_wide(self) -> bool:
        """Whether a linear model has too few rows for its columns, unless it is shrunk."""
        return self.n_rows <= _ROWS_A_COLUMN * len(self.plain_features)

    @property
    def plain_features(self) -> list[int]:
        """Those that are a number or a category."""
        sequences = {place for text in self.texts for place in text.sequence}
        return [place for place in range(self.n_features) if place not in sequences]

    def with_features(self, features: Sequence[int]) -> "Shape":
        """A text counts only with all of its sequence."""
        now = {place: new for new, place in enumerate(features)}
        texts = tuple(
            Text(*(tuple(now[n] for n in own if n in now) for own in (text.sequence, text.words)))
            for text in self.texts
            if now.keys() >= set(text.sequence)
        )
        signs = self.monotone and tuple(self.monotone[n] for n in features)
        n_codes = tuple(self.n_codes[n] for n in features)
        dates = tuple((now[a], now[b]) for a, b in self.dates if a in now and b in now)
        return replace(self, n_codes=n_codes, monotone=signs, texts=texts, dates=dates)

    @property
    def task(self) -> Task:
        return self.given_task or supervised_task(self.n_classes)

    @property
    def n_outputs(self) -> int:
        return self.task.n_outputs(self.n_classes)

    def as_outputs(self, y: Floats) -> Floats:
        """What a perfect model would give for rows with these targets."""
        return np.eye(self.n_classes)[y.astype(np.intp)] if self.n_outputs > 1 else y[:, None]


@dataclass(frozen=True)
class Batch:
    x: Floats
    y: Floats
    weight: Floats

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Batch":
        return Batch(self.x[rows], self.y[rows], self.weight[rows])


@dataclass(frozen=True)
class Matrix:
    """A file of float64 rows, in the order in which they arrived."""

    path: Path
    width: int

    def mapped(self) -> Floats:
        if not self.path.stat().st_size:
            return np.empty((0, self.width))
        return np.asarray(np.memmap(self.path, np.float64, "r")).reshape(-1, self.width)


@dataclass(frozen=True)
class Dataset:
    """A handle on memory-mapped files, cheap to send to a worker.

    Rows are in sample order, so any start of them is a stratified sample.
    """

    matrix: Matrix
    columns: tuple[int, ...]
    """Where the features are in the matrix."""
    facts_path: Path
    shape: Shape
    n_folds: int
    in_time_order: bool
    """If so, fold 0 is the latest, and each row says which folds it teaches."""
    time_gap: float = 0.0
    has_groups: bool = False

    @property
    def facts(self) -> NDArray[np.void]:
        return np.asarray(np.load(self.facts_path, mmap_mode="r"))

    def take(self, rows: Integers | slice) -> Batch:
        facts = self.facts[rows]
        x = self.matrix.mapped()[facts["row"][:, None], self.columns]
        return Batch(x, facts["y"].copy(), facts["weight"].copy())

    def with_features(self, features: Sequence[int]) -> "Dataset":
        shape = self.shape.with_features(features)
        return replace(self, columns=tuple(self.columns[n] for n in features), shape=shape)

    def rows_in(self, fold: int) -> Integers:
        return np.flatnonzero(self.facts["fold"] == fold)

    def rows_to_predict(self, fold: int) -> Integers:
        """The rows from which a model for `fold` may learn."""
        if self.in_time_order:
            return np.flatnonzero(self.facts["teaches"] >> fold & 1)
        folds = self.facts["fold"]
        return np.flatnonzero((folds >= 0) & (folds != fold))

    def blind_to(self, fold: int) -> "Dataset":
        """With every row held out that a model for `fold` may not learn from."""
        facts = np.array(self.facts)
        facts["fold"] = HELD_OUT
        facts["fold"][self.rows_to_predict(fold)] = 0
        np.save(path := self.facts_path.with_suffix(f".blind{fold}.npy"), facts)
        return replace(self, facts_path=path)


def without_rare_values(x: Floats) -> Floats:
    """A column, or several, to take a mean or a spread from, which a model's caller can find out.

    Where all rows but a few have one value, those statistics would give the few away. Such a column
    comes back with the usual value as its mean, and with only the others' order of magnitude.
    """
    x = x.copy(order="K")
    for column in np.atleast_2d(x.T):
        known = np.flatnonzero(np.isfinite(column))
        values = column[known]
        usual = np.median(values[: 2 * _MOST_RARE_ROWS + 1]) if len(known) else 0
        rare = values[values != usual]
        is_rare = 0 < len(rare) <= _MOST_RARE_ROWS and 2 * len(rare) < len(known)
        # An indicator has no amount to give away.
        if is_rare and not {usual, *rare} <= {0, 1}:
            size = 10 ** np.round(np.log10(np.abs(rare - usual).max()))
            column[known] = usual
            column[known[:2]] += [size, -size]
    return x
