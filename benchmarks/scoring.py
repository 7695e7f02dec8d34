"""Scoring time a row for each algorithm: estimated, in SQL on one core, and through `apply`."""

from functools import partial

from common import make_table, median_seconds, microseconds_in_sql, scratch_server, sql

import oml_pg as oml
from oml_pg.algorithms.registry import ALGORITHMS

N_IN_SQL, N_IN_BULK = 5000, 1_000_000

with scratch_server():
    make_table("made", N_IN_BULK, 26)
    sql("ALTER TABLE made ADD PRIMARY KEY (id)")
    table = oml.sync(table="made")
    print("algorithm     estimate      in SQL     one row   apply, 1M rows")
    for name in [name for name in ALGORITHMS if ALGORITHMS[name].does_classification]:
        training = table[table["id"] <= 20_000]
        model = oml.train(training, "y", name=name, algorithms=name, max_trials=1)
        batch = microseconds_in_sql(model, "made", N_IN_SQL)
        one = median_seconds(partial(sql, f"SELECT {name}_predict(t) FROM made t WHERE id = 7"), 51)
        bulk = median_seconds(partial(model.apply, table, f"{name}_scores", replace=True))
        print(
            f"{name:12}{model.predict_ms * 1e3:7.0f} µs {batch:8.0f} µs"
            f" {one * 1e3:8.2f} ms {bulk:10.2f} s",
            flush=True,
        )
