"""Fits one peer on one table. It imports nothing of ours, so that it runs in any environment.

python peer.py autogluon|autogluon_best|tfidf FOLDER TARGET TASK SECONDS [TEXT_COLUMN ...]
"""

import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd

OUT_OF_TIME = ("TimeLimitExceeded", "InsufficientTime")
# One stack level, with the folds in turn: fitting them side by side needs Ray and more cores.
BEST_QUALITY = {
    "presets": "best_quality",
    "dynamic_stacking": False,
    "num_stack_levels": 1,
    "ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"},
}


def autogluon(train, test, target, task, seconds, folder, metric=None, **options):
    from autogluon.tabular import TabularPredictor

    metric = metric or {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}[task]
    started = time.perf_counter()
    predictor = TabularPredictor(target, task, metric, path=str(folder / "models"), verbosity=0)
    predictor.fit(train, time_limit=seconds, **options)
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


def tfidf(train, test, target, task, texts):
    """Words and pairs, or characters and pairs in Chinese, beside any other columns' levels.

    Three folds choose the penalty.
    """
    from sklearn.compose import ColumnTransformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    words = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]{2,}"
    terms = TfidfVectorizer(token_pattern=words, ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    columns = ColumnTransformer(
        [(name, terms, name) for name in texts], remainder=OneHotEncoder(handle_unknown="ignore")
    )
    if task == "regression":
        linear = GridSearchCV(Ridge(), {"alpha": [0.3, 1, 3, 10]}, cv=3)
    else:
        scoring = "roc_auc" if task == "binary" else "neg_log_loss"
        grid = {"C": [1, 3, 10, 30, 100]}
        linear = GridSearchCV(LogisticRegression(max_iter=1000), grid, scoring=scoring, cv=3)
    started = time.perf_counter()
    model = make_pipeline(columns, linear).fit(train.drop(columns=target).fillna(""), train[target])
    used, test = time.perf_counter() - started, test.fillna("")
    if task == "regression":
        return used, pd.DataFrame({"prediction": model.predict(test)})
    return used, pd.DataFrame(model.predict_proba(test), columns=model.classes_)


if __name__ == "__main__":
    peer, folder, target, task, seconds, *texts = sys.argv[1:]
    folder = Path(folder)
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    timed = partial(autogluon, seconds=float(seconds), folder=folder)
    fit = {
        "autogluon": timed,
        "autogluon_best": partial(timed, **BEST_QUALITY),
        "tfidf": partial(tfidf, texts=texts),
    }[peer]
    used, outputs = fit(train, test.drop(columns=target), target, task)
    outputs.to_csv(folder / "outputs.csv", index=False)
    print(used)
