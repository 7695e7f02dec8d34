"""Samples, folds, shards and the snapshot."""

import threading
import time
from datetime import timedelta

import numpy as np
import pytest
from samples import held_out, prepared_rows
from tables import QUICK, create_customers, probabilities

import oml_pg as oml
from oml_pg.dataset import HELD_OUT
from oml_pg.db.connection import fetch_row
from oml_pg.executor import LocalPool
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.plan import raw, render
from oml_pg.frame.proxy import plan_of
from oml_pg.sampling import tablesample
from oml_pg.sampling.plan import SplitPlan
from oml_pg.sampling.reading import read_matrix
from oml_pg.sampling.shards import read_shards
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.splits import Timeline

ROWS = "SELECT n AS id, n::float8 AS copy, n % 2 AS y FROM generate_series(1, 10000) n"


def test_the_holdout_stays_as_the_table_grows_and_whatever_the_seed(db):
    db(f"CREATE TABLE t AS {ROWS}")
    frame = oml.sync(table="t")
    before = held_out(prepared_rows(frame[frame["id"] <= 5000], case_id="id"))
    after = held_out(prepared_rows(frame, case_id="id", seed=7))
    assert before == {x for x in after if x <= 5000}
    assert len(after) == pytest.approx(2000, abs=150)
    part = set(frame.split((0.8, 0.2), seed=0, hash_cols="id")[1]["copy"].pull())
    assert len(after & part) == pytest.approx(400, abs=80)


def test_samples_nest_and_keep_a_rare_class_whole(db, monkeypatch):
    # Ids of this form defeat PostgreSQL's own hash of bigint.
    db("""CREATE TABLE t AS SELECT (a::int8 << 32) | b AS id, a * 100.0 + b + 0.5 AS x,
                 a = 7 AND b < 40 AS y
          FROM generate_series(0, 99) a, generate_series(0, 99) b""")
    samples = []
    for size in (1000, 3000):
        monkeypatch.setattr("oml_pg.training.sizing.USUAL_ROWS", size)
        samples.append(rows := prepared_rows(oml.sync(table="t"), case_id="id"))
        assert len(rows) == pytest.approx(size, rel=0.1)
        assert rows["y"].sum() == 40
        assert np.average(rows["y"], weights=rows["weight"]) == pytest.approx(0.004, rel=0.1)
    assert set(samples[0]["x"]) < set(samples[1]["x"])


def test_folds_are_even_in_each_class(db):
    rows = prepared_rows(oml.sync(query=ROWS), case_id="id")
    sizes = rows[rows["fold"] != HELD_OUT].groupby(["y", "fold"]).size().unstack()
    assert sizes.shape == (2, 5)
    assert (sizes.max(axis=1) - sizes.min(axis=1) <= 1).all()


def test_the_first_fold_has_a_row_of_a_very_rare_class(db):
    rows = prepared_rows(oml.sync(query=f"SELECT id, copy, id <= 2 AS y FROM ({ROWS}) r"))
    assert set(rows["fold"][rows["y"] == 1]) == {0, 1}


def test_a_group_shares_a_fold(db):
    frame = oml.sync(query=f"SELECT id / 20 + 0.5 AS x, id / 20 AS shop, id, y FROM ({ROWS}) r")
    rows = prepared_rows(frame, case_id="id", group_column="shop")
    assert rows.groupby("x")["fold"].nunique().max() == 1
    assert rows["fold"].nunique() == 6


def test_with_a_time_column_every_fold_is_later_than_its_training_rows(db):
    frame = oml.sync(
        query=f"SELECT copy, date '2000-01-01' + id / 10 AS day, id, y FROM ({ROWS}) r"
    )
    spans = prepared_rows(frame, case_id="id", time_column="day").groupby("fold")["x"]
    assert list(spans.groups) == [HELD_OUT, 0, 1, 2, 3]
    assert (spans.min().to_numpy()[:-1] > spans.max().to_numpy()[1:]).all()
    model = oml.train(frame, "y", time_column="day", **QUICK)
    assert (model.rows["scored"], model.rows["fitted"]) == (2001, 10_000)


PANEL = """SELECT n % 200 + 0.5 AS x, n % 200 AS customer, date '2020-01-01' + n / 200 AS day,
                  n AS id, 1 + n % 3 AS w, abs(hashint4(n)) % 2 AS y
           FROM generate_series(0, 9999) n"""


def splits(frame, **options):
    """For the holdout and each fold: its rows' customers and days, and those it learns from."""
    rows = prepared_rows(frame, case_id="id", time_column="day", **options)
    rows["day"] = rows["second"] // 86_400
    yield rows[rows["fold"] == HELD_OUT], rows[rows["fold"] >= 0]
    for fold in range(rows["fold"].max()):
        yield rows[rows["fold"] == fold], rows[rows["teaches"].to_numpy() >> fold & 1 == 1]


