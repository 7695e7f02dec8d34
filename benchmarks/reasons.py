"""What a row's reasons cost in SQL, and what measuring importance adds to saving a version."""

import numpy as np
from common import median_seconds, scratch_server, sql

import oml_pg as oml
from oml_pg.explain.importance import measured

# Under 500 rows no column is dropped by feature selection, which is the worst case.
CASES = [(5000, 20, 200), (450, 200, 10), (450, 1500, 10)]


def report(n_rows, n_columns, n_explained, algorithm):
    name = f"{algorithm}_{n_columns}"
    model = oml.train(oml.sync(table="made"), "y", name=name, algorithms=algorithm, max_trials=1)
    query = f"SELECT count({name}_explain(m)) FROM made m WHERE id <= {n_explained}"
    explaining = median_seconds(lambda: sql(query)) / n_explained
    predictor = model._scorer.predictor
    x = np.random.default_rng(0).random((n_rows, len(predictor.features)))
    measuring = median_seconds(lambda: measured(predictor, x))
    print(
        f"{algorithm:10} {len(model.features):>5} columns: {explaining * 1000:7.1f} ms a row;"
        f" importance {measuring:.2f} s, led by {', '.join(model.importance['variable'][:3])}",
        flush=True,
    )


with scratch_server():
    for n_rows, n_columns, n_explained in CASES:
        # float4, because 1,500 float8 columns do not fit a page.
        columns = ", ".join(f"random()::float4 AS x{n}" for n in range(n_columns))
        sql("SELECT setseed(0)")
        sql(
            "CREATE TABLE made AS SELECT *, (x0 + x1 - x2 + random() / 2 > 0.75)::int AS y"
            f" FROM (SELECT id, {columns} FROM generate_series(1, {n_rows}) id) AS made"
        )
        sql("ALTER TABLE made ADD PRIMARY KEY (id)")
        sql("ANALYZE made")
        for algorithm in ("glm_ridge", "gbm", "rf"):
            report(n_rows, n_columns, n_explained, algorithm)
        sql("DROP TABLE made")
