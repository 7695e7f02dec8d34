import datetime
import gc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from tables import customers

import oml_pg as oml
from oml_pg.db import leases
from oml_pg.db.session import current_session


@pytest.fixture
def pair(db):
    local = customers(300)
    return local, oml.create(local, "customers")


def test_a_frame_comes_back_as_it_went_in(pair):
    local, frame = pair
    assert frame.shape == local.shape
    assert frame.columns == list(local.columns)
    assert_frame_equal(frame.pull(), local, check_dtype=False)


def test_awkward_values_survive(db):
    local = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, None, -5], dtype="Int64"),
            "huge": np.array([2**64 - 1, 0, 1], dtype=np.uint64),
            "text": ["None", "", "tab\there\n\\N"],
            "flag": pd.array([True, None, False], dtype="boolean"),
            "float": [np.inf, 5e-324, np.nan],
            "level": pd.Categorical(["b", None, "a"]),
            "naive": pd.to_datetime(["2020-01-01 10:00", None, "1900-05-05 00:00"]),
            "exact": [Decimal("1.5"), None, Decimal("2")],
            "nothing": [None, None, None],
        }
    )
    pulled = oml.push(local).pull()
    assert pulled["big"].tolist() == [2**62 + 1, pd.NA, -5]
    assert pulled["huge"].tolist() == [2**64 - 1, 0, 1]
    assert pulled["text"].tolist() == local["text"].tolist()
    assert pulled["flag"].tolist() == [True, pd.NA, False]
    assert pulled["float"].tolist()[:2] == [np.inf, 5e-324]
    assert pulled["naive"].tolist() == local["naive"].tolist()
    assert pulled["level"].dropna().tolist() == ["b", "a"]
    assert pulled["exact"].dropna().tolist() == [1.5, 2.0]
    assert pulled["nothing"].isna().all()


@pytest.mark.parametrize(
    "mask",
    [
        lambda f: f["age"] > 50,
        lambda f: f["income"] <= 20_000.5,
        lambda f: ~(f["income"] <= 20_000.5),
        lambda f: f["plan"] != "pro",
        lambda f: f["plan"] == "it's \\ 100%",
        lambda f: (f["age"] < 30) | (f["plan"].isnull() & f["active"]),
        lambda f: ~((f["age"] < 30) | (f["age"] >= 60)),
        lambda f: f["plan"].isin(["pro", "basic"]) & f["income"].notnull(),
        lambda f: f["age"].isin([]),
        lambda f: f["income"] > f["spend"],
        lambda f: f["born"] < datetime.date(1970, 1, 1),
        lambda f: f["joined"] >= pd.Timestamp("2021-06-01", tz="UTC"),
        lambda f: f["age"] == np.int64(40),
    ],
)
def test_filters_agree_with_pandas(pair, mask):
    local, frame = pair
    assert frame[mask(frame)]["id"].pull() == local[mask(local)]["id"].tolist()


def test_a_stored_nan_is_missing(db):
    frame = oml.sync(query="SELECT unnest('{1,NaN,NULL}'::float8[]) AS x")
    assert len(frame[frame["x"] > 0]) == 1
    assert len(frame[frame["x"].isnull()]) == 2


def test_columns_are_chosen_by_name_and_position(pair):
    local, frame = pair
    assert frame[["plan", "id"]].columns == ["plan", "id"]
    assert frame[:, 1:3].columns == ["age", "income"]
    assert frame[:, 1].pull() == local["age"].tolist()
    assert frame[frame["age"] > 70, ["id"]].shape == ((local["age"] > 70).sum(), 1)
    assert "age" not in frame.drop("age").columns
    with pytest.raises(oml.Error, match="Did you mean 'income'"):
        frame["incme"]


def test_a_filter_after_head_sees_only_those_rows(pair):
    local, frame = pair
    expected = local.head(20).query("age > 40")["id"].tolist()
    assert frame.head(20)[frame["age"] > 40]["id"].pull() == expected
    assert frame[frame["age"] > 40].head(3)["id"].pull() == expected[:3]
    assert frame.head(0).pull().shape == (0, local.shape[1])


def test_a_mask_from_other_rows_is_refused(pair):
    local, frame = pair
    with pytest.raises(oml.Error, match="other rows"):
        frame[oml.push(local)["age"] > 3]
    with pytest.raises(oml.Error, match="boolean series"):
        frame[frame["age"]]
    with pytest.raises(oml.Error, match="&"):
        frame[frame["age"] > 3 and frame["age"] < 9]


def test_building_a_plan_runs_no_query(db, pair):
    _, frame = pair
    db("DROP TABLE customers")
    sql = frame[frame["age"] > 41][["id"]].split()[0].head(2).sql
    assert '"public"."customers"' in sql
    assert "41" in sql


def test_the_shown_sql_gives_the_same_rows(db, pair):
    _, frame = pair
    chosen = frame[frame["plan"] == "it's \\ 100%"]["id"]
    assert db.column(chosen.sql) == chosen.pull() != []


