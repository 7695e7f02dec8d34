"""A forecaster is a model like any other: versions, the gate, jobs, grants and files."""

import json
import subprocess
from dataclasses import fields
from datetime import date

import numpy as np
import psycopg
import pytest
from databases import Database, connected_database
from manual import run_command
from series import WEEK, demand, sales
from web import Browser
from workers import Workers

import oml_pg as oml
from oml_pg.db.install import install
from oml_pg.db.session import current_session
from oml_pg.errors import FormatError, OptionError
from oml_pg.forecast_options import CHOICES, ForecastOptions
from oml_pg.versions.export import pack, unpack
from oml_pg.worker.loop import work

STORED = "SELECT * FROM demand_forecast()"


@pytest.fixture
def model(db):
    """The table `later` has one more week."""
    rows = sales(147)
    oml.create(rows[:-28], "sales")
    oml.create(rows[-28:], "later")
    return demand()


def run_jobs():
    work(current_session(), 1, 15, True, None)


def test_forecasts_are_the_same_from_python_and_sql(model, db):
    found = model.forecasts(level=0.8).pull()
    assert list(found.columns) == ["store", "day", "forecast", "lower", "upper"]
    assert found["forecast"].tolist() == pytest.approx(
        np.outer([100, 200, 300, 400], WEEK).ravel(), rel=0.05
    )
    in_sql = db("SELECT * FROM demand_forecast(level => 0.8)")
    assert in_sql[0][:2] == (1, date(2024, 5, 20))
    assert [row[2:] for row in in_sql] == list(map(tuple, found.iloc[:, 2:].to_numpy()))
    wider = np.array([row[2:] for row in db(STORED)])
    assert (wider[:, 1] < found["lower"]).all() and (found["lower"] < found["forecast"]).all()
    assert (wider[:, 2] > found["upper"]).all() and (found["upper"] > found["forecast"]).all()
    assert len(db(model.scoring_sql)) == 28
    assert model.metrics["mase"] < model.metrics["seasonal_naive_mase"]
    assert model.scores_by_series.pull()["mase"].mean() == pytest.approx(model.metrics["mase"])
    assert model.scores_by_step["mase"].mean() == pytest.approx(model.metrics["mase"])
    assert model.leaderboard["weight"].sum() == pytest.approx(1)
    assert (model.frequency, model.seasons) == ("day", [7]) and "median" in repr(model)
    with pytest.raises(psycopg.Error, match="level must be above 0"):
        db("SELECT * FROM demand_forecast(90)")


def test_a_refresh_moves_on_without_a_search_and_keeps_what_it_said(model, db):
    before, n_trials = db(STORED), db.value("SELECT count(*) FROM oml.trials")
    assert len(model.vs_actual()) == 0
    db("INSERT INTO sales TABLE later")
    for _ in range(2):
        oml.load("demand").refresh()
    assert db("SELECT min(day), count(*) FROM demand_forecast()") == [(date(2024, 5, 27), 28)]
    assert db.value("SELECT count(*) FROM oml.trials") == n_trials and len(oml.models()) == 1
    assert db("SELECT store, day, forecast, lower, upper FROM demand_vs_actual()") == before
    came = db("SELECT store, day, units FROM later ORDER BY 1, 2")
    assert db("SELECT store, day, actual FROM demand_vs_actual()") == came
    assert "after 2024-05-26" in oml.load("demand").report()
    db("TRUNCATE sales")
    with pytest.raises(oml.Error, match="No row has both"):
        model.refresh()
    assert len(db(STORED)) == 28


