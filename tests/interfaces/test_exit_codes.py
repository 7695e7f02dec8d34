"""What the commands tell an orchestrator."""

import json
import shlex
import signal
import sys
from unittest.mock import patch

import pytest
from manual import ROOT, examples
from tables import create_customers
from workers import Workers

import oml_pg as oml
from oml_pg.cli.commands import main

GUIDE = "docs/guides/orchestrate.md"
TRAIN = "train churn customers --target churned --algorithms glm_ridge --max-trials 1 --parallel 1"
TRAIN += " --case-id id"


@pytest.fixture
def run(db, capsys, monkeypatch):
    """Gives the object that the command printed, whose status must be that of its exit code."""
    monkeypatch.setenv("OML_PG_DSN", db.dsn())

    def run(line):
        capsys.readouterr()
        with (
            patch.object(sys, "argv", ["oml-pg", *shlex.split(line), "--json"]),
            patch.object(signal, "signal"),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        (printed,) = capsys.readouterr().out.splitlines()
        answer = json.loads(printed, parse_constant=pytest.fail)
        assert f"| {ended.value.code} | `{answer['status']}` |" in (ROOT / GUIDE).read_text()
        return answer

    return run


def test_drift_a_drop_and_errors(add, db, run, tmp_path):
    add("wide")
    create_customers(table="later", seed=1)
    db("UPDATE later SET id = -id; CREATE TABLE outcomes AS SELECT id, churned FROM later")
    assert run("apply churn later history --append --parallel 1")["n_rows"] == 1200
    judge = "performance churn history outcomes --min-drop 0.1"
    answer = run(judge)
    assert (answer["status"], answer["latest"]["n_rows"]) == ("ok", 1200)
    assert {row["metric"] for row in answer["performance"]} == set(oml.load("churn").metrics)
    db("UPDATE outcomes SET churned = 'yes' WHERE id % 2 = 0")
    assert run(judge)["status"] == "performance_drop"

    db("UPDATE later SET joined = joined + '1001 days', age = age + 20")
    answer = run("drift churn later --min-drift 0.25")
    assert answer["status"] == "drift" and "age" in answer["drifted"]
    assert "joined" not in answer["drifted"]
    assert run("drift churn later")["status"] == "ok"

    answer = run("evaluate nothing later")
    assert (answer["status"], "no model" in answer["error"]) == ("error", True)
    assert run(f"models --dsn host={tmp_path}")["status"] == "try_again"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*held back", "ignore:.*has learned from")
def test_training_and_jobs(db, run, tmp_path):
    create_customers()
    assert run(TRAIN).items() >= {"status": "ok", "version": 1, "deployed": True}.items()
    db("CREATE VIEW outcomes AS TABLE customers")
    (script,) = examples(GUIDE, "sh")
    for line in script.splitlines()[:-1]:
        assert run(line.removeprefix("oml-pg "))["status"] == "ok"
    answer = run(f"{TRAIN} --feature plan")
    assert answer["status"] == "held_back" and "clearly worse" in answer["held_back"]
    assert run(f"{TRAIN} --feature plan --no-deploy")["status"] == "ok"
    terms = "--min-drop 0.1 --scores history --labels outcomes --label-case-id id --period all"
    assert run(f"schedule churn @yearly {terms}")["next_run_at"]
    assert run("schedule-apply churn @yearly customers history --append")["next_run_at"]
    with Workers(db, tmp_path) as workers:
        workers.start()
        assert run("retrain churn --wait --feature plan")["status"] == "held_back"
        job = run("retrain churn")["job"]
        assert run(f"wait {job}").items() >= {"status": "ok", "job": job, "version": 5}.items()
        db("CREATE VIEW nobody AS TABLE customers LIMIT 0")
        answer = run("retrain churn --wait --source nobody")
        assert (answer["status"], "empty" in answer["error"]) == ("job_failed", True)
        listed = run("jobs")
    assert listed["jobs"][-1]["status"] == "failed" and len(listed["workers"]) == 1
    assert {one["kind"] for one in listed["schedules"]} == {"train", "apply"}
    assert run("unschedule-apply churn")["removed"] and run("unschedule churn")["removed"]
    assert run("rollback churn")["version"] == 1
    assert len(run("models")["models"]) == 5
    assert len(run("evaluate churn customers --by active")["segments"]) == 2
    assert run(script.splitlines()[-1].removeprefix("oml-pg "))["version"] == 6