def test_describe_agrees_with_pandas(pair):
    local, frame = pair
    numbers = ["id", "age", "income", "tier", "spend"]
    assert_frame_equal(frame.describe(), local[numbers].describe())
    assert_frame_equal(frame[["churned"]].describe(), local[["churned"]].describe())
    assert frame.describe(include="all").loc["unique", "plan"] == 3
    assert frame.head(0).describe()["age"].fillna(-1).tolist() == [0] + [-1] * 7


def test_split_is_disjoint_complete_and_independent_of_row_order(db):
    local = customers(3000)
    parts = oml.create(local, "a").split((0.6, 0.3, 0.1), seed=1)
    ids = [set(part["id"].pull()) for part in parts]
    assert sum(map(len, ids)) == len(set.union(*ids)) == 3000
    assert [len(part) / 3000 for part in ids] == pytest.approx([0.6, 0.3, 0.1], abs=0.03)
    reordered = oml.create(local[::-1], "b")
    assert set(reordered.split((0.6, 0.3, 0.1), seed=1)[0]["id"].pull()) == ids[0]
    assert set(reordered.split((0.6, 0.3, 0.1), seed=2)[0]["id"].pull()) != ids[0]
    left, right = reordered.split(hash_cols="city")
    assert not set(left["city"].pull()) & set(right["city"].pull())


def test_names_stay_names(db):
    names = ['a"b', "100%", "%(x)s", ":x", "Größe; DROP", "t"]
    local = pd.DataFrame([[1, 2, 3, 4, 5, 6]], columns=names)
    frame = oml.create(local, 'we"ird %s :table')
    assert_frame_equal(frame[frame[":x"] == 4].head().pull(), local)
    assert frame.describe().columns.tolist() == names
    assert oml.sync(query="SELECT '%s :a \\:b' AS x -- note").pull()["x"][0] == "%s :a \\:b"
    with pytest.raises(oml.Error, match="63 bytes"):
        oml.create(local, "é" * 32)


def test_create_never_replaces_and_leaves_nothing_on_failure(db, pair):
    local, frame = pair
    with pytest.raises(oml.Error, match="exists already"):
        oml.create(local.head(1), "customers")
    with pytest.raises(oml.Error, match="'x' holds values of type int, str"):
        oml.create(pd.DataFrame({"x": [1, "a"]}), "mixed")
    with pytest.raises(oml.Error):
        oml.create(pd.DataFrame({"x": ["a", "nul\0"]}), "nul")
    assert len(frame) == 300
    assert db.objects() == ["customers"]


def test_drop(db, pair):
    db("CREATE VIEW old AS SELECT * FROM customers WHERE age > 60")
    assert len(oml.sync(view="old")) == (pair[0]["age"] > 60).sum()
    with pytest.raises(oml.Error, match="depends on"):
        oml.drop(table="customers")
    oml.drop(view="old")
    oml.drop(table="customers")
    assert db.objects() == []
    with pytest.raises(oml.Error, match="no table or view"):
        oml.drop(table="customers")


def test_a_pushed_table_lasts_while_a_proxy_refers_to_it(db):
    derived = oml.push(customers(20)).head(3)
    oml.push(customers(20))
    gc.collect()
    leases._renewers[current_session()]._renew()
    assert len(db.objects()) == 1
    assert len(derived) == 3
    oml.disconnect()
    assert db.objects() == []


def test_a_dead_process_s_pushed_table_goes_when_its_lease_ends(db):
    abandoned = oml.push(customers(20))
    leases._renewers[current_session()]._held.clear()
    db("UPDATE oml.scratch_tables SET lease_ends_at = now()")
    oml.connect(db.dsn())
    assert len(db.objects()) == 1
    oml.models()
    assert db.objects() == []
    with pytest.raises(oml.Error, match="closed"):
        abandoned.pull()


def test_types_without_a_python_form_are_pulled_readably(db):
    frame = oml.sync(
        query="""SELECT point(1, 2) AS p, B'101' AS b, to_tsvector('simple', 'a') AS v,
                 'infinity'::timestamp AS t, ARRAY[1, 2] AS a, '{"k": 1}'::jsonb AS j,
                 0.1::real AS r"""
    )
    row = frame[frame["r"] == 0.1].drop("r").pull().iloc[0].tolist()
    assert row == ["(1,2)", "101", "'a':1", pd.NaT, [1, 2], {"k": 1}]


def test_an_upload_loses_no_part_of_a_value(db):
    noon = datetime.time(12, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    local = pd.DataFrame({"code": pd.Categorical([2**60 + 1, None]), "at": [noon, None]})
    assert oml.push(local).pull().iloc[0].tolist() == [2**60 + 1, noon]
    assert db.column("SELECT relpersistence FROM pg_class WHERE relname ~ '^oml_scratch'") == ["p"]
    mixed = [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 9)]
    with pytest.raises(oml.Error, match="mixes dates and timestamps"):
        oml.push(pd.DataFrame({"when": mixed}))


def test_columns_pulled_apart_line_up_beside_an_index(db):
    db("CREATE TABLE t AS SELECT -n a, -n b, repeat('x', 500) FROM generate_series(1, 2000) n")
    db("CREATE INDEX ON t (a)")
    db("VACUUM ANALYZE t")
    frame = oml.sync(table="t")
    assert frame["a"].pull() == frame["b"].pull()
