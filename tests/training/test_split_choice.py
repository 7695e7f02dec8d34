"""With no option given, training finds a time axis or repeated entities, and validates by them."""

import json

import numpy as np
import pandas as pd
import pytest
from tables import QUICK
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.checks.entities import hidden_entities
from oml_pg.cli.commands import app
from oml_pg.metrics.intervals import Scored, last_known

pytestmark = pytest.mark.filterwarnings("ignore:The model is no")
TREES = {"algorithms": ["gbm"], "max_trials": 1, "parallel": 1}
ATTRIBUTES = ["age", "children", "income", "region"]


def walk(n_rows=1500):
    random = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=n_rows)
    x, y = random.normal(size=(2, n_rows)).cumsum(axis=1)
    return pd.DataFrame({"day": days.date, "x": x, "y": y})


def visits(n_customers=400, seed=0):
    """Eight rows a customer, who has one label."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "customer_id": seed * 10_000 + random.permutation(n_customers),
            "age": random.integers(18, 80, n_customers),
            "income": random.normal(50_000, 9000, n_customers).round(),
            "region": random.choice(list("abcde"), n_customers),
            "children": random.integers(0, 4, n_customers),
        }
    )
    people["y"] = (people.age - 50) / 30 + random.normal(size=n_customers) > 0
    rows = people.loc[people.index.repeat(8)].reset_index(drop=True)
    return rows.assign(spend=random.normal(size=len(rows)))


def train(rows, **options):
    return oml.train(oml.create(rows, "t", replace=True), "y", name="m", **TREES | options)


def kinds(model):
    return [finding["kind"] for finding in model.findings]


def in_parts(rows):
    days = pd.to_datetime(rows.pop("day")).dt
    return rows.assign(year=days.year, month=days.month, day=days.day)


@pytest.mark.parametrize(
    ("written", "columns"),
    [
        (lambda rows: rows, ["day"]),
        (lambda rows: rows.assign(day=rows.day.mask(rows.index % 15 == 0)), ["day"]),
        (lambda rows: rows.assign(born=rows.day[::-1].to_numpy()), ["day"]),
        (
            lambda rows: rows.assign(
                seen=np.random.default_rng(0).permutation(walk(3000).day)[:1500]
            ),
            ["day"],
        ),
        (in_parts, ["year", "month", "day"]),
        (lambda rows: rows.drop(columns="day").assign(step=rows.index), ["step"]),
        (lambda rows: rows.drop(columns="day").assign(id=rows.index, z=rows.x.cumsum()), ["id"]),
    ],
)
def test_a_random_walk_is_scored_on_its_latest_rows(db, written, columns):
    model = train(written(walk()), metric="r2")
    assert model.validated_by == columns
    assert model.metrics["r2"] < 0.3 and model.baseline_score > 0.9
    assert (model.baseline, model.beats_baseline) == ("the last known value", False)


@pytest.mark.slow
def test_the_choice_and_the_baseline_are_said_wherever_the_result_is_shown(db, tmp_path):
    lines = []
    model = train(walk(), progress=lines.append)
    for shown in (repr(model), "\n".join(lines), model.report().replace("&#39;", "'")):
        assert "measured on the latest rows by 'day'. On a random split" in shown
        assert "no better than the baseline" in shown
    for listed in (oml.models(), oml.model_versions("m")):
        assert listed["baseline_warning"].tolist() == ["No better than its baseline"]
    with pytest.warns(UserWarning, match="no better than the baseline, the last known value"):
        train(walk(), deploy=False)
    oml.export_model("m", tmp_path / "m.oml")
    assert oml.import_model(tmp_path / "m.oml", name="moved").validated_by == ["day"]


@pytest.mark.parametrize(
    ("dropped", "columns"), [([], ["customer_id"]), (["customer_id"], ATTRIBUTES)]
)
def test_the_interval_holds_the_score_on_new_customers(db, dropped, columns):
    model = train(visits().drop(columns=dropped))
    new = model.evaluate(oml.push(visits(1000, seed=1))).metrics["roc_auc"]
    assert model.validated_by == columns and "customer_id" not in model.features
    assert model.score_interval[0] < new < model.score_interval[1] < 0.95


def test_false_asks_for_the_random_split_from_python_sql_and_the_command(db):
    off = {"time_column": False, "group_column": False}
    model = train(visits(), **off)
    assert model.metrics["roc_auc"] > 0.95 and not model.validated_by
    db("SELECT oml.submit('m', 't', 'y', options => %s)", [json.dumps(off)])
    command = ["train", "m", "t", "--target", "y", "--random-split", "--submit", "--dsn", db.dsn()]
    assert CliRunner().invoke(app, command).exit_code == 0
    queued = db.column("SELECT options FROM oml.jobs WHERE status = 'queued'")
    assert [{name: options[name] for name in off} for options in queued] == [off, off]
    with pytest.raises(oml.Error, match="time_column takes a name"):
        train(visits(), time_column=True)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.slow
def test_nothing_changes_where_the_stricter_split_is_no_harder(db, is_sorted):
    rows, random = visits(), np.random.default_rng(1)
    rows["y"] = rows.spend + random.normal(size=len(rows))
    rows["day"] = random.permutation(walk(len(rows)).day)
    rows = rows.sort_values("y") if is_sorted else rows
    rows["id"] = range(len(rows))
    chosen, plain = train(rows), train(rows, time_column=False, group_column=False)
    assert chosen.metrics == plain.metrics and not chosen.validated_by
    assert chosen.beats_baseline and "split" not in kinds(chosen)


@pytest.mark.slow
def test_later_versions_keep_the_decision(db):
    rows = walk()
    train(rows)
    steady = rows.assign(y=np.sin(rows.index**2) + rows.index % 7 / 10)
    assert train(steady, deploy=True).validated_by == ["day"]
    oml.drop_model("m")
    assert not train(steady).validated_by
    assert not train(rows, deploy=True).validated_by
    assert train(walk(3000), deploy=True).validated_by == ["day"]


def test_a_fall_back_from_the_holdout_is_said(db):
    rows = (
        visits().drop(columns=[*ATTRIBUTES, "customer_id"]).assign(y=lambda r: r.index % 400 == 0)
    )
    model = oml.train(oml.create(rows, "t"), "y", **QUICK)
    assert model.score_source == "cross_validation" and "no_holdout" in kinds(model)


def test_entities_are_found_by_attributes_with_few_values_and_not_in_independent_rows():
    random = np.random.default_rng(0)
    people = random.integers(0, [60, 30, 5, 4, 3, 2], (500, 6)).repeat(8, axis=0)
    varying = random.integers(0, [6, 100], (len(people), 2))
    assert hidden_entities(np.hstack([people, varying])) == list(range(6))
    assert hidden_entities(random.permuted(np.hstack([people, varying]), axis=0)) == []


def test_the_last_known_value_is_the_entity_s_own_and_lies_before_the_row():
    moments, entities = np.array([1.0, 1, 2, 2, 3]), np.array([7.0, 7, 7, 8, 8])
    y, asked = np.array([10.0, 20, 30, 40, 50]), np.array([[7, 2], [7, 9], [8, 2], [8, 3]])
    constant = Scored(np.zeros(4), np.full((4, 1), -1.0), np.ones(4), np.arange(4.0))
    assert last_known(constant, moments, entities, y, asked).outputs[:, 0].tolist() == [
        15,
        30,
        -1,
        40,
    ]


def test_known_customers_keep_their_effect_where_they_recur_through_time(db):
    random = np.random.default_rng(0)
    customer, month = (part.ravel() for part in np.meshgrid(range(150), range(15)))
    x, effect = random.normal(size=len(month)), 2 * random.normal(size=150)[customer]
    rows = pd.DataFrame({"customer_id": customer, "x": x, "y": effect + x + np.sin(x * 999) / 2})
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(30 * month, "D")
    model = train(rows[month < 12])
    assert model.validated_by == ["day"]
    assert "For new values of 'customer_id' it gets only" in repr(model)
    assert model.evaluate(oml.push(rows[month >= 12])).metrics["r2"] > 0.85


def test_entities_are_found_under_any_name(db):
    random, place = np.random.default_rng(0), np.repeat(range(150), 6)
    x = random.normal(size=len(place))
    rows = pd.DataFrame({"x": x, "y": 2 * random.normal(size=150)[place] + x})
    assert train(rows.assign(outlet=[f"s{n}" for n in place])).validated_by == ["outlet"]
