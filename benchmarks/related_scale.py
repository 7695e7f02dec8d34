"""Related tables at scale: 1M customers with 20M orders, one huge entity, a hub, 200 tables."""

import os
import time
from functools import partial

from common import median_seconds, parse_arguments, scratch_server, sql
from training import measure

import oml_pg as oml
from oml_pg.db.session import current_session
from oml_pg.errors import Error

CUSTOMERS, ORDERS, BUDGET = 1_000_000, 20_000_000, 120
SCORED_ALONE, AT = 1000, "2025-01-01"
GONE = {"table": "orders", "within": "60 days", "measure": "none"}


def make_shop(n_customers, n_orders, n_of_first=0):
    """Each customer orders until a day of their own. No index leads to a customer's orders."""
    sql("DROP TABLE IF EXISTS orders, customers CASCADE")
    sql(
        "CREATE UNLOGGED TABLE customers AS SELECT id, 'tier ' || id % 3 AS tier"
        f" FROM generate_series(1, {n_customers}) id"
    )
    sql(
        f"""CREATE UNLOGGED TABLE orders AS
        SELECT n AS id, customer_id, abs(hashint8(n * 7) % 100) AS product_id,
               timestamp '2023-01-01' + interval '1 day' * abs(hashint8(-n) / 2.0 ^ 31)
                   * least(730, 200 + abs(hashint4(customer_id) % 900)) AS placed_at,
               (abs(hashint8(n * 3) % 10000) / 100.0)::numeric(8, 2) AS amount,
               (ARRAY['web', 'shop', 'phone'])[1 + n % 3] AS channel
        FROM generate_series(1::int8, {n_orders + n_of_first}) n, LATERAL (
            SELECT CASE WHEN n > {n_orders} THEN 1 ELSE 1 + abs(hashint8(n) % {n_customers}) END
        ) AS buyer (customer_id)"""
    )
    sql("ALTER TABLE customers ADD PRIMARY KEY (id)")
    sql("ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers NOT VALID")
    sql("VACUUM ANALYZE customers, orders")
    os.sync()
    return oml.sync(table="customers")


def timed(what, action):
    started = time.perf_counter()
    try:
        result = action()
    except Error as error:
        result = print(f"  refused: {error}")
    print(f"{what}: {time.perf_counter() - started:.1f} s", flush=True)
    return result


def train(customers, name, budget):
    model = timed(
        f"training with a budget of {budget:g} s",
        partial(oml.train, customers, oml.outcome(**GONE), name=name, time_budget=budget),
    )
    if model:
        print(f"  {len(model.related)} related features")
    return model


def score_all(model):
    started = time.perf_counter()
    model.apply(oml.sync(table="customers"), f"{model.name}_scores", at=AT, replace=True)
    return time.perf_counter() - started


def large(dsn, shrink):
    n_customers, n_orders = CUSTOMERS // shrink, ORDERS // shrink
    print(f"{n_customers:,} customers, {n_orders:,} orders")
    make_shop(n_customers, n_orders)
    options = {"target": None, "outcome": GONE, "time_budget": max(10, BUDGET / shrink)}
    print("training:", measure(dsn, options | {"name": "large"}, "customers"), flush=True)
    model = oml.load("large")
    print(f"  {len(model.related)} related features")
    seconds = score_all(model)
    print(f"bulk scoring without an index: {seconds:.1f} s (target: 120 s)")
    sql("CREATE INDEX ON orders (customer_id)")
    with current_session().connection() as connection:
        one = f"SELECT large_probability(c, 'true', '{AT}') FROM customers c WHERE id = %s"
        ids = iter(range(1, SCORED_ALONE + 1))
        alone = median_seconds(lambda: connection.execute(one, [next(ids)]), SCORED_ALONE)
    print(f"one row with an index, a statement each: {1000 * alone:.2f} ms (target: 3 ms)")
    make_shop(n_customers // 10, n_orders // 10)
    print(f"ten times the rows take {seconds / score_all(model):.1f} times as long (target: 12)")


def huge_entity(dsn, shrink):
    print(f"One of 10,000 customers has {1_000_000 // shrink:,} orders")
    model = train(make_shop(10_000, 200_000, 1_000_000 // shrink), "huge", 30)
    print(f"bulk scoring: {score_all(model):.1f} s")


def hub(dsn, shrink):
    n_orders = 2_000_000 // shrink
    print(f"{n_orders:,} orders of 100 products are the cases")
    make_shop(n_orders // 20, n_orders)
    sql("CREATE TABLE products AS SELECT id, id % 7 AS weight FROM generate_series(0, 99) id")
    sql("ALTER TABLE products ADD PRIMARY KEY (id)")
    sql("ALTER TABLE orders ADD PRIMARY KEY (id), ADD FOREIGN KEY (product_id) REFERENCES products")
    options = {"name": "hub", "time_column": "placed_at", "related": True, "time_budget": 30}
    timed(
        "training with a budget of 30 s",
        partial(oml.train, oml.sync(table="orders"), "amount", **options),
    )


def many_tables(dsn, shrink):
    customers = make_shop(2000, 40_000)
    for n_before, n_tables in ((1, 39), (39, 200)):
        for n in range(n_before, n_tables):
            sql(
                f"CREATE UNLOGGED TABLE events_{n} AS SELECT * FROM orders"
                f" WHERE id % {10 * shrink} = {n % 10}"
            )
            sql(f"ALTER TABLE events_{n} ADD FOREIGN KEY (customer_id) REFERENCES customers")
        sql("ANALYZE")
        print(f"{n_tables} tables refer to the customers")
        train(customers, f"wide_{n_tables}", 30)


SECTIONS = {"large": large, "huge-entity": huge_entity, "hub": hub, "many-tables": many_tables}

if __name__ == "__main__":
    sections, shrink = parse_arguments(__doc__, SECTIONS)
    for section in sections:
        with scratch_server() as dsn:
            SECTIONS[section](dsn, shrink)
