"""A seeded random sequence of writes, after each of which every table is checked."""

import random
from collections import Counter

import pandas as pd
import psycopg
import pytest
from table_parts import parts_of
from tables import QUICK

import oml_pg as oml
from oml_pg.db.quoting import identifier

TABLES = """
    CREATE TABLE people AS SELECT n AS id, n % 11 AS x, n % 11 + n % 3 > 6 AS y,
        n % 11 * 2.5 + n / 97.0 AS amount FROM generate_series(1, 150) n;
    ALTER TABLE people ADD PRIMARY KEY (id);
    CREATE TABLE events (LIKE people INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (80);
    CREATE TABLE late PARTITION OF events DEFAULT;
    CREATE TABLE invoices (id integer PRIMARY KEY, x smallint CHECK (x >= 0));
    CREATE TABLE lines (id integer REFERENCES invoices ON DELETE CASCADE, x integer);
    CREATE TABLE secrets (id integer PRIMARY KEY, x integer);
    CREATE TABLE elders (id integer, x integer); CREATE TABLE heirs () INHERITS (elders);
    INSERT INTO events TABLE people; INSERT INTO invoices SELECT id, x FROM people;
    INSERT INTO lines TABLE invoices; INSERT INTO secrets TABLE invoices;
    INSERT INTO elders TABLE invoices; INSERT INTO heirs TABLE invoices;
    ALTER TABLE secrets ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON secrets USING (id < 9);
    GRANT SELECT ON secrets, invoices, events TO bob; CREATE VIEW everyone AS TABLE people
"""
TARGETS = {"first": "y", "second": "y", "third": "amount"}
SOURCES = ("people", "events", "early", "everyone")
LOADED = ("people", "events", "early", "invoices", "lines", "secrets", "elders", "heirs")
# What a load may reach through the table that it is asked to replace.
PARTITIONS = {"events": {"early", "late"}}
CHANGES = (
    "ALTER TABLE {table} ADD {name} text",
    "ALTER TABLE {table} ADD {name} int; UPDATE {table} SET {name} = id",
    "ALTER TABLE {table} ADD CONSTRAINT {name} CHECK (id > 0)",
    "ALTER TABLE {table} ADD CONSTRAINT {name} UNIQUE (id)",
    "CREATE INDEX {name} ON {table} (id)",
    "GRANT SELECT ON {table} TO bob",
    "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY; CREATE POLICY {name} ON {table} USING (id > 9)",
    "CREATE TABLE {name} (id int REFERENCES {table} (id) ON DELETE CASCADE);"
    " INSERT INTO {name} SELECT id FROM {table}",
    "CREATE TABLE {name} (LIKE {table} INCLUDING ALL); INSERT INTO {name} TABLE {table}",
    "CREATE TABLE {name} () INHERITS ({table}); INSERT INTO {name} TABLE {table}",
)


