import os
import shutil
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

import oml_pg as oml
from oml_pg.db.local import LocalCluster

pytest_plugins = ["servers", "stored_models"]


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


class Database:
    """A new database that belongs to an ordinary role."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"test_{uuid.uuid4().hex}"
        with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
            admin.execute(f'CREATE DATABASE {self.name} OWNER "Ann"')
        self.connection = self.connect()

    def dsn(self, role="Ann"):
        return self.cluster.dsn(role, self.name)

    def connect(self, role="Ann"):
        return psycopg.connect(self.dsn(role), autocommit=True)

    def __call__(self, statement, parameters=None):
        cursor = self.connection.execute(statement, parameters)
        return None if cursor.rownumber is None else cursor.fetchall()

    def value(self, statement, parameters=None):
        return self(statement, parameters)[0][0]

    def column(self, statement, parameters=None):
        return [row[0] for row in self(statement, parameters)]

    def objects(self):
        """The names of all tables and functions in the schema public."""
        return sorted(
            self.column(
                "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
                " UNION SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
            )
        )

    def environment(self):
        return {**os.environ, "OML_PG_DSN": self.dsn()}


def connected_database(cluster):
    database = Database(cluster)
    oml.connect(database.dsn())
    yield database
    oml.disconnect()
    database.connection.close()
    # Before its files are written back: removing hundreds of databases at the end takes minutes.
    with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {database.name} WITH (FORCE)")


@pytest.fixture
def db(cluster):
    yield from connected_database(cluster)


@pytest.fixture(scope="module")
def module_db(cluster):
    """For modules whose tests share their models. Do not mix it with `db`."""
    yield from connected_database(cluster)
