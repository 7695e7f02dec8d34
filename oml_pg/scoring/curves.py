"""SQL for `model/curves.py`."""

from collections.abc import Sequence

from oml_pg.model.curves import Curves
from oml_pg.scoring.program import Program


def bend(operator: Curves, x: Sequence[str], program: Program) -> list[str]:
    # Knots are quantiles, and so rows' values. NaN is above every number, so `least` removes it.
    knots, starts = program.floats(operator.knots), program.floats(operator.knots[:-1])
    last = f"{knots}[{len(operator.knots)}]"
    at = program.bind(f"greatest(least({x[operator.column]}, {last}), {knots}[1])")
    piece = program.bind(f"width_bucket({at}, {starts})", "integer")
    run = program.bind(f"({at} - {knots}[{piece}])")
    return [
        f"({program.floats(values)}[{piece}] + {run} * {program.floats(slopes)}[{piece}])"
        for values, slopes in zip(operator.values.T, operator.slopes.T, strict=True)
    ]
