"""One contract for the local pool and for Dask."""

import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
from dask_cluster import running_cluster
from threadpoolctl import threadpool_info
from workers import eventually, survivors

from oml_pg.algorithms.base import Limits
from oml_pg.errors import DataError, OptionError, OverrunError, WorkerError
from oml_pg.executor import LocalPool, open_cluster


@pytest.fixture(scope="module", params=["local", pytest.param("dask", marks=pytest.mark.slow)])
def open_pool(request, tmp_path_factory):
    is_local = request.param == "local"
    with nullcontext() if is_local else running_cluster(tmp_path_factory.mktemp("dask")) as dask:
        yield lambda: LocalPool(2) if is_local else open_cluster(dask.client, None)


@pytest.fixture(scope="module")
def pool(open_pool):
    with open_pool() as pool:
        yield pool


def sleeper(note):
    """A task that tells its process id, and then never ends."""

    def sleep():
        Path(f"{note}.draft").write_text(str(os.getpid()))
        Path(f"{note}.draft").rename(note)
        time.sleep(600)

    return sleep


def process_in(note):
    eventually(note.exists)
    return psutil.Process(int(note.read_text()))


def test_results_and_errors_come_back(pool):
    def refuse():
        raise DataError("No rows.")

    failing = pool.submit(refuse)
    futures = [pool.submit(lambda n: np.arange(n).sum(), n) for n in range(6)]
    assert [future.result() for future in futures] == [0, 0, 1, 3, 6, 10]
    with pytest.raises(DataError, match="No rows"):
        failing.result()
    assert pool.n_workers == 2


def test_tasks_have_one_thread(pool):
    def count_threads():
        np.ones((2, 2)) @ np.ones(2)
        return {library["num_threads"] for library in threadpool_info()}

    assert pool.submit(count_threads).result() == {1}


def test_tasks_read_the_folder_as_it_is_now(pool):
    path = pool.folder / "file"
    for content in (b"", b"first", b"other", os.urandom(17 << 20)):
        path.write_bytes(content)
        futures = [
            pool.submit(lambda files: files["one"].read_bytes(), {"one": path}) for _ in "ab"
        ]
        assert all(future.result() == content for future in futures)


def test_a_deadline_among_the_arguments_is_on_the_task_s_clock(pool):
    for seconds, is_overdue in ((-1, True), (60, False)):
        limits = Limits(1, 1, time.monotonic() + seconds)
        futures = [pool.submit(Limits.is_overdue, limits) for _ in "ab"]
        assert [future.result() for future in futures] == [is_overdue] * 2


@pytest.mark.slow
def test_an_overrun_is_killed_and_spares_the_others(pool, tmp_path):
    late = pool.submit(sleeper(tmp_path / "pid"), deadline=time.monotonic() + 2)
    other = pool.submit(lambda: time.sleep(2.3) or "done", deadline=time.monotonic() + 60)
    process = process_in(tmp_path / "pid")
    with pytest.raises(OverrunError):
        late.result()
    assert not survivors([process])
    assert other.result() == "done"


def test_a_task_that_dies_fails_alone(pool):
    dying, others = pool.submit(os._exit, 1), [pool.submit(abs, -n) for n in range(4)]
    with pytest.raises(WorkerError, match="died"):
        dying.result()
    assert [future.result() for future in others] == [0, 1, 2, 3]


def test_an_interruption_stops_the_tasks_and_deletes_the_folder(open_pool, tmp_path):
    with pytest.raises(KeyboardInterrupt), open_pool() as pool:
        pool.submit(sleeper(tmp_path / "pid"))
        process = process_in(tmp_path / "pid")
        raise KeyboardInterrupt
    assert not survivors([process])
    assert not pool.folder.exists()


@pytest.mark.parametrize("executor", [4, "", ["tcp://127.0.0.1:1"], "nonsense://127.0.0.1:1"])
def test_what_is_no_executor_is_refused(executor):
    with pytest.raises(OptionError, match="address"), open_cluster(executor, None):
        pass


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(OptionError, match=r"oml-pg\[dask\]"):
        open_cluster("tcp://127.0.0.1:1", None)
