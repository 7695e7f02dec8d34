"""Loads frames and files, beside pandas: its reader, then to_sql. Arguments: numbers of rows."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import sqlalchemy as sa
from common import median_seconds, scratch_server, sql

import oml_pg as oml

SIZES = [int(size) for size in sys.argv[1:]] or [1000, 20_000, 300_000]
MOST_EXCEL_ROWS = 20_000
# The kernel's own figure: getrusage would count the parent's memory too.
PEAK_MEMORY = """
import sys, oml_pg as oml
oml.connect(sys.argv[1])
oml.cursor().execute("DROP TABLE IF EXISTS peak")
oml.create(sys.argv[2], "peak")
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
"""
tables = (f"t{n}" for n in count())


def make_frame(n_rows):
    """12 columns: integers, floats, levels, distinct texts, a flag and a timestamp."""
    random = np.random.default_rng(0)
    seconds = pd.to_timedelta(random.integers(0, 10**8, n_rows), "s")
    return pd.DataFrame(
        {
            "id": np.arange(n_rows),
            **{f"n{n}": random.integers(0, 10 ** (n + 2), n_rows) for n in range(2)},
            **{f"price{n}": random.gamma(2, 50, n_rows).round(2) for n in range(3)},
            "x": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
            **{f"level{n}": random.choice(["basic", "pro", "team"], n_rows) for n in range(2)},
            "email": [f"user{n}@example.org" for n in range(n_rows)],
            "flag": random.random(n_rows) < 0.5,
            "seen": pd.Timestamp("2022-01-01") + seconds,
        }
    )


def sources(frame, folder):
    """Each form of the frame, and how pandas reads it."""
    yield "DataFrame", frame, lambda same: same
    for name in ("csv", "csv.gz"):
        frame.to_csv(folder / f"a.{name}", index=False)
        yield name, folder / f"a.{name}", partial(pd.read_csv, parse_dates=["seen"])
    duckdb.execute(f"COPY (FROM '{folder}/a.csv') TO '{folder}/a.parquet'")
    # pandas has no Parquet reader of its own, so its reading is counted as free.
    yield "parquet", folder / "a.parquet", lambda _: frame
    if len(frame) <= MOST_EXCEL_ROWS:
        frame.to_excel(folder / "a.xlsx", index=False)
        yield "xlsx", folder / "a.xlsx", pd.read_excel


def compare(n_rows, folder, engine):
    frame, repeats = make_frame(n_rows), 3 if n_rows < 100_000 else 1
    to_sql = median_seconds(lambda: frame.to_sql(next(tables), engine, index=False), repeats)
    for name, source, read in sources(frame, folder):
        reading = median_seconds(partial(read, source), repeats)
        ours = median_seconds(lambda source=source: oml.create(source, next(tables)))
        assert len(oml.create(source, next(tables))) == n_rows
        ratios = f"{to_sql / ours:8.1f}x{(reading + to_sql) / ours:12.1f}x"
        print(f"{n_rows:9,} {name:10}{ours:9.3f} s{to_sql:8.3f} s{ratios}")


def peak_memory(dsn, folder):
    for name in ("csv", "parquet"):
        for copies in (2, 8):
            path = folder / f"peak.{name}"
            duckdb.execute(
                f"COPY (SELECT a.* FROM '{folder}/a.parquet' a, range({copies})) TO '{path}'"
            )
            peak = subprocess.check_output(
                [sys.executable, "-c", PEAK_MEMORY, dsn, path], text=True
            )
            ((n_rows,),) = sql("SELECT count(*) FROM peak")
            size = path.stat().st_size >> 20
            print(f"{n_rows:9,} {name:10}{size:5} MB on disk, {peak.strip()} MB of memory at most")


with scratch_server() as dsn, tempfile.TemporaryDirectory() as scratch:
    engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn))
    print("     rows source     oml.create    to_sql    ratio  with reader")
    for n_rows in SIZES:
        compare(n_rows, Path(scratch), engine)
    peak_memory(dsn, Path(scratch))
