"""SQL for the TF-IDF of a text. Each of its terms is found in the vocabulary by binary search."""

import re
from collections.abc import Sequence

from oml_pg.model.terms import HASHES, Terms
from oml_pg.scoring.sql.program import Program


def terms(operator: Terms, x: Sequence[str], program: Program) -> list[str]:
    keys, idf = program.floats(operator.keys), program.floats(operator.idf)
    sums = ", ".join(f"sum(size * {program.floats(own)}[place])" for own in operator.weights.T)
    # A plan that could see the sequence's length would be made anew for each row.
    given = f"SELECT (SELECT {_as_array(x)}) AS whole OFFSET 0"
    cells = f"SELECT unnest(whole) AS cell, unnest(whole[2:]) AS later FROM ({given}) AS given"
    words = (
        f"SELECT floor(cell)::bigint AS pair, CASE WHEN {_is_packed('later')}"
        f" THEN floor(later)::bigint / {HASHES} END AS third"
        f" FROM ({cells}) AS cells WHERE {_is_packed('cell')} OFFSET 0"
    )
    first, second = f"pair / {HASHES}", f"nullif(pair % {HASHES}, 0)"
    # Without a first word, the pair is the second one.
    each = f"{first}, {second}, nullif(pair, {second}), {second} * {HASHES} + third"
    found = f"SELECT unnest(ARRAY[{each}])::float8 AS term FROM ({words}) AS words OFFSET 0"
    placed = f"SELECT term, width_bucket(term, {keys}) AS place FROM ({found}) AS met OFFSET 0"
    sized = (
        f"SELECT place, (1 + ln(count(*)::float8)) * {idf}[place] AS size"
        f" FROM ({placed}) AS placed WHERE {keys}[place] = term GROUP BY place"
    )
    query = f"(SELECT ARRAY[sqrt(sum(size * size)), {sums}] FROM ({sized}) AS sized)"
    totals = program.bind(query, "float8[]")
    places = range(2, operator.weights.shape[1] + 2)
    return [f"coalesce({totals}[{place}] / {totals}[1], 0)" for place in places]


def _is_packed(cell: str) -> str:
    return f"{cell} >= 1 AND {cell} < {HASHES**2}"


def _as_array(x: Sequence[str]) -> str:
    """Neighbours in the function's argument are one slice, which is far less to set up."""
    raw = [getattr(value, "raw", value) for value in x]
    if first := re.fullmatch(r"(\w+)\[(\d+)\]", raw[0]):
        array, start = first[1], int(first[2])
        if raw == [f"{array}[{start + n}]" for n in range(len(x))]:
            return f"{array}[{start}:{start + len(x) - 1}]"
    return f"ARRAY[{', '.join(x)}]"
