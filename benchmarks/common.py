"""What the benchmarks share: a server of their own, made-up tables and a stopwatch."""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import oml_pg as oml
from oml_pg.db.local import LocalCluster
from oml_pg.db.session import current_session


@contextmanager
def scratch_server():
    """Connects to a new cluster with PostgreSQL's default settings, and gives its DSN."""
    with tempfile.TemporaryDirectory(prefix="oml_pg-bench-") as folder:
        Path(folder).chmod(0o711)
        with LocalCluster(Path(folder) / "cluster").running() as dsn:
            oml.connect(dsn)
            print(sql("SELECT version()")[0][0].split(" on ")[0])
            try:
                yield dsn
            finally:
                oml.disconnect()


def sql(statement):
    return current_session().query(statement)


def make_table(name, n_rows, n_columns):
    """`id`, random float8 columns, and `y`, which depends on the first five and on chance."""
    sql("SELECT setseed(0)")
    columns = ", ".join(f"random() AS x{n}" for n in range(n_columns - 2))
    sql(
        f"CREATE UNLOGGED TABLE {name} AS SELECT *,"
        " (sin(6 * x0 * x1) + 2 * abs(x2 - x3) - x4 + random() > 1)::int AS y"
        f" FROM (SELECT id, {columns} FROM generate_series(1, {n_rows}) id) AS made"
    )
    sql(f"VACUUM ANALYZE {name}")
    os.sync()  # Or writing the table back would disturb the first timings.
    return oml.sync(table=name)


def median_seconds(action, repeats=3):
    def once():
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def microseconds_in_sql(model, table, n_rows, repeats=3):
    """A row's cost on one core, in a query over the table's first rows."""
    scored = f"SELECT {model.name}_predict(t) AS p FROM {table} t LIMIT {n_rows}"
    with current_session().transaction() as connection:
        connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")
        # A connection's first call loads the model.
        connection.execute(f"SELECT {model.name}_predict(t) FROM {table} t LIMIT 1")
        query = partial(connection.execute, f"SELECT count(p) FROM ({scored}) AS scored")
        return median_seconds(query, repeats) / n_rows * 1e6


def parse_arguments(description, sections):
    """The names of some sections, by default all, and --shrink."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows by this, to try it")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(sections):
        parser.error(f"there is no section {', '.join(unknown)}")
    return given.sections or list(sections), given.shrink
