"""Training on an outcome, and all that is then done with its model."""

import json
import subprocess

import numpy as np
import pandas as pd
import psycopg
import pytest
from databases import Database
from manual import blocks, examples, run_command
from shops import START, add_rows, create_shop, labels, shop
from sklearn.metrics import roc_auc_score
from tables import QUICK
from workers import Workers, ended, eventually

import oml_pg as oml
from oml_pg.cli import demo
from oml_pg.errors import DataError, FormatError
from oml_pg.versions.export import pack, unpack

CUSTOMERS, ORDERS = shop(200, 520)
SPLIT, WINDOW = START + pd.Timedelta(days=400), pd.Timedelta(days=60)
EARLY, LATE = ORDERS[ORDERS.placed_at < SPLIT], ORDERS[ORDERS.placed_at >= SPLIT]
GONE = {"table": "orders", "within": "60 days", "measure": "none"}


@pytest.fixture
def customers(db):
    create_shop(db, CUSTOMERS, EARLY)
    return oml.sync(table="customers")


def details(db, model, version=1):
    query = "SELECT details FROM oml.model_versions WHERE (model, version) = (%s, %s)"
    return db.value(query, [model, version])


def by_sql(db, model, at=None, source="customers"):
    found = db(
        "SELECT * FROM oml.evaluate(%s::varchar, %s::text, at => %s::timestamptz)",
        [model, source, at],
    )
    return {metric: np.nan if value is None else value for metric, value in found}


def tick(db):
    """Runs the schedule once, and gives its job."""
    before = db.value("SELECT last_job_id FROM oml.schedules")
    db("UPDATE oml.schedules SET next_run_at = now() - interval '1 day'")
    latest = "SELECT last_job_id FROM oml.schedules WHERE last_job_id IS DISTINCT FROM %s"
    (job,) = eventually(lambda: db.column(latest, [before]))
    assert ended(db, job) == ("succeeded", None)
    eventually(lambda: not db("SELECT FROM oml.jobs WHERE status IN ('queued', 'running')"))
    return job


def cases_at(dates, measure="none", orders=EARLY):
    found = labels(CUSTOMERS, orders, dates, WINDOW, measure)
    return pd.DataFrame(found, columns=["id", "at", "previous", "label"])


@pytest.mark.slow
def test_a_model_of_an_outcome_scores_the_entities_as_of_any_time(db, customers):
    db("""ALTER TABLE customers ADD n_orders integer, ADD seen timestamptz;
          UPDATE customers c SET (n_orders, seen) = (
              SELECT count(*), max(placed_at) FROM orders WHERE customer_id = c.id)""")
    customers = oml.sync(table="customers")
    model = oml.train(customers, oml.outcome(**GONE), name="churn", **QUICK)
    assert (model.target, model.positive) == ("no orders within 60 days", True)
    assert {one["column"] for one in model.findings if one["left_out"]} == {"n_orders", "seen"}
    assert "joined" not in model.left_out and "days since then: 'joined'" in str(model)
    assert "some earlier activity" in repr(model)
    uses_joined = "days since joined" in set(model.related["feature"])
    assert set(model.features) == {"id", "age", *["joined"] * uses_joined}
    assert not [name for name in db.objects() if "scratch" in name]

    stored = details(db, "churn")
    dates = pd.date_range(
        stored["outcome"]["first"], stored["outcome"]["last"], freq="15D", tz="UTC"
    )
    cases = cases_at(dates)
    tested = cases[cases["at"] >= pd.Timestamp(stored["split"]["cutoff"], unit="s", tz="UTC")]
    assert (model.rows["labelled"], model.rows["scored"]) == (len(cases), len(tested))
    assert stored["split"]["gap"] == WINDOW.total_seconds()
    assert model.baseline == "the outcome of the previous window"
    assert model.baseline_score == pytest.approx(roc_auc_score(tested.label, tested.previous))

    query, last = (
        "SELECT id, churn_probability(c, 'true', %s) FROM customers c",
        cases_at(dates[-1:]),
    )
    before = dict(db(query, [dates[-1]]))
    evaluated = model.evaluate(customers)
    assert evaluated.metrics["roc_auc"] == pytest.approx(
        roc_auc_score(last.label, last.id.map(before))
    )
    assert evaluated.confusion_matrix.loc[True].sum() == last.label.sum()
    assert oml.compare([model], customers).metrics.roc_auc.item() == evaluated.metrics["roc_auc"]
    at = dates[5] + pd.Timedelta(hours=7)
    counts = model.evaluate(customers, at=at).confusion_matrix.sum(axis=1)
    assert counts.to_dict() == cases_at([at]).label.value_counts().to_dict()
    assert by_sql(db, "churn") == pytest.approx(evaluated.metrics)
    assert by_sql(db, "churn", at) == pytest.approx(model.evaluate(customers, at=at).metrics)
    sizes = "SELECT sum(n_rows) FROM oml.evaluate_by('churn', 'customers', 'age') WHERE metric = %s"
    assert db.value(sizes, ["accuracy"]) == len(last)
    with pytest.raises(psycopg.Error, match="is not known"):
        by_sql(db, "churn", SPLIT - pd.Timedelta(days=30))
    with pytest.raises(DataError, match="is not known"):
        model.evaluate(customers, at=SPLIT - pd.Timedelta(days=30))
    db("DELETE FROM orders WHERE placed_at >= %s", [dates[-1]])
    assert dict(db(query, [dates[-1]])) == pytest.approx(before)
    assert db.value("SELECT count(churn_probability(c, 'true')) FROM customers c") == len(CUSTOMERS)


