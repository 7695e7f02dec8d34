"""Submitting, waiting and cancelling, from SQL, Python and the command line."""

import json
import signal
import subprocess
import time
from dataclasses import fields

import psutil
import psycopg
import pytest
from tables import QUICK, create_customers, probabilities
from workers import (
    OML_PG,
    QUICK_JSON,
    Workers,
    ended,
    eventually,
    status,
    stopped_at,
    submit,
    survivors,
)

import oml_pg as oml
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.db import install
from oml_pg.db.session import current_session
from oml_pg.metrics.table import METRICS
from oml_pg.options import TrainOptions

TRAIN = f"CALL oml.train('churn', 'customers', target => 'churned', options => '{QUICK_JSON}')"


@pytest.fixture
def shop(db):
    create_customers()
    install.install(current_session(), grant=["bob"])
    return db


@pytest.fixture
def workers(shop, tmp_path):
    with Workers(shop, tmp_path) as started:
        yield started


@pytest.mark.slow
def test_an_analyst_with_only_psql(shop, workers):
    def psql(statement):
        command = [shop.cluster.programs / "psql", "-XAt", shop.dsn(), "-c", statement]
        return subprocess.run(command, capture_output=True, text=True)

    workers.start()
    said = psql(TRAIN).stderr.splitlines()
    assert said[0].startswith("NOTICE:  This is job 1.")
    assert any("trial   1  glm_ridge" in line for line in said)
    assert "Saved 'churn' version 1" in said[-1]
    assert "Deployed." in said[-1]
    frame = oml.sync(table="customers")
    in_python = oml.train(frame, "churned", name="twin", **QUICK)
    assert (probabilities(oml.load("churn"), frame) == probabilities(in_python, frame)).all()

    job = psql("SELECT oml.submit_apply('churn', 'customers', 'scores', case_id => 'id')").stdout
    assert psql(f"CALL oml.wait({job})").returncode == 0
    agreeing = "SELECT count(*) FROM scores JOIN customers c USING (id)"
    assert shop.value(f"{agreeing} WHERE prediction = churn_predict(c)") == 1200

    shop("UPDATE customers SET churned = 'no'")
    assert "failed: The target 'churned' has only one class" in psql(TRAIN).stderr
    assert shop("SELECT version, deployed FROM oml.model_versions WHERE model = 'churn'") == [
        (1, True)
    ]


@pytest.mark.slow
def test_without_a_worker_of_its_role_the_call_says_so_and_queues_nothing(shop, workers):
    workers.start(dsn=shop.dsn("bob"))
    with pytest.raises(psycopg.Error, match=r'No worker of the role "Ann".*oml-pg worker'):
        shop(TRAIN)
    assert shop("SELECT FROM oml.jobs") == []
    job = oml.Job(submit(shop))
    with pytest.raises(oml.Error, match=r"stays queued.*oml-pg worker"):
        job.wait()
    assert (job.status, job.cancel(), job.cancel()) == ("queued", True, False)
    with pytest.raises(oml.Error, match=f"^Job {job.id} was cancelled"):
        job.wait()


def test_inside_a_transaction_block_it_points_to_submit(shop):
    with pytest.raises(psycopg.Error, match=r"oml\.submit"), shop.connection.transaction():
        shop(TRAIN)
    with pytest.raises(psycopg.Error, match="transaction block"), shop.connection.transaction():
        shop(f"CALL oml.wait({submit(shop)})")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("'m', 'nowhere', 'churned'", "nowhere"),
        ("'m', 'customers', 'churn'", "no column 'churn'"),
        ("'m', 'customers'", "target =>"),
        ("'m', 'customers', 'churned', case_id => 'key'", "no column 'key'"),
        ("'m', 'customers', 'churned', case_id => 'churned'", "cannot also stand in case_id"),
        ("'m', 'customers', 'churned', time_budget => -1", "time_budget must be a number above 0"),
        ("'m', 'customers', 'churned', options => '[1]'", "must be a JSON object"),
        ("""'m', 'customers', 'churned', options => '{"metrics": 1}'""", "no option 'metrics'"),
        ("""'m', 'customers', 'churned', options => '{"metric": "f2"}'""", "no metric 'f2'"),
        ("""'m', 'customers', 'churned', options => '{"target": "age"}'""", "another in options"),
        ("'m', 'customers', 'churned', schema_name => 'pg_catalog'", "may not create"),
        (
            """'m', 'customers', 'age', options => '{"task": "regression", "metric": "f1"}'""",
            "'f1' is not for regression",
        ),
        ("'m', 'passing', 'churned'", "temporary"),
        ("repeat('m', 52), 'customers', 'churned'", "1 to 51 bytes"),
        ("NULL, 'customers', 'churned'", "1 to 51 bytes"),
    ],
)
def test_bad_input_is_refused_at_submission(shop, arguments, cause):
    shop("CREATE TEMP TABLE passing AS TABLE customers")
    with pytest.raises(psycopg.Error, match=cause):
        shop(f"SELECT oml.submit({arguments})")


