"""Training with `related`: what is learned, what is said, and how versions follow each other."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner
from workers import Workers, ended, eventually

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.errors import DataError, OptionError
from oml_pg.training import related as sizing

pytestmark = pytest.mark.filterwarnings("ignore:Version .* was held back", "ignore:The model is n")
QUICK = {"algorithms": ["gbm"], "max_trials": 1, "parallel": 1}
TIMED = {"name": "churn", "time_column": "as_of", "time_gap": "30 days", "related": True, **QUICK}


def create_shop(db, n_customers=200, n_months=8):
    """Each customer orders at a pace of their own. The label is 30 days without an order."""
    db(f"""
        SELECT setseed(0);
        CREATE TABLE customers AS
            SELECT id, (18 + random() * 60)::int AS age FROM generate_series(1, {n_customers}) id;
        CREATE TABLE orders AS
            SELECT row_number() OVER () AS id, c.id AS customer_id,
                   timestamp '2024-01-01' + random() * interval '730 days' AS placed_at,
                   (random() * 100)::numeric(6, 2) AS amount
            FROM customers c, generate_series(1, (ARRAY[3, 12, 30, 60])[1 + c.id % 4]);
        ALTER TABLE customers ADD PRIMARY KEY (id);
        ALTER TABLE orders ADD PRIMARY KEY (id), ADD FOREIGN KEY (customer_id) REFERENCES customers;
        CREATE TABLE snapshots (customer_id integer REFERENCES customers, as_of date,
                                churned boolean, PRIMARY KEY (customer_id, as_of))""")
    add_months(db, 0, n_months)
    return oml.sync(table="snapshots")


def add_months(db, first, stop):
    db(f"""
        INSERT INTO snapshots SELECT c.id, as_of, NOT EXISTS (
            SELECT FROM orders WHERE customer_id = c.id
            AND placed_at >= as_of AND placed_at < as_of + 30)
        FROM customers c, generate_series({first}, {stop - 1}) n,
             LATERAL (SELECT date '2024-09-01' + 31 * n) AS dates (as_of);
        ANALYZE""")


def notes(model):
    return " ".join(one["message"] for one in model.findings if one["kind"] == "related")


def train(frame, **options):
    return oml.train(frame, "churned", **(TIMED | options))


@pytest.mark.slow
def test_a_label_table_learns_from_the_events_before_each_row(db):
    snapshots, before, lines = create_shop(db), db.objects(), []
    model = train(snapshots, time_column=None, progress=lines.append)
    assert model.metrics["roc_auc"] > 0.78
    assert "'as_of' is taken as each row's time" in notes(model)
    assert 'CREATE INDEX ON "public"."orders" ("customer_id")' in notes(model)
    assert any("related features in" in line for line in lines)
    assert sorted(model.features) == ["as_of", "customer_id"]
    assert model.left_out["customer_id"] == "the key to related tables"
    related = model.related
    assert "as_of" in model.left_out and not related["path"].str.contains("snapshots").any()
    assert list(related) == ["feature", "description", "path", "sql"]
    assert "orders" in model.importance["variable"][0] == related["feature"][0]
    assert related["feature"][0] in model.report()
    made = oml.sync(query=model.features_sql)
    assert {*made.columns} == {*snapshots.columns, *related["feature"]} and len(made) == 1600
    assert len(db(related["sql"][0])) == 1600
    assert not [name for name in {*db.objects()} - {*before} if name.startswith("oml_scratch")]
    by_sql = "SELECT churn_probability(s, 'true') FROM snapshots s ORDER BY customer_id, as_of"
    by_arrays = model.predict_proba(snapshots).pull().iloc[:, -1]
    assert db.column(f"{by_sql} LIMIT 50") == pytest.approx(list(by_arrays[:50]), abs=1e-6)


def test_without_the_option_related_tables_are_mentioned(db):
    model = train(create_shop(db, 40), related=None)
    assert notes(model).startswith("Foreign keys link this table to 'customers'.")
    assert model.related.empty
    with pytest.raises(OptionError, match="no features from related tables"):
        _ = model.features_sql


@pytest.mark.slow
def test_a_partition_that_is_reloaded_as_training_begins_stops_it(db, monkeypatch):
    snapshots, plan = create_shop(db, 30), sizing.plan_related
    db("""CREATE TABLE calls (customer_id int REFERENCES customers, day date)
              PARTITION BY HASH (day);
          CREATE TABLE odd PARTITION OF calls FOR VALUES WITH (MODULUS 2, REMAINDER 0);
          CREATE TABLE even PARTITION OF calls FOR VALUES WITH (MODULUS 2, REMAINDER 1);
          INSERT INTO calls SELECT customer_id, placed_at FROM orders""")

    def reload_and_plan(*given, **more):
        db("CREATE TABLE kept AS TABLE odd; TRUNCATE odd; INSERT INTO odd TABLE kept")
        return plan(*given, **more)

    monkeypatch.setattr(sizing, "plan_related", reload_and_plan)
    with pytest.raises(oml.Error, match="calls was rewritten meanwhile"):
        oml.train(snapshots, "churned", **TIMED)


def test_an_unclear_time_and_a_table_without_links_are_refused(db):
    create_shop(db, 20)
    db("CREATE TABLE two AS SELECT customer_id, as_of AS a, as_of + 1 AS b, churned FROM snapshots")
    with pytest.raises(OptionError, match=r"may be any of \['a', 'b'\]"):
        train(oml.sync(table="two"), time_column=None)
    with pytest.raises(DataError, match="finds no table to learn from"):
        train(oml.sync(table="two"), time_column="a")


@pytest.mark.slow
@pytest.mark.parametrize("n_customers", [40, 250])
def test_with_labels_shuffled_within_each_date_the_interval_covers_chance(db, n_customers):
    snapshots, intervals = create_shop(db, n_customers), []
    for seed in range(4):
        db(f"""
            SELECT setseed({seed / 10});
            WITH numbered AS (
                SELECT *, row_number() OVER (PARTITION BY as_of ORDER BY customer_id) AS own,
                       row_number() OVER (PARTITION BY as_of ORDER BY random()) AS other
                FROM snapshots)
            UPDATE snapshots s SET churned = b.churned
            FROM numbered a JOIN numbered b ON (a.as_of, a.own) = (b.as_of, b.other)
            WHERE (s.customer_id, s.as_of) = (a.customer_id, a.as_of)""")
        intervals.append(train(snapshots, name=None).score_interval)
    assert all(low < 0.5 < high for low, high in intervals), intervals


@pytest.mark.slow
def test_the_held_out_labels_do_not_choose_the_features(db):
    snapshots = create_shop(db)
    first = train(snapshots, name=None)
    db("""UPDATE snapshots s SET churned = other.churned FROM snapshots other
          WHERE s.as_of > '2025-03-01' AND other.as_of = s.as_of
            AND other.customer_id = s.customer_id % 200 + 1""")
    second = train(snapshots, name=None)
    assert second.metrics["roc_auc"] < 0.6 < first.metrics["roc_auc"]
    assert {*first.related["feature"]} == {*second.related["feature"]}


@pytest.mark.slow
def test_earlier_events_may_decide_the_target_and_a_parents_column_may_not(db):
    snapshots = create_shop(db, 300)
    db("""UPDATE snapshots s SET churned = NOT EXISTS (
              SELECT FROM orders WHERE customer_id = s.customer_id
              AND placed_at < as_of AND placed_at >= as_of - 30)""")
    model = train(snapshots, name=None)
    assert model.metrics["roc_auc"] > 0.999 and len(model.related) <= 8
    assert not [one for one in model.findings if one["left_out"]]

    db("""ALTER TABLE customers ADD status text;
          UPDATE customers SET status = CASE WHEN id % 4 = 0 THEN 'closed' ELSE 'open' END;
          UPDATE snapshots SET churned = customer_id % 4 = 0""")
    model = train(snapshots, name=None, time_gap=None)
    assert model.left_out["customers.status"].startswith("a leak")
    assert "orders" in model.related["feature"][0]


@pytest.mark.slow
def test_keep_names_a_related_feature_also_in_a_retraining(db, tmp_path):
    snapshots = create_shop(db, 30)
    with pytest.raises(oml.Error, match=r"keep names 'customer.age'.*mean 'customers.age'"):
        oml.train(snapshots, "churned", keep=["customer.age"], **TIMED)
    chosen = set(oml.train(snapshots, "churned", **TIMED).related["feature"])
    useless = min({f"{one} orders.amount" for one in ("highest", "lowest", "sum of")} - chosen)
    options = json.dumps({k: v for k, v in TIMED.items() if k != "name"} | {"keep": [useless]})
    with Workers(db, tmp_path) as workers:
        workers.start()
        db("CALL oml.train('kept', 'snapshots', 'churned', options => %s)", [options])
        oml.retrain("kept").wait()
        for version in (1, 2):
            assert useless in set(oml.load("kept", version).related["feature"])
        db("ALTER TABLE orders DROP amount")
        oml.retrain("kept").wait()
    assert f"Could not keep '{useless}'" in notes(oml.load("kept", 3))


@pytest.mark.slow
def test_entities_without_a_time_learn_from_all_their_rows_and_say_so(db):
    create_shop(db, 800, 1)
    db("""DROP TABLE snapshots; ALTER TABLE customers ADD churned boolean, ADD joined date;
          UPDATE customers SET churned = random() < (ARRAY[0.9, 0.7, 0.3, 0.1])[1 + id % 4],
                               joined = date '2023-01-01' + (random() * 300)::int""")
    model = train(oml.sync(table="customers"), time_column=None, time_gap=None)
    assert model.metrics["roc_auc"] > 0.75 and "all related rows count" in notes(model)
    assert "id" in model.features


@pytest.mark.slow
def test_a_large_source_is_sampled_and_the_gate_still_compares(db, monkeypatch):
    monkeypatch.setattr(sizing, "_SCREENED_ROWS", 1000)
    monkeypatch.setattr(sizing, "_MOST_ROWS", 2000)
    snapshots = create_shop(db, 400)
    first = train(snapshots)
    assert 1800 < first.rows["sampled"] < 2200 and first.rows["labelled"] == 3200
    add_months(db, 8, 11)
    db("UPDATE snapshots SET churned = NULL WHERE as_of > '2025-07-01'")
    monkeypatch.setattr(sizing, "_MOST_ROWS", 3000)  # Of 4,000.
    second = train(snapshots, seed=1, time_gap="45 days")
    last = "SELECT challenger_score, incumbent_score FROM oml.deployments ORDER BY id DESC"
    assert second.deployed and min(db(last)[0]) > 0.78
    plain = train(snapshots, related=False)
    assert not plain.deployed and db(last)[0][1] > 0.78

    db("ALTER TABLE orders RENAME TO purchases")
    mended = train(snapshots)
    assert mended.deployed
    assert "orders" in db.value("SELECT reason FROM oml.deployments ORDER BY id DESC")


@pytest.mark.slow
def test_a_table_that_a_grantee_may_not_read_is_not_taken_up(db, tmp_path):
    snapshots = create_shop(db)
    train(snapshots)
    db("""GRANT SELECT ON snapshots, customers, orders TO bob; CALL oml.grant_model('churn', 'bob');
          CREATE TABLE complaints (customer_id integer REFERENCES customers, made_at timestamp);
          INSERT INTO complaints SELECT customer_id, as_of - 2 FROM snapshots
          WHERE random() < CASE WHEN churned THEN 0.9 ELSE 0.1 END; ANALYZE""")
    assert "which the role bob may not" in train(snapshots).held_back
    with Workers(db, tmp_path) as workers:
        workers.start()
        assert ended(db, db.value("SELECT oml.retrain('churn')")) == ("succeeded", None)
        model = oml.load("churn")
        assert model.version == 3 and "may not read of 'complaints'" in notes(model)
        db("GRANT SELECT ON complaints TO bob")
        assert ended(db, db.value("SELECT oml.retrain('churn')")) == ("succeeded", None)
    model = oml.load("churn")
    assert model.version == 4 and "complaints" in model.related["feature"][0]


@pytest.mark.slow
def test_joins_are_declared_on_the_command_line_and_in_sql(db, tmp_path):
    create_shop(db)
    db("CREATE VIEW cases AS SELECT customer_id AS who, as_of, churned FROM snapshots")
    join = {"table": "orders", "on": {"customer_id": "who"}, "time_column": "placed_at"}
    arguments = [
        "train",
        "typed",
        "cases",
        "--target",
        "churned",
        "--algorithms",
        "gbm",
        "--max-trials",
        "1",
    ]
    arguments += ["--dsn", db.dsn(), "--related-table", json.dumps(join)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    oml.connect(db.dsn())
    with Workers(db, tmp_path) as workers:
        workers.start()
        call = "SELECT oml.submit('queued', 'cases', target => 'churned', options => %s)"
        job = db.value(call, [json.dumps(QUICK | {"related": [join], "time_gap": "30 days"})])
        assert ended(db, job) == ("succeeded", None)
    for name in ("typed", "queued"):
        assert oml.load(name).metrics["roc_auc"] > 0.78


@pytest.mark.slow
def test_cross_validation_makes_the_features_in_each_fold(db):
    options = {option: value for option, value in TIMED.items() if option != "name"}
    found = oml.cross_validate(create_shop(db), "churned", folds=2, **options)
    assert np.all(found.folds["roc_auc"] > 0.72)


@pytest.mark.slow
def test_a_frame_may_hide_its_keys_or_show_them_in_upper_case(db):
    snapshots = create_shop(db)
    some = snapshots[snapshots["customer_id"] > 10][["as_of", "churned"]]
    assert len(db(train(some, name=None).features_sql)) == 190 * 8
    shouted = oml.sync(table="SNAPSHOTS")
    model = oml.train(shouted, "CHURNED", **(TIMED | {"time_column": "AS_OF"}))
    assert model.left_out["CUSTOMER_ID"] == "the key to related tables"
    assert len(db(model.related["sql"][0])) == len(model.predict(shouted).pull()) == 1600
    assert 0 < db.value("SELECT churn_probability(s, 'true') FROM snapshots s LIMIT 1") < 1


@pytest.mark.slow
def test_a_schedule_scores_each_row_of_a_label_table_as_of_its_own_time(db, tmp_path):
    oml.train(create_shop(db, 100), "churned", **TIMED)
    add_months(db, 8, 11)
    oml.schedule("churn", "@daily", score_table="scores")
    with Workers(db, tmp_path) as workers:
        workers.start()
        db("UPDATE oml.schedules SET next_run_at = now() - interval '1 day'")
        eventually(lambda: db.value("SELECT to_regclass('scores')"))
    assert oml.load("churn", 2).rows["labelled"] == 1100
    both = db("""SELECT probability_true, churn_probability(s, 'true')
                 FROM scores JOIN snapshots s USING (customer_id, as_of)""")
    assert len(both) == 1100 and np.subtract(*zip(*both, strict=True)) == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_a_retraining_takes_the_new_dates_and_keeps_the_time_that_was_found(db, tmp_path):
    train(create_shop(db), time_column=None)
    add_months(db, 8, 11)
    with Workers(db, tmp_path) as workers:
        workers.start()
        assert ended(db, db.value("SELECT oml.retrain('churn')")) == ("succeeded", None)
    model = oml.load("churn")
    assert (model.version, model.rows["labelled"]) == (2, 2200)
    assert "'as_of' is taken as each row's time" in notes(model) and len(model.related)
