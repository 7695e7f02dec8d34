"""The gate with nobody watching: what it holds back, what it lets through, and how it says so."""

import subprocess

import numpy as np
import pytest
from snapshots import TREES, create, snapshots, train
from tables import QUICK, create_customers
from workers import OML_PG

import oml_pg as oml
from oml_pg.checks.jumps import Labels, jump_in_labels
from oml_pg.features.target import Target
from oml_pg.frame.types import FLOAT8

pytestmark = pytest.mark.filterwarnings("ignore:Version .* was held back")
FOREST = {"algorithms": ["rf"], "max_trials": 1}


def decision(db):
    columns = "deployed, reason, challenger_score, incumbent_score"
    return db(f"SELECT {columns} FROM oml.deployments ORDER BY id DESC")[0]


@pytest.mark.parametrize("n_rows", [100, 400])
def test_scrambled_labels_replace_nothing_and_the_reason_is_shown_everywhere(db, n_rows):
    frame = snapshots(range(4), n_rows=n_rows)
    create(db, frame)
    assert train().held_back is None
    assert db("SELECT * FROM oml.held_back()") == []
    db("TRUNCATE t")
    oml.create(frame.assign(y=np.random.default_rng(1).permutation(frame.y)), "t", append=True)
    with pytest.warns(UserWarning, match="Version 2 of 'm' was held back. It is not clearly"):
        model = train()
    reason = model.held_back
    assert not model.deployed
    assert reason.startswith("It is not clearly better than the baseline")
    assert reason in repr(model) and reason in model.report()
    for listed in (oml.models(), oml.model_versions("m"), oml.jobs()):
        assert listed["held_back"].dropna().tolist() == [reason]
    alerts = "SELECT model, version, deployed_version, reason FROM oml.held_back()"
    assert db(alerts) == [("m", 2, 1, reason)]
    oml.deploy("m", 2)
    assert (db(alerts), model.held_back) == ([], None)


@pytest.mark.parametrize(
    ("options", "has_key", "columns"),
    [
        ({"time_column": "as_of"}, True, ["id", "as_of"]),
        ({}, False, ["as_of"]),
        ({}, True, ["id"]),
        ({}, False, []),
    ],
)
@pytest.mark.slow
def test_a_last_period_whose_labels_are_not_final_is_held_back(db, options, has_key, columns):
    frame = snapshots(range(10))
    month, frame = frame.id // 400, frame[[*columns, "a", "b", "y"]]
    create(db, frame[month < 8], has_key)
    train(**options, **TREES)
    oml.create(frame[month == 8], "t", append=True)
    assert train(**options, **TREES).deployed
    oml.create(frame[month == 9].assign(y=lambda last: last.b > -1.75), "t", append=True)
    model = train(**options, **TREES)
    assert "The newest labels jump" in model.held_back
    assert "the share of 'true' goes from 1" in model.held_back
    assert [one["kind"] for one in model.findings].count("label_jump") == len(options)
    # Whoever accepts the jump is not asked again.
    oml.deploy("m", 3)
    assert train(**options, **TREES).deployed


def test_amounts_that_are_still_adding_up_are_held_back(db):
    frame = snapshots(range(8))
    frame["y"] = np.exp(4 + frame.a / 2 + np.random.default_rng(1).normal(0, 0.3, len(frame)))
    create(db, frame[:2800])
    train(time_column="as_of")
    oml.create(frame[2800:].assign(y=lambda last: last.y / 3), "t", append=True)
    assert "The newest labels jump" in train(time_column="as_of").held_back


def test_a_change_that_the_features_explain_is_no_jump(db):
    frame = snapshots(range(12))
    create(db, frame[:3200])
    train(time_column="as_of")
    oml.create(frame[3200:][lambda rows: rows.a > 1], "t", append=True)
    assert train(time_column="as_of").deployed


def test_customers_who_have_churned_since_are_no_jump(db):
    frame = snapshots(range(8))
    create(db, frame.assign(as_of=frame.as_of[0]))
    train()
    db("UPDATE t SET y = true, as_of = '2025-01-01' WHERE NOT y AND a > 1 AND id % 3 = 0")
    assert train(features=["a", "b"]).deployed


