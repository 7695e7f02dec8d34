"""The columns that flow between the steps of a pipeline while it is translated."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats, without_rare_values
from oml_pg.errors import Message, NotFoundError, OptionError
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Bin, Features, Impute, Lookup, Operator, Select
from oml_pg.model.transforms import MissingAt

UNSEEN = object()
"""Stands for every value that a step does not know."""
_MISSING_MARK = -1e100


@dataclass
class InputUsage:
    """What translating finds out about how an estimator reads one of its input columns."""

    name: str
    is_text: bool
    is_absent: bool
    """The frame lacks it, which is an error only once a step needs it."""
    is_read: bool = False
    is_object: bool = False
    """Whether training gave its numbers as Python objects, as pandas does booleans with gaps."""
    levels: dict[str, None] = field(default_factory=dict)
    """The texts that some step tells apart."""
    null: Any = np.nan
    """What stood for a missing value in training."""
    categories: list[Any] | None = None
    """Set if it has to arrive as a pandas category."""

    def column(self, node: Node, place: int) -> "Column":
        return Column(
            node, place, self, (UNSEEN, *self.levels, self.null) if self.is_text else None
        )


@dataclass(frozen=True)
class Column:
    node: Node
    place: int
    usage: InputUsage | None = None
    """Set until a step has made numbers of it."""
    texts: tuple[Any, ...] | None = None
    """For a column of text, which holds codes: what each stands for, and then NULL does."""

    def read(self) -> None:
        if self.usage and self.usage.is_absent:
            raise NotFoundError(
                f"The estimator reads a column {self.usage.name!r}, which the frame lacks.",
                Message("If it has another name here, list the columns in order with {features}."),
            )
        if self.usage:
            self.usage.is_read = True

    def learn(self, known: Sequence[Any]) -> None:
        if self.usage:
            self.usage.levels.update({str(v): None for v in known if isinstance(v, str)})
            if any(value is None for value in known):
                self.usage.null = None

    def cases(self, known: Sequence[Any]) -> tuple["Column", list[Any]]:
        """A column of codes, and the value behind each, for a step that knows these values."""
        self.read()
        self.learn(known)
        present = [value for value in known if not pd.isna(value)]
        name = repr(self.usage.name) if self.usage else "a column"
        if any(isinstance(value, str) != (self.texts is not None) for value in present):
            raise OptionError(
                f"It knows values such as {present[0]!r} for {name}, which holds "
                f"{'numbers' if self.texts is None else 'text'} here. Cast it in a view."
            )
        if self.texts is not None:
            return self, list(self.texts)
        if odd := [value for value in present if not isinstance(value, Number | np.bool_)]:
            raise OptionError(f"It knows {odd[0]!r} for {name}. Only numbers and texts are read.")
        by_number = {float(value): value for value in present}
        edges = np.unique([*by_number, *np.nextafter([*by_number], np.inf)])
        values = [UNSEEN, *(by_number.get(edge, UNSEEN) for edge in edges.tolist()), np.nan]
        return Column(self.node.then(Bin(self.place, edges)), 0), values

    def looked_up(self, table: Floats) -> list["Column"]:
        """For a column of codes: the row of `table` that each names. NaN is missing."""
        marked = np.where(np.isnan(table), _MISSING_MARK, table).astype(np.float64)
        node = self.node.then(Lookup(self.place, marked))
        return numbers_of(node.then(MissingAt(_MISSING_MARK)) if np.isnan(table).any() else node)


def numbers_of(*nodes: Node) -> list[Column]:
    return [Column(node, place) for node in nodes for place in range(node.width)]


def gathered(columns: Sequence[Column]) -> tuple[Node, ...]:
    """Nodes that give these numbers side by side."""
    for column in columns:
        column.read()
        if column.texts is not None and column.usage:
            raise OptionError(
                f"It needs numbers, and {column.usage.name!r} is text. Cast it in a view, "
                "or make the encoding a step of a Pipeline."
            )
    nodes = []
    for node, run in itertools.groupby(columns, lambda column: column.node):
        places = [column.place for column in run]
        is_whole = places == list(range(node.width)) and not isinstance(node.operator, Features)
        nodes.append(node if is_whole else node.then(Select(np.array(places))))
    return tuple(nodes)


def applied(operator: Operator, columns: Sequence[Column]) -> list[Column]:
    return numbers_of(Node(operator, gathered(columns)))


def completed(columns: Sequence[Column], rows: Floats | None) -> tuple[Node, ...]:
    """For a step that refuses missing values: SQL cannot, so they get their mean over `rows`."""
    nodes = gathered(columns)
    if rows is None:
        return nodes
    means = np.ma.masked_invalid(without_rare_values(evaluate(nodes, rows))).mean(axis=0)
    return (Node(Impute(means.filled(0.0)), nodes),)


def for_trees(columns: Sequence[Column]) -> tuple[Node, ...]:
    """`threshold_rows` takes a first `Select` for one of features, so no other may come first."""
    nodes = gathered(columns)
    first = nodes[0]
    if isinstance(first.operator, Select) and not isinstance(first.inputs[0].operator, Features):
        return (first.then(Select(np.empty(0, np.intp))), *nodes)
    return nodes
