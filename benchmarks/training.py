"""Time and memory of whole training runs, each in a new process, up to 10,000,000 rows.

python benchmarks/training.py [cold] [scaling] [others] [--shrink 1000]
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from common import make_table, median_seconds, parse_arguments, scratch_server, sql

RUN = """
import json, sys, time
import oml_pg as oml
oml.connect()
frame = oml.sync(table=sys.argv[1])
started = time.perf_counter()
model = oml.train(frame, **{"target": "y"} | json.loads(sys.argv[2]))
assert model.deployed
print(json.dumps([time.perf_counter() - started, model.rows["fitted"], model.metrics["roc_auc"]]))
"""
SECTIONS = {
    "cold": {(1_000, 20): [{}] * 3},
    "scaling": {
        (n_rows, 28): [{"time_budget": 10}, {"time_budget": 30}] for n_rows in (10**6, 10**7)
    },
    "others": {
        (10_000, 20): [{}, {"time_budget": 10}],
        (10_000_000, 28): [{"time_budget": 60, "case_id": "id"}, {}],
    },
}


def resident_bytes(process):
    """Summed over the process and its workers, so that shared pages count more than once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
    return total


def measure(dsn, options, table="made"):
    command = [sys.executable, "-c", RUN, table, json.dumps(options)]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env={**os.environ, "OML_PG_DSN": dsn}, stdout=subprocess.PIPE)
    while process.poll() is None:
        peak = max(peak, resident_bytes(process))
        time.sleep(0.1)
    if process.returncode:
        sys.exit("The training run failed.")
    in_call, n_fitted, auc = json.loads(process.stdout.read())
    budget = options.get("time_budget")
    of_budget = f"{in_call / budget:.2f} of the budget, " if budget else ""
    return (
        f"process {time.perf_counter() - started:6.1f} s, call {in_call:6.1f} s, "
        f"{of_budget}peak {peak / 1e9:.2f} GB, fitted {n_fitted:,} rows, AUC {auc:.4f}"
    )


def main():
    sections, shrink = parse_arguments(__doc__, SECTIONS)
    cases = {}
    for section in sections:
        for shape, runs in SECTIONS[section].items():
            cases.setdefault(shape, []).extend(runs)
    if "cold" in sections:
        command = [sys.executable, "-c", "import oml_pg"]
        seconds = median_seconds(lambda: subprocess.run(command, check=True))
        print(f"import oml_pg, with Python's own start: {seconds:.2f} s")
    with scratch_server() as dsn:
        for (n_rows, n_columns), runs in sorted(cases.items()):
            n_rows = max(200, n_rows // shrink)
            make_table("made", n_rows, n_columns)
            for options in runs:
                label = f"{n_rows:>10,} x {n_columns} {options!s:40}"
                print(label, measure(dsn, options), flush=True)
            sql("DROP TABLE made")


if __name__ == "__main__":
    main()
