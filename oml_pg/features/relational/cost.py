"""How many related rows a path has to aggregate, counted without making the pairs."""

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import identifier
from oml_pg.features.relational.definitions import Path
from oml_pg.features.relational.sql import equal_keys

MOST_PAIRS, PAIRS_A_ROW = 20e6, 100
"""A path may pair cases with related rows this often, or this many times for each of those rows."""


def _distinct(cases: str) -> str:
    return f"(SELECT DISTINCT * FROM ({cases}) AS given) AS cases"


def count_pairs(connection: Connection, stem: Path, cases: str) -> float:
    """Of a case and a related row of any time. `cases` is as `many_rows_sql` takes it."""
    keys = ", ".join(f"k{n}" for n in range(len(stem[0].on)))
    query = f"SELECT {keys}, count(*) AS n FROM {_distinct(cases)} GROUP BY {keys}"
    for hop, following in zip(stem, [*stem[1:], None], strict=True):
        onward = [identifier("hop", key.name) for _, key in (following.on if following else ())]
        outputs = [*(f"{sql} AS k{n}" for n, sql in enumerate(onward)), "sum(w.n)::int8 AS n"]
        matching = equal_keys(hop, "hop", [f"w.k{n}" for n in range(len(hop.on))])
        query = (
            f"SELECT {', '.join(outputs)} FROM ({query}) AS w JOIN {hop.sql} AS hop ON {matching}"
            f" GROUP BY {', '.join(onward) or '()'}"
        )
    return float(fetch_row(connection, query)[0] or 0)


def most_cases_of_a_key(connection: Connection, n_keys: int, cases: str) -> int:
    keys = ", ".join(f"k{n}" for n in range(n_keys))
    counts = (
        f"SELECT count(*) AS n FROM {_distinct(cases)} WHERE ({keys}) IS NOT NULL GROUP BY {keys}"
    )
    return int(fetch_row(connection, f"SELECT max(n) FROM ({counts}) AS counts")[0] or 0)