def test_versions_the_gate_and_grants(model, db):
    oml.grant_model("demand", "bob")
    db("CREATE VIEW plan AS SELECT * FROM demand_forecast(); INSERT INTO sales TABLE later")
    assert demand().deployed and db.value("SELECT min(day) FROM plan") == date(2024, 5, 27)
    assert db("SELECT DISTINCT model_version FROM demand_vs_actual()") == [(1,)]
    assert "clearly worse" in demand(seasons=1, progress=False).held_back
    assert "callers of version 2 get 7" in demand(horizon=3, progress=False).held_back
    assert "cannot be compared" in demand(series=None, progress=False).held_back
    with pytest.raises(oml.Error, match="would break"):
        oml.deploy("demand", 5)
    with db.connect("bob") as bob:
        assert bob.execute(STORED).fetchall() == db(STORED)
        with pytest.warns(UserWarning, match="older than those that they replace"):
            oml.rollback("demand")
        assert bob.execute(STORED).fetchone()[1] == date(2024, 5, 20)
        oml.revoke_model("demand", "bob")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            bob.execute(STORED)
    db("DELETE FROM sales WHERE day > '2024-04-01'")
    assert "ends before 2024-05-19" in demand(progress=False).held_back
    db("DROP VIEW plan")
    oml.drop_model("demand")
    assert db.objects() == ["later", "sales"] and db("TABLE oml.forecasts") == []


def test_what_scores_rows_says_that_a_forecaster_does_not(model, db):
    rows = oml.sync(table="sales")
    for call in (model.predict, model.explain, model.evaluate, model.drift):
        with pytest.raises(oml.Error, match="forecasts series, and scores no rows"):
            call(rows)
    with pytest.raises(oml.Error, match="scores no rows"):
        model.apply(rows, "scores")
    for call in (
        "predict('demand', '{}')",
        "evaluate('demand', 'sales')",
        "drift('demand', 'sales')",
        "submit_apply('demand', 'sales', 'scores')",
        "schedule('demand', '@daily', min_drift => 0.2)",
    ):
        with pytest.raises(psycopg.Error, match="forecasts series, and scores no rows"):
            db(f"SELECT oml.{call}")
    with pytest.raises(oml.Error, match="cannot score rows"):
        oml.train(rows, "units", name="demand")
    with pytest.raises(psycopg.Error, match="cannot score rows"):
        db("SELECT oml.submit('demand', 'sales', 'units')")


def test_a_file_carries_the_model_and_its_forecasts(model, db, tmp_path):
    oml.export_model("demand", path := tmp_path / "demand.oml")
    copy = oml.import_model(path, "copy")
    assert db("SELECT * FROM copy_forecast()") == db(STORED) and copy.metrics == model.metrics
    assert len(copy.scores_by_series) == 4 and "History, forecast and interval" in copy.report()
    with pytest.raises(OptionError, match="not trained on a table here"):
        copy.refresh()
    copy.refresh(oml.sync(table="sales"))
    db("INSERT INTO sales TABLE later")
    copy.refresh()
    assert copy.forecasts().pull().equals(model.refresh().forecasts().pull())

    document, parts = unpack(path)
    for changed, their_parts in [
        (document | {"target": "other"}, parts),
        (document | {"details": document["details"] | {"more": 1}}, parts),
        (document | {"options": document["options"] | {"horizon": 9}}, parts),
        (document, parts | {"forecast": parts["scores"]}),
        (document, parts | {"final": parts["final"][:-1]}),
    ]:
        path.write_bytes(pack({"format": 1, **changed}, their_parts))
        with pytest.raises(FormatError, match="damaged"):
            oml.import_model(path, "broken")


def test_jobs_and_schedules(model, db):
    due = "UPDATE oml.schedules SET next_run_at = now()"
    oml.schedule("demand", "@daily")
    db(f"INSERT INTO sales TABLE later; {due}")
    run_jobs()
    assert oml.jobs()[["kind", "status"]].iloc[-1].tolist() == ["refresh", "succeeded"]
    assert db(STORED)[0][1] == date(2024, 5, 27) and len(oml.models()) == 1

    # A search whose result is held back must not leave the forecasts behind.
    oml.schedule("demand", "@daily", seasons=1)
    db(f"INSERT INTO sales SELECT store, day + 7, units FROM later; {due}")
    run_jobs()
    assert oml.models()["deployed"].tolist() == [True, False]
    assert db(STORED)[0][1] == date(2024, 6, 3)
    retraining = oml.retrain("demand", horizon=9)
    run_jobs()
    assert len(db(STORED)) == 36
    assert "oml.forecast(" in retraining.code.python and "oml.forecast(" in retraining.code.sql