def test_predictions_that_jump_on_the_same_rows_are_held_back(db):
    create(db, snapshots(range(8)))
    train()
    db("DELETE FROM t WHERE NOT y AND id % 8 > 0")
    assert "Its predictions jump" in train().held_back


def test_predictions_that_jump_for_the_rows_that_await_a_label_are_held_back(db):
    frame = snapshots(range(8))
    create(db, frame.assign(y=frame.y.astype("boolean").mask(frame.id % 10 == 0)))
    train()
    # The column has come to tell of the outcome, and has a filler while that is open.
    db("UPDATE t SET b = coalesce(sin(id * id) - 1.2 * y::integer, -4)")
    assert "for unlabelled rows" in train().held_back


@pytest.mark.slow
def test_a_new_column_is_held_back_and_a_retraining_does_without_it(db):
    create(db, snapshots(range(3)).assign(gone=lambda rows: np.sin(rows.id), note="x"))
    train(roles={"gone": "number", "note": "ignore"}, keep="gone")
    db(
        """CREATE TABLE orders (as_of date, a float8, b float8, gone float8, risk boolean);
        CREATE FUNCTION rate() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.risk := m_predict(NEW); RETURN NEW; END';
        CREATE TRIGGER rate BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION rate();
        ALTER TABLE t ADD extra float8; UPDATE t SET extra = y::integer + 2 * sin(id * id)"""
    )
    assert train().held_back.startswith("It needs the new column 'extra', which version 1 does not")
    db("ALTER TABLE t DROP gone, DROP note")
    oml.schedule("m", "@daily")
    db("UPDATE oml.schedules SET next_run_at = now()")
    drain = [OML_PG, "worker", "--drain", "--parallel", "1"]
    subprocess.run(drain, env=db.environment(), check=True)
    assert (oml.load("m").version, oml.load("m").features) == (3, ["as_of", "a", "b"])
    assert "version 1 cannot score the source" in decision(db)[1]
    assert db("INSERT INTO orders (a, b) VALUES (5, 5) RETURNING risk") == [(True,)]

    jobs = oml.retrain("m"), oml.retrain("m", features=None), oml.retrain("m", keep="extra")
    features = [job.record.options["features"] for job in jobs]
    assert features == [["as_of", "a", "b"], None, ["as_of", "a", "b", "extra"]]


@pytest.mark.parametrize("change", ["DROP b", "ALTER b TYPE text"])
def test_a_version_that_can_no_longer_score_is_replaced(db, change):
    create(db, snapshots(range(4)))
    train()
    db(f"ALTER TABLE t {change}")
    assert train().deployed
    assert db.value("SELECT count(m_predict(t)) FROM t") == 1600


@pytest.mark.parametrize("n_rows", [100, 400])
def test_a_version_that_has_become_worse_than_the_baseline_is_replaced(db, n_rows):
    create(db, snapshots(range(4), n_rows=n_rows))
    first = train()
    db("UPDATE t SET y = NOT y")
    assert first.evaluate(oml.sync(table="t")).metrics["roc_auc"] < 0.2
    assert train().deployed


@pytest.mark.parametrize("options", [{}, {"time_column": "as_of"}])
@pytest.mark.parametrize(("n_before", "n_now"), [(200, 110), (200, 50), (100, 100), (100, 200)])
@pytest.mark.slow
def test_a_rolling_window_of_new_rows_is_deployed(db, options, n_before, n_now):
    def window(months, seed, n_rows):
        frame = snapshots(months, seed, n_rows)
        return frame.assign(as_of=frame.id, y=frame.a + np.sin(frame.id**2) > 0)

    create(db, window(range(4), 0, n_before), has_key=bool(options))
    train(features=["a", "b"], **options)
    db("TRUNCATE t")
    oml.create(window(range(4, 8), 1, n_now).eval("as_of = as_of + 1000"), "t", append=True)
    assert train(features=["a", "b"], **options).deployed


