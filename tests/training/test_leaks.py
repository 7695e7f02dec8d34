"""Columns that give the target away, ids in disguise, and copied rows."""

import numpy as np
import pandas as pd
import pytest
from samples import held_out, prepared_rows
from sklearn.datasets import load_iris
from tables import QUICK, customers

import oml_pg as oml
from oml_pg.executor import LocalPool
from oml_pg.frame.proxy import plan_of
from oml_pg.options import TrainOptions
from oml_pg.training.data import prepare

N_ROWS = 800
pytestmark = pytest.mark.usefixtures("module_db")


def findings(table, target="y", **options):
    """By column: the kind, and whether it was left out."""
    oml.models()
    with LocalPool(1) as pool:
        parsed = TrainOptions.parse({"target": target, **options})
        prepared = prepare(*plan_of(oml.push(table)), parsed, pool, None)
    used = prepared.selection.features_by_column
    assert all((one.column in used) != one.left_out for one in prepared.findings if one.column)
    return {one.column: (one.kind, one.left_out) for one in prepared.findings}


def honest_table(target):
    table = customers(N_ROWS)
    return table[["age", "income", "plan"]].assign(y=table[target]), np.random.default_rng(1)


def test_leaks_of_two_classes_go_and_a_strong_feature_stays():
    table, random = honest_table("churned")
    yes, noise = (table["y"] == "yes").to_numpy(), random.normal(size=N_ROWS)
    table = table.assign(
        flag=yes ^ (np.arange(N_ROWS) < 2),
        status=np.where(yes, random.choice(["left", "moved"], N_ROWS), "active"),
        refund=yes * np.exp(noise),
        blurred=yes + noise / 100,
        closed=pd.Series(pd.date_range("2020", periods=N_ROWS)).where(yes),
        reason=np.where(yes & (noise > -0.5), random.choice(["price", "service"], N_ROWS), None),
        strong=yes + noise / 3,
        often_null=np.where(yes ^ (random.random(N_ROWS) < 0.1), noise, np.nan),
    )
    assert findings(table) == {
        **dict.fromkeys(["flag", "status", "refund", "blurred"], ("leak", True)),
        **dict.fromkeys(["closed", "reason"], ("null_leak", True)),
        "strong": ("strong", False),
    }


def test_leaks_of_a_number_and_of_several_classes_go():
    table, random = honest_table("spend")
    y, noise = table["y"], random.normal(size=N_ROWS)
    table = table.assign(logged=np.log(y), taxed=1.2 * y + noise, estimate=y + 30 * noise)
    assert findings(table) == {"logged": ("leak", True), "taxed": ("leak", True)}
    table, _ = honest_table("tier")
    table = table.assign(
        label="t" + table["y"].astype(str), perk=table["age"].where(table["y"] == 30)
    )
    assert findings(table) == {"label": ("leak", True), "perk": ("null_leak", True)}


@pytest.mark.parametrize(("n_rows", "share", "strength"), [(800, 0.3, 0), (6000, 0.03, 2.5)])
def test_leaks_go_beside_noise_and_beside_a_strong_feature(n_rows, share, strength):
    random = np.random.default_rng(2)
    (noise, other), (a, b, c) = random.normal(size=(2, n_rows)), random.random((3, n_rows))
    y = a < share
    leaks = {
        "blurred": 7 * y + noise / 2,
        "fee": np.where(y, 50 + 400 * b, 5 * b),
        "status": (random.integers(0, 10, n_rows) + 10 * y).astype(str),
        "refund": np.where(y & (c < 0.7), 90 * b, 0),
        "reason": np.where(y & (c < 0.7), random.choice(list("xyz"), n_rows), "none"),
    }
    table = pd.DataFrame({"y": y, "other": other + strength * y, **leaks})
    found = findings(table)
    assert found.pop("other", ("strong", False)) == ("strong", False)
    assert found == dict.fromkeys(leaks, ("leak", True))


def test_a_leak_with_exceptions_is_named_and_stays():
    table, random = honest_table("churned")
    yes = (table["y"] == "yes") ^ (random.random(N_ROWS) < 0.03)
    assert findings(table.assign(flag=yes)) == {"flag": ("strong", False)}
    y, noise = random.normal(size=(2, N_ROWS))
    table = pd.DataFrame({"y": y, "z": noise, "mostly": np.where(noise > 2, 0, y)})
    assert findings(table) == {"mostly": ("strong", False)}
    assert findings(table.assign(mostly=y + noise[::-1] / 100)) == {"mostly": ("leak", True)}


def test_a_perfect_score_that_takes_two_columns_is_doubted():
    paid, y = np.random.default_rng(0).normal(size=(2, N_ROWS))
    frame = oml.push(pd.DataFrame({"paid": paid, "total": paid + y, "y": y}))
    (finding,) = oml.train(frame, "y", algorithms="glm", max_trials=1).findings
    assert (finding["column"], finding["left_out"]) == ("total", False)
    assert "nearly perfect" in finding["message"]


def test_customers_with_few_rows_each_ask_for_a_group_column():
    random = np.random.default_rng(0)
    customer = random.integers(0, 400, N_ROWS)
    table = pd.DataFrame(random.random((N_ROWS, 8))).add_prefix("x")
    table = table.assign(customer_id=customer, y=random.integers(0, 2, 400)[customer])
    assert findings(table) == {None: ("split", False)}
    assert findings(table, group_column=False) == {"customer_id": ("strong", False)}
    assert findings(table, group_column="customer_id") == {}
    loosely = table.assign(y=table["y"] ^ (random.random(N_ROWS) < 0.1))
    assert findings(loosely, group_column=False) == {"customer_id": ("strong", False)}
    assert findings(table.assign(y=random.integers(0, 2, N_ROWS))) == {}


