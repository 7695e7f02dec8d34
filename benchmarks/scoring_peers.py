"""Scoring beside its peers, with the same boosted trees on every side.

    python benchmarks/scoring_peers.py [arrays] [apply] [key] [sql] [scaling] [--shrink 10]

Without a name, all but `scaling` run. Each side's answers are checked against the others'.
"""

import argparse
import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import lightgbm
import numpy as np
import pandas as pd
import psutil
import psycopg
import sqlalchemy
from common import make_table, median_seconds, scratch_server, sql
from inline_case import inline_case

import oml_pg as oml
from oml_pg.db.local import LocalCluster
from oml_pg.model.graph import evaluate

SIZES = [(100, 31), (500, 63)]
FEATURES = [f"x{n}" for n in range(24)]
READ = f"SELECT id, {', '.join(FEATURES)} FROM large"


def keyed_table(name, n_rows):
    make_table(name, n_rows // arguments.shrink, 2 + len(FEATURES))
    sql(f"ALTER TABLE {name} SET LOGGED, ADD PRIMARY KEY (id)")
    sql(f"VACUUM ANALYZE {name}")
    os.sync()


def fitted_models():
    frame = make_table("training", 30_000, 2 + len(FEATURES))
    rows = frame.pull()
    for n_trees, n_leaves in SIZES:
        fitted = lightgbm.LGBMClassifier(n_estimators=n_trees, num_leaves=n_leaves, verbose=-1)
        fitted.fit(rows[FEATURES], rows["y"])
        yield oml.register(fitted, frame, f"trees{n_trees}", target="y"), fitted.booster_


def report(model, peer, ours, theirs, unit="s", bound=""):
    print(
        f"{model.name:9} {peer:34} ours {ours:8.3f} {unit:2}  peer {bound}{theirs:8.3f} {unit:2}"
        f"  {bound}{theirs / ours:.2f}x",
        flush=True,
    )


def agree(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def compare_arrays():
    x = np.random.default_rng(0).random((100_000 // arguments.shrink, len(FEATURES)))
    for model, booster in models:
        graph = model._scorer.predictor.graph
        agree(evaluate(graph, x)[:, 0], booster.predict(x))
        ours = median_seconds(partial(evaluate, graph, x))
        for peer, n_threads in [("one thread", 1), ("all threads", 0)]:
            theirs = median_seconds(partial(booster.predict, x, num_threads=n_threads))
            report(model, f"predict, {peer}", 1e6 * ours / len(x), 1e6 * theirs / len(x), "µs")


def results(ids, chances):
    classes = (chances > 0.5).astype(np.int32)
    probability = np.where(classes, chances, 1 - chances)
    return {"id": ids, "prediction": classes, "probability": probability}


def through_adbc(booster):
    import pyarrow
    from adbc_driver_postgresql import dbapi

    uri = f"postgresql://?{urlencode(psycopg.conninfo.conninfo_to_dict(dsn))}"
    with dbapi.connect(uri) as connection, connection.cursor() as cursor:
        cursor.execute(READ)
        rows = cursor.fetch_arrow_table()
        chances = booster.predict(np.vstack([rows[name].to_numpy() for name in FEATURES]).T)
        cursor.adbc_ingest("theirs", pyarrow.table(results(rows["id"], chances)))
        connection.commit()


def through_pandas(booster):
    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn))
    rows = pd.read_sql(READ, engine)
    scored = pd.DataFrame(results(rows["id"], booster.predict(rows[FEATURES])))
    scored.to_sql("theirs", engine, index=False)
    engine.dispose()


def seconds_to_fill(table, action, repeats):
    def once():
        sql(f"DROP TABLE IF EXISTS {table}")
        return median_seconds(action, 1)

    return np.median([once() for _ in range(repeats)])


def compare_apply():
    for model, booster in models:
        apply = partial(model.apply, oml.sync(table="large"), "ours")
        print(f"{model.name:9} first apply: {seconds_to_fill('ours', apply, 1):.2f} s")
        ours = seconds_to_fill("ours", apply, 3)
        for peer, way in [("ADBC", through_adbc), ("read_sql, to_sql", through_pandas)]:
            theirs = seconds_to_fill("theirs", partial(way, booster), 1)
            [(n_equal, n_rows)] = sql(
                "SELECT count(*) FILTER (WHERE o.prediction = t.prediction"
                " AND abs(o.confidence - t.probability) < 1e-9), (SELECT count(*) FROM large)"
                " FROM ours o JOIN theirs t USING (id)"
            )
            assert n_equal == n_rows
            report(model, f"apply beside {peer}", ours, theirs)


def ours_in_sql(model):
    return f"{model.name}_probability(t, '1')"


def pgbench_ms(expression):
    """The median latency, which leaves out the first call on the connection."""
    with tempfile.TemporaryDirectory() as folder:
        script = (
            f"\\set id random(1, {300_000 // arguments.shrink})\n"
            f"SELECT {expression} FROM medium t WHERE id = :id;\n"
        )
        command = [LocalCluster().programs / "pgbench", "-n", "-T3", "-l", "-f-", dsn]
        subprocess.run(command, input=script.encode(), cwd=folder, check=True, capture_output=True)
        (log,) = Path(folder).iterdir()
        return np.median(np.loadtxt(log, usecols=2, ndmin=1)) / 1000


def compare_key():
    for model, booster in models:
        both = ours_in_sql(model), inline_case(booster)
        with psycopg.connect(dsn, options="-c jit=off") as connection:
            rows = connection.execute(f"SELECT {', '.join(both)} FROM medium t WHERE id <= 200")
            agree(*np.transpose(rows.fetchall()))
        report(model, "one row by key", *map(pgbench_ms, both), "ms")


def time_in_sql(expression, jit, patience=None):
    """Seconds and the sum of all scores, on a new connection. Nothing if it takes too long."""
    with psycopg.connect(dsn, autocommit=True) as connection, ThreadPoolExecutor() as thread:
        connection.execute(f"SET jit = {jit}")
        started = time.perf_counter()
        query = thread.submit(connection.execute, f"SELECT sum({expression}) FROM medium t")
        try:
            total = query.result(patience).fetchone()[0]
        except TimeoutError:
            # LLVM heeds no cancel request. The server, which is this script's own, restarts.
            psutil.Process(connection.info.backend_pid).kill()
            return None
        return time.perf_counter() - started, total


def compare_sql():
    ours = [min(time_in_sql(ours_in_sql(model), "on") for _ in range(2)) for model, _ in models]
    for jit in ("off", "on"):
        for (model, booster), (seconds, total) in zip(models, ours, strict=True):
            peer = f"inline CASE, JIT {jit}"
            repeats = 2 if jit == "off" and seconds < 5 else 1
            patience = arguments.patience if jit == "on" else None
            runs = [time_in_sql(inline_case(booster), jit, patience) for _ in range(repeats)]
            if None in runs:
                report(model, peer, seconds, patience, bound=">")
                return
            agree(total, runs[0][1])
            report(model, peer, seconds, min(runs)[0])


def peak_gigabytes(action):
    """Of this process and its workers, without the server, which is no child of it."""
    me, sizes, done = psutil.Process(), [], threading.Event()

    def watch():
        while not done.wait(0.05):
            sizes.append(sum(one.memory_info().rss for one in [me, *me.children(recursive=True)]))

    with ThreadPoolExecutor() as thread:
        watching = thread.submit(watch)
        try:
            result = action()
        finally:
            done.set()
        watching.result()
    return result, max(sizes) / 1e9


def compare_scaling():
    keyed_table("huge", 10_000_000)
    for model, _ in models:
        timings = []
        for table in ("large", "huge"):
            apply = partial(model.apply, oml.sync(table=table), "ours")
            timings.append(peak_gigabytes(partial(seconds_to_fill, "ours", apply, 3)))
            assert sql("SELECT count(*) FROM ours") == sql(f"SELECT count(*) FROM {table}")
        (few, _), (many, peak) = timings
        print(f"{model.name:9} ten times the rows: {few:.2f} s to {many:.2f} s,", end=" ")
        print(f"{many / few:.1f}x the time, {peak:.2f} GB", flush=True)


# `scaling` comes before the peers take memory, and `sql` last, since it may restart the server.
SECTIONS = {
    "scaling": compare_scaling,
    "arrays": compare_arrays,
    "apply": compare_apply,
    "key": compare_key,
    "sql": compare_sql,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--shrink", type=int, default=1, help="divide all numbers of rows by this")
    parser.add_argument("--patience", type=float, default=60, help="seconds for the peer under JIT")
    arguments = parser.parse_args()
    chosen = set(arguments.sections) or set(SECTIONS) - {"scaling"}
    if unknown := chosen - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    with scratch_server() as dsn:
        models = list(fitted_models())
        if chosen & {"apply", "scaling"}:
            keyed_table("large", 1_000_000)
        if chosen & {"key", "sql"}:
            keyed_table("medium", 300_000)
        for name, section in SECTIONS.items():
            if name in chosen:
                section()
