"""The SQL routines on stored models: scoring by name, drift, performance, and a deploy."""

from functools import partial

from common import make_table, median_seconds, scratch_server, sql

import oml_pg as oml

N_ROWS, N_BY_NAME = 1_000_000, 5000

with scratch_server():
    table = make_table("made", N_ROWS, 26)
    sql("ALTER TABLE made ADD PRIMARY KEY (id)")
    for _ in range(2):
        training = table[table["id"] <= 20_000]
        oml.train(training, "y", name="m", algorithms="glm_ridge", max_trials=1, deploy=True)
    for label, statement, repeats in [
        ("m_predict, one row", "SELECT m_predict(t) FROM made t WHERE id = 7", 201),
        (
            "the same without the public function",
            "SELECT oml_v2_predict(t) FROM made t WHERE id = 7",
            201,
        ),
        (
            f"oml.predict, {N_BY_NAME:,} rows",
            f"SELECT count(oml.predict('m', t)) FROM made t WHERE id <= {N_BY_NAME}",
            3,
        ),
        ("oml.drift, sampled", "SELECT * FROM oml.drift('m', 'made')", 3),
        ("oml.drift, all rows", "SELECT * FROM oml.drift('m', 'made', NULL)", 1),
        ("oml.apply", "CALL oml.apply('m', 'made', 'scores', replace => true)", 1),
        ("oml.performance", "SELECT * FROM oml.performance('m', 'scores', 'made')", 1),
        ("oml.deploy", "CALL oml.deploy('m', 1)", 11),
    ]:
        seconds = median_seconds(partial(sql, statement), repeats)
        print(f"{label:28}{seconds * 1e3:10.2f} ms", flush=True)
