"""SQL for comparisons with pivots. A pivot may be a row of the table, so pivots are parameters."""

from collections.abc import Sequence

import numpy as np

from oml_pg.model.operators import LARGEST_BASE, LARGEST_LOGIT, Affine, Gaussian
from oml_pg.model.pivots import SHRUNK, Distances, Kernels, squares
from oml_pg.scoring.sql.layers import each_output
from oml_pg.scoring.sql.program import Program, chain


def distances(operator: Distances, x: Sequence[str], program: Program) -> list[str]:
    gaps = [
        f"({program.bind(value)} - {program.floats(column)}[pivot])"
        for value, column in zip(x, operator.pivots.T, strict=True)
    ]
    found, places = program.declare("float8[]"), range(1, len(operator.pivots) + 1)
    total = chain("+", [f"{gap} * {gap}" for gap in gaps])
    program.add(f"FOR pivot IN 1..{len(places)} LOOP {found}[pivot] := {total}; END LOOP;")
    return [f"{found}[{place}]" for place in places]


def gaussian(operator: Gaussian, x: Sequence[str], program: Program) -> list[str]:
    x, kernel = [program.bind(value) for value in x], program.declare("float8[]")
    shared = _scaled_square(x, operator.gamma, program)

    def keep(exponent: str) -> str:
        value = f"exp(greatest(least({exponent} - {shared}, 0), {-LARGEST_LOGIT:g}))"
        return f"{kernel} := array_append({kernel}, {value});"

    each_output(operator.exponents, x, program, keep)
    return [f"{kernel}[{place}]" for place in range(1, len(operator.pivots) + 1)]


def kernels(operator: Kernels, x: Sequence[str], program: Program) -> list[str]:
    x, gamma = [program.bind(value) for value in x], operator.gamma
    own = _scaled_square(x, SHRUNK * gamma, program)
    theirs = program.floats(SHRUNK * gamma * squares(operator.pivots))
    product, base, far = (program.declare("float8") for _ in range(3))
    blocks = polynomial, gaussian, laplacian = [program.declare("float8[]") for _ in range(3)]
    pivot, places = program.declare("integer"), range(1, len(operator.pivots) + 1)
    program.add(f"{pivot} := 0;")

    def keep(value: str) -> str:
        return (
            f"{pivot} := {pivot} + 1; {product} := {value};"
            f" {base} := greatest(least(1 + {product}, {LARGEST_BASE:g}), {-LARGEST_BASE:g});"
            f" {far} := greatest({own} - {product} + {theirs}[{pivot}], 0);"
            f" {polynomial}[{pivot}] := {base} * {base};"
            f" {gaussian}[{pivot}] := exp(-least({far}, {LARGEST_LOGIT:g}));"
            f" {laplacian}[{pivot}] := exp(-least(sqrt({far}), {LARGEST_LOGIT:g}));"
        )

    each_output(Affine(2 * gamma * operator.pivots.T, np.zeros(len(places))), x, program, keep)
    return [f"{block}[{place}]" for block in blocks for place in places]


def _scaled_square(x: Sequence[str], factor: float, program: Program) -> str:
    square = chain("+", [f"{value} * {value}" for value in x])
    return program.bind(f"{square} * {program.scalar(factor)}")