@pytest.mark.slow
def test_drift_and_a_flag_rate_are_of_the_active_entities_at_the_latest_dates(db):
    create_shop(db, *shop(1200, 500))
    db("INSERT INTO customers SELECT -1 - id, joined, age FROM customers WHERE id % 2 = 0")
    customers = oml.sync(table="customers")
    model = oml.train(customers, oml.outcome(**GONE), name="churn", flag_rate=0.2, **QUICK)
    assert "top 20% of entities with earlier activity" in str(model)
    at = pd.Timestamp(details(db, "churn")["outcome"]["last"], tz="UTC")
    ((n_active, share),) = db(
        "SELECT count(*), avg(churn_predict(c, %s)::integer)::float8 FROM customers c"
        " WHERE id IN (SELECT customer_id FROM orders WHERE placed_at < %s)",
        [at, at],
    )
    assert share == pytest.approx(0.2, abs=0.02)
    drift = model.drift(customers, at=at)
    assert set(drift["n_rows"]) == {n_active} and drift["psi"].max() < 0.1
    in_sql = "SELECT feature, psi FROM oml.drift('churn'::varchar, 'customers'::text, at => %s)"
    assert dict(db(in_sql, [at])) == pytest.approx(dict(drift[["feature", "psi"]].to_numpy()))
    with pytest.raises(oml.Error, match="no rows that count"):
        model.drift(customers[customers["id"] < 0])


