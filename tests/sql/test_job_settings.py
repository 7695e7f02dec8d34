"""Jobs under a database's own settings, and on models that came by other ways than oml.train."""

import json
from datetime import timedelta

import numpy as np
import psycopg
import pytest
from manual import examples
from sklearn.linear_model import LogisticRegression
from tables import QUICK, create_customers
from workers import QUICK_JSON, Workers, ended, stopped_at, submit

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.session import current_session
from oml_pg.worker import tasks
from oml_pg.worker.loop import work


def drain(parallel=1):
    work(current_session(), parallel, 15, drain=True)


@pytest.mark.slow
def test_the_manual_s_examples_run(db, tmp_path):
    create_customers(n_rows=300)
    install.install(current_session())
    with Workers(db, tmp_path) as workers:
        workers.start()
        for script in examples("docs/guides/retrain.md", "sql"):
            for statement in script.replace("time_budget => 3", "time_budget => 1").splitlines():
                db(statement)
        assert [ended(db, job) for job in (1, 2, 3)] == [("succeeded", None)] * 3
    assert db.value("SELECT count(*) FROM scores") == 300
    for script in examples("docs/guides/operations.md", "sql"):
        db(script)
    assert (db.objects(), db.value("SELECT to_regnamespace('oml')")) == (
        ["customers", "scores"],
        None,
    )


def test_a_source_may_be_a_regclass(add, db, tmp_path):
    add("narrow")
    db('CREATE SCHEMA "Sa les"; CREATE VIEW "Sa les"."Q1.b" AS TABLE customers')
    source = """'"Sa les"."Q1.b"'::regclass"""
    db(f"CALL oml.apply('churn', {source}, 'scores')")
    assert db.value("SELECT count(*) FROM scores") == 1200
    for routine in ("evaluate", "drift"):
        query = f"SELECT * FROM oml.{routine}('churn', {{}})"
        assert db(query.format(source)) == db(query.format("'customers'"))
    db(f"SELECT oml.submit('m', {source}, 'churned'), oml.submit_apply('churn', {source}, 'more')")
    queued = "SELECT source FROM oml.jobs WHERE status = 'queued'"
    assert db.column(queued) == ['"Sa les"."Q1.b"'] * 2
    with pytest.raises(psycopg.Error, match="no column 'nothing'"):
        db(f"CALL oml.train('m', {source}, target => 'nothing')")


@pytest.mark.slow
def test_nothing_lands_in_the_catalog_s_schema(add, db):
    oml.connect(db.dsn(), options="-c search_path=oml,public")
    add("narrow").apply(oml.sync(table="customers"), "by_python")
    db("SET search_path = oml, public")
    db("CALL apply('churn', 'customers', 'by_sql')")
    db(f"SELECT submit('other', 'customers', 'churned', options => '{QUICK_JSON}')")
    db("SELECT submit_apply('churn', 'customers', 'by_worker')")
    drain()
    made = {"churn_predict", "other_predict", "by_python", "by_sql", "by_worker"}
    assert made <= set(db.objects())


@pytest.mark.slow
def test_a_lease_that_is_renewed_during_the_save_does_not_undo_it(db, tmp_path):
    create_customers(n_rows=300)
    install.install(current_session())
    db(f"ALTER DATABASE {db.name} SET default_transaction_isolation = 'repeatable read'")
    with Workers(db, tmp_path) as workers:
        workers.start()
        with stopped_at(db, "saving") as reached:
            job = submit(db)
            reached()
            db("SELECT oml.renew_job(%s, 1)", [job])
        assert ended(db, job) == ("succeeded", None)
    assert db.value("SELECT attempt FROM oml.jobs") == 1


def test_a_job_that_cannot_deploy_as_asked_fails_and_keeps_its_version(add, db):
    add("narrow")
    db("CREATE VIEW few AS SELECT age, city FROM customers")
    db("CREATE VIEW caller AS SELECT churn_predict(f) FROM few f")
    job = submit(db, deploy=True)
    drain()
    with pytest.raises(psycopg.Error, match=r"Version 2 was saved, but.*view public\.caller"):
        db("CALL oml.wait(%s)", [job])
    assert db.column("SELECT deployed FROM oml.model_versions ORDER BY version") == [True, False]


def test_a_job_gets_no_more_processes_than_its_worker_has(add, db, monkeypatch):
    add("narrow")
    given = []
    monkeypatch.setattr(tasks, "train_version", lambda _, o, *a, **k: given.append(o.parallel))
    for number, parallel in enumerate((None, 1, 8)):
        submit(db, f"m{number}", parallel=parallel)
    drain(parallel=2)
    assert given == [2, 1, 2]


