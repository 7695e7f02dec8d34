"""Times each feature through each interface, and each algorithm, on three tables.

python benchmarks/breadth.py [features] [algorithms] [small] [large] [wide] [--shrink 100]
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from common import (
    make_table,
    microseconds_in_sql,
    parse_arguments,
    scratch_server,
    sql,
)
from interfaces import command, statement, time_each

import oml_pg as oml
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.errors import SearchError

SIZES = {"small": (1000, 22), "large": (1_000_000, 22), "wide": (5000, 1000)}
BUDGET = 10
ALGORITHM_BUDGET = 5
N_IN_SQL = 1000


def timings(frames, dsn, folder, name):
    frame, run = frames[name], partial(command, dsn)
    options = {"name": name, "case_id": "id", "time_budget": BUDGET}
    train = f"train, {BUDGET} s budget"
    yield train, "Python", lambda: oml.train(frame, "y", progress=False, **options)
    yield train, "SQL", statement(f"CALL oml.train('by_sql', '{name}', 'y', 'id', {BUDGET})")
    yield train, "command", run(f"train by_command {name} --target y --time-budget {BUDGET}")

    # One model for all sizes' scoring, so that the figures do not depend on what a search found.
    space = {"gbm": {"num_trees": 100, "num_leaves": 31}}
    model = oml.train(frame, "y", space=space, max_trials=1, deploy=True, progress=False, **options)
    yield "apply", "Python", lambda: model.apply(frame, f"{name}_1")
    yield "apply", "SQL", statement(f"CALL oml.apply('{name}', '{name}', '{name}_2')")
    yield "apply", "command", run(f"apply {name} {name} {name}_3")
    yield "evaluate", "Python", lambda: model.evaluate(frame).metrics
    yield "drift", "Python", lambda: model.drift(frame)
    for feature in ("evaluate", "drift"):
        yield feature, "SQL", statement(f"SELECT * FROM oml.{feature}('{name}', '{name}')")
        yield feature, "command", run(f"{feature} {name} {name}")
    yield "explain 20 rows", "Python", lambda: model.explain(frame[frame["id"] <= 20]).pull()
    yield (
        "explain 20 rows",
        "SQL",
        statement(f"SELECT {name}_explain(t) FROM {name} t WHERE id <= 20"),
    )
    yield "describe", "Python", frame.describe
    yield "split and count", "Python", lambda: [len(part) for part in frame.split()]
    yield "pull", "Python", frame.pull
    rows = frame.pull()
    yield "create", "Python", lambda: oml.create(rows, f"{name}_4")
    rows.head(200_000).to_csv(folder / "rows.csv", index=False)
    yield (
        "load CSV, up to 200,000 rows",
        "command",
        run(f"load {folder}/rows.csv --table {name}_5"),
    )
    sql("CALL oml.drop_model('by_sql')")
    sql("CALL oml.drop_model('by_command')")


def time_algorithm(algorithm, size, frame):
    """Its first settings. Under the budget, a slow algorithm shows as fewer rows fitted."""
    task = "classification" if algorithm.does_classification else "regression"
    options = {"task": task, "case_id": "id", "max_trials": 1, "time_budget": ALGORITHM_BUDGET}
    started = time.perf_counter()
    model = oml.train(frame, "y", algorithms=algorithm.name, progress=False, **options)
    measured = {
        "train s": round(time.perf_counter() - started, 2),
        "trial s": round(model.leaderboard["seconds"].sum().item(), 2),
        "rows fitted": model.rows["fitted"],
        "SQL µs": round(microseconds_in_sql(model, size, min(N_IN_SQL, len(frame)), 1), 1),
    }
    oml.drop(model=model.name)
    return measured


def time_algorithms(frames):
    results = {}
    for size, frame in frames.items():
        for name, algorithm in ALGORITHMS.items():
            try:
                results[name, size] = outcome = time_algorithm(algorithm, size, frame)
            except SearchError as error:  # Too slow or too costly here, which is a result too.
                results[name, size], outcome = {}, error
            print(f"{name:17}{size:7}{outcome}", flush=True)
    table = pd.DataFrame(results.values(), pd.MultiIndex.from_tuples(results))
    print(table.unstack(sort=False).to_string(na_rep="failed"))


def main():
    parts = ("features", "algorithms")
    named, shrink = parse_arguments(__doc__, [*parts, *SIZES])

    def chosen(names):
        return [name for name in names if name in named] or names

    with scratch_server() as dsn:
        frames = {
            size: make_table(size, max(200, SIZES[size][0] // shrink), SIZES[size][1])
            for size in chosen(SIZES)
        }
        if "features" in chosen(parts):
            with tempfile.TemporaryDirectory() as folder:
                time_each(dsn, frames, partial(timings, frames, dsn, Path(folder)))
        if "algorithms" in chosen(parts):
            time_algorithms(frames)


if __name__ == "__main__":
    main()