@pytest.mark.slow
def test_a_schedule_takes_the_new_dates_and_the_gate_compares_on_them(db, customers, tmp_path):
    oml.jobs()  # It installs the catalog.
    with Workers(db, tmp_path) as workers:
        workers.start()
        options = json.dumps({"outcome": GONE} | QUICK)
        db("CALL oml.train('churn', 'customers', target => NULL, options => %s)", [options])
        oml.schedule("churn", "@daily", min_new_rows=100, score_table="scores")
        assert "has grown by 0 labelled rows" in "".join(oml.Job(tick(db)).messages)
        add_rows(db, "orders", LATE)
        oml.schedule("churn", "@daily", min_new_rows=10**6, min_drift=100)
        said = "".join(oml.Job(tick(db)).messages)
        oml.schedule("churn", "@daily", min_new_rows=100, score_table="scores")
        tick(db)
    assert "rows that both held out" in db.value(
        "SELECT reason FROM oml.deployments ORDER BY id DESC"
    )
    old, new = (details(db, "churn", version) for version in (1, 2))
    n_new = new["rows"]["labelled"] - old["rows"]["labelled"]
    assert f"has grown by {n_new:,} labelled rows" in said and "the largest drift is" in said
    assert new["outcome"]["first"] == old["outcome"]["first"]
    assert new["outcome"]["n_dates"] == old["outcome"]["n_dates"] + 8
    assert oml.load("churn").version == 2
    assert db("SELECT count(*), min(model_version) FROM scores") == [(len(CUSTOMERS), 2)]
    both = """SELECT probability_true, churn_probability(c, 'true', scored_at)
              FROM scores JOIN customers c USING (id)"""
    assert np.subtract(*zip(*db(both), strict=True)) == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_a_restored_model_scores_evaluates_and_goes_on_with_its_schedule(db, customers, tmp_path):
    chances = "SELECT churn_probability(c, 'true', '2021-12-01') FROM customers c ORDER BY id"
    keep = ["days since joined"]
    oml.train(customers, oml.outcome(**GONE), name="churn", keep=keep, **QUICK)
    oml.schedule("churn", "@daily", score_table="scores")
    programs, restored = db.cluster.programs, Database(db.cluster)
    dump = subprocess.check_output([programs / "pg_dump", "-Fc", db.dsn("postgres")])
    restore = [programs / "pg_restore", "--exit-on-error", "-d", restored.dsn("postgres")]
    subprocess.run(restore, input=dump, check=True)
    with restored.connection, Workers(restored, tmp_path) as workers:
        assert restored(chances) == db(chances)
        assert by_sql(restored, "churn") == pytest.approx(by_sql(db, "churn"))
        add_rows(restored, "orders", LATE)
        workers.start()
        tick(restored)
        old, new = (details(restored, "churn", version)["outcome"] for version in (1, 2))
        assert new["n_dates"] == old["n_dates"] + 8
        assert restored("SELECT count(*), min(model_version) FROM scores") == [(len(CUSTOMERS), 2)]


@pytest.mark.slow
def test_filtered_events_are_submitted_repeated_and_exported_without_sql(db, customers, tmp_path):
    orders = oml.sync(table="orders")
    large = oml.outcome(orders[orders["amount"] > 50], "60 days", "count")
    with Workers(db, tmp_path) as workers:
        workers.start()
        job = oml.submit(customers[customers["age"] > 20][["age"]], large, name="n", **QUICK)
        job.wait()
    model, code = oml.load("n"), job.code
    assert (model.task, model.target) == ("regression", "count of orders within 60 days")
    names = {}
    exec(code.python.replace("oml.connect(", "str(").replace("name='n'", "name='again'"), names)
    assert names["model"].rows["labelled"] == model.rows["labelled"]
    assert "target => NULL" in code.sql and "amount" in code.sql

    path = tmp_path / "n.oml"
    oml.export_model("n", path)
    document, blobs = unpack(path)
    assert "SELECT" not in json.dumps(document)
    oml.import_model(path, "copy")
    assert db.value("SELECT max(abs(n_predict(c) - copy_predict(c))) FROM customers c") == 0
    adults = customers[customers["age"] > 20]
    db("CREATE VIEW adults AS SELECT * FROM customers WHERE age > 20")
    assert by_sql(db, "n", source="adults") == pytest.approx(
        model.evaluate(adults).metrics, nan_ok=True
    )
    with pytest.raises(psycopg.Error, match="an exported file does not hold"):
        by_sql(db, "copy")
    with pytest.raises(oml.Error, match="Give it again"):
        oml.retrain("copy", source="customers")
    assert oml.retrain("copy", source="customers", outcome=large).status == "queued"
    document["options"]["outcome"]["query"] = "SELECT 1"
    path.write_bytes(pack({"format": 1, **document}, blobs))
    with pytest.raises(FormatError, match="query"):
        oml.import_model(path, "altered")