@pytest.mark.parametrize("n_rows", [100, 400])
@pytest.mark.parametrize("noise", [0, 0.4])
@pytest.mark.slow
def test_removing_a_leak_is_deployed(db, n_rows, noise):
    frame = snapshots(range(4), n_rows=n_rows)
    frame["leak"] = frame.y + np.random.default_rng(1).normal(0, noise, len(frame))
    create(db, frame)
    leaky, source = train(keep="leak"), oml.sync(table="t")
    honest = train(roles={"leak": "ignore"})
    assert honest.deployed and honest.metrics["roc_auc"] < leaky.metrics["roc_auc"] - 0.04
    oml.deploy("m", 1)
    assert oml.train(source.drop("leak"), "y", name="m", **QUICK).deployed


@pytest.mark.slow
@pytest.mark.parametrize("column", ["unused", "b"])
def test_an_update_of_a_table_without_a_key_gives_the_deployed_version_no_memory(db, column):
    frame = snapshots(range(4)).drop(columns=["id", "as_of"])
    frame["y"] = frame.a + np.random.default_rng(1).normal(size=len(frame))
    create(db, frame.assign(unused=0.0), has_key=False)
    true_score = train(**FOREST).metrics["neg_root_mean_squared_error"]
    db(f"UPDATE t SET {column} = {column} + 1e-9")
    assert train(**FOREST).deployed
    assert decision(db)[3] == pytest.approx(true_score)


@pytest.mark.slow
def test_an_unchanged_table_without_a_key_is_compared_row_by_row(db):
    frame = create_customers(n_rows=3000)
    oml.train(frame, "churned", name="m", **QUICK)
    worse = oml.train(frame, "churned", name="m", **TREES, max_predict_ms=0.0027)
    assert "clearly worse" in worse.held_back and "that both held out" in worse.held_back


@pytest.mark.parametrize("kind", ["noise", "trend", "season", "rare"])
def test_ordinary_movement_is_no_jump(kind):
    random, time, found = np.random.default_rng(0), np.arange(3000.0), 0
    target = Target("y", FLOAT8, ("no", "yes") * (kind == "rare"))
    for _ in range(40):
        noise = random.normal(size=len(time))
        y = {
            "noise": np.exp(2 * noise),
            "trend": time / 300 + noise,
            "season": 3 * np.sin(time / random.uniform(20, 150)) + noise,
            "rare": 1.0 * (noise > 2.3),
        }[kind]
        found += bool(jump_in_labels(Labels.of(target, y, np.ones(len(y))), time))
    assert found == 0


def test_an_id_is_refused_as_the_target(db):
    create(db, snapshots(range(2)).assign(order_id=lambda rows: 7 * rows.id))
    with pytest.raises(oml.errors.DataError, match="'id' is an id: it is the primary key"):
        train(target="id")
    with pytest.raises(oml.errors.DataError, match="'order_id' is an id"):
        train(target="order_id")
    assert oml.models().empty


@pytest.mark.slow
def test_so_is_a_key_behind_a_view_and_a_counter_of_any_name(db):
    db("""CREATE TABLE t AS SELECT 7 * n AS num, 5000 + n + n / 9 AS serial, n * n AS area,
          n % 9 AS x FROM generate_series(1, 200) n; ALTER TABLE t ADD PRIMARY KEY (num);
          CREATE VIEW v AS TABLE t; CREATE VIEW repeated AS SELECT num % 50 AS num, x FROM t""")
    for target, cause in [("num", "the primary key of a table"), ("serial", "a counter")]:
        with pytest.raises(oml.errors.DataError, match=f"is an id: it is {cause}"):
            oml.train(oml.sync(table="v"), target, name="m")
    for source, target in [("v", "area"), ("repeated", "num")]:
        model = oml.train(oml.sync(table=source), target, name=source, parallel=1, **QUICK)
        assert model.target == target


@pytest.mark.parametrize("day", ["n", "'2024-01-01'::date + n"])
def test_a_time_column_that_is_the_primary_key_is_a_feature(db, day):
    db(
        f"""CREATE TABLE t AS SELECT {day} AS day, sin(n * n) AS x, 5 * n + sin(n * n) AS y
        FROM generate_series(1, 700) n; ALTER TABLE t ADD PRIMARY KEY (day)"""
    )
    model = train(time_column="day")
    assert "day" in model.features
    assert model.metrics["neg_mean_absolute_error"] > -200
    assert "day" in train(keep="day").features