@pytest.mark.parametrize("gap", [3, "3 days", timedelta(days=3)])
def test_a_gap_lies_before_the_holdout_and_before_every_fold(db, gap):
    pairs = splits(oml.sync(query=PANEL)[["x", "day", "id", "y"]], time_gap=gap)
    assert [tested["day"].min() - learned["day"].max() for tested, learned in pairs] == [4] * 4


def test_with_time_and_group_the_tested_rows_are_later_and_of_other_groups(db):
    frame = oml.sync(query=PANEL)
    pairs = list(splits(frame, group_column="customer", weight="w", time_gap=1))
    assert len(pairs) == 4
    for tested, learned in pairs:
        assert tested["day"].min() > learned["day"].max() + 1
        assert not set(tested["x"]) & set(learned["x"])
        assert min(len(tested), len(learned)) > 200
    options = {"time_column": "day", "group_column": "customer", "time_gap": timedelta(days=1)}
    assert oml.train(frame, "y", **options, **QUICK).rows["fitted"] == 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_gap": 1}, "needs a time_column"),
        ({"time_column": "day", "time_gap": "soon"}, "not an interval"),
        ({"time_column": "day", "time_gap": "-2 days"}, "not negative"),
        ({"time_column": "day", "time_gap": [1]}, "takes a number"),
        ({"time_column": "day", "time_gap": "1 year"}, "Shorten time_gap"),
        ({"time_column": "id", "time_gap": "2 days"}, "a number in its units"),
        ({"time_column": "moment", "time_gap": 2}, "needs a unit"),
        ({"group_duplicates": "yes"}, "True, False or None"),
    ],
)
def test_a_wrong_gap_is_refused(db, options, message):
    frame = oml.sync(query=f"SELECT *, day::timestamp AS moment FROM ({PANEL}) p WHERE id < 2000")
    with pytest.raises(oml.Error, match=message):
        prepared_rows(frame, **options)


@pytest.mark.slow
def test_weights_change_what_is_learned(db):
    frame = oml.sync(query=f"SELECT id, id % 7 AS x, y, y * 8 + 1 AS w FROM ({ROWS}) r")
    model = oml.train(frame, "y", case_id="id", weight="w", **QUICK)
    assert probabilities(model, frame.head(20))[:, 1] == pytest.approx(0.9, abs=0.01)
    assert model.left_out["w"] == "the weight"


@pytest.mark.slow
def test_without_a_key_copies_share_a_fold_and_mere_patterns_do_not(db):
    copies = """SELECT sin(n) AS x, cos(n) AS z, n % 2 AS y
                FROM generate_series(1, 900) n, generate_series(1, 3)"""
    assert prepared_rows(oml.sync(query=copies)).groupby("x")["fold"].nunique().max() == 1
    patterns = prepared_rows(oml.sync(query=f"SELECT id % 3 AS x, y FROM ({ROWS}) r"))
    assert patterns.groupby(["x", "y"])["fold"].nunique().tolist() == [6] * 6


def read_ids(snapshot, pool, rows):
    matrix, positions = read_matrix(snapshot, pool, rows, ["id::float8"])
    return len(snapshot.shard_queries(rows, ["id"], 2)), sorted(matrix.mapped()[positions, 0])


@pytest.mark.parametrize(
    ("setup", "n_shards"),
    [
        (f"CREATE TABLE t AS {ROWS}", 2),
        (f"CREATE MATERIALIZED VIEW t AS {ROWS}", 2),
        (f"CREATE VIEW t AS {ROWS}", 1),
        (
            "CREATE TABLE t (id int, copy float8, y int);"
            f"CREATE TABLE c () INHERITS (t); INSERT INTO c {ROWS}",
            2,
        ),
        (
            "CREATE TABLE t (id int, copy float8, y int) PARTITION BY RANGE (id);"
            "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (2000);"
            f"CREATE TABLE t2 PARTITION OF t DEFAULT; INSERT INTO t {ROWS}",
            2,
        ),
        (
            f'CREATE TABLE t AS {ROWS}; REVOKE ALL ON t FROM "Ann";'
            'GRANT SELECT (id, y) ON t TO "Ann"',
            1,
        ),
    ],
)
def test_shards_give_each_row_once(db, setup, n_shards):
    db(setup)
    rows, _ = plan_of(oml.sync(table="t"))
    with LocalPool(2) as pool, open_snapshot(rows) as snapshot:
        assert read_ids(snapshot, pool, rows) == (n_shards, list(range(1, 10_001)))


