"""Features over related tables, on random schemas."""

import json

import pandas as pd
import pytest
from random_schemas import DAY, GAP_DAYS, RandomSchema

import oml_pg as oml
from oml_pg.db.session import current_session
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.relational.planning import plan_related
from oml_pg.features.relational.sql import one_row_sql
from oml_pg.features.relational.tables import select_sql

SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] if seed else []) for seed in range(5)]


class Planned:
    def __init__(self, db, seed, is_timed=True):
        self.db, self.schema = db, RandomSchema(db, seed)
        frame = oml.sync(self.schema.name, table="labels")
        times = ("at", GAP_DAYS * DAY.total_seconds()) if is_timed else ()
        with current_session().connection() as connection:
            plan = plan_related(
                connection, frame._rows, frame._columns, True, *times, target="flag"
            )
        self.related = RelatedFeatures.from_json(json.loads(json.dumps(plan.related.to_json())))
        assert self.related == plan.related
        assert len(self.related.features) > (200 if is_timed else 50)
        self.given = frame._rows, frame._columns
        self.order = ", ".join(self.schema.keys["labels"])
        self.cases = self.schema.frames["labels"].sort_values(self.schema.keys["labels"])
        db("SET TimeZone = 'Pacific/Kiritimati'; SET jit = off")

    def in_bulk(self, time=None):
        query = select_sql(self.related.as_of_now() if time else self.related, *self.given, time)
        rows = self.db(f"SELECT * FROM ({query}) AS made ORDER BY {self.order}")
        return [row[-len(self.related.features) :] for row in rows]

    def one_by_one(self, where="true"):
        one = one_row_sql(self.related, lambda column: f"l.{column.name}")
        return self.db(
            f"SELECT f.* FROM labels l, LATERAL ({one}) f WHERE {where} ORDER BY {self.order}"
        )

    def assert_same(self, found, expected):
        for name, value, other in zip(self.related.names, found, expected, strict=True):
            assert value == (
                None
                if pd.isna(other)
                else other
                if isinstance(other, str)
                else pytest.approx(other, 1e-6, 1e-6)
            ), name


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_timed", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_both_forms_agree_with_pandas(db, seed, is_timed):
    planned = Planned(db, seed, is_timed)
    schema, features, in_bulk = planned.schema, planned.related.features, planned.in_bulk()
    for found, alone in zip(in_bulk, planned.one_by_one(), strict=True):
        planned.assert_same(found, alone)
    for place in planned.cases["at"].argsort().iloc[[10, -2]]:
        if is_timed:
            time = f"{planned.cases['at'].iloc[place].timestamp()}::float8"
            planned.assert_same(planned.in_bulk(time)[place], in_bulk[place])
        case = planned.cases.iloc[place].to_dict()
        now = case["at"] if is_timed else None
        rows = {hops: schema.related_rows(hops, case, now) for hops in {f.hops for f in features}}
        planned.assert_same(
            in_bulk[place], [schema.expected(f, rows[f.hops], now) for f in features]
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_row_at_or_after_a_case_changes_its_features(db, seed):
    planned = Planned(db, seed)
    schema, before = planned.schema, planned.in_bulk()
    db("SET TimeZone = UTC")
    for table, name in db(
        "SELECT conrelid::regclass::text, conname FROM pg_constraint WHERE contype = 'f'"
        " AND connamespace = current_schema()::regnamespace"
    ):
        db(f"ALTER TABLE {table} DROP CONSTRAINT {name}")
    # Going back in time, each round spoils more.
    for place in planned.cases["at"].argsort().iloc[[20, 10, 1]]:
        now = planned.cases["at"].iloc[place]

        def is_late(table, column, now=now):
            if table == "labels":
                now -= GAP_DAYS * DAY
            return (
                f"{column} >= '{now.floor('D') if schema.types[table][column] == 'date' else now}'"
            )

        late = {t: is_late(t, time) for t, time in schema.times.items() if time}
        for table in set(schema.times) - set(late):
            parent = "batches" if table == "links" else table.replace("lines", "events")
            if parent != table:
                keys = schema.keys[parent]
                own = ", ".join(f"{parent}_{key}" for key in keys)
                late[table] = (
                    f"({own}) IN (SELECT {', '.join(keys)} FROM {parent} WHERE {late[parent]})"
                )
        for table, condition in sorted(late.items(), key=lambda item: bool(schema.times[item[0]])):
            db(f"UPDATE {table} SET amount = 99, kind = 'b%s', flag = NOT flag WHERE {condition}")
            if table != "labels":
                db(f"DELETE FROM {table} WHERE {condition} AND id % 2 = 0")
            if "shipped_at" in schema.types[table]:
                db(f"UPDATE {table} SET shipped_at = NULL WHERE {is_late(table, 'shipped_at')}")
        after = planned.in_bulk()
        planned.assert_same(after[place], before[place])
    assert after != before