class Sequence:
    def __init__(self, db, seed, folder):
        self.db, self.random, self.folder = db, random.Random(seed), folder
        self.models = {}  # The model that made each table of scores.
        self.outcomes, self.n_names = Counter(), 0
        db(TABLES)
        for model in TARGETS:
            self.train(model)

    def new_name(self):
        self.n_names += 1
        return f"n{self.n_names}"

    def tables(self):
        return self.db.column(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
            " AND tablename !~ '^oml_' ORDER BY 1"
        )

    def any_table(self):
        is_scores = self.models and self.random.random() < 0.5
        return self.random.choice(sorted(self.models) if is_scores else self.tables())

    def state(self):
        rows = "SELECT t::text FROM ONLY {} t"
        return {
            table: (
                Counter(self.db.column(rows.format(identifier(table)))),
                parts_of(self.db, table),
            )
            for table in self.tables()
        }

    def write(self, kind, action, replaced=(), appended=()):
        """Only the tables that are named may change their rows, and only if it succeeds."""
        before = self.state()
        try:
            action()
        except (oml.Error, psycopg.Error):
            kind, replaced, appended = f"refused {kind}", (), ()
        after = self.state()
        self.outcomes[kind] += 1
        for table, (rows, parts) in before.items():
            assert table in after, f"{kind} dropped {table}"
            assert parts - after[table][1] == set(), f"{kind} altered {table}"
            if table in appended:
                assert after[table][0].total() >= rows.total(), f"{kind} emptied {table}"
            elif table not in replaced:
                assert after[table][0] == rows, f"{kind} changed the rows of {table}"
        return not kind.startswith("refused")

    def apply(self):
        choice = self.random.choice
        table = self.new_name() if self.random.random() < 0.15 else self.any_table()
        model = choice([*TARGETS, *[self.models.get(table, "first")] * 4])
        source, option = choice(SOURCES), choice(["replace", "replace", "append"])
        is_new = table not in self.tables()
        way, action = choice(
            [
                ("Python", lambda: self.apply_in_python(model, source, table, option)),
                (
                    "SQL",
                    lambda: self.db(
                        f"CALL oml.apply(%s, %s, %s, {option} => true)", [model, source, table]
                    ),
                ),
            ]
        )
        own = [table] if self.models.get(table) == model else []
        n_kept = self.count(table) if own and option == "append" else 0
        allowed = {"replaced" if option == "replace" else "appended": own}
        if self.write(f"{'apply' if is_new else option} in {way}", action, **allowed):
            assert own or is_new, f"{model} wrote {table}"
            assert self.count(table) == n_kept + self.count(source)
            self.models[table] = model
        else:
            assert not is_new or not self.count(source), f"{model} could not make {table}"

    def apply_in_python(self, model, source, table, option):
        oml.load(model).apply(oml.sync(table=source), table, parallel=1, **{option: True})

    def count(self, table):
        return self.db.value(f"SELECT count(*) FROM {table}")

    def load(self):
        table = self.random.choice([self.any_table(), self.random.choice(LOADED)])
        replace = self.random.random() < 0.7
        ids = self.random.sample(range(1, 80) if replace else range(200, 9999), 60)
        data = pd.DataFrame({"id": ids, "x": [n % 11 for n in ids]})
        if table in (*SOURCES, "late"):
            data = data.assign(y=data["x"] > 5, amount=data["x"] * 2.5 + data["id"] / 64)
        if self.random.random() < 0.3:
            data.to_csv(self.folder / "rows.csv", index=False)
            data = self.folder / "rows.csv"
        self.write(
            "load",
            lambda: oml.create(data, table, replace=replace, append=not replace),
            **{"replaced" if replace else "appended": {table, *PARTITIONS.get(table, ())}},
        )

    def alter(self):
        change = self.random.choice(CHANGES).format(table=self.any_table(), name=self.new_name())
        try:
            self.db(change)
        except psycopg.Error:
            return
        self.outcomes["alter"] += 1

    def take_a_name(self):
        """A table of the user's takes the name of one of scores, which is renamed or dropped."""
        if not self.models:
            return
        table, name = self.random.choice(sorted(self.models)), self.new_name()
        self.db(f"ALTER TABLE {table} RENAME TO {name}; CREATE TABLE {table} AS TABLE {name}")
        self.models[name] = self.models.pop(table)
        if self.random.random() < 0.5:
            self.db(f"DROP TABLE {name} CASCADE")
            del self.models[name]

    def train(self, model):
        frame = oml.sync(table="people")[["id", "x", TARGETS[model]]]
        options = {"case_id": "id", "deploy": True, "parallel": 1, **QUICK}
        if TARGETS[model] == "y":
            options["positive"] = self.random.random() < 0.7
        oml.train(frame, TARGETS[model], name=model, **options)

    def retrain(self):
        model = self.random.choice(list(TARGETS))
        if self.random.random() < 0.2:
            assert self.write("drop", lambda: oml.drop_model(model))
        assert self.write("train", lambda: self.train(model))

    def roll_back(self):
        self.write("rollback", lambda: oml.rollback(self.random.choice(list(TARGETS))))

    def run(self, n_steps):
        steps = self.apply, self.load, self.alter, self.take_a_name, self.retrain, self.roll_back
        for step in self.random.choices(steps, [50, 20, 17, 3, 5, 5], k=n_steps):
            step()
        assert not [name for name in self.db.objects() if name.startswith("oml_scratch")]
        return self.outcomes


def test_a_short_sequence_loses_nothing(db, tmp_path):
    outcomes = Sequence(db, 0, tmp_path).run(40)
    assert outcomes["load"] and outcomes["replace in Python"] + outcomes["replace in SQL"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_300_steps_lose_nothing(db, tmp_path, seed):
    outcomes = Sequence(db, seed, tmp_path).run(300)
    print(dict(outcomes))
    # Refusing everything would lose nothing either.
    writes = [f"{how} in {way}" for how in ("replace", "append") for way in ("Python", "SQL")]
    for kind in (*writes, "load"):
        assert outcomes[kind] and outcomes[f"refused {kind}"], kind
    assert outcomes["train"] and outcomes["rollback"] and outcomes["alter"]
