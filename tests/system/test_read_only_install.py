"""An install that its user cannot write to, and no home folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from tables import customers

ROOT = Path(__file__).parents[2]
SCRIPT = """
import os, oml_pg as oml
assert os.geteuid() and not os.access(os.path.dirname(oml.__file__), os.W_OK)
oml.connect()
frame = oml.create("customers.csv", "customers")
model = oml.train(frame, "churned", algorithms="gbm", max_trials=1, parallel=1)
model.report(os.environ["TMPDIR"] + "/report.html")
print(len(model.apply(frame, "scores")))
"""
EVALUATE = "from oml_pg.model.trees import load_evaluator; load_evaluator()"

pytestmark = pytest.mark.slow


@pytest.fixture
def installed(db, public_tmp):
    """Gives a function that runs code as the server's account, and that account's TMPDIR."""
    folder, scratch = (Path(tempfile.mkdtemp(dir=public_tmp)) for _ in range(2))
    for part in ("oml_pg", "sql", "migrations"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    customers().drop(columns=["tier", "spend"]).to_csv(folder / "customers.csv", index=False)
    subprocess.run(["chmod", "-R", "a=rX", folder], check=True)
    scratch.chmod(0o1777)
    account = db.cluster.data.stat()
    # Root's own Python may be out of that account's reach.
    system = f"/usr/bin/python{sysconfig.get_python_version()}"
    python = system if os.geteuid() == 0 and Path(system).exists() else sys.executable

    def run(code, home):
        env = {"OML_PG_DSN": db.dsn(), "HOME": str(home), "TMPDIR": str(scratch)}
        env["PYTHONPATH"] = os.pathsep.join([str(folder), sysconfig.get_path("purelib")])
        options = {"cwd": folder, "env": env, "user": account.st_uid, "group": account.st_gid}
        done = subprocess.run([python, "-c", code], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    yield run, scratch
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def test_it_loads_trains_reports_and_scores(installed):
    run, scratch = installed
    assert run(SCRIPT, home="/nonexistent") == "1200\n"
    assert "<svg" in (scratch / "report.html").read_text()
    (cache,) = [path for path in scratch.iterdir() if path.is_dir()]
    assert cache.stat().st_mode & 0o777 == 0o700
    assert len(list(cache.rglob("*.nbi"))) == 2


def test_it_keeps_no_cache_where_others_may_write(installed, db):
    run, scratch = installed
    planted = scratch / f"oml_pg_numba-{db.cluster.data.stat().st_uid}"
    planted.mkdir()
    planted.chmod(0o777)
    run(EVALUATE, home=scratch)
    assert list(scratch.rglob("*")) == [planted]
