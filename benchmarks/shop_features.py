"""Times outcomes, forecasts, anomalies and decisions through each interface, on a made-up shop.

python benchmarks/shop_features.py [small] [large] [--shrink 10]
"""

import json
from functools import partial

from common import parse_arguments, scratch_server, sql
from interfaces import command, statement, time_each
from related_scale import GONE, make_shop

import oml_pg as oml

SIZES = {"small": (1000, 20_000), "large": (100_000, 2_000_000)}  # Customers and orders.
BUDGET, AT = 10, "2024-06-01"


def outcomes(run):
    customers, feature = oml.sync(table="customers"), f"outcome, {BUDGET} s budget"
    options = {"name": "gone", "time_budget": BUDGET, "progress": False}
    yield feature, "Python", lambda: oml.train(customers, oml.outcome(**GONE), **options)
    asked = f"time_budget => {BUDGET}, options => '{json.dumps({'outcome': GONE})}'"
    yield feature, "SQL", statement(f"CALL oml.train('gone_2', 'customers', NULL, {asked})")
    asked = f"--outcome orders --measure none --time-budget {BUDGET}"
    yield feature, "command", run("train gone_3 customers", asked, ["--within", GONE["within"]])

    model, feature = oml.load("gone"), "apply, with related tables"
    yield feature, "Python", lambda: model.apply(customers, "scores_1", at=AT)
    asked = f"'gone', 'customers', 'scores_2', at => '{AT}'"
    yield feature, "SQL", statement(f"CALL oml.apply({asked})")
    yield feature, "command", run(f"apply gone customers scores_3 --at {AT}")

    feature, asked = "evaluate by segment", f"'gone', 'customers', '{{tier}}', at => '{AT}'"
    yield feature, "Python", lambda: model.evaluate(customers, by="tier", at=AT)
    yield feature, "SQL", statement(f"SELECT * FROM oml.evaluate_by({asked})")
    yield feature, "command", run(f"evaluate gone customers --by tier --at {AT}")

    yield "performance", "Python", lambda: oml.performance("gone", "scores_1")
    yield "performance", "SQL", statement("SELECT * FROM oml.performance('gone', 'scores_1')")
    yield "performance", "command", run("performance gone scores_1")

    column = model.importance["variable"][0]
    yield "effects", "Python", lambda: model.effects(column)
    yield "effects", "SQL", statement(f"SELECT * FROM oml.effects('gone', '{column}')")
    yield "effects", "command", run("effects gone", [column])

    yield "set_threshold", "Python", lambda: oml.set_threshold("gone", flag_rate=0.1)
    yield "set_threshold", "SQL", statement("CALL oml.set_threshold('gone', flag_rate => 0.2)")
    yield "set_threshold", "command", run("set-threshold gone --flag-rate 0.3")


def forecasts(run):
    orders, feature = oml.sync(table="orders"), f"forecast, {BUDGET} s budget"
    options = {"time_column": "placed_at", "series": "product_id", "horizon": 14}
    options |= {"name": "sales", "time_budget": BUDGET, "progress": False}
    yield feature, "Python", lambda: oml.forecast(orders, "amount", **options)
    asked = f"'orders', 'amount', 'placed_at', '{{product_id}}', 14, time_budget => {BUDGET}"
    yield feature, "SQL", statement(f"CALL oml.forecast('sales_2', {asked})")
    asked = "--target amount --time-column placed_at --series product_id --horizon 14"
    yield feature, "command", run("forecast sales_3 orders", asked, f"--time-budget {BUDGET}")

    yield "refresh", "Python", oml.load("sales").refresh
    yield "refresh", "SQL", statement("CALL oml.refresh('sales_2')")
    yield "refresh", "command", run("refresh sales_3")


def anomalies(run):
    orders, feature = oml.sync(table="orders"), "anomaly model"
    yield feature, "Python", lambda: oml.train(orders, task="anomaly", name="odd", progress=False)
    asked = """'odd_2', 'orders', options => '{"task": "anomaly"}'"""
    yield feature, "SQL", statement(f"CALL oml.train({asked})")
    yield feature, "command", run("train odd_3 orders --task anomaly")

    model, feature = oml.load("odd"), "apply, of anomalies"
    yield feature, "Python", lambda: model.apply(orders, "odd_scores_1")
    yield feature, "SQL", statement("CALL oml.apply('odd', 'orders', 'odd_scores_2')")
    yield feature, "command", run("apply odd orders odd_scores_3")


def timings(dsn, shrink, size):
    make_shop(
        *(
            max(count // shrink, least)
            for count, least in zip(SIZES[size], SIZES["small"], strict=True)
        )
    )
    sql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    sql("CREATE INDEX ON orders (customer_id)")
    for part in (outcomes, forecasts, anomalies):
        yield from part(partial(command, dsn))


if __name__ == "__main__":
    sizes, shrink = parse_arguments(__doc__, SIZES)
    for size in sizes:
        with scratch_server() as dsn:
            time_each(dsn, [size], partial(timings, dsn, shrink))
