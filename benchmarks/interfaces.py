"""Times calls through Python, SQL and the command line, with a worker for those that need one."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from common import median_seconds, sql

import oml_pg as oml

OML_PG = Path(sys.executable).with_name("oml-pg")


def command(dsn, *words):
    """Words are split at spaces, but for those in a list."""
    given = [one for word in words for one in (word.split() if isinstance(word, str) else word)]
    return lambda: subprocess.run([OML_PG, *given, "--dsn", dsn], check=True, capture_output=True)


def statement(text):
    return lambda: sql(text)


@contextmanager
def _worker(dsn):
    worker = subprocess.Popen([OML_PG, "worker", "--dsn", dsn], stderr=subprocess.DEVNULL)
    try:
        while oml.workers().empty:
            if worker.poll() is not None:
                sys.exit("The worker did not start.")
            time.sleep(0.1)
        yield
    finally:
        worker.terminate()
        worker.wait()


def time_each(dsn, sizes, timings):
    """`timings(size)` gives (feature, interface, action), each after those that it needs."""
    results = []
    with _worker(dsn):
        for size in sizes:
            for feature, interface, action in timings(size):
                results.append((feature, interface, size, median_seconds(action, repeats=1)))
                print("{:30}{:9}{:7}{:7.2f} s".format(*results[-1]), flush=True)
    table = pd.DataFrame(results, columns=["feature", "interface", "size", "seconds"])
    print(table.pivot_table("seconds", ["feature", "interface"], "size", sort=False).round(2))
