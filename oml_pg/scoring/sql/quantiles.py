"""A model's own quantiles: the version's function for them, and the lazy frame that calls it."""

from collections.abc import Callable, Iterable
from numbers import Real
from statistics import NormalDist
from typing import Any

from oml_pg.db.quoting import float_literal
from oml_pg.errors import Message, OptionError
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.types import FLOAT8
from oml_pg.model.quantiles import final_quantiles, has_quantiles
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.loops import LEVEL_PARAMETERS
from oml_pg.scoring.sql.program import Definition, Program

MAX_LEVELS = 1000


def quantile_functions(
    predictor: Predictor, program: Program, score: Callable[[Predictor, Program], Definition]
) -> list[Definition]:
    """An overload of the function that `score` defines, which also takes a level."""
    if not has_quantiles(predictor.graph):
        return []
    overload = program.taking_level(final_quantiles(predictor.graph))
    role, parameters, returns, body = score(predictor, overload)
    return [(role, f"{parameters}, {LEVEL_PARAMETERS}", returns, body)]


def quantile_columns(predictor: Predictor, call: str, levels: object) -> list[Column]:
    """`call` is the SQL that calls the version's `score` for a row."""
    if not has_quantiles(predictor.graph):
        raise OptionError(
            "This model has no quantiles of its own.",
            Message(
                "Train with {algorithms=['quantile_forest']} or {algorithms=['bayesian_linear']}."
            ),
        )
    columns = []
    for level in _checked(levels):
        value = raw(f"({call.removesuffix(')')}{level_arguments(level)}))[1]")
        columns.append(Column(f"QUANTILE_{level!r}", value, FLOAT8))
    return columns


def level_arguments(level: float) -> str:
    """What follows the two arrays in a call of the overload."""
    return f", {float_literal(level)}, {float_literal(NormalDist().inv_cdf(level))}"


def _checked(levels: object) -> list[float]:
    listed: list[Any] = list(levels) if isinstance(levels, Iterable) else [levels]
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in listed):
        raise OptionError(f"Quantiles lie between 0 and 1, as in [0.05, 0.95]. Got {levels!r}.")
    if not 1 <= len(listed) <= MAX_LEVELS:
        raise OptionError(f"Give 1 to {MAX_LEVELS} quantiles, not {len(listed)}.")
    return list(dict.fromkeys(map(float, listed)))
