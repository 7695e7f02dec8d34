"""Products of a row with a large matrix, as loops: each transaction sets up every expression anew.

Weights go two at a time, as points, which multiply as complex numbers. They are fields of
records, because a field is read faster than an element of an array.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats
from oml_pg.model.cost import VALUES_PER_RECORD
from oml_pg.model.operators import Affine
from oml_pg.scoring.sql.program import Program, chain


def dense_layer(layer: Affine, x: Sequence[str], program: Program, link: str = "{}") -> list[str]:
    """`link` is SQL for what is made of each output."""
    outputs = program.declare("float8[]")

    def append(value: str) -> str:
        first = ""
        if link.count("{") > 1:
            unit = program.declare("float8")
            first, value = f"{unit} := {value}; ", unit
        return f"{first}{outputs} := array_append({outputs}, {link.format(value)});"

    each_output(layer, x, program, append)
    return [f"{outputs}[{place}]" for place in range(1, len(layer.bias) + 1)]


def each_output(
    layer: Affine, x: Sequence[str], program: Program, statements: Callable[[str], str]
) -> None:
    """Runs `statements` for each output in turn. They are given SQL for its value.

    One product takes two inputs: the real part of (a + bi)(v - wi) is av + bw.
    """
    x, weights = ["1", *x], np.vstack([layer.bias, layer.weights])
    record, blocks, earlier = program.declare("record"), _blocks(len(x)), ""
    for block in blocks:
        own = [*x[block], "0"]
        terms = [
            f"{program.bind(f'point({a}, {b})', 'point')} * {record}.p{n}"
            for n, (a, b) in enumerate(zip(own[::2], own[1::2], strict=False), 1)
        ]
        total, count = f"({chain('+', terms)}[0]", ""
        if earlier:
            place = program.declare("integer")
            program.add(f"{place} := 0;")
            total, count = f"{total} + {earlier}[{place}]", f"{place} := {place} + 1; "
        if block is blocks[-1]:
            step = statements(f"{total})")
        else:
            earlier = program.declare("float8[]")
            step = f"{earlier} := array_append({earlier}, {total}));"
        records = program.records(_paired(weights[block].T).conj())
        program.add(f"FOREACH {record} IN ARRAY {records} LOOP {count}{step} END LOOP;")


def sparse_layer(layer: Affine, x: Sequence[str], program: Program) -> list[str]:
    """A loop over the inputs that are not 0, two at a time. A point holds two outputs."""
    # The last input has no weights. It is the partner of one that would be left waiting.
    inputs = program.bind(f"ARRAY[{', '.join(x)}, 1, 1]", "float8[]")
    weights = np.vstack([layer.weights, layer.bias, np.zeros_like(layer.bias)])
    first, second = (program.declare("point") for _ in range(2))
    of_first, of_second = (program.declare("record") for _ in range(2))
    outputs = []
    for block in _blocks(len(layer.bias)):
        pairs, sums = _paired(weights[:, block]), program.declare("record")
        fields = range(1, pairs.shape[1] + 1)
        added = ", ".join(
            f"{sums}.f{n} + {first} * {of_first}.p{n} + {second} * {of_second}.p{n}" for n in fields
        )
        zeros = ", ".join("point '(0,0)'" for _ in fields)
        records, value = program.records(pairs), f"point({inputs}[input], 0)"
        program.add(
            f"{sums} := ROW({zeros}); {first} := NULL; FOR input IN 1..{len(weights)} LOOP"
            f" CONTINUE WHEN {inputs}[input] = 0; {of_second} := {records}[input];"
            f" IF {first} IS NULL THEN {first} := {value}; {of_first} := {of_second};"
            f" ELSE {second} := {value}; {sums} := ROW({added}); {first} := NULL; END IF; END LOOP;"
        )
        outputs += [f"({sums}.f{n // 2 + 1})[{n % 2}]" for n in range(len(layer.bias[block]))]
    return outputs


def _blocks(n_values: int) -> list[slice]:
    """As few as will fit a record each, and about equal."""
    n_blocks = -(-n_values // VALUES_PER_RECORD)
    size = 2 * -(-n_values // (2 * n_blocks))
    return [slice(start, start + size) for start in range(0, n_values, size)]


def _paired(matrix: Floats) -> NDArray[np.complex128]:
    even = np.pad(matrix, [(0, 0), (0, matrix.shape[1] % 2)])
    return np.ascontiguousarray(even, np.float64).view(np.complex128)
