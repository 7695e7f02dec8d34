"""5,000,000 rows whose loss still falls with their number, beside LightGBM on all of them.

python benchmarks/many_rows.py [--shrink 100]
"""

import time

import lightgbm
import numpy as np
import pandas as pd
from common import parse_arguments, scratch_server, sql
from sklearn.metrics import roc_auc_score

import oml_pg as oml

N_ROWS, N_TESTED, N_COLUMNS, SECONDS = 5_000_000, 200_000, 20, 300


def draw(n_rows, seed):
    """Forty interactions of three columns each, which trees find only in many rows."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    x = random.normal(size=(n_rows, N_COLUMNS)).astype(np.float32)
    logit = np.zeros(n_rows)
    for _ in range(40):
        a, b, c = x[:, fixed.choice(N_COLUMNS, 3, replace=False)].T
        logit += (
            fixed.normal()
            * np.sin(2 * a + fixed.normal())
            * (b > fixed.normal())
            * np.tanh(c + 0.5)
        )
    rows = pd.DataFrame(x, columns=[f"x{n}" for n in range(N_COLUMNS)])
    return rows.assign(y=(logit > random.logistic(size=n_rows)).astype(int))


def theirs(train, test, seconds):
    """A fiftieth of the rows choose the number of rounds. Reading the table is not counted."""
    ends_at, n_valid = time.monotonic() + seconds, len(train) // 50
    x, y = train.drop(columns="y"), train["y"]
    parameters = {"objective": "binary", "num_leaves": 255, "learning_rate": 0.1, "verbosity": -1}
    booster = lightgbm.Booster(parameters, data := lightgbm.Dataset(x[n_valid:], y[n_valid:]))
    booster.add_valid(lightgbm.Dataset(x[:n_valid], y[:n_valid], reference=data), "valid")
    losses = []
    while not losses or (time.monotonic() < ends_at and len(losses) - np.argmin(losses) < 50):
        booster.update()
        losses.append(booster.eval_valid()[0][2])
    return booster.predict(test.drop(columns="y"), num_iteration=1 + int(np.argmin(losses)))


def main():
    _, shrink = parse_arguments(__doc__, ())
    train, test, seconds = draw(N_ROWS // shrink, 1), draw(N_TESTED // shrink, 2), SECONDS / shrink
    with scratch_server():
        stored = oml.create(train.assign(id=range(len(train))), "train")
        oml.create(test.assign(id=range(len(test))), "test")
        sql("VACUUM ANALYZE train")
        plain = {"case_id": "id", "time_column": False, "group_column": False}
        started = time.monotonic()
        model = oml.train(stored, "y", name="many", time_budget=seconds, **plain)
        used = time.monotonic() - started
        chances = sql("SELECT many_probability(t, '1') FROM test t ORDER BY id")
    ours = 1 - roc_auc_score(test["y"], np.ravel(chances))
    rows = f"{model.rows['sampled']:,} rows sampled and {model.rows['fitted']:,} fitted"
    print(f"oml_pg: {ours:.5f} in {used:.0f} s, {rows}, {model.pipeline}", flush=True)
    peer = 1 - roc_auc_score(test["y"], theirs(train, test, seconds))
    print(f"LightGBM: {peer:.5f}\nRatio of the losses: {ours / peer:.3f}")


if __name__ == "__main__":
    main()
