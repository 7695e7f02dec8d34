"""SQL for the operators that loop over stored rows, all of which are parameters."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from oml_pg.db.quoting import float_literal
from oml_pg.model.operators import LARGEST_BASE, LARGEST_LOGIT, Affine, Gaussian
from oml_pg.model.pivots import NEAR, SHRUNK, Distances, Kernels, Nearest, Neighbours, squares
from oml_pg.model.quantiles import SLACK, LeafQuantile, NormalQuantile
from oml_pg.model.transforms import CurveSums
from oml_pg.scoring.sql.layers import each_output
from oml_pg.scoring.sql.program import Program, chain

# Added and taken away, it rounds to 0 the tiny values on which SQL would underflow.
FLUSH = float_literal(1e-200)
LEVEL_PARAMETERS = "quantile_level float8, normal_deviations float8"
"""PostgreSQL has no inverse of the normal distribution, so the caller gives that too."""


def neighbours(operator: Neighbours, x: Sequence[str], program: Program) -> list[str]:
    x = [program.bind(value) for value in x]

    def at_point(values: np.ndarray) -> str:
        return f"{program.floats(values)}[place]"

    gaps = [f"({v} - {at_point(own)}) ^ 2" for v, own in zip(x, operator.points.T, strict=True)]
    squares, each = program.declare("float8[]"), f"FOR place IN 1..{len(operator.points)} LOOP"
    program.add(f"{each} {squares}[place] := {chain('+', gaps)} + {float_literal(NEAR)}; END LOOP;")
    edge = program.bind(
        f"(SELECT square FROM unnest({squares}) AS square"
        f" ORDER BY square OFFSET {operator.count - 1:d} LIMIT 1)"
    )
    fade, farthest = program.scalar(operator.fade), program.scalar(1 + operator.fade)
    reach = program.bind(f"{edge} * {farthest}")
    ratio, weight, total = (program.declare("float8") for _ in range(3))
    sums = [program.declare("float8") for _ in operator.values.T]
    tilt = [f"{v} * {at_point(own)}" for v, own in zip(x, operator.slopes.T, strict=False)]
    additions = " ".join(
        f"{name} := {name} + {weight} * {chain('+', [at_point(own), *tilt])};"
        for name, own in zip(sums, operator.values.T, strict=True)
    )
    faded = f"least(({farthest} - {ratio}) / {fade}, 1)"
    divisor = ("1", f"sqrt({ratio})", ratio)[operator.power]
    program.add(" ".join(f"{name} := 0;" for name in (total, *sums)))
    program.add(
        f"{each} IF {squares}[place] < {reach} THEN {ratio} := {squares}[place] / {edge};"
        f" {weight} := {at_point(operator.mass)} * {faded} / {divisor};"
        f" {total} := {total} + {weight}; {additions} END IF; END LOOP;"
    )
    return [f"({name} / {total})" for name in sums]


def normal_quantile(operator: NormalQuantile, x: Sequence[str], program: Program) -> list[str]:
    takes_level = operator in program.levelled
    if operator.level == 0.5 and not takes_level:
        return [x[0]]
    terms = [
        f"{program.bind(f'{value} - {program.scalar(center)}')} * {program.floats(row)}[axis]"
        for value, center, row in zip(x[1:], operator.center, operator.root, strict=True)
    ]
    variance = program.declare("float8")
    program.add(
        f"{variance} := {program.scalar(operator.noise)}; FOR axis IN 1..{len(terms)} LOOP"
        f" {variance} := {variance} + {chain('+', terms or ['0'])} ^ 2; END LOOP;"
    )
    own = program.scalar(NormalDist().inv_cdf(operator.level))
    return [f"({x[0]} + {'normal_deviations' if takes_level else own} * sqrt({variance}))"]


def leaf_quantile(operator: LeafQuantile, x: Sequence[str], program: Program) -> list[str]:
    keys, shares = program.floats(operator.keys), program.floats(operator.shares)
    step, tried, n_below = (program.declare("integer") for _ in range(3))
    leaves, leaf = program.bind(f"ARRAY[{', '.join(x)}]", "float8[]"), program.declare("float8")
    level = "quantile_level" if operator in program.levelled else program.scalar(operator.level)
    narrowing = program.scalar(operator.narrowing)
    below, above = (f"({part}) ^ {narrowing}" for part in (level, f"1 - {level}"))
    wanted = program.bind(f"{below} / ({below} + {above}) - {float_literal(SLACK)}")
    total = program.declare("float8")
    # Every mention of an array is a copy of it in the plan, so the large ones are named once.
    program.add(
        f"{n_below} := 0; FOREACH {step} IN ARRAY {program.integers(np.array(operator.steps))} LOOP"
        f" {tried} := least({n_below} + {step}, {len(operator.targets) - 1}); {total} := 0;"
        f" FOREACH {leaf} IN ARRAY {leaves} LOOP"
        f" {total} := {total} + {shares}[width_bucket({leaf} + {tried}, {keys})]; END LOOP;"
        f" IF {total} / {len(x)} < {wanted} THEN {n_below} := {tried}; END IF; END LOOP;"
    )
    return [f"{program.floats(operator.targets)}[{n_below} + 1]"]


def curve_sums(operator: CurveSums, x: Sequence[str], program: Program) -> list[str]:
    knots, ends = program.floats(operator.knots), program.integers(np.append(0, operator.ends), 0)
    # The slope that follows a column's last knot is 0.
    slopes = np.vstack([np.pad(one.slopes, [(0, 1), (0, 0)]) for one in operator.curves])
    value, own = program.declare("float8"), program.declare("float8[]")
    column, piece = program.declare("integer"), program.declare("integer")
    sums = [program.declare("float8") for _ in operator.values.T]
    missing = " ".join(
        f"{name} := {name} + {program.floats(values)}[{column}];"
        for name, values in zip(sums, operator.for_missing.T, strict=True)
    )
    known = " ".join(
        f"{name} := {name} + {program.floats(values)}[{piece}]"
        f" + {value} * {program.floats(slope)}[{piece}];"
        for name, values, slope in zip(sums, operator.values.T, slopes.T, strict=True)
    )
    values = ", ".join(map(program.bind, x))
    program.add(" ".join(f"{name} := 0;" for name in (column, *sums)))
    program.add(
        f"FOREACH {value} IN ARRAY ARRAY[{values}] LOOP {column} := {column} + 1;"
        f" IF {value} = 'NaN' THEN {missing} CONTINUE; END IF;"
        f" {own} := {knots}[{ends}[{column} - 1] + 1 : {ends}[{column}]];"
        f" {piece} := greatest(width_bucket({value}, {own}), 1);"
        f" {value} := greatest({value} - {own}[{piece}], 0) + {FLUSH} - {FLUSH};"
        f" {piece} := {piece} + {ends}[{column} - 1]; {known} END LOOP;"
    )
    return sums


def distances(operator: Distances, x: Sequence[str], program: Program) -> list[str]:
    gaps = [
        f"({program.bind(value)} - {program.floats(column)}[pivot])"
        for value, column in zip(x, operator.pivots.T, strict=True)
    ]
    found, places = program.declare("float8[]"), range(1, len(operator.pivots) + 1)
    total = chain("+", [f"{gap} * {gap}" for gap in gaps])
    program.add(f"FOR pivot IN 1..{len(places)} LOOP {found}[pivot] := {total}; END LOOP;")
    return [f"{found}[{place}]" for place in places]


def nearest(operator: Nearest, x: Sequence[str], program: Program) -> list[str]:
    x, size = [program.bind(value) for value in x], operator.group_size
    shared, found = _scaled_square(x, 1.0, program), program.declare("float8[]")
    best, n_seen = program.declare("float8"), program.declare("integer")
    program.add(f"{n_seen} := 0;")

    def keep(value: str) -> str:
        return (
            f"{best} := least({best}, {value}); {n_seen} := {n_seen} + 1;"
            f" IF {n_seen} % {size:d} = 0 THEN"
            f" {found} := array_append({found}, greatest({best} + {shared}, 0)); {best} := NULL;"
            " END IF;"
        )

    each_output(operator.partial_squares, x, program, keep)
    return [f"{found}[{place}]" for place in range(1, len(operator.pivots) // size + 1)]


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