def test_sql_and_python_accept_the_same_options(shop):
    known = {field.name for field in fields(TrainOptions)}
    assert set(shop.column("SELECT option FROM oml.option_rules()")) == known
    assert set(shop.value("SELECT oml.option_choices('metric')")) == set(METRICS)
    assert set(shop.value("SELECT oml.option_choices('algorithm')")) == set(ALGORITHMS)
    for name, metric in METRICS.items():
        task = "regression" if metric.fits(0) else "classification"
        options = json.dumps({"target": "y", "task": task, "metric": name})
        shop("SELECT oml.check_options(%s, '{y}')", [options])

    def accepts(check, *arguments):
        try:
            check(*arguments)
        except (oml.Error, psycopg.errors.InvalidParameterValue):
            return False
        return True

    words = ["x", "y", "f1", "rf", "regression"]
    values = [None, True, -1, 0, 0.5, 3, 2**31, *words, ["rf"], ["x", 1], [["x"]], {"x": 1}]
    values += [{"x": "text"}, {"x": "texts"}, {"y": "text"}]
    values += [{"x": -1}, {"x": 0}, {"x": 2}, {"x": True}, {"x": [1]}, {"y": 1}]
    differing, verdicts = [], set()
    for option in known - {"target", "positive", "space"}:
        for value in values:
            options = {"target": "y", "name": "m", option: value}
            in_sql = accepts(shop, "SELECT oml.check_options(%s, %s)", [json.dumps(options), words])
            verdicts.add(in_sql)
            if in_sql != accepts(TrainOptions.parse, options):
                differing.append((option, value))
    assert differing == []
    assert verdicts == {True, False}


@pytest.mark.slow
def test_python_and_the_command_line_can_do_the_same(shop, workers):
    def command(*arguments):
        return subprocess.check_output([OML_PG, *arguments], env=shop.environment(), text=True)

    shop("ALTER TABLE customers ADD PRIMARY KEY (id)")
    frame = oml.sync(table="customers")
    adults = frame[frame["age"] > 30][["age", "income", "plan", "churned"]]
    job = oml.submit(adults, "churned", name="churn", **QUICK)
    later = command("train", "later", "customers", "--target", "churned", "--submit").split()[1]
    assert "is cancelled" in command("cancel", later)
    with pytest.raises(oml.Error, match="ends with this process"):
        oml.submit(oml.push(frame.head(99).pull()), "churned", name="pushed")

    worker = workers.start()
    lines = []
    job.wait(lines.append)
    assert "Deployed" in lines[-1]
    twin = oml.train(adults, "churned", name="twin", **QUICK)
    assert (probabilities(oml.load("churn"), frame) == probabilities(twin, frame)).all()
    oml.submit_apply("churn", adults, "scores").wait()
    assert shop.column("SELECT id FROM scores ORDER BY id") == shop.column(
        "SELECT id FROM customers WHERE age > 30 ORDER BY id"
    )
    with pytest.raises(oml.Error, match="exists already"):
        oml.submit_apply("churn", adults, "scores")
    listed = command("jobs")
    assert "cancelled" in listed
    assert f":{worker.pid}" in listed.split("Workers")[1]


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["profiling", "reading", "saving"])
def test_cancel_stops_the_job_and_the_worker_goes_on(shop, workers, phase):
    worker = workers.start()
    with stopped_at(shop, phase) as reached:
        job = submit(shop)
        reached()
        assert shop.value("SELECT oml.cancel(%s)", [job])
        eventually(lambda: "was interrupted" in worker.log(), seconds=10)
        eventually(lambda: not shop("SELECT FROM pg_locks WHERE NOT granted"), seconds=10)
    assert (status(shop, job), shop.objects()) == ("cancelled", ["customers"])
    assert ended(shop, submit(shop)) == ("succeeded", None)


@pytest.mark.slow
def test_cancel_ends_the_fits_within_two_seconds(shop, workers):
    worker = workers.start()
    job = submit(shop, algorithms=["nn"], max_trials=10_000)
    eventually(lambda: shop("SELECT FROM oml.trials"))
    fitting = [c for c in psutil.Process(worker.pid).children() if "popen_loky" in str(c.cmdline())]
    started = time.monotonic()
    shop("SELECT oml.cancel(%s)", [job])
    assert fitting
    assert survivors(fitting) == []
    assert time.monotonic() - started < 2