def test_workers_read_on_their_own_connections_under_one_snapshot(db):
    db(f"CREATE TABLE t AS {ROWS}")
    rows, _ = plan_of(oml.sync(table="t"))
    with LocalPool(2) as pool, open_snapshot(rows) as snapshot:
        db("DELETE FROM t WHERE id % 3 = 0; UPDATE t SET id = -id")
        assert read_ids(snapshot, pool, rows)[1] == list(range(1, 10_001))
        queries = ["SELECT pg_backend_pid()"] * 2
        backends = read_shards(
            snapshot.connection, pool, queries, lambda c, q, _: fetch_row(c, q)[0]
        )
        assert len({*backends, snapshot.connection.info.backend_pid}) == 3


def test_a_queued_truncate_neither_empties_nor_blocks_the_read(db):
    db(f"CREATE TABLE t AS {ROWS}")
    rows, _ = plan_of(oml.sync(table="t"))
    with db.connect() as other:
        truncating = threading.Thread(target=other.execute, args=["TRUNCATE t"])
        with LocalPool(2) as pool, open_snapshot(rows) as snapshot:
            truncating.start()
            while not db("SELECT FROM pg_locks WHERE NOT granted"):
                time.sleep(0.01)
            assert read_ids(snapshot, pool, rows)[1] == list(range(1, 10_001))
        truncating.join()


@pytest.mark.slow
def test_a_table_too_large_for_the_budget_is_read_in_part(db, monkeypatch):
    monkeypatch.setattr(tablesample, "_ROWS_A_SECOND", 500)
    lines = []
    frame = create_customers(n_rows=20_000)
    model = oml.train(frame, "churned", time_budget=10, progress=lines.append, **QUICK)
    assert 3000 < model.rows["sampled"] < 7000
    assert any("25% of the table" in line for line in lines)


@pytest.mark.parametrize("seed", range(3))
def test_reading_in_part_keeps_a_rare_class_whole(db, monkeypatch, seed):
    monkeypatch.setattr(tablesample, "_ROWS_A_SECOND", 100)
    db(f"CREATE TABLE t AS SELECT id, sin(id) AS x, id > 9980 AS y FROM ({ROWS}) r; ANALYZE t")
    rows = prepared_rows(oml.sync(table="t"), time_budget=20, seed=seed)
    assert rows["y"].sum() == 20
    assert len(rows) < 4000
    assert np.average(rows["y"], weights=rows["weight"]) == pytest.approx(0.002, rel=0.7)


def test_a_frequent_placeholder_row_does_not_let_copies_leak(db):
    frame = oml.sync(
        query="""SELECT sin(n) AS x, cos(n) AS z, n % 2 AS y
                 FROM generate_series(1, 700) n, generate_series(1, 4)
                 UNION ALL SELECT 0, 0, 0 FROM generate_series(1, 70)"""
    )
    folds = prepared_rows(frame).groupby("x")["fold"].nunique()
    assert (folds[0], folds.drop(0).max()) == (6, 1)


def test_rows_are_counted_right_when_the_first_ones_suggest_classes(db):
    query = "SELECT n % 9 AS x, greatest(0, n - 10500.5) AS y FROM generate_series(1, 13000) n"
    model = oml.train(oml.sync(query=query), "y", **QUICK)
    assert (model.task, model.rows["labelled"]) == ("regression", 13_000)


def test_a_view_is_run_once(db):
    db(
        f"CREATE SEQUENCE runs; CREATE VIEW v AS SELECT *, point(1, 1) AS p FROM ({ROWS}) r"
        " WHERE (SELECT nextval('runs')) > 0"
    )
    model = oml.train(oml.sync(view="v"), "y", case_id="id", **QUICK)
    assert db.value("SELECT last_value FROM runs") == 1
    assert model.left_out["p"] == "the type point is not supported"
    assert not [name for name in db.objects() if "scratch" in name]


def test_arrays_and_sql_split_by_time_and_group_alike(db):
    rows, columns = plan_of(oml.sync(query=PANEL))
    plan = SplitPlan(("customer", "day"), True, group="customer", time="day", gap=1)
    bound = plan.bind(rows, columns)
    (start,) = fetch_aggregates(rows, [f"avg({bound.position})"])
    is_later, is_drawn = f"{bound.position} >= {start}", f"{bound.unit} > 0"
    rows, *sides = bound.split_in_time(rows, start, is_later, is_drawn)
    query = render(rows.select(*map(raw, [bound.position, bound.unit, *sides])))
    moments, groups, *in_sql = map(np.array, zip(*db(query), strict=True))
    every = np.ones(len(moments), bool)
    in_arrays = Timeline(moments, 1, groups).split(every, start, moments >= start, groups > 0)
    assert 0 < in_arrays[0].sum() < (moments >= start).sum()
    assert 0 < in_arrays[1].sum() < (moments < start - 1).sum()
    np.testing.assert_array_equal(in_sql, in_arrays)