@pytest.mark.slow
def test_an_imported_model_is_retrained_with_its_options(db, tmp_path):
    options = {"case_id": "id", "time_column": "joined", "parallel": 1, **QUICK}
    oml.train(create_customers(), "churned", name="churn", **options)
    oml.export_model("churn", tmp_path / "file")
    oml.import_model(tmp_path / "file", "moved")
    oml.retrain("moved", source="customers")
    changes = {"space": oml.space.Step("dt"), "time_gap": timedelta(days=2), "seed": np.int64(3)}
    oml.retrain("moved", source="customers", **changes)
    drain()
    assert db(
        "SELECT algorithm, details #>> '{split,time}', details #> '{split,case}'"
        " FROM oml.model_versions WHERE model = 'moved' AND version > 1 ORDER BY version"
    ) == [("glm_ridge", "joined", ["id"]), ("dt", "joined", ["id"])]
    with pytest.raises(oml.Error, match="stored as JSON"):
        oml.retrain("moved", source="customers", metric=len)


@pytest.mark.parametrize(("stored", "shown"), [("churned", "CHURNED"), ("Left", "Left")])
def test_a_model_of_an_upper_case_proxy_works_from_sql(db, stored, shown):
    create_customers(n_rows=300)
    db(f'CREATE TABLE t AS SELECT id, age AS "Age", income, churned AS "{stored}" FROM customers')
    frame = oml.sync(table="T")
    model = oml.train(frame, shown, name="m", case_id="ID", parallel=1, **QUICK)
    in_sql = dict(db("SELECT * FROM oml.evaluate('m', 't')"))
    assert in_sql["accuracy"] == pytest.approx(model.evaluate(frame).metrics["accuracy"])
    db("CALL oml.apply('m', 't', 'by_sql'); SELECT oml.submit_apply('m', 't', 'by_worker')")
    job = oml.retrain("m", source="t")
    drain()
    assert (job.status, job.error) == ("succeeded", None)
    for table in ("by_sql", "by_worker"):
        assert oml.sync(table=table).columns[:3] == ["id", "prediction", "probability_yes"]


def test_a_model_that_was_registered_without_a_target_moves(db, tmp_path):
    frame = create_customers(n_rows=300)
    rows = frame.pull()
    oml.register(LogisticRegression().fit(rows[["age"]], rows["churned"]), frame[["age"]], "m")
    oml.export_model("m", tmp_path / "file")
    oml.import_model(tmp_path / "file", "moved")
    assert db.value("SELECT bool_and(m_predict(c) = moved_predict(c)) FROM customers c")
    with pytest.raises(psycopg.Error, match="registered without a target"):
        db("SELECT oml.evaluate('moved', 'customers')")


def test_a_superuser_who_drops_one_role_s_model_harms_no_other(add, db):
    """Its rows may name another's version, as after a copy of the catalog's tables by hand."""
    add("narrow")
    version = db.value("SELECT id FROM oml.model_versions")
    with db.connect("postgres") as admin:
        admin.execute(
            "INSERT INTO oml.models (owner, schema_name, name, last_version)"
            " VALUES ('bob', 'public', 'his', 1)"
        )
        admin.execute(
            "INSERT INTO oml.model_versions OVERRIDING SYSTEM VALUE SELECT"
            " (jsonb_populate_record(v, %s)).* FROM oml.model_versions v",
            [json.dumps({"owner": "bob", "model": "his", "job_id": None})],
        )
        db("CALL oml.deploy('churn', 1)")
        admin.execute("CALL oml.drop_model('his')")
    assert f"oml_v{version}_parameters" in db.objects()


@pytest.mark.slow
def test_a_worker_offers_the_algorithms_that_are_installed_beside_it(db, tmp_path, monkeypatch):
    from test_plugins import MODULE

    create_customers("spend", n_rows=300)
    install.install(current_session())
    (tmp_path / "my_package.py").write_text(MODULE)
    (about := tmp_path / "my_package-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[oml_pg.algorithms]\nmine = my_package:MINE\n")
    train = """CALL oml.train('m', 'customers', 'spend', options => '{"algorithms": "mine"}')"""
    with pytest.raises(psycopg.Error, match="no algorithm 'mine'"):
        db(train)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with Workers(db, tmp_path) as workers:
        workers.start()
        db(train)
        assert ended(db, oml.retrain("m").id) == ("succeeded", None)
    assert db.column("SELECT algorithm FROM oml.model_versions") == ["mine", "mine"]
