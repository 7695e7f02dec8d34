"""The report's tables, cut to a length that people read."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.report.subject import Subject

_MOST_IN_MATRIX, _MOST_WITH_HEADINGS = 30, 8
_MIX_UPS, _TRIALS, _COLUMNS, _REASONS, _NAMES = 8, 10, 15, 20, 8
_CLUSTERS = 20


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: list[list[int]]
    """By actual and then predicted class. Empty if there are too many classes to draw."""
    is_dense: bool
    is_weighted: bool
    accuracy: float
    commonest: tuple[str, float]
    """The class that most rows have, and their share."""
    mix_ups: list[tuple[str, str, int, float]]
    """The actual class, the predicted one, the rows, and their share of the actual class."""


def confusion(stored: dict[str, Any] | None) -> Confusion | None:
    if stored is None:
        return None
    classes, cells = stored["classes"], np.array(stored["rows"], float)
    counts, is_dense = cells.round().astype(int), len(classes) > _MOST_WITH_HEADINGS
    sizes = cells.sum(axis=1)
    wrong = np.where(np.eye(len(classes), dtype=bool), 0, counts)
    worst = np.unravel_index(np.argsort(-wrong, None, "stable")[:_MIX_UPS], wrong.shape)
    return Confusion(
        classes,
        counts.tolist() if len(classes) <= _MOST_IN_MATRIX else [],
        is_dense,
        is_weighted=not np.allclose(cells, counts, rtol=0, atol=1e-3),
        accuracy=round(float(cells.trace() / cells.sum()), 9),
        commonest=(classes[sizes.argmax()], float(sizes.max() / sizes.sum())),
        mix_ups=[
            (classes[a], classes[b], wrong[a, b], cells[a, b] / cells[a].sum())
            for a, b in zip(*worst, strict=True)
            if is_dense and wrong[a, b]
        ],
    )


def leading_trials(trials: pd.DataFrame) -> list[dict[Any, Any]]:
    """The best ones, and any other that is part of the model."""
    is_best = (np.arange(len(trials)) < _TRIALS) & (trials["status"] == "succeeded")
    return trials[is_best | (trials["weight"] > 0)].to_dict("records")


def leading_columns(importance: pd.DataFrame) -> list[tuple[str, float]]:
    """Each with its share of all columns' importance."""
    shown = importance[importance["importance"] > 0][:_COLUMNS]
    shares = shown["importance"] / importance["importance"].sum()
    return list(zip(shown["variable"], shares, strict=True))


def largest_clusters(sizes: list[int]) -> list[tuple[int, int, float]]:
    """Each one's number, its rows, and their share of all."""
    largest = sorted(enumerate(sizes, 1), key=lambda pair: -pair[1])[:_CLUSTERS]
    total = sum(sizes)
    return [(number, size, size / total) for number, size in largest]


@dataclass(frozen=True)
class Group:
    """Columns of which the same is said."""

    names: list[str]
    n_more: int
    text: str
    is_finding: bool


def left_out(model: Subject) -> list[Group]:
    """What the leak checks found comes first."""
    found = {one["column"]: one["message"] for one in model.findings if one["left_out"]}
    others = [pair for pair in model.left_out.items() if pair[0] not in found]
    return _grouped(found.items(), is_finding=True) + _grouped(others, is_finding=False)


def doubts(model: Subject) -> list[Group]:
    """What the checks found in columns that the model still uses."""
    kept = (one for one in model.findings if one["column"] and not one["left_out"])
    return _grouped(((one["column"], one["message"]) for one in kept), is_finding=True)


def _grouped(pairs: Iterable[tuple[str, str]], is_finding: bool) -> list[Group]:
    by_text: dict[str, list[str]] = defaultdict(list)
    for name, text in pairs:
        by_text[text].append(name)
    listed = list(by_text.items())
    if rest := [name for _, names in listed[_REASONS:] for name in names]:
        listed[_REASONS:] = [(f"see model.{'findings' if is_finding else 'left_out'}", rest)]
    return [Group(names[:_NAMES], len(names[_NAMES:]), text, is_finding) for text, names in listed]