@pytest.mark.slow
def test_events_without_a_foreign_key_give_features_and_folds_go_by_date(db, customers):
    db(
        "CREATE TABLE sales (buyer, day, amount) AS SELECT customer_id, placed_at::date, amount "
        "FROM orders"
    )
    db("DROP TABLE orders")
    spend = oml.outcome(
        "sales", "30 days", "sum", column="amount", on={"buyer": "id"}, entities="all"
    )
    model = oml.train(customers, spend, name="spend", **QUICK)
    assert model.task == "regression" and model.related["path"].str.startswith("sales").any()
    assert "whose 'joined' is earlier" in repr(model) and model.target in model.report()
    at = START + pd.Timedelta(days=100, hours=5)
    wanted = pytest.approx(model.evaluate(customers, at=at).metrics, nan_ok=True)
    assert by_sql(db, "spend", at) == wanted
    folds = oml.cross_validate(customers, spend, folds=2, **QUICK).folds
    assert folds["training_rows"].is_monotonic_increasing and (folds["r2"] > 0).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model is no")
@pytest.mark.parametrize(
    "asked",
    [
        {"table": "lines", "within": "1 month", "measure": "sum", "column": "price"},
        {"table": "plans", "within": "60 days", "time_column": "cancelled_at"},
    ],
    ids=["through a parent", "made before the event"],
)
def test_sql_makes_the_labels_that_python_does_also_after_an_import(db, customers, tmp_path, asked):
    db("""CREATE TABLE lines AS SELECT id AS order_id, amount::money AS price FROM orders;
          ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders;
          CREATE TABLE plans AS
          SELECT customer_id, min(placed_at) AS created_at,
                 CASE WHEN customer_id % 4 > 0 THEN max(placed_at) END AS cancelled_at
          FROM orders GROUP BY 1;
          ALTER TABLE plans ADD FOREIGN KEY (customer_id) REFERENCES customers""")
    related = ["orders"] if asked["table"] == "lines" else False
    model = oml.train(customers, oml.outcome(**asked), name="m", related=related, **QUICK)
    wanted = pytest.approx(model.evaluate(customers).metrics, nan_ok=True)
    oml.export_model("m", tmp_path / "m.oml")
    oml.import_model(tmp_path / "m.oml", "copy")
    db("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German")
    assert by_sql(db, "m") == wanted and by_sql(db, "copy") == wanted


@pytest.mark.slow
def test_where_the_past_tells_nothing_the_interval_covers_chance(db):
    random = np.random.default_rng(1)
    customers = CUSTOMERS.assign(joined=START)
    hours = pd.to_timedelta(random.integers(0, 520 * 24, 2000), unit="h")
    orders = pd.DataFrame({"id": range(2000), "customer_id": random.integers(0, 200, 2000)})
    create_shop(db, customers, orders.assign(placed_at=START + hours, amount=1))
    model = oml.train(
        oml.sync(table="customers"), oml.outcome(**GONE), max_trials=3, progress=False
    )
    assert model.score_interval[0] < 0.5 < model.score_interval[1] and not model.beats_baseline


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_manual_s_examples_run_on_the_demo_s_shop(db, tmp_path, monkeypatch):
    page = "docs/guides/related-tables.md"
    demo.create_shop()
    db("DELETE FROM oml_demo.orders WHERE customer_id > 250")
    db(f"ALTER DATABASE {db.name} SET search_path = oml_demo; SET search_path = oml_demo")
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    oml.connect()
    # The examples run as they stand, but with a short search.
    train = oml.train
    monkeypatch.setattr(oml, "train", lambda *given, **more: train(*given, **more | QUICK))
    python, sql = (one.text for one in blocks("README.md") if "test_outcome" in one.why_not_run)
    names = {"oml": oml}
    for script in (python, *examples(page, "python")):
        exec(script, names)
    assert len(db(sql)) == 1000
    with Workers(db, tmp_path) as workers:
        workers.start()
        for statement in examples(page, "sql"):
            db(statement.replace('"none"}}', f'"none"}}, {json.dumps(QUICK)[1:]}'))
    assert "regression of 'sum of orders.amount" in run_command(*examples(page, "sh"), db)
    assert len(oml.models()["model"].unique()) == 5 and oml.find_schedule("lapse")
