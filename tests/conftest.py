import shutil
import tempfile
from pathlib import Path

import psycopg
import pytest
from databases import connected_database

from oml_pg.db.local import LocalCluster

pytest_plugins = ["servers", "related_models", "stored_models"]


@pytest.fixture(scope="session")
def public_tmp():
    """Unlike pytest's own, a folder that the server's account can enter when the tests are root."""
    folder = Path(tempfile.mkdtemp(prefix="oml_pg-test-"))
    folder.chmod(0o711)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def cluster(public_tmp):
    cluster = LocalCluster(public_tmp / "cluster")
    with cluster.running():
        with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
            admin.execute("ALTER SYSTEM SET fsync = off")
            admin.execute("SELECT pg_reload_conf()")
            # The capital letter catches code that folds a role's name.
            admin.execute('CREATE ROLE "Ann" LOGIN; CREATE ROLE bob LOGIN')
        yield cluster


@pytest.fixture
def db(cluster):
    yield from connected_database(cluster)


@pytest.fixture(scope="module")
def module_db(cluster):
    """For modules whose tests share their models. Do not mix it with `db`."""
    yield from connected_database(cluster)
