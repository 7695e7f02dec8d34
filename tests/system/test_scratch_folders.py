"""Rows on disk after every process of a run was killed at once."""

import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest
from scripts import start_script
from workers import Workers, survivors

from oml_pg.executor import LocalPool
from oml_pg.executor.scratch import HostFolder, sweep, temporary_folder

HOLDER = """
from pathlib import Path
import sys, tempfile
from oml_pg.files.engine import open_engine
from oml_pg.executor.scratch import HostFolder
host = HostFolder(Path(tempfile.gettempdir()), "run")
with open_engine() as engine:
    for folder in (host.path, engine.folder):
        (folder / "spill").mkdir(exist_ok=True)
        (folder / "spill/rows").write_text("secret")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path


def test_the_next_run_sweeps_a_dead_runs_folders_and_no_live_ones(scratch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as other:
        other.stdout.readline()
        with LocalPool(1):
            assert len(list(scratch.glob("*/spill/rows"))) == 2
        other.kill()
    assert len(list(scratch.glob("*/spill/rows"))) == 2
    with LocalPool(1) as pool, temporary_folder("load") as beside:
        assert set(scratch.iterdir()) == {pool.folder, beside}
        assert pool.folder.stat().st_mode & 0o777 == 0o700
    assert list(scratch.iterdir()) == []


def test_the_last_worker_of_a_host_deletes_its_folder(scratch):
    first, second = HostFolder(scratch, "run"), HostFolder(scratch, "run")
    assert first.host == second.host
    first.release()
    assert second.path.exists()
    second.release()
    assert not second.path.exists()


def test_a_sweep_leaves_what_is_no_runs_folder(scratch):
    for path in ("oml_pg-notes/rows", "other/rows", "other/in-use.lock"):
        (scratch / path).parent.mkdir(exist_ok=True)
        (scratch / path).touch()
    (scratch / "oml_pg-link").symlink_to(scratch / "other")
    before = set(scratch.rglob("*"))
    sweep()
    assert set(scratch.rglob("*")) == before


@pytest.mark.slow
def test_a_worker_that_starts_sweeps_up_after_kill_9_of_a_whole_tree(db, tmp_path):
    script = start_script(db, tmp_path, "algorithms=['nn', 'rf'], max_trials=9, progress=True")
    next(line for line in script.stderr if "] trial" in line)
    family = psutil.Process(script.pid).children(recursive=True)
    os.killpg(script.pid, signal.SIGKILL)
    script.communicate()
    assert survivors(family) == []
    assert list(tmp_path.glob("oml_pg-*/*.rows"))
    with Workers(db, tmp_path) as workers:
        workers.start()
        assert list(tmp_path.glob("oml_pg-*")) == []
