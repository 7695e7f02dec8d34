"""Whole processes: scripts, notebooks, the command line, signals and the private cluster."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from scripts import SCRIPT, start_script
from tables import create_customers
from workers import survivors

from oml_pg.db.local import find_programs
from oml_pg.errors import ConnectError


@pytest.mark.slow
def test_a_script_needs_no_main_guard(db, tmp_path):
    out, err = start_script(db, tmp_path, "max_trials=2").communicate(timeout=100)
    assert (out, err) == ("top of the script\nversion 1\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moment", "sent"),
    [("] trial", signal.SIGINT), ("Refitting", signal.SIGINT), ("] trial", signal.SIGKILL)],
)
def test_ctrl_c_and_kill_leave_no_process_no_file_and_no_model(db, tmp_path, moment, sent):
    script = start_script(db, tmp_path, "algorithms=['nn', 'rf'], max_trials=2, progress=True")
    next(line for line in script.stderr if moment in line)
    children = psutil.Process(script.pid).children(recursive=True)
    assert list(tmp_path.glob("oml_pg-*/*.rows"))
    # A terminal sends Ctrl-C to the whole group. A kill reaches the parent alone.
    (os.killpg if sent == signal.SIGINT else os.kill)(script.pid, sent)
    _, err = script.communicate(timeout=20)
    assert children
    assert survivors(children) == []
    assert list(tmp_path.glob("oml_pg-*")) == []
    assert db.objects() == ["customers"]
    assert db("SELECT FROM oml.models") == []
    if sent == signal.SIGINT:
        assert err.count("Traceback") == 1
        assert db.column("SELECT status FROM oml.jobs") == ["cancelled"]
    else:
        db("UPDATE oml.jobs SET lease_ends_at = now() - interval '1s'; SELECT oml.expire_leases()")
        assert db.column("SELECT status FROM oml.jobs") == ["failed"]


@pytest.mark.slow
def test_a_notebook_trains_again_after_an_interrupt(db):
    create_customers()
    kernel, client = start_new_kernel(env=db.environment())
    said = []

    def interrupt_once(message):
        said.append(message["content"].get("text", ""))
        if sum("] trial" in text for text in said) == 1 and "] trial" in said[-1]:
            kernel.interrupt_kernel()

    try:
        replies = [
            client.execute_interactive(
                SCRIPT.format(options=options),
                output_hook=interrupt_once,
                timeout=100,
                stop_on_error=False,
            )["content"]
            for options in ("time_budget=60", "max_trials=2")
        ]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
    assert (replies[0]["ename"], replies[1]["status"]) == ("KeyboardInterrupt", "ok")
    assert "version 1" in "".join(said)


def oml_pg(*arguments, env, status=0):
    command = [Path(sys.executable).with_name("oml-pg"), *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.slow
def test_the_commands(db):
    create_customers()
    env = db.environment()
    assert "CREATE TABLE oml.jobs" in oml_pg("init", "--sql", env=env)
    assert not db("SELECT FROM pg_namespace WHERE nspname = 'oml'")
    oml_pg("init", "--grant", "bob", "--dsn", db.dsn(), env=os.environ)
    assert db.value("SELECT has_table_privilege('bob', 'oml.jobs', 'INSERT')")
    assert "revision 0002" in oml_pg("upgrade", env=env)
    options = (
        "--target",
        "churned",
        "--case-id",
        "id",
        "--algorithms",
        "glm, glm_ridge",
        "--max-trials",
        "2",
    )
    assert "held-out rows" in oml_pg("train", "[b]churn", "customers", *options, env=env)
    assert "Scored 1,200 rows" in oml_pg("apply", "[b]churn", "customers", "scores", env=env)
    assert "[b]churn" in oml_pg("models", env=env)
    refusal = oml_pg("train", "m", "customers", "--target", "churn", env=env, status=1)
    assert refusal == "Error: There is no column 'churn'. Did you mean 'churned'?\n"


@pytest.mark.slow
def test_the_demo_runs_on_a_private_cluster_that_keeps_its_data(public_tmp):
    # The name is too long for a socket's path, and has a space.
    home = public_tmp / ("private " + "x" * 90)
    env = {**os.environ, "OML_PG_HOME": str(home), "PGPORT": "1"}
    shown = oml_pg("demo", env=env)
    assert "Leaderboard" in shown
    assert "oml_demo.churn_probability(c, 'true')" in shown and "of orders" in shown
    score, baseline = re.findall(r"0\.\d+", shown.split("untouched test rows: roc_auc ")[1])[:2]
    assert float(score) > max(0.88, float(baseline) + 0.04)
    assert not (home / "data/postmaster.pid").exists()
    assert (home / "data").stat().st_mode & 0o077 == 0
    assert "oml_demo" in oml_pg("models", "--local", env=env)


@pytest.mark.slow
def test_the_private_cluster_opens_no_port_and_outlives_one_of_two_users(cluster, db):
    oml_pg("models", "--local", env={**os.environ, "OML_PG_HOME": str(cluster.folder)})
    assert db.value("SHOW listen_addresses") == ""


def test_absent_programs_are_answered_with_the_command_that_installs_them(monkeypatch, tmp_path):
    monkeypatch.setenv("OML_PG_BIN", str(tmp_path))
    with pytest.raises(ConnectError, match=r"apt-get install -y postgresql|conda-forge postgresql"):
        find_programs(tmp_path, range(14, 100))


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, oml_pg; print({'numpy', 'pandas', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_public_name_loads_in_a_new_process():
    code = "import oml_pg as o; o.errors.JobError; [getattr(o, name) for name in o.__all__]"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
