"""A database of its own for each test."""

import os
import uuid

import psycopg

import oml_pg as oml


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
