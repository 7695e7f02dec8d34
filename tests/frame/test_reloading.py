"""Loading into a table that exists keeps the table, and changes no value silently."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest
from psycopg.conninfo import make_conninfo
from table_parts import parts_of

import oml_pg as oml
from oml_pg.errors import DataError


@pytest.fixture
def db(module_db):
    with module_db.connect("postgres") as admin:
        admin.execute("DROP SCHEMA public CASCADE")
    module_db("CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO bob")
    # Each test's table t has other columns.
    module_db.connection.prepare_threshold = None
    return module_db


@pytest.fixture(params=["frame", "file"])
def load(request, tmp_path):
    def load(columns, table="t", append=False, **options):
        data = pd.DataFrame(columns)
        if request.param == "file":
            data.to_csv(tmp_path / "rows.csv", index=False)
            data = tmp_path / "rows.csv"
        return oml.create(data, table, replace=not append, append=append, **options)

    return load


def test_a_table_keeps_its_types_key_and_policies(db, load):
    db(
        "CREATE TYPE mood AS ENUM ('up', 'down'); CREATE DOMAIN price AS numeric(6, 2);"
        "CREATE TABLE t (id integer PRIMARY KEY, who varchar(9), mood mood, price price,"
        " no integer GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (id * 2) STORED,"
        " state text DEFAULT 'new', CHECK (id > 0));"
        "INSERT INTO t VALUES (1, 'bob'), (2, 'ann'); CREATE VIEW v AS TABLE t;"
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO bob;"
        "CREATE POLICY own ON t USING (who = current_user)"
    )
    before, objects = parts_of(db, "t"), db.objects()
    load({"who": ["ann", "bob"], "id": [2, 3], "mood": ["up", "down"], "price": [1.25, 3]})
    assert (parts_of(db, "t"), db.objects()) == (before, objects)
    assert db("TABLE v ORDER BY id") == [
        (2, "ann", "up", Decimal("1.25"), 2, 4, "new"),
        (3, "bob", "down", 3, 3, 6, "new"),
    ]
    with db.connect("bob") as bob:
        assert bob.execute("SELECT id FROM t").fetchall() == [(3,)]


def test_a_column_that_the_rows_lack_is_kept_by_key_or_refused(db, load):
    db("CREATE TABLE t (id int, x int, note text, state text DEFAULT 'new')")
    db("INSERT INTO t VALUES (1, 1), (2, 2)")
    load({"id": [1, 2], "x": [3, 4]})
    for change in ("note = 'call'", "state = 'done'"):
        db(f"UPDATE t SET note = NULL; UPDATE t SET {change} WHERE id = 1")
        with pytest.raises(DataError, match="values in note, state would be lost"):
            load({"id": [1, 2], "x": [5, 6]})
    load({"id": [1, 2], "x": [3, 9]})
    db("ALTER TABLE t ADD UNIQUE (id)")
    with pytest.raises(DataError, match="most of its rows are gone"):
        load({"id": [4, 3], "x": [5, 6]})
    load({"id": [1, 3], "x": [5, 6]})
    assert db("TABLE t ORDER BY id") == [(1, 5, None, "done"), (3, 6, None, "new")]


def test_a_key_with_a_null_still_matches(db):
    db("CREATE TABLE t (shop text, day int, x int, note text, UNIQUE (shop, day))")
    db("INSERT INTO t VALUES ('a', NULL, 1, 'first'), ('b', 2, 2, 'second')")
    oml.create([("a", None, 3), ("b", 2, 4)], "t", replace=True)
    assert db("SELECT x, note FROM t ORDER BY 1") == [(3, "first"), (4, "second")]


NOON = datetime(2024, 2, 1, 12, 0, 0, 250_000)


@pytest.mark.parametrize(
    ("sql_type", "exact", "inexact", "message"),
    [
        ("numeric(6,2)", 1.25, 1.254, "store 1.254 as 1.25"),
        ("real", 0.1, 0.123456789, "store 0.123456789 as"),
        ("float8", 2**53, 2**53 + 1, "store 9007199254740993 as"),
        ("date", datetime(2024, 2, 1), NOON, "as 2024-02-01"),
        ("timestamp(0)", datetime(2024, 2, 1, 12), NOON, "as 2024-02-01 12:00:00"),
        ("timestamp", NOON, NOON.replace(tzinfo=UTC), "drop the time zone"),
        ("integer", 2.0, 2.5, "2.5"),
        ("smallint", 2**15 - 1, 2**15, "out of range"),
        ("varchar(3)", "abc", "abcd", "too long"),
    ],
)
def test_no_value_is_rounded_or_cut(db, load, sql_type, exact, inexact, message):
    db(f"CREATE TABLE t (v {sql_type})")
    load({"v": [exact]})
    stored = db("TABLE t")
    assert stored == db(f"SELECT %s::{sql_type}", [exact])
    with pytest.raises(oml.Error, match=message):
        load({"v": [inexact]})
    assert db("TABLE t") == stored


def test_a_named_type_must_be_the_table_s_and_may_round(db, load):
    db("CREATE TABLE t (n integer, v numeric(6, 2))")
    load({"n": [1], "v": [1.254]}, dbtypes={"n": "integer", "v": "numeric(6,2)"})
    with pytest.raises(oml.Error, match="has the type integer, not text"):
        load({"n": [2]}, dbtypes={"n": "text"})
    with pytest.raises(oml.Error, match=r"no column 'more'.*add the column first"):
        load({"n": [2], "more": [3]})
    assert db("TABLE t") == [(1, Decimal("1.25"))]


KEEPER = (
    "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
    "CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION keep()"
)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE", "foreign key"),
        ("ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES t ON DELETE SET NULL", "foreign key"),
        ("ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES t", "still referenced"),
        ("ALTER TABLE other ALTER id SET NOT NULL, INHERIT t", "inherits from it"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "may hide old rows"),
        ("ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u", "not a table"),
        (KEEPER, "a trigger or a rule"),
    ],
)
def test_no_row_goes_from_another_table_and_no_old_row_stays(db, setup, message):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    db(f"CREATE TABLE other AS TABLE t; {setup}")
    with pytest.raises(oml.Error, match=message):
        oml.create([(2,)], "t", replace=True)
    with db.connect("postgres") as admin:
        assert admin.execute("TABLE ONLY t UNION ALL TABLE other").fetchall() == [(1,), (1,)]


def test_rows_that_are_referred_to_may_be_reloaded(db):
    db("CREATE TABLE t (id int PRIMARY KEY, x int); INSERT INTO t VALUES (1, 1), (2, 2)")
    db("CREATE TABLE other (id int REFERENCES t ON UPDATE CASCADE); INSERT INTO other VALUES (1)")
    oml.create([(1, 5), (3, 6)], "t", replace=True)
    assert db("TABLE t ORDER BY id") == [(1, 5), (3, 6)]


def test_a_partitioned_table_and_a_partition_stay_what_they_are(db):
    db(
        "CREATE TABLE t (id int) PARTITION BY RANGE (id); CREATE TABLE high PARTITION OF t DEFAULT;"
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (9); INSERT INTO t VALUES (1), (11)"
    )
    oml.create([(2,), (12,)], "t", replace=True)
    oml.create([(3,)], "low", replace=True)
    assert db("SELECT tableoid::regclass::text, id FROM t ORDER BY 2") == [("low", 3), ("high", 12)]


def test_readers_keep_their_rows_and_loads_take_turns(db):
    oml.create([(0,)], "t")
    with db.connect() as reader, ThreadPoolExecutor() as threads:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t")
        loads = [threads.submit(oml.create, [(n,)] * 5000, "t", replace=True) for n in (1, 2, 3)]
        for one in loads:
            one.result(60)
        assert reader.execute("TABLE t").fetchall() == [(0,)]
    assert db('SELECT count(*), count(DISTINCT "COL1") FROM t') == [(5000, 1)]


def test_reloading_uses_its_space_again(db):
    sizes = []
    for _ in range(6):
        oml.create(pd.DataFrame({"id": range(5000)}), "t", replace=True)
        sizes.append(db.value("SELECT pg_relation_size('t')"))
    assert sizes[-1] <= 3 * sizes[0]


def test_a_role_that_only_loads_needs_no_rights_in_the_catalog(db):
    for role in ("Ann", "bob"):
        oml.connect(db.dsn(role))
        oml.create([(1,)], role)
        assert oml.create([(2,)], role, replace=True).pull().to_numpy().tolist() == [[2]]
    oml.connect(db.dsn())


@pytest.mark.parametrize("append", [True, False])
def test_a_time_with_no_offset_is_in_the_session_s_zone(db, load, append):
    db("CREATE TABLE t (at timestamptz, day date)")
    oml.connect(make_conninfo(db.dsn(), options="-cTimeZone=America/New_York"))
    try:
        load({"at": [datetime(2024, 2, 1, 12)], "day": [date(2024, 2, 1)]}, append=append)
        load({"at": [datetime(2024, 2, 2, 12, tzinfo=UTC)]}, append=True)
    finally:
        oml.connect(db.dsn())
    assert db.column("SELECT at FROM t ORDER BY 1") == [
        datetime(2024, 2, 1, 17, tzinfo=UTC),
        datetime(2024, 2, 2, 12, tzinfo=UTC),
    ]