def test_an_open_cancel_does_not_hold_up_a_renewal(shop):
    job = submit(shop)
    shop("SELECT oml.claim_job('by hand', '1 min'); SET lock_timeout = '1s'")
    with shop.connect() as other, other.transaction(force_rollback=True):
        other.execute("SELECT oml.cancel(%s)", [job])
        shop("SELECT oml.renew_job(%s, 1, '1 day')", [job])
    shop("SELECT oml.renew_job(%s, 1, '1 hour')", [job])
    assert shop.value("SELECT lease_ends_at > now() + '59 min' FROM oml.jobs")


@pytest.mark.slow
def test_sigterm_gives_the_job_back_and_leaves_nothing(shop, workers, tmp_path):
    worker = workers.start()
    with stopped_at(shop, "searching") as reached:
        job = submit(shop)
        reached()
        children = psutil.Process(worker.pid).children(recursive=True)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(20) == 0
    assert survivors(children) == []
    assert list(tmp_path.glob("oml_pg-*")) == []
    assert shop("SELECT status, interruptions FROM oml.jobs") == [("queued", 0)]
    assert shop("SELECT FROM oml.workers") == []
    assert workers.start("--drain").wait(60) == 0
    assert status(shop, job) == "succeeded"


@pytest.mark.slow
def test_a_worker_stops_when_the_catalog_is_upgraded_under_it(shop, workers):
    worker = workers.start()
    shop("UPDATE oml.alembic_version SET version_num = '9999'")
    assert worker.wait(20) == 1
    assert "Install a newer oml_pg" in worker.log()


@pytest.mark.slow
def test_a_role_cannot_touch_another_s_jobs_or_borrow_its_worker(shop, workers):
    job = submit(shop)
    shop("GRANT CREATE ON SCHEMA public TO bob")
    with shop.connect("bob") as bob:
        for statement, refusal in [
            (f"SELECT oml.cancel({job})", "no job"),
            (f"CALL oml.wait({job})", "no job"),
            ("SELECT oml.submit('his', 'customers', 'churned')", "may read no column"),
            (
                "INSERT INTO oml.jobs (owner, kind, schema_name, model, source, options, status)"
                """ VALUES ('"Ann"', 'train', 'public', 'his', '', '{}', 'queued')""",
                "row-level security",
            ),
        ]:
            with pytest.raises(psycopg.Error, match=refusal):
                bob.execute(statement)
        assert bob.execute("SELECT FROM oml.claim_job('x', '1 min')").rowcount == 0
        assert bob.execute("UPDATE oml.jobs SET status = 'cancelled'").rowcount == 0
        # Past the checks, straight into the queue.
        (his,) = bob.execute(
            "SELECT oml.queue_job('train', 'public', 'his', oml.reads_of('customers'),"
            """ '{"target": "churned"}', NULL)"""
        ).fetchone()
        assert workers.start("--drain").wait(60) == 0
        outcome = "SELECT status, error FROM oml.jobs WHERE id = %s"
        assert bob.execute(outcome, [his]).fetchone() == ("queued", None)
        assert workers.start("--drain", dsn=shop.dsn("bob")).wait(60) == 0
        assert "may read no column" in bob.execute(outcome, [his]).fetchone()[1]
        assert bob.execute("SELECT FROM oml.job_messages").rowcount == 0
    assert status(shop, job) == "succeeded"


@pytest.mark.slow
def test_row_security_on_the_source_is_honoured_and_odd_names_stay_names(shop, workers):
    odd = """x"; DROP TABLE customers; --'%s"""
    table = psycopg.sql.Identifier(odd).as_string()
    shop(
        f"""CREATE TABLE {table} AS TABLE customers; ALTER TABLE {table} RENAME churned TO {table};
        ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY few ON {table} USING (id <= 700);
        GRANT SELECT ON {table} TO bob; GRANT CREATE ON SCHEMA public TO bob"""
    )
    workers.start(dsn=shop.dsn("bob"))
    oml.connect(shop.dsn("bob"))
    with shop.connect("bob") as bob:
        bob.execute("CALL oml.train(%s, %s, %s, options => %s)", [odd, table, odd, QUICK_JSON])
        (job,) = bob.execute(
            "SELECT oml.submit_apply(%s, %s, %s)", [odd, table, f'"a{table[1:]}']
        ).fetchone()
    oml.Job(job).wait()
    assert oml.load(odd).rows["labelled"] == len(oml.sync(table=f"a{odd}")) == 700
    assert shop.value("SELECT count(*) FROM customers") == 1200
