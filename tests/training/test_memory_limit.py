"""A container's memory limit, from stand-ins for the files of both versions of cgroups."""

from types import SimpleNamespace

import psutil
import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.algorithms.hybrid_gbm import HYBRID_GBM
from oml_pg.dataset import Shape
from oml_pg.executor import LocalPool, memory, usable_cores
from oml_pg.scoring import bulk
from oml_pg.training.sizing import rows_within_memory, rows_within_time

MB = 2**20
V1 = "5:cpu,cpuacct:/other\n4:memory:/pod/box\n0::/"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)

    def write(files, own="0::/"):
        for name, content in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 700 * MB, "memory.high": "max"}),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 700 * MB}),
        ("0::/a:b", {"a:b/memory.max": 900 * MB, "a:b/memory.high": 700 * MB}),
        (V1, {"memory/memory.limit_in_bytes": 700 * MB}),
        (
            V1,
            {
                "memory/pod/box/memory.limit_in_bytes": 700 * MB,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/other/memory.limit_in_bytes": MB,
            },
        ),
    ],
)
def test_the_lowest_limit_above_the_process_holds(cgroups, own, files):
    assert memory.memory_limit() == psutil.virtual_memory().total
    cgroups(files, own)
    assert memory.memory_limit() == 700 * MB


def test_the_pool_shrinks_before_the_sample(cgroups):
    wanted, sizes = Shape(800_000, (0,) * 12 + (31,) * 4, 2), []
    for limit in (2048, 1200, 1024, 768, 100):
        cgroups({"memory.max": limit * MB})
        with LocalPool(8) as pool:
            sizes.append((pool.n_workers, rows_within_memory(wanted, pool) // 1000))
    assert sizes == [(2, 800), (1, 800), (1, 193), (1, 64), (1, 16)]


def test_a_long_budget_takes_the_rows_that_the_memory_allows(monkeypatch):
    def rows(gigabytes, seconds):
        monkeypatch.setattr(memory, "memory_limit", lambda: gigabytes * 1024 * MB)
        shape = Shape(rows_within_time(28, seconds), (0,) * 28, 2)
        return rows_within_memory(shape, SimpleNamespace(n_workers=2))

    assert rows(24, None) == rows(24, 32) == rows(2, 300) == 500_000 == 2 * rows(24, 16)
    assert 500_000 < rows(8, 300) < 5_000_000 < rows(24, 300) < rows(64, 300) == rows(128, 300)
    assert HYBRID_GBM.max_rows(Shape(5_000_000, (0,) * 28, 2)) > 4_000_000


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_training_and_scoring_start_fewer_workers(db, cgroups, monkeypatch):
    class Pool(LocalPool):
        def __enter__(self):
            sizes.append(self.n_workers)
            return self

    monkeypatch.setattr(bulk, "_LEAST_ROWS_FOR_A_POOL", 0)
    monkeypatch.setattr(bulk, "LocalPool", Pool)
    cgroups({"memory.max": 1200 * MB})
    frame, said, sizes = create_customers(n_rows=3000), [], []
    model = oml.train(frame, "churned", parallel=2, progress=said.append, **QUICK)
    assert "The memory limit of 1,200 MiB allows 1 of 2 worker processes." in "".join(said)
    assert len(model.apply(frame, "scores", parallel=2)) == 3000
    assert sizes == [1]


def test_a_run_says_when_the_limit_made_its_sample_smaller(db, cgroups, monkeypatch):
    monkeypatch.setattr(memory, "_LEAST_FOR_ROWS", MB)
    cgroups({"memory.max": 100 * MB})
    for n_rows, is_smaller in [(300, False), (3000, True)]:
        frame, said = create_customers(table=f"t{n_rows}", n_rows=n_rows), []
        oml.train(frame, "churned", progress=said.append, **QUICK)
        assert ("100 MiB made the sample smaller" in "".join(said)) == is_smaller
        assert (f"from {n_rows:,} rows" not in "".join(said)) == is_smaller
