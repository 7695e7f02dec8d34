"""A small shop, and models on related features that are chosen by hand, not by a search."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import oml_pg as oml
from oml_pg.features.relational.definitions import Hop, RelatedFeature, RelatedFeatures, TypedColumn
from oml_pg.features.relational.tables import select_sql
from oml_pg.frame.proxy import plan_of
from oml_pg.frame.types import DATE, INT8, NUMERIC, TEXT, TIMESTAMP, TIMESTAMPTZ
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.export import FORMAT, pack, unpack

THEN = "2024-06-01"
LEVEL = "100% o'dd"
SHOP = """
SELECT setseed(0);
CREATE SCHEMA shop;
CREATE TABLE shop.regions (code text PRIMARY KEY, climate text);
INSERT INTO shop.regions VALUES ('n', 'cold'), ('s', 'warm'), ('w', 'wet');
CREATE TABLE customers (id bigint PRIMARY KEY, age integer, region text);
INSERT INTO customers
SELECT id, 18 + 50 * random(), (ARRAY['n', 's', 'w'])[1 + id % 4] FROM generate_series(1, 150) id;
CREATE TABLE shop.orders (
    id bigint PRIMARY KEY, customer_id bigint, placed_at timestamp, amount numeric, status text);
INSERT INTO shop.orders
SELECT id, 1 + 140 * random() ^ 2, timestamp '2024-01-01' + random() * interval '240 days',
       floor(360 * random()) / 4, -- Quarters add up exactly, in any order.
       CASE WHEN random() < 0.3 THEN '100% o''dd' ELSE 'paid' END
FROM generate_series(1, 1500) id;
CREATE TABLE shop.returns AS
SELECT id AS order_id, placed_at::date + 9 AS day FROM shop.orders WHERE id % 5 = 0;
CREATE TABLE snapshots AS
SELECT row_number() OVER (ORDER BY c.id, as_of) AS number, c.*, as_of, spent, spent = 0 AS churned
FROM customers c, unnest('{2024-04-01Z, 2024-05-01 12:00Z, 2024-06-01Z}'::timestamptz[]) AS as_of,
LATERAL (SELECT coalesce(sum(amount), 0)::float8 FROM shop.orders WHERE customer_id = c.id
         AND placed_at AT TIME ZONE 'UTC' BETWEEN as_of AND as_of + '720 hours') AS later (spent);
ALTER TABLE snapshots ADD PRIMARY KEY (number);
"""


def related_features():
    def key(own, other, its_type=INT8):
        return ((TypedColumn(own, its_type), TypedColumn(other, its_type)),)

    placed = TypedColumn("placed_at", TIMESTAMP)
    orders = Hop("shop", "orders", key("customer_id", "id"), True, placed)
    returns = Hop("shop", "returns", key("order_id", "id"), True, TypedColumn("day", DATE))
    region = Hop("shop", "regions", key("code", "region", TEXT), False)
    amount, status = TypedColumn("amount", NUMERIC), TypedColumn("status", TEXT)
    features = [
        ("orders lately", (orders,), "count", None, 60 * 86400.0),
        ("days since the last order", (orders,), "since_last"),
        ("sum of orders.amount", (orders,), "sum", amount),
        (f"share of {LEVEL}", (orders,), "share", status, None, None, LEVEL),
        ("returns", (orders, returns), "count"),
        ("regions.climate", (region,), "value", TypedColumn("climate", TEXT)),
    ]
    listed = tuple(RelatedFeature(name, name, *rest) for name, *rest in features)
    return RelatedFeatures(listed, True, TypedColumn("as_of", TIMESTAMPTZ))


@pytest.fixture(scope="session")
def related_files(cluster, tmp_path_factory):
    """Exported models. `labelled` scores snapshots; `churn` and `spend` score customers.

    `flat` is `churn` as it was trained: on the table that `create_flat_table` makes.
    """
    from databases import connected_database

    folder, related = tmp_path_factory.mktemp("related"), related_features()
    options = {"case_id": "number", "max_trials": 1, "parallel": 1, "progress": False}
    options |= {"features": ["age", *related.names], "time_column": False, "group_column": False}
    for db in connected_database(cluster):
        db(SHOP)
        for name, target in [("flat", "churned"), ("flat_spend", "spent")]:
            oml.train(create_flat_table(db), target, name=name, space="glm_ridge", **options)
            oml.export_model(name, folder / name)
    for name, flat, its_related in [
        ("labelled", "flat", related),
        ("churn", "flat", related.as_of_now()),
        ("spend", "flat_spend", related.as_of_now()),
    ]:
        attach(its_related, folder / flat, folder / name)
    return folder


def attach(related, flat, path):
    """From a model that was trained on these features as columns, one that computes them."""
    document, blobs = unpack(flat)
    stages = {stage: Predictor.from_blob(blob) for stage, blob in blobs.items()}
    blobs = {stage: replace(one, related=related).to_blob() for stage, one in stages.items()}
    path.write_bytes(pack({"format": FORMAT, **document}, blobs))


def train_with(related, frame, target, name, own=()):
    """A linear model on exactly these related features, and on `own` columns."""
    flat, features = oml.sync(query=select_sql(related, *plan_of(frame))), [*own, *related.names]
    options = {"max_trials": 1, "parallel": 1, "progress": False, "space": "glm_ridge"}
    options |= {"features": features, "keep": features, "time_column": False, "group_column": False}
    oml.train(flat, target, name=name, **options)
    with TemporaryDirectory() as folder:
        oml.export_model(name, path := Path(folder, "model"))
        oml.drop_model(name)
        attach(related, path, path)
        return oml.import_model(path)


def create_flat_table(db):
    """The snapshots with their features, as training computes them."""
    query = select_sql(related_features(), *plan_of(oml.sync(table="snapshots")))
    db(f"CREATE TABLE IF NOT EXISTS flat AS {query}")
    return oml.sync(table="flat")
