"""Fits one peer on one table. It imports nothing of ours, so that it runs in any environment.

python peer.py flaml|autogluon FOLDER TARGET TASK SECONDS
"""

import math
import sys
import time
from pathlib import Path

import pandas as pd

OUT_OF_TIME = ("TimeLimitExceeded", "InsufficientTime")


def flaml(train, test, target, task, seconds, folder):
    # FLAML runs as `flaml[automl]` installs it. It would also pick up AutoGluon's CatBoost.
    sys.modules["catboost"] = None
    from flaml import AutoML

    metric = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}[task]
    started, automl = time.perf_counter(), AutoML()
    automl.fit(
        train.drop(columns=target),
        train[target],
        task=task if task == "regression" else "classification",
        metric=metric,
        time_budget=seconds,
        seed=0,
        verbose=0,
    )
    used = time.perf_counter() - started
    fitted = [name for name, loss in automl.best_loss_per_estimator.items() if loss < math.inf]
    print("FLAML fitted", *fitted, file=sys.stderr)
    if task == "regression":
        return used, pd.DataFrame({"prediction": automl.predict(test)})
    return used, pd.DataFrame(automl.predict_proba(test), columns=automl.classes_)


def autogluon(train, test, target, task, seconds, folder, metric=None):
    from autogluon.tabular import TabularPredictor

    metric = metric or {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}[task]
    started = time.perf_counter()
    predictor = TabularPredictor(target, task, metric, path=str(folder / "models"), verbosity=0)
    predictor.fit(train, time_limit=seconds)
    used = time.perf_counter() - started
    # AutoGluon skips a model that fails, which would flatter us. Its own `raise_on_model_failure`
    # also raises for one that runs out of time.
    for failure in predictor.model_failures().itertuples():
        if failure.exc_type not in OUT_OF_TIME:
            sys.exit(
                f"{failure.exc_traceback}\nAutoGluon's {failure.model} failed. Run: make peers"
            )
    print("AutoGluon fitted", *predictor.model_names(), file=sys.stderr)
    if task == "regression":
        return used, pd.DataFrame({"prediction": predictor.predict(test)})
    return used, predictor.predict_proba(test)


if __name__ == "__main__":
    peer, folder, target, task, seconds = sys.argv[1:]
    folder = Path(folder)
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    fit = {"flaml": flaml, "autogluon": autogluon}[peer]
    used, outputs = fit(train, test.drop(columns=target), target, task, float(seconds), folder)
    outputs.to_csv(folder / "outputs.csv", index=False)
    print(used)
