"""Time and memory of whole training runs, each in a new process, up to 10,000,000 rows."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from common import make_table, scratch_server, sql

RUN = """
import json, sys, time
import oml_pg as oml
oml.connect()
frame = oml.sync(table=sys.argv[1])
started = time.perf_counter()
model = oml.train(frame, target="y", **json.loads(sys.argv[2]))
assert model.deployed
print(json.dumps([time.perf_counter() - started, model.rows["fitted"], model.metrics["roc_auc"]]))
"""
CASES = {
    (1_000, 20): [{}],
    (10_000, 20): [{}, {"time_budget": 10}],
    (1_000_000, 28): [{"time_budget": 10}, {"time_budget": 30}],
    (10_000_000, 28): [{"time_budget": 10}, {"time_budget": 60, "case_id": "id"}, {}],
}


def resident_bytes(process):
    """Summed over the process and its workers, so that shared pages count more than once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def measure(dsn, options):
    command = [sys.executable, "-c", RUN, "made", json.dumps(options)]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env={**os.environ, "OML_PG_DSN": dsn}, stdout=subprocess.PIPE)
    while process.poll() is None:
        peak = max(peak, resident_bytes(process))
        time.sleep(0.1)
    in_call, n_fitted, auc = json.loads(process.stdout.read())
    return (
        f"process {time.perf_counter() - started:6.1f} s, call {in_call:6.1f} s, "
        f"peak {peak / 1e9:.2f} GB, fitted {n_fitted:,} rows, AUC {auc:.4f}"
    )


with scratch_server() as dsn:
    for (n_rows, n_columns), runs in CASES.items():
        make_table("made", n_rows, n_columns)
        for options in runs:
            print(f"{n_rows:>10,} x {n_columns} {options!s:40} {measure(dsn, options)}", flush=True)
        sql("DROP TABLE made")
