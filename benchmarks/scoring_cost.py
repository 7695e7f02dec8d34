"""A model's `predict_ms` beside the server's CPU time, by kind of column and number of classes.

python benchmarks/scoring_cost.py [CASE ...]
"""

import sys

import psutil
from common import scratch_server, sql

import oml_pg as oml
from oml_pg.db.session import current_session

N_ROWS, LEAST_SECONDS = 1000, 0.3
WORD = "'w' || floor(5000 ^ random())"
SIGN = "chr(19968 + floor(2000 ^ random())::int)"


def gathered(aggregate, count):
    return f"(SELECT {aggregate} FROM generate_series(1, {count} + 0 * id) AS n)"


def repeated(value, count):
    return ", ".join(f"{value} AS x{n}" for n in range(count))


def words(count):
    return gathered(f"string_agg({WORD} || CASE n % 9 WHEN 0 THEN '.' ELSE '' END, ' ')", count)


def document(count):
    return gathered("jsonb_object_agg('key' || n, round(random()::numeric, 3))", count)


SIGNS = gathered(f"string_agg({SIGN} || left('', n), '')", 100)
CLUSTERS = ", ".join(f"3 * random() + sin({n} * mod(id, {{0}})) AS x{n}" for n in range(1, 21))
# The columns, the algorithm and the number of classes.
CASES = {
    "numbers": (repeated("random()", 90), "dt", 2),
    "categories": (repeated("'level ' || floor(20 * random())", 60), "dt", 2),
    "timestamps": (repeated("timestamp '2020-01-01' + random() * interval '900 d'", 12), "dt", 2),
    "written": (repeated("'$' || round(900 * random()::numeric, 2)", 12), "dt", 2),
    "jsonb": (f"{document(100)} AS x", "dt", 2),
    "json": (f"{document(100)}::json AS x", "dt", 2),
    "tags": (f"{gathered(f'array_agg({WORD} || left(chr(32), n - n))', 20)} AS x", "dt", 2),
    "vector": (f"{gathered('array_agg(random() + n)', 300)} AS x", "dt", 2),
    "short_words": (f"{words(15)} AS x", "dt", 2),
    "long_words": (f"{words(500)} AS x", "dt", 2),
    "unspaced": (f"{SIGNS} AS x", "dt", 2),
    "short_tfidf": (f"{words(15)} AS x", "tfidf", 2),
    "long_tfidf": (f"{words(500)} AS x", "tfidf", 2),
    "unspaced_tfidf": (f"{SIGNS} AS x", "tfidf", 2),
    "classes_tfidf": (f"{words(100)} AS x", "tfidf", 30),
    **{
        f"{n_classes}_classes_{name}": (CLUSTERS.format(n_classes), name, n_classes)
        for n_classes in (2, 10, 200)
        for name in ("glm_ridge", "gbm", "spline_nn", "extra_trees", "kernel_ridge", "blend")
    },
}


def cpu_microseconds(name):
    scored = f"SELECT {name}_predict(t) AS p FROM made t"
    with current_session().transaction() as connection:
        connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")
        backend = psutil.Process(connection.execute("SELECT pg_backend_pid()").fetchone()[0])
        connection.execute(f"{scored} LIMIT 10")
        before, n_rows = sum(backend.cpu_times()[:2]), 0
        while (used := sum(backend.cpu_times()[:2]) - before) < LEAST_SECONDS:
            connection.execute(f"SELECT count(p) FROM ({scored} LIMIT {N_ROWS}) AS scored")
            n_rows += N_ROWS
    return used / n_rows * 1e6


if __name__ == "__main__":
    with scratch_server():
        print(f"{'':26}  estimate      used  ratio")
        for case in sys.argv[1:] or CASES:
            columns, algorithm, n_classes = CASES[case]
            sql("DROP TABLE IF EXISTS made")
            sql(
                f"CREATE TABLE made AS SELECT {columns}, 'class ' || mod(id, {n_classes}) AS y"
                f" FROM generate_series(1, {max(N_ROWS, 25 * n_classes)}) AS id"
            )
            plain = {"time_column": False, "group_column": False, "parallel": 1, "progress": False}
            search = {"algorithms": algorithm, "max_trials": 1}
            search = {"max_trials": 4} if algorithm == "blend" else search
            table = oml.sync(table="made")
            model = oml.train(table, "y", name="m", **search, **plain)
            estimate, used = 1000 * model.predict_ms, cpu_microseconds("m")
            print(f"{case:26}{estimate:7.0f} µs{used:7.0f} µs{used / estimate:7.2f}", flush=True)
            oml.drop(model="m")
