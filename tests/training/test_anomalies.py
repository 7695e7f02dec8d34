"""`task="anomaly"`: its score, what counts as unusual, and its life as a model like any other."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from web import Browser
from workers import OML_PG, Workers, ended, eventually

import oml_pg as oml

N_ROWS = 2000


def payments(n_rows=N_ROWS, first=0):
    """Later rows have higher ids and invoice numbers, later times and new batches."""
    random, number = np.random.default_rng(first), first + np.arange(n_rows)
    items = random.integers(1, 20, n_rows)
    days = pd.to_timedelta(number // 20, "D")
    hours = pd.to_timedelta(random.uniform(8, 18, n_rows), "h")
    return pd.DataFrame(
        {
            "id": number + 1,
            "invoice": 7_000_000 + 3 * number,
            "batch": [f"load {n // 200}" for n in number],
            "created_at": pd.Timestamp("2024-01-01") + days + hours,
            "amount": random.lognormal(3, 0.5, n_rows),
            "items": items,
            "weight": items * 2 + random.normal(0, 0.5, n_rows),
            "country": random.choice(["secret-de", "fr", "it's"], n_rows, p=[0.6, 0.3, 0.1]),
            "currency": "EUR",
            "coupon": np.where(random.random(n_rows) < 0.5, None, "spring"),
        }
    )


@pytest.fixture(scope="module")
def frame(module_db):
    oml.create(payments(), "payments")
    module_db("ALTER TABLE payments ADD PRIMARY KEY (id)")
    return oml.sync(table="payments")


@pytest.fixture(scope="module")
def model(frame):
    return oml.train(frame, task="anomaly", name="odd")


def test_the_score_is_the_share_of_less_unusual_rows(module_db, frame, model):
    found = module_db("SELECT odd_score(p), odd_predict(p) FROM payments p ORDER BY id")
    scores, flags = map(np.array, zip(*found, strict=True))
    assert np.sort(scores) == pytest.approx(np.arange(N_ROWS) / N_ROWS, abs=1e-3)
    assert (flags.dtype, flags.sum()) == (bool, N_ROWS / 100)
    assert scores[flags].min() > scores[~flags].max()
    module_db("CALL oml.apply('odd', 'payments', 'in_sql')")
    predicted = model.predict(frame, frame["id"]).rename(["id", "prediction", "score"])
    for table in (model.apply(frame, "on_arrays"), oml.sync(table="in_sql"), predicted):
        rows = table.pull().sort_values("id")
        assert list(rows)[:3] == ["id", "prediction", "score"]
        assert rows["score"].to_numpy() == pytest.approx(scores)
        assert rows["prediction"].tolist() == flags.tolist()
    assert not module_db("SELECT FROM pg_proc WHERE prosrc LIKE '%secret-%'")


def test_what_only_advances_makes_no_new_row_odd(model):
    assert model.left_out.keys() == {"id", "invoice", "batch"}
    scored = model.predict(oml.push(payments(1000, first=100_000))).pull()
    assert scored["PREDICTION"].mean() < 0.025
    assert scored["SCORE"].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("country", "xx"),
        ("currency", "USD"),
        ("country", None),
        ("amount", None),
        ("amount", 5000.0),
        ("amount", -100.0),
        ("amount", np.inf),
        ("created_at", pd.Timestamp("1970-01-01 12:00")),
        ("created_at", pd.Timestamp("2200-01-01 12:00")),
        ("created_at", pd.Timestamp("2024-06-03 03:00")),
    ],
)
def test_one_odd_value_is_flagged_and_named(model, column, value):
    rows = payments(20, first=5000)
    found = model.explain(oml.push(rows.assign(**{column: value})), top=1).pull()
    assert found["PREDICTION"].all()
    assert (found["NAME_1"] == column).all() and (found["WEIGHT_1"] > 0).all()


def test_usual_values_that_do_not_go_together_are_flagged(model):
    rows = payments(20, first=5000).assign(items=4, weight=32.0)
    found = model.explain(oml.push(rows), top=2).pull()
    assert found["PREDICTION"].all()
    assert set(found["NAME_1"]) <= {"items", "weight"}


def test_rows_beyond_all_training_rows_are_told_apart(model):
    rows = payments(1, first=5000).loc[[0] * 4].assign(amount=[1e3, 1e4, 1e5, 1e6])
    scores = model.predict(oml.push(rows)).pull()["SCORE"].tolist()
    assert 1 - 1 / N_ROWS < scores[0] < scores[1] < scores[2] < scores[3] < 1


def test_it_scores_in_an_insert_trigger(module_db, model):
    module_db(
        """CREATE TABLE incoming (LIKE payments, is_odd boolean, why text);
        CREATE FUNCTION check_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.is_odd := odd_predict(NEW) AND odd_score(NEW) > 0.99;
            NEW.why := odd_explain(NEW) -> 0 ->> 'column';
            RETURN NEW; END $$;
        CREATE TRIGGER check_row BEFORE INSERT ON incoming
            FOR EACH ROW EXECUTE FUNCTION check_row()"""
    )
    inserting = (
        "INSERT INTO incoming VALUES (9999, 8000000, 'new', '2027-03-02 12:00', %s, 10, 20, 'fr',"
        " 'EUR', NULL) RETURNING is_odd, why"
    )
    assert module_db(inserting, [20])[0][0] is False
    assert module_db(inserting, [9000]) == [(True, "amount")]


@pytest.mark.slow
def test_the_rate_can_be_given_and_changed(module_db, frame):
    flagged = "SELECT count(*) FROM payments p WHERE rate_predict(p)"
    command = [OML_PG, "train", "rate", "payments", "--task", "anomaly", "--flag-rate", "0.05"]
    subprocess.run(command, env=module_db.environment(), check=True)
    assert module_db.value(flagged) == 100
    oml.set_threshold("rate", flag_rate=0.002)
    assert module_db.value(flagged) == 4
    assert oml.train(frame, task="anomaly", name="rate").deployed
    assert module_db.value(flagged) == 4


@pytest.mark.slow
def test_a_table_too_small_for_the_rate_still_flags_an_unseen_level(module_db):
    rows = payments(30)[["amount", "country"]]
    small = oml.train(oml.push(rows), task="anomaly")
    assert small.predict(oml.push(rows.assign(country="xx"))).pull()["PREDICTION"].all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*was held back")
def test_the_gate_takes_later_rows_and_holds_back_a_bad_load(module_db):
    def trained(rows):
        return oml.train(oml.push(rows), task="anomaly", name="gated")

    trained(payments(600))
    assert trained(payments(600, first=5000)).deployed
    damaged = payments(600, first=9000)
    damaged.loc[::3, "amount"] = None
    assert "would take them as usual" in trained(damaged).held_back
    assert "new column 'fee'" in trained(payments(600).assign(fee=lambda x: x.amount)).held_back
    assert "has 40 rows" in trained(payments(40)).held_back


@pytest.mark.slow
def test_it_is_shared_exported_watched_and_reported(module_db, frame, model, tmp_path):
    query = "SELECT {}_score(p) FROM payments p ORDER BY id LIMIT 20"
    scores = module_db(query.format("odd"))
    oml.export_model("odd", tmp_path / "odd.oml")
    assert oml.import_model(tmp_path / "odd.oml", name="moved").task == "anomaly"
    assert module_db(query.format("moved")) == scores
    oml.grant_model("odd", "bob")
    module_db("GRANT SELECT ON payments TO bob")
    with module_db.connect("bob") as bob:
        assert bob.execute(query.format("odd")).fetchall() == scores
    answer = module_db.value("SELECT oml.predict('odd', to_jsonb(p)) FROM payments p WHERE id = 1")
    assert (answer["prediction"], answer["score"]) == (False, pytest.approx(scores[0][0]))
    drift = model.drift(frame.assign(amount=frame["amount"] * 5)).set_index("feature")["psi"]
    assert drift["items"] < 0.01 < 1 < drift["(prediction)"]
    assert "more unusual than 99% of" in model.report()
    assert len(module_db(model.scoring_sql)[0]) == 2 + len(frame.columns)
    assert "anomaly detection" in repr(model)


@pytest.mark.slow
def test_its_pages(model):
    browser = Browser()
    for path in ("", "/versions", "/apply", "/schedule", "/drift", "/code"):
        assert "Finds unusual rows" in browser.read(f"/model{path}", model="odd")
    assert "This row is unusual" in browser.submit("/model/score", {"value_1": "1e6"}, model="odd")


@pytest.mark.slow
def test_a_worker_trains_and_retrains_it(module_db, frame, tmp_path):
    options = json.dumps({"task": "anomaly", "flag_rate": 0.1})
    with Workers(module_db, tmp_path) as workers:
        workers.start()
        module_db("CALL oml.train('queued', 'payments', options => %s)", [options])
        for job in (module_db.value("SELECT oml.retrain('queued')"), oml.retrain("queued").id):
            assert ended(module_db, job) == ("succeeded", None)
        oml.schedule("queued", "@daily", min_new_rows=10)
        module_db("UPDATE oml.schedules SET next_run_at = now()")
        said = "SELECT FROM oml.job_messages WHERE message LIKE '%grown by 0 rows%'"
        eventually(lambda: module_db(said))
    assert oml.load("queued").version == 3
    assert module_db.value("SELECT count(*) FROM payments p WHERE queued_predict(p)") == 200


@pytest.mark.slow
def test_a_function_of_the_users_own_called_score_is_left_alone(module_db, frame):
    module_db("CREATE FUNCTION own_score(anyelement) RETURNS int LANGUAGE sql AS 'SELECT 7'")
    fitted = LinearRegression().fit(payments()[["items"]], payments()["weight"])
    oml.register(fitted, frame, "own")
    oml.drop_model("own")
    with pytest.raises(oml.Error, match=r"own_score.* belongs to no model"):
        oml.train(frame.head(50), task="anomaly", name="own", deploy=True)
    assert module_db.value("SELECT own_score(1)") == 7


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"max_features": 0.6, "contamination": 0.05}])
def test_an_isolation_forest_is_registered(module_db, frame, settings):
    rows, name = payments()[["amount", "items", "weight", "country"]], f"forest{len(settings)}"
    encoder = make_column_transformer((OneHotEncoder(), ["country"]), remainder="passthrough")
    forest = IsolationForest(n_estimators=20, random_state=0, **settings)
    fitted = make_pipeline(encoder, forest).fit(rows)
    registered = oml.register(fitted, frame, name)
    found = module_db(f"SELECT {name}_score(p), {name}_predict(p) FROM payments p ORDER BY id")
    scores, flags = map(np.array, zip(*found, strict=True))
    less_unusual = pd.Series(-fitted.score_samples(rows)).round(12).rank(method="min") - 1
    assert scores == pytest.approx(less_unusual / N_ROWS, abs=1e-3)
    assert (flags == (fitted.predict(rows) < 0)).all() if settings else flags.sum() == 20
    assert "more unusual than" in registered.report()


@pytest.mark.slow
def test_the_one_class_svm_of_oml4py(frame):
    settings = {"svms_outlier_rate": "0.02", "SVMS_REGULARIZER": "SVMS_REGULARIZER_L1"}
    oml.svm("anomaly_detection", **settings).fit(frame, None, model_name="ONE", case_id="id")
    fitted = oml.svm(model_name="ONE")
    assert "Mining Function: ANOMALY_DETECTION" in repr(fitted)
    found = fitted.predict(frame, supplemental_cols=frame["id"], proba=True).pull()
    assert found["PREDICTION"].value_counts().to_dict() == {1: 1960, 0: 40}
    chances = fitted.predict_proba(frame).pull()
    assert found["PROBABILITY"].tolist() == pytest.approx(chances.max(axis=1).tolist())
    assert ((chances["PROBABILITY_OF_0"] > 0.5) == (found["PREDICTION"] == 0)).all()
    odd = fitted.predict(oml.push(payments(1).assign(amount=1e5)), topN_attrs=1).pull()
    assert odd.iloc[0, :2].tolist() == [0, "amount"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: oml.train(x, "amount", task="anomaly"), "target means nothing"),
        (lambda x: oml.train(x, task="anomaly", weight="items"), "weight means nothing"),
        (lambda x: oml.retrain("odd", algorithms="gbm"), "algorithms means nothing"),
        (lambda x: oml.train(x.head(3), task="anomaly"), "at least 5 rows"),
        (lambda x: oml.train(x[["id", "invoice"]], task="anomaly"), "No column"),
        (lambda x: oml.cross_validate(x, None, task="anomaly"), "no target"),
        (lambda x: oml.load("odd").evaluate(x), "no target"),
        (lambda x: oml.load("odd").predict_proba(x), "SCORE"),
        (lambda x: oml.svm("anomaly_detection").fit(x, "amount"), "None as y"),
    ],
)
def test_bad_input_is_named(frame, model, call, message):
    with pytest.raises(oml.Error, match=message):
        call(frame)