def test_python_and_sql_refuse_the_same_options(db):
    oml.create(sales(3), "sales")
    oml.models()  # Installs the catalog.
    wrong = [
        ("horizon", 0),
        ("horizon", None),
        ("horizon", 1.5),
        ("series", "shop"),
        ("metric", "r2"),
    ]
    wrong += [("algorithms", ["arima"]), ("seasons", [0]), ("aggregate", "max"), ("max_trials", 3)]
    for option, value in wrong:
        with pytest.raises(oml.Error, match=f"{option}|shop"):
            demand(**{option: value})
        options = json.dumps({"time_column": "day", "horizon": 7, option: value})
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"{option}|shop"):
            db("SELECT oml.submit_forecast('demand', 'sales', 'units', options => %s)", [options])
    rules = dict(db("SELECT option, choices FROM oml.forecast_option_rules()"))
    assert set(rules) == {field.name for field in fields(ForecastOptions)}
    assert all(set(choices) <= set(rules[option]) for option, choices in CHOICES.items())


@pytest.mark.slow
def test_sql_calls_and_commands(model, db, tmp_path, monkeypatch):
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    with Workers(db, tmp_path) as workers:
        workers.start()
        db("ALTER TABLE sales ADD item text DEFAULT 'tea'")
        db(
            "CALL oml.forecast('by_item', 'sales', target => 'units', time_column => 'day',"
            " series => '{store,item}', horizon => 14)"
        )
        assert db("SELECT store, item, day FROM by_item_forecast(level => 0.9)")[0] == (
            1,
            "tea",
            date(2024, 5, 20),
        )
        db("INSERT INTO sales TABLE later")
        db("CALL oml.refresh('by_item')")
        assert db.value("SELECT count(*) FROM by_item_vs_actual()") == 28
    asked = "--target units --time-column day --series store,item --horizon 3 --algorithms ets"
    assert "4 series, 3 periods after 2024-05-26" in run_command(
        f"oml-pg forecast cli sales {asked}", db
    )
    assert "after 2024-05-26" in run_command("oml-pg refresh demand", db)
    assert run_command("oml-pg forecasts cli --csv", db).count("tea,2024-05-2") == 12


@pytest.mark.slow
@pytest.mark.parametrize("server", ["cluster", "newest_cluster"])
def test_another_role_s_forecaster_is_restored(server, request):
    """The catalog's policies bind bob, and a restore turns row_security off."""
    for db in connected_database(request.getfixturevalue(server)):
        install(current_session(), ["bob"])
        with db.connect("postgres") as admin:
            admin.execute("GRANT CREATE ON SCHEMA public TO bob")
        oml.connect(db.dsn("bob"))
        oml.create(sales(), "sales")
        expected = demand(algorithms=None).refresh().forecasts().pull()
        oml.cursor().execute(f"CREATE MATERIALIZED VIEW plan AS {STORED}")
        copy, programs = Database(db.cluster), db.cluster.programs
        dump = subprocess.check_output([programs / "pg_dump", db.dsn("postgres")])
        restore = [programs / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.dsn("postgres")]
        subprocess.run(restore, input=dump, check=True, stdout=subprocess.DEVNULL)
        oml.connect(copy.dsn("bob"))
        assert oml.sync(table="plan").pull().equals(expected)
        assert oml.load("demand").refresh().forecasts().pull().equals(expected)
        copy.connection.close()


@pytest.mark.slow
def test_the_web_pages_show_a_forecaster(model):
    browser = Browser()
    assert "MASE" in browser.read("/models") and "Exponential smoothing" in browser.read(
        "/job", id=1
    )
    for page in ("", "/versions", "/schedule", "/code"):
        text = browser.read(f"/model{page}", model="demand")
        assert "Forecasts units" in text and "Score a row" not in text
    assert "after 2024-05-19" in browser.get("/model/report?model=demand").text
    for page in ("score", "drift"):
        answer = browser.get(f"/model/{page}?model=demand")
        assert answer.status_code == 404 and "has no page" in answer.text
    browser.submit("/model/schedule", {"cron": "@daily"}, model="demand")
    assert oml.find_schedule("demand")["cron"] == "@daily"
