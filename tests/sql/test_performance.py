"""oml.performance: stored scores against labels that came later."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from shops import START, add_rows, create_shop, labels, shop
from sklearn import metrics as sk
from tables import QUICK, create_customers, customers

import oml_pg as oml
from oml_pg.catalog.performance import latest_drop
from oml_pg.catalog.versions import find_version
from oml_pg.db.session import current_session

LATER = customers(900, seed=1).assign(id=lambda rows: rows["id"] + 10_000)
RUNS = "UPDATE history SET scored_at = %s WHERE scored_at > '2025-06-01'"


def by_scikit(rows, positive=None):
    actual, predicted = rows["actual"], rows["prediction"]
    if actual.dtype == float:
        return {
            "r2": sk.r2_score(actual, predicted),
            "neg_root_mean_squared_error": -sk.root_mean_squared_error(actual, predicted),
            "neg_median_absolute_error": -sk.median_absolute_error(actual, predicted),
        }
    found = {
        "accuracy": sk.accuracy_score(actual, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(actual, predicted),
        "matthews_corrcoef": sk.matthews_corrcoef(actual, predicted),
        "f1_macro": sk.f1_score(actual, predicted, average="macro"),
    }
    if positive is not None:
        is_positive, chance = actual == positive, rows[f"probability_{str(positive).lower()}"]
        found["roc_auc"] = sk.roc_auc_score(is_positive, chance)
        found["average_precision"] = sk.average_precision_score(is_positive, chance)
        found["neg_log_loss"] = -sk.log_loss(is_positive, chance)
        found["recall"] = sk.recall_score(actual, predicted, pos_label=positive)
    return found


def assert_equal_to_scikit(found, joined, positive=None):
    """`joined` has the scores, with `period` and `actual`."""
    expected = joined.groupby(["period", "model_version"])
    assert set(found.groupby(["period", "version"]).groups) == set(expected.groups)
    for key, own in found.groupby(["period", "version"]):
        rows, values = expected.get_group(key), own.set_index("metric")["value"]
        assert set(own["n_rows"]) == {len(rows)}
        for name, value in by_scikit(rows, positive).items():
            assert values[name] == pytest.approx(value, rel=1e-9, abs=1e-12), (key, name)


def score_later(db, model, when, rows="TABLE later"):
    model.apply(oml.sync(query=rows), "history", case_id="id", append=True, parallel=1)
    db(RUNS, [when])


def history():
    return oml.sync(table="history").pull().sort_values("scored_at")


@pytest.fixture
def scored(add, db):
    """One run over later customers, and their labels."""
    oml.create(LATER, "later")
    score_later(db, add("wide"), "2025-01-07")
    db("CREATE TABLE outcomes AS SELECT id, churned FROM later")
    return db


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "target", ["churned", *(pytest.param(t, marks=pytest.mark.slow) for t in ("tier", "spend"))]
)
def test_it_equals_scikit_learn_by_period_and_version(add, db, target):
    if target == "tier":
        frame = create_customers(target, "tiers")
        first = oml.train(frame, target, name="churn", case_id="id", **QUICK)
        second = oml.train(frame[["id", "age", target]], target, name="churn", deploy=True, **QUICK)
    else:
        first, second = map(add, ["wide", "narrow"] if target == "churned" else ["spend"] * 2)
    oml.create(LATER, "later")
    # Already February in Tokyo. Half of these cases are scored again in that month.
    score_later(db, first, "2025-01-31 20:00+00", "SELECT * FROM later WHERE id % 3 > 0")
    score_later(db, first, "2025-01-10 00:00+00")
    db("UPDATE later SET age = 98 - age")
    score_later(db, first, "2025-02-10 00:00+00", "SELECT * FROM later WHERE id % 2 = 0")
    score_later(db, second, "2025-02-11 00:00+00")
    known = LATER[LATER["id"] % 7 > 0]
    spelled = "' ' || upper(churned)" if target == "churned" else target
    db(f"""CREATE TABLE outcomes AS SELECT id, CASE WHEN id % 7 > 0 THEN {target} END AS {target}
           FROM later UNION ALL SELECT id, {spelled} FROM later WHERE id % 7 = 1""")
    db("SET TimeZone = 'America/Lima'")

    found = oml.performance("churn", "history", "outcomes", period="month", time_zone="Asia/Tokyo")
    joined = history().merge(known[["id", target]].rename(columns={target: "actual"}))
    months = joined["scored_at"].dt.tz_convert("Asia/Tokyo").dt.strftime("%Y-%m-01 00:00+09:00")
    joined["period"] = pd.to_datetime(months, utc=True)
    joined = joined.drop_duplicates(["id", "period", "model_version"])
    assert_equal_to_scikit(found, joined, first.positive)
    for model in (first, second):
        own = found[found["version"] == model.version]
        assert own["promised"].tolist() == [model.metrics[name] for name in own["metric"]]
    assert set(first.metrics) - set(found["metric"]) == (
        {"neg_log_loss"} if target == "tier" else set()
    )
    in_sql = "SELECT * FROM oml.performance('churn', 'history', 'outcomes', 'month', 'Asia/Tokyo')"
    assert db(in_sql) == list(found.itertuples(index=False, name=None))
    assert set(oml.performance("churn", "history", "outcomes", version=1)["version"]) == {1}


def test_each_score_meets_its_case_s_next_label(scored):
    score_later(scored, oml.load("churn"), "2025-02-04")
    score_later(scored, oml.load("churn"), "2025-03-04")
    scored("""CREATE TABLE visits AS
              SELECT -id AS id, id AS customer, date '2025-01-20' AS day, churned AS gone FROM later
              UNION ALL SELECT id, id, '2025-02-20', (ARRAY['yes', 'no'])[id % 3 + 1] FROM later""")
    how = {"target": "gone", "label_case_id": "customer", "period": "day"}
    with pytest.raises(oml.Error, match=r"different labels for the case \d+.*label_time"):
        oml.performance("churn", "history", "visits", **how)
    visits = oml.sync(table="visits").pull().assign(id=lambda rows: rows["customer"])
    visits["scored_at"] = pd.to_datetime(visits["day"], utc=True).astype(history().scored_at.dtype)
    joined = pd.merge_asof(
        history(), visits.sort_values("day"), on="scored_at", by="id", direction="forward"
    )
    joined = joined.dropna(subset="gone").assign(period=joined.scored_at, actual=joined.gone)
    found = oml.performance("churn", "history", "visits", label_time="day", **how)
    assert set(found["n_rows"]) == {900, 600}
    assert_equal_to_scikit(found, joined, "yes")

    # A case that was never scored may have any labels.
    scored("INSERT INTO outcomes VALUES (1, 'yes'), (1, 'no')")
    expected = oml.performance("churn", "history", "outcomes")
    scored("""CREATE VIEW own AS SELECT id, confidence, prediction, model_version,
                  scored_at AT TIME ZONE 'UTC' AS scored_at FROM history""")
    pd.testing.assert_frame_equal(oml.performance("churn", "own", "outcomes"), expected)


def test_what_cannot_be_measured_is_refused_or_left_out(scored, add):
    add("spend", name="other")
    for arguments, cause in [
        ("'churn', 'history'", "cannot make its labels"),
        ("'other', 'history', 'outcomes'", "scores of the model public.churn"),
        ("'churn', 'later', 'outcomes'", "no column prediction"),
        ("'churn', 'history', 'history'", "no column churned"),
        ("'churn', 'history', 'outcomes', 'fortnight'", "no period"),
        ("'churn', 'history', 'outcomes', 'day', 'UTC+2'", "no time zone"),
        ("'churn', 'history', 'outcomes', label_time => 'id'", "no date or timestamp"),
        ("'churn', 'history', 'outcomes', label_case_id => '{id,id}'", "a column for each"),
        ("'churn', 'history', 'outcomes', target => 'id'", "has the type"),
    ]:
        with pytest.raises(psycopg.Error, match=cause):
            scored(f"SELECT oml.performance({arguments})")
    with scored.connect("bob") as bob, pytest.raises(psycopg.errors.InsufficientPrivilege):
        bob.execute("SELECT oml.performance('churn', 'history', 'outcomes')")
    scored("""ALTER TABLE outcomes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
              UPDATE history SET model_version = 9 WHERE id % 2 = 0""")
    assert oml.performance("churn", "history", "outcomes").empty
    scored("CREATE POLICY few ON outcomes USING (id <= 10100)")
    scored("UPDATE outcomes SET churned = 'maybe' WHERE id = 10001")
    with pytest.warns(UserWarning, match=r"count as errors: 'maybe' \(1\)"):
        found = oml.performance("churn", "history", "outcomes", period="all")
    assert set(found["n_rows"]) == {50} and found["period"].isna().all()
    assert found["promised"].isna().tolist() == (found["version"] == 9).tolist()


def test_labels_are_joined_by_the_table_that_was_scored_or_not_at_all(add, db):
    oml.create(LATER, "later")
    db("""ALTER TABLE later ADD PRIMARY KEY (id);
          CREATE TABLE linked (id serial, who bigint REFERENCES later, churned text);
          INSERT INTO linked SELECT 20901 - id, id, churned FROM later;
          CREATE TABLE own (id serial, churned text);
          CREATE VIEW named AS SELECT id, who AS later_id, churned FROM linked""")
    later = oml.sync(table="later")
    add("wide").apply(later[later["id"] > 10_100], "history", case_id="id", parallel=1)
    db("CALL oml.apply('churn', 'later', 'by_sql', case_id => 'id')")
    db("CREATE VIEW seen AS TABLE history")

    def measured(scores, labels, **how):
        return oml.performance("churn", scores, labels, period="all", **how).assign(period=0)

    for scores, table in [("history", "linked"), ("history", "named"), ("by_sql", "linked")]:
        joined = oml.sync(table=scores).pull().merge(LATER.rename(columns={"churned": "actual"}))
        assert_equal_to_scikit(measured(scores, table), joined.assign(period=0), "yes")
    for table, doubt in [("linked", "who refers"), ("named", "later_id"), ("own", "its own id")]:
        with pytest.raises(oml.Error, match=f"{doubt}.*label_case_id"):
            measured("seen", table, case_id="id")
    chosen = measured("seen", "linked", case_id="id", label_case_id="who")
    pd.testing.assert_frame_equal(chosen, measured("history", "linked"))


def drop_of(name="churn", labels="outcomes"):
    terms = {"scores": "history", "labels": labels, "period": "week", "time_zone": "UTC"}
    return latest_drop(current_session(), find_version(current_session(), name, None, None), terms)


def test_a_new_threshold_keeps_the_scores_of_its_original(scored, add):
    scored("UPDATE outcomes SET churned = 'yes' WHERE id % 2 = 0")
    before = drop_of()
    oml.set_threshold("churn", 0.4)
    model = oml.set_threshold("churn", 0.2)
    assert drop_of() == before and before.reaches(0.05)
    scored("UPDATE oml.model_versions SET metric = 'recall'")
    rows = history().merge(oml.sync(table="outcomes").pull())
    recall = sk.recall_score(rows["churned"] == "yes", rows["probability_yes"] > 0.2)
    assert (drop_of().value, drop_of().promised) == pytest.approx((recall, model.metrics["recall"]))
    oml.deploy("churn", add("narrow").version)
    assert "no period has 100" in drop_of()


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["roc_auc", "recall", "f1_macro", "neg_log_loss"])
def test_a_drop_is_beyond_chance(add, db, metric):
    add("wide")
    db("""CREATE TABLE history (id integer, probability_yes float8, prediction text, churned text,
              model_version integer DEFAULT 1, scored_at date DEFAULT '2025-01-07')""")
    random = np.random.default_rng(0)

    def drawn(n_rows):
        chance = 1 / (1 + np.exp(3.5 - 1.2 * random.normal(size=n_rows)))
        answers = {"prediction": chance > 0.1, "churned": random.random(n_rows) < chance}
        rows = pd.DataFrame({name: np.where(one, "yes", "no") for name, one in answers.items()})
        return rows.assign(id=range(n_rows), probability_yes=chance)

    def drop_in(rows):
        db("TRUNCATE history")
        oml.create(rows, "history", append=True)
        terms = {"scores": "history", "labels": "history", "case_id": "id", "period": "all"}
        return latest_drop(current_session(), version, terms | {"time_zone": "UTC"})

    true = by_scikit(drawn(20_000).rename(columns={"churned": "actual"}), "yes")[metric]
    promise = (
        "UPDATE oml.model_versions SET metric = %s, metrics = jsonb_build_object(%s::text, %s)"
    )
    db(promise, [metric, metric, float(true)])
    version = find_version(current_session(), "churn", None, None)
    drops = [one for _ in range(25) if not isinstance(one := drop_in(drawn(100)), str)]
    assert sum(one.size >= 0.03 for one in drops) >= 4
    assert sum(one.reaches(0.03) for one in drops) <= 1
    rows = drawn(12_000 if metric == "roc_auc" else 3000)
    assert drop_in(rows.assign(churned=random.permutation(rows["churned"]))).reaches(0.02)


@pytest.mark.slow
def test_a_weighted_version_promises_its_unweighted_score(db, tmp_path):
    random = np.random.default_rng(0)
    x, big = random.normal(size=12_000), random.random(12_000) < 0.2
    y = random.random(12_000) < 1 / (1 + np.exp(-np.where(big, 4, 0.5) * x))
    rows = pd.DataFrame({"id": range(12_000), "x": x, "w": np.where(big, 20.0, 1), "y": y})
    frame = oml.create(rows[:8000], "known")
    model = oml.train(frame, "y", name="trained", weight="w", case_id="id", parallel=1, **QUICK)
    oml.export_model("trained", tmp_path / "file")
    oml.import_model(tmp_path / "file", "churn")
    later = oml.create(rows[8000:], "outcomes")
    oml.set_threshold("churn", 0.3).apply(later, "history", parallel=1)
    found = oml.performance("churn", "history", "outcomes").set_index("metric")
    for name in ("roc_auc", "accuracy", "recall"):
        assert found["promised"][name] == pytest.approx(found["value"][name], abs=0.035)
    assert model.metrics["roc_auc"] > found["value"]["roc_auc"] + 0.1
    assert not drop_of().reaches(0.05)
    db("UPDATE oml.model_versions SET details = details - 'unweighted'")
    assert "only weighted scores" in drop_of()
    assert oml.performance("churn", "history", "outcomes")["promised"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["spend", "tier"])
def test_a_drop_of_a_regression_or_of_more_classes(db, target):
    model = oml.train(create_customers(target), target, name="churn", case_id="id", **QUICK)
    score_later(db, model, "2025-01-07", oml.create(LATER, "later").sql)
    assert not drop_of(labels="later").reaches(0.05)
    db(f"CREATE TABLE outcomes AS SELECT 20901 - id AS id, {target} FROM later")
    assert drop_of().reaches(0.05)


@pytest.mark.slow
def test_labels_with_an_id_of_their_own_and_cases_of_the_training(db):
    model = oml.train(create_customers(), "churned", name="churn", case_id="id", **QUICK)
    db("ALTER TABLE customers ADD PRIMARY KEY (id)")
    oml.create(LATER.drop(columns=["tier", "spend"]), "customers", append=True)
    model.apply(oml.sync(table="customers"), "history", parallel=1)
    with pytest.warns(UserWarning, match="Version 1 has learned from about 5[5-9]% of these"):
        oml.performance("churn", "history", "customers")
    db("""CREATE TABLE named AS SELECT id - 10000 AS id, id AS customer_id, churned
              FROM customers WHERE id > 10000;
          CREATE TABLE linked AS SELECT id, customer_id AS who, churned FROM named;
          ALTER TABLE linked ADD FOREIGN KEY (who) REFERENCES customers""")
    joined = history().merge(LATER.rename(columns={"churned": "actual"}))
    for table in ("named", "linked"):
        found = oml.performance("churn", "history", table, period="all").assign(period=0)
        assert_equal_to_scikit(found, joined.assign(period=0), "yes")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["none", "sum", "through"])
def test_an_outcome_makes_its_own_labels_once_the_window_has_closed(db, how):
    people, orders = shop(200, 600)
    split, window = START + pd.Timedelta(days=400), pd.Timedelta(days=60)
    create_shop(db, people, orders[orders.placed_at < split])
    asked = {"table": "lines" if how == "through" else "orders", "within": "60 days"}
    asked |= {"measure": "none"} if how == "none" else {"measure": "sum", "column": "amount"}
    db("""CREATE TABLE lines (order_id integer REFERENCES orders, amount numeric);
          INSERT INTO lines SELECT id, amount FROM orders""")
    frame = oml.sync(table="customers")
    model = oml.train(frame, oml.outcome(**asked), name="churn", parallel=1, **QUICK)
    add_rows(db, "orders", orders[orders.placed_at >= split])
    db("TRUNCATE lines; INSERT INTO lines SELECT id, amount FROM orders")
    # The first is the time of an order, and the last one's window is still open.
    times = [orders.placed_at[orders.placed_at > split].min()]
    times += [split + pd.Timedelta(days=n) for n in (90, 170)]
    for time in times:
        model.apply(frame, "history", append=True, at=time, parallel=1)
    made = labels(people, orders, times[:2], window, asked["measure"])
    made = pd.DataFrame(made, columns=["id", "period", "previous", "actual"])
    joined = history().assign(period=lambda rows: rows.scored_at).merge(made)
    found = oml.performance("churn", "history", period="hour")
    assert_equal_to_scikit(found, joined, model.positive)
    assert np.isfinite(found["promised"][found["metric"] == model.metric]).all()

    model.apply(frame, "history", append=True, at=split - 2 * window, parallel=1)
    with pytest.warns(UserWarning, match="has learned from about"):
        oml.performance("churn", "history")
