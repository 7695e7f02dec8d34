"""Training and bulk scoring on a Dask cluster, also while it loses workers."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from dask_cluster import running_cluster
from related_models import SHOP, THEN
from shops import create_shop, shop
from tables import QUICK, create_customers, customers, probabilities
from workers import Workers, ended, eventually, stopped_at, submit

import oml_pg as oml
from oml_pg.errors import ConnectError, OptionError
from oml_pg.executor import dask_membership, open_cluster
from oml_pg.executor.dask_pool import DaskPool
from oml_pg.frame.proxy import plan_of
from oml_pg.sampling.reading import read_matrix
from oml_pg.sampling.snapshot import Snapshot, open_snapshot
from oml_pg.scoring.bulk_dask import _Once

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*Dask:UserWarning")]

SEARCH = {"algorithms": ["gbm", "glm_ridge", "knn"], "max_trials": 6, "case_id": "id"}
PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def dask(shared_cluster):
    shared_cluster.make_whole()
    yield shared_cluster
    shared_cluster.make_whole()


def outcome(model, frame):
    trials = model.leaderboard.sort_values("trial")[["trial", "status", "score"]]
    return model.pipeline, trials.to_numpy().tolist(), probabilities(model, frame).tolist()


def test_the_model_is_the_local_one_and_the_scheduler_sees_no_secret(db, dask):
    oml.connect(db.dsn(), password=PASSWORD)
    frame = create_customers(n_rows=2500)
    expected = outcome(oml.train(frame, "churned", name="churn", **SEARCH), frame)
    before = dask.worker_pids()
    # Under the same name, so that the gate reads its rows too.
    model = oml.train(frame, "churned", name="churn", executor=dask.client, **SEARCH)
    assert outcome(model, frame) == expected
    assert len(model.apply(frame, "scores", executor=dask.address)) == 2500
    eventually(dask.is_clean, 10)
    assert sorted(dask.worker_pids()) == sorted(before)

    dask.client.submit(len, "an ordinary argument").result()
    overheard = dask.overheard()
    assert b"an ordinary argument" in overheard and b"oml_pg_fit_candidate" in overheard
    assert PASSWORD.encode() not in overheard and b"numpy._core" not in overheard
    incomes = customers(2500)["income"].dropna().to_numpy()
    assert not any(income.tobytes() in overheard for income in incomes[:300])
    jobs = db.value("SELECT string_agg(j::text, '') FROM oml.jobs j")
    assert PASSWORD not in jobs and dask.address not in jobs

    def lose_workers(line):
        if losses and "rial" in line:
            losses.pop()()

    losses = [lambda: dask.kill_host(0), lambda: dask.kill_worker(1)]
    model = oml.train(frame, "churned", executor=dask.address, progress=lose_workers, **SEARCH)
    assert not losses
    assert outcome(model, frame) == expected


def test_each_host_reads_the_same_rows_by_itself(db, dask, monkeypatch):
    in_shards = Snapshot.shards
    # The hosts get three shards each, last first, so their rows arrive in another order.
    monkeypatch.setattr(
        DaskPool, "hosts", lambda pool, own=DaskPool.hosts: dict.fromkeys(own(pool), 3)
    )
    monkeypatch.setattr(Snapshot, "shards", lambda *given: in_shards(*given)[::-1])
    db("CREATE TABLE t AS SELECT id, id % 7 AS x FROM generate_series(1, 10000) id")
    rows, _ = plan_of(oml.sync(table="t"))
    with open_cluster(dask.client, None) as pool, open_snapshot(rows) as snapshot:
        db("DELETE FROM t WHERE x = 0")
        matrix, _ = read_matrix(snapshot, pool, rows, ["x::float8", "id::float8"], for_tasks=True)
        assert len(matrix.mapped()) == 10_000
        copies = dask.files("*.rows")
        assert [copy.read_bytes() for copy in copies] == [matrix.path.read_bytes()] * 2
        assert {pool.submit(str, matrix.path).result()} < set(map(str, copies))

        with pytest.warns(UserWarning, match="read other rows"):
            matrix, _ = read_matrix(snapshot, pool, rows, ["random()"], for_tasks=True)
        futures = [pool.submit(Path.read_bytes, matrix.path) for _ in pool.hosts()]
        assert futures
        assert all(future.result() == matrix.path.read_bytes() for future in futures)


def test_bulk_scoring_gives_each_row_once_when_a_worker_is_killed(db, dask):
    frame = create_customers(n_rows=3000)
    model = oml.train(frame, "churned", case_id="id", **QUICK)
    model.apply(frame, "expected")
    with ThreadPoolExecutor() as threads:
        with stopped_at(db, "reading") as reached:
            scoring = threads.submit(model.apply, frame, "scores", executor=dask.client)
            reached()
            dask.kill_host(0)
            dask.kill_worker(1)
        scoring.result()
    scores = "SELECT id, prediction, confidence, model_version FROM {} ORDER BY id"
    assert db(scores.format("scores")) == db(scores.format("expected"))
    # A small probability shows the last bit, which depends on a row's place in its batch.
    apart = "SELECT max(abs(s.probability_yes - e.probability_yes))"
    assert db.value(f"{apart} FROM scores s JOIN expected e USING (id)") < 1e-15
    assert not [name for name in db.objects() if name.startswith("oml_scratch")]


def test_a_shard_that_is_started_again_is_written_once(db):
    db("CREATE TABLE claims (shard integer PRIMARY KEY); CREATE TABLE written (n integer)")
    once = _Once(lambda connection, query, _: connection.execute(query), "claims", "run")
    vanished = db.connect()
    vanished.execute("BEGIN")
    once(vanished, "INSERT INTO written VALUES (1)", 0)
    for number in (2, 3):
        with db.connect() as connection, connection.transaction():
            once(connection, f"INSERT INTO written VALUES ({number})", 0)
    with pytest.raises(psycopg.OperationalError):
        vanished.execute("COMMIT")
    assert db("TABLE written") == [(2,)]


def test_cross_validation_and_a_time_budget(db, dask):
    frame = create_customers()
    expected = oml.cross_validate(frame, "churned", 2, **QUICK)
    found = oml.cross_validate(frame, "churned", 2, executor=dask.client, parallel=1, **QUICK)
    assert found.metrics == pytest.approx(expected.metrics, rel=1e-12)
    model = oml.train(frame, "churned", executor=dask.client, time_budget=6, algorithms=["gbm"])
    assert model.metrics["roc_auc"] > 0.8
    with pytest.raises(OptionError, match="executor"):
        oml.submit(frame, "churned", name="queued", executor=dask.address)


def test_a_worker_s_jobs_leave_the_cluster_clean_however_they_end(db, dask, tmp_path):
    create_customers()
    oml.models()
    with Workers(db, tmp_path) as workers:
        worker = workers.start("--dask", dask.address)
        assert ended(db, submit(db)) == ("succeeded", None)
        for end in (lambda job: oml.Job(job).cancel(), lambda job: worker.kill()):
            job = submit(db, time_budget=200, max_trials=None, algorithms=["gbm"])
            eventually(lambda: dask.files("*.npy") and dask.task_processes())
            end(job)
            eventually(lambda: not dask.task_processes() and not dask.files(), 15)
    assert len(dask.worker_pids()) == 2


def test_losing_every_worker_or_the_scheduler_fails_the_run(db, tmp_path, monkeypatch):
    frame = create_customers()
    with running_cluster(tmp_path) as dask, open_cluster(dask.client, 1) as pool:
        assert (pool.n_workers, len(pool.hosts())) == (1, 1)

        def lose_all(line):
            if "rial" in line:
                monkeypatch.setattr(dask_membership, "PATIENCE_SECONDS", 1)
                dask.kill_host(0)
                dask.kill_host(1)

        with pytest.raises(ConnectError, match="no usable worker"):
            oml.train(frame, "churned", executor=dask.client, progress=lose_all, **SEARCH)
        dask.scheduler.kill()
        with pytest.raises(ConnectError, match="no usable worker"):
            pool.submit(os.getpid).result()
    assert oml.models().empty


def test_related_features_are_computed_shard_by_shard(db, dask, related_files):
    db(f"{SHOP} ALTER TABLE customers ADD filler text")
    db("UPDATE customers SET filler = repeat('y', 1500)")
    model = oml.import_model(related_files / "churn", "churn")
    model.apply(oml.sync(table="customers"), "scores", at=THEN, executor=dask.address)
    assert db.column("SELECT probability_true FROM scores ORDER BY id") == pytest.approx(
        db.column(f"SELECT churn_probability(c, 'true', '{THEN}') FROM customers c ORDER BY id")
    )


def test_an_outcome_s_model_and_its_gate_are_the_local_ones(db, dask):
    create_shop(db, *shop())
    frame, gone = oml.sync(table="customers"), oml.outcome("orders", "60 days", "none")
    chances = "SELECT churn_probability(c, 'true', '2021-12-01') FROM customers c ORDER BY id"
    local = oml.train(frame, gone, name="churn", **QUICK)
    expected = db(chances)
    model = oml.train(frame, gone, name="churn", executor=dask.address, **QUICK | {"parallel": 2})
    assert model.related["feature"].tolist() == local.related["feature"].tolist()
    assert (model.version, model.metrics) == (2, local.metrics)
    oml.deploy("churn", 2)
    assert db(chances) == expected
    eventually(dask.is_clean, 10)
