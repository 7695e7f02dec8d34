"""SQL for `model/rescaling.py`."""

from collections.abc import Sequence

from oml_pg.model.rescaling import MissingAt, Rescale
from oml_pg.scoring.program import Program, number

# Added and taken away, it rounds to 0 the tiny values on which SQL would underflow.
_FLUSH = number(1e-200)


def rescale(operator: Rescale, x: Sequence[str], program: Program) -> list[str]:
    factor, center, divisor = map(
        program.floats, (operator.factor, operator.center, operator.divisor)
    )
    return [
        f"((({value} + {_FLUSH} - {_FLUSH}) * {factor}[{n}] - {center}[{n}]) / {divisor}[{n}])"
        for n, value in enumerate(x, 1)
    ]


def missing_at(operator: MissingAt, x: Sequence[str], program: Program) -> list[str]:
    mark = program.scalar(operator.mark)
    return [f"coalesce(nullif({value}, {mark}), 'NaN')" for value in x]
