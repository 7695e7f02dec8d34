"""Installed copies and other PostgreSQL versions."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

IN_PARALLEL = ("--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile")

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_the_wheel_and_a_git_install_run_the_demo(tmp_path, public_tmp):
    venv.create(tmp_path / "venv", with_pip=True)
    pip, oml_pg = (tmp_path / "venv/bin" / name for name in ("pip", "oml-pg"))
    run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    for number, source in enumerate([*tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"]):
        run(pip, "install", source)
        env = {
            **os.environ,
            "OML_PG_HOME": str(public_tmp / f"installed-{number}"),
            "PYTHONPATH": "",
        }
        assert "p_churn" in run(oml_pg, "demo", cwd=tmp_path, env=env)
        run(pip, "uninstall", "--yes", "oml-pg")
    assert number == 1


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
@pytest.mark.parametrize("major", [14, 18])
def test_the_suite_passes_on_the_oldest_and_newest_server(public_tmp, major):
    prefix = public_tmp / f"postgresql-{major}"
    run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", f"postgresql={major}")
    env = {**os.environ, "OML_PG_BIN": str(prefix / "bin")}
    run(sys.executable, "-m", "pytest", "-q", "--tb=short", *IN_PARALLEL, cwd=ROOT, env=env)
