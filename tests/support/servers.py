"""Servers of the newest PostgreSQL and with pgvector, beside the one that the other tests use."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import psycopg
import pytest

from oml_pg.db.local import LocalCluster


@pytest.fixture(scope="session")
def newest_cluster(public_tmp):
    """OML_PG_NEWEST_BIN may name the programs of PostgreSQL 18, which saves installing them."""
    programs = _programs("OML_PG_NEWEST_BIN", public_tmp / "postgresql-18", "postgresql=18")
    with _running(public_tmp / "newest", programs) as cluster:
        with psycopg.connect(cluster.dsn("postgres", "postgres")) as admin:
            assert admin.info.server_version // 10_000 == 18
        yield cluster


@pytest.fixture(scope="session")
def pgvector_cluster(public_tmp):
    """OML_PG_VECTOR_BIN may name the programs of a server that has pgvector."""
    programs = _programs("OML_PG_VECTOR_BIN", public_tmp / "pgvector", "postgresql", "pgvector")
    with _running(public_tmp / "with-pgvector", programs) as cluster:
        yield cluster


def _programs(variable, prefix, *packages):
    if programs := os.environ.get(variable):
        return programs
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    if not prefix.exists():
        command = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages]
        subprocess.run(command, check=True, capture_output=True)
    return str(prefix / "bin")


@contextmanager
def _running(folder, programs):
    cluster = LocalCluster(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OML_PG_BIN", programs)
        assert cluster.programs
    with cluster.running():
        with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
            admin.execute('CREATE ROLE "Ann" LOGIN; CREATE ROLE bob LOGIN')
        yield cluster
