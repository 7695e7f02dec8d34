"""An outcome at full size: 1,000,000 entities with 20,000,000 events, and a tenth of that.

python benchmarks/outcome.py [tenth] [full] [--shrink 100]
"""

import os
import time

from common import median_seconds, parse_arguments, scratch_server, sql
from training import measure

import oml_pg as oml

SECTIONS = {"tenth": 100_000, "full": 1_000_000}
GONE = {"table": "orders", "within": "60 days", "measure": "none"}


def make_shop(n_entities):
    """Each orders 20 times on average, over a part of three years."""
    sql("SELECT setseed(0)")
    for statement in (
        "DROP TABLE IF EXISTS orders, made, scores",
        f"""CREATE UNLOGGED TABLE made AS
            SELECT id, now() - random() * interval '1095 days' AS joined, random() AS x
            FROM generate_series(1, {n_entities}) AS id""",
        """CREATE UNLOGGED TABLE orders AS
           SELECT id AS made_id, joined + random() * stay AS placed_at, (100 * random())::numeric(5, 2) AS amount
           FROM (SELECT *, (now() - joined) * least(1, 2 * random()) AS stay FROM made OFFSET 0) AS made,
                generate_series(0, id % 39)
           ORDER BY placed_at""",  # noqa: E501
        "ALTER TABLE made ADD PRIMARY KEY (id)",
        "ALTER TABLE orders ADD FOREIGN KEY (made_id) REFERENCES made",
        "VACUUM ANALYZE made, orders",
    ):
        sql(statement)
    os.sync()


def main():
    sections, shrink = parse_arguments(__doc__, SECTIONS)
    with scratch_server() as dsn:
        for name in sections:
            make_shop(n_entities := max(1000, SECTIONS[name] // shrink))
            options = {
                "target": None,
                "outcome": GONE,
                "name": name,
                "time_budget": 120 / shrink**0.5,
            }
            print(f"{n_entities:,} entities, no index:", measure(dsn, options), flush=True)
            started = time.perf_counter()
            oml.load(name).apply(oml.sync(table="made"), "scores")
            print(f"  bulk scoring {time.perf_counter() - started:.1f} s")
            sql("CREATE INDEX ON orders (made_id)")
            query = f"SELECT {name}_probability(m, 'true') FROM made m WHERE id = 19"
            seconds = median_seconds(lambda query=query: sql(query), repeats=201)
            print(f"  one row, with an index, {1000 * seconds:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
