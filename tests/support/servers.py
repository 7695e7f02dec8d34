"""A server of the newest PostgreSQL, beside the one that the other tests use."""

import os
import shutil
import subprocess

import psycopg
import pytest

from oml_pg.db.local import LocalCluster


@pytest.fixture(scope="session")
def newest_cluster(public_tmp):
    """OML_PG_NEWEST_BIN may name the programs of PostgreSQL 18, which saves installing them."""
    if not (programs := os.environ.get("OML_PG_NEWEST_BIN")):
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba")
        prefix = public_tmp / "postgresql-18"
        if not prefix.exists():
            command = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge"]
            subprocess.run([*command, "postgresql=18"], check=True, capture_output=True)
        programs = str(prefix / "bin")
    cluster = LocalCluster(public_tmp / "newest")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OML_PG_BIN", programs)
        assert cluster.programs
    with cluster.running():
        with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
            assert admin.info.server_version // 10_000 == 18
            admin.execute('CREATE ROLE "Ann" LOGIN; CREATE ROLE bob LOGIN')
        yield cluster