def test_ids_in_disguise_go():
    table, random = honest_table("churned")
    table = table.sort_values("y").assign(
        account=random.permutation(N_ROWS) + 7_000_000,
        ticket=random.integers(1, 10_000, N_ROWS).cumsum(),
        loaded=pd.date_range("2020", periods=N_ROWS, freq="1500ms"),
        cents=random.integers(0, 10**8, N_ROWS),
    )
    assert findings(table) == dict.fromkeys(["account", "ticket", "loaded"], ("id", True))


def test_an_easy_table_loses_nothing():
    iris = load_iris(as_frame=True).frame.rename(columns={"target": "y"})
    assert findings(iris) == {}
    found = findings(iris.assign(y=iris["y"] == 0))
    assert found == dict.fromkeys(["petal length (cm)", "petal width (cm)"], ("strong", False))
    rule = pd.DataFrame(np.random.default_rng(0).random((N_ROWS, 3))).add_prefix("x")
    assert findings(rule.assign(y=rule["x0"] > 0.5)) == {"x0": ("strong", False)}
    assert findings(iris[["y"]].assign(only=iris["y"] * 2)) == {"only": ("leak", False)}


def test_a_customer_s_number_asks_for_a_group_column():
    table, random = honest_table("churned")
    customer = random.integers(0, 80, N_ROWS)
    table = table.assign(
        customer=[f"c{n}" for n in customer], y=random.integers(0, 2, 80)[customer]
    )
    assert findings(table) == {None: ("split", False)}
    assert findings(table, group_column=False) == {"customer": ("strong", False)}


def test_findings_are_said_stored_and_overruled_by_keep():
    table, _ = honest_table("churned")
    frame, lines = oml.push(table.assign(gone=table["y"] == "yes")), []
    oml.train(frame, "y", name="told", progress=lines.append, **QUICK)
    model = oml.load("told")
    message = "a leak: its value gives the target away (keep=['gone'] keeps it)"
    assert model.findings == [
        {"kind": "leak", "column": "gone", "message": message, "left_out": True}
    ]
    assert message in repr(model)
    assert any(message in line for line in lines)
    assert model.metrics["roc_auc"] < 0.95
    kept = oml.train(frame, "y", keep="gone", **QUICK)
    assert (kept.metrics["roc_auc"], kept.findings[0]["left_out"]) == (1, False)
    assert "kept as asked" in repr(kept)


COPIED = """SELECT row_number() OVER (ORDER BY n, copy) AS id, sin(n) AS x, cos(7 * n) AS z,
                   abs(hashint4(n)) % 2 AS y
            FROM generate_series(1, 900) n, generate_series(1, 3) copy"""


def test_copies_share_a_fold_in_spite_of_their_keys_and_stay_held_out():
    frame = oml.sync(query=COPIED)
    rows = prepared_rows(frame, case_id="id")
    assert rows.groupby("x")["fold"].nunique().max() == 1
    before = prepared_rows(frame[frame["id"] <= 1000], case_id="id", seed=3)
    assert held_out(before) == held_out(rows) & set(before["x"]) != set()
    # Here the id is no key, only a column that makes every row differ.
    assert prepared_rows(frame).groupby("x")["fold"].nunique().max() == 1


@pytest.mark.slow
def test_copies_share_a_fold_in_spite_of_their_times_of_loading():
    loaded = "timestamp '2024-01-01' + hashint8(id) % 1000000 * interval '1 s' AS loaded"
    rows = prepared_rows(oml.sync(query=f"SELECT *, {loaded} FROM ({COPIED}) c"), case_id="id")
    assert rows.groupby("x")["fold"].nunique().max() == 1


@pytest.mark.slow
def test_copies_flatter_a_forest_only_if_they_are_parted():
    frame, options = oml.sync(query=COPIED), {"case_id": "id", "algorithms": "rf", "max_trials": 1}
    honest = oml.train(frame, "y", **options)
    assert honest.score_interval[0] < 0.5 < honest.score_interval[1]
    assert "About 67% of the rows repeat" in repr(honest)
    parted = oml.train(frame, "y", group_duplicates=False, **options)
    assert parted.metrics["roc_auc"] > 0.85
    assert "may be too high" in repr(parted)


@pytest.mark.parametrize("features", ["n % 30 AS x, n % 7 AS z", "n % 200 AS x, n % 200 * 2 AS z"])
def test_rows_that_are_equal_by_chance_are_parted_unless_asked(features):
    columns = f"n AS id, {features}, abs(hashint4(n)) % 2 AS y"
    frame = oml.sync(query=f"SELECT {columns} FROM generate_series(1, 2000) n")
    assert prepared_rows(frame, case_id="id").groupby("x")["fold"].nunique().min() > 1
    asked = prepared_rows(frame[["id", "x", "y"]], case_id="id", group_duplicates=True)
    assert asked.groupby("x")["fold"].nunique().max() == 1


@pytest.mark.slow
def test_a_document_loses_only_the_keys_that_leak():
    frame = oml.sync(
        query="""
        SELECT n AS id, y, jsonb_strip_nulls(jsonb_build_object(
            'score', sin(n), 'status', y::text, 'closed', CASE WHEN y THEN cos(n) END)) AS doc
        FROM generate_series(1, 800) AS n, LATERAL (SELECT sin(n) + cos(n * 7.3) > 0.5) AS t (y)"""
    )
    options = {**QUICK, "case_id": "id", "parallel": 1}
    model = oml.train(frame, "y", **options)
    assert model.features == ["doc"]
    assert set(model.left_out) == {"id", "doc.status", "doc.closed"}
    assert 0.7 < model.metrics["roc_auc"] < 0.95
    assert oml.train(frame, "y", keep=["doc"], **options).metrics["roc_auc"] > 0.99
