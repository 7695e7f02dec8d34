"""Worker processes, and ways to catch them at a chosen moment."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from tables import QUICK

OML_PG = Path(sys.executable).with_name("oml-pg")
QUICK_JSON = json.dumps(QUICK)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def survivors(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while (alive := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


class Workers:
    """Starts workers, and kills those that are left at the end."""

    def __init__(self, db, folder):
        self.db, self.folder, self.started = db, folder, []

    def start(self, *options, dsn=None):
        log = self.folder / f"worker-{len(self.started)}.log"
        with log.open("w") as file:
            worker = subprocess.Popen(
                [OML_PG, "worker", "--dsn", dsn or self.db.dsn(), "--parallel", "1", *options],
                env={**self.db.environment(), "TMPDIR": str(self.folder)},
                stderr=file,
            )
        self.started.append(worker)
        worker.log = log.read_text
        eventually(lambda: "takes the jobs" in worker.log() or worker.poll() is not None)
        assert "takes the jobs" in worker.log()
        return worker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.started:
            worker.kill()
            worker.wait()
            print(worker.log()[-3000:])


def submit(db, model="churn", source="customers", **options):
    return db.value(
        "SELECT oml.submit(%s, %s, target => 'churned', options => %s)",
        [model, source, json.dumps(QUICK | options)],
    )


def status(db, job):
    return db.value("SELECT status FROM oml.jobs WHERE id = %s", [job])


def ended(db, job):
    eventually(lambda: status(db, job) not in ("queued", "running"), 120)
    return db("SELECT status, error FROM oml.jobs WHERE id = %s", [job])[0]


# Each makes a job pass through oml_test.gate() at one moment.
_TRIGGER = "CREATE TRIGGER gate {} EXECUTE FUNCTION oml_test.gate_trigger()"
PHASES = {
    "profiling": (
        "ALTER TABLE customers ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        " CREATE POLICY gate ON customers USING (id <> 600 OR oml_test.gate())"
    ),
    "reading": (
        "ALTER TABLE customers ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        " CREATE POLICY gate ON customers"
        " USING (id <> 600 OR current_query() !~* '^fetch' OR oml_test.gate())"
    ),
    "searching": _TRIGGER.format("AFTER INSERT ON oml.trials"),
    "saving": _TRIGGER.format("AFTER INSERT ON oml.model_blobs"),
    "deploying": _TRIGGER.format("AFTER INSERT ON oml.deployments"),
    "finishing": _TRIGGER.format(
        "AFTER UPDATE ON oml.jobs FOR EACH ROW WHEN (NEW.status = 'succeeded')"
    ),
}


@contextmanager
def stopped_at(db, phase):
    """Inside, a job that reaches the phase waits there. Gives a function that awaits that."""
    db(
        """CREATE SCHEMA oml_test;
        CREATE FUNCTION oml_test.gate() RETURNS boolean LANGUAGE sql
            AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL' SET lock_timeout = 0;
        CREATE FUNCTION oml_test.gate_trigger() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM oml_test.gate(); RETURN NULL; END';"""
        + PHASES[phase]
    )
    with db.connect() as keeper:
        keeper.execute("SELECT pg_advisory_lock(1)")
        waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        yield lambda count=1: eventually(lambda: len(db(waiting)) >= count)
