"""Rebuilds `oml_pg/search/meta_model.json` from the public tables that may teach the product."""

import json
import math
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import scratch_server
from public_tables import tasks, with_noise
from sklearn.linear_model import RidgeCV

import oml_pg as oml
from oml_pg.algorithms.registry import ALGORITHMS, ORACLE_ALGORITHMS
from oml_pg.errors import SearchError
from oml_pg.options import TrainOptions
from oml_pg.sampling.validation import Validation
from oml_pg.search import meta
from oml_pg.search.feature_selection import RANKINGS, SubsetSearch
from oml_pg.search.proposals import tune
from oml_pg.training.feature_selection import columns_of
from oml_pg.training.run import training_run

N_TABLES, MAX_ROWS, TRIALS_A_PARAMETER, MAX_TRIALS = 48, 3000, 2, 9
FAR_BEHIND = 0.25  # A loss this much above the best has the full regret of 1.


@contextmanager
def opened(frame, target, task, algorithms=ORACLE_ALGORITHMS):
    given = {"target": target, "task": task, "case_id": "case_id", "algorithms": algorithms}
    given["metric"] = "neg_log_loss" if task == "classification" else "r2"
    options = TrainOptions.parse(given)
    with training_run(
        oml.push(frame), options, lambda line: None, Validation(n_folds=3)
    ) as training:
        yield training


def regrets(losses):
    best = min(losses.values())
    return {
        name: min(1, math.log(loss / best) / math.log1p(FAR_BEHIND))
        for name, loss in losses.items()
    }


def study_algorithms(training):
    losses = {}
    for algorithm in training.context.algorithms:
        n_trials = min(MAX_TRIALS, 1 + TRIALS_A_PARAMETER * len(algorithm.space))
        with suppress(SearchError):  # Such as poisson on a negative target.
            context = replace(training.context, max_trials=n_trials)
            losses[algorithm.name] = tune(context, algorithm).best_loss
    return regrets(losses)


def study_reduction(training, algorithm):
    """Every ranking at every size: each ranking's regret, and the size that is chosen."""
    columns = columns_of(training.prepared)
    reduction = SubsetSearch(training.context, algorithm, columns)
    rankings = dict(zip(RANKINGS, reduction.rank(RANKINGS), strict=True))
    sizes = sorted({min(size, len(columns.features)) for size in (2, 4, 7, 12, 20, 35)})
    reduction.try_subsets([ranking[:size] for ranking in rankings.values() for size in sizes])
    losses = {frozenset(subset): trial.loss for trial, subset in reduction.subsets.items()}
    mean_losses = {
        name: np.mean([losses[frozenset(ranking[:size])] for size in sizes])
        for name, ranking in rankings.items()
    }
    return regrets(mean_losses), {"log_size": math.log(len(reduction.subsets[reduction.choose()]))}


def fit(lessons):
    """One ridge regression for each outcome, with its penalty chosen by leaving one out."""
    known, outcomes = (pd.DataFrame(side) for side in zip(*lessons, strict=True))
    scales = {name: [values.mean(), values.std()] for name, values in known.items()}
    x = np.array([meta.standardize(row, scales) for _, row in known.iterrows()])
    weights = {}
    for name, y in outcomes.items():
        ridge = RidgeCV(np.geomspace(5, 5000, 20)).fit(x[y.notna()], y.dropna())
        weights[name] = [ridge.intercept_, *ridge.coef_]
    return {
        part: {name: [round(float(number), 5) for number in row] for name, row in rows.items()}
        for part, rows in (("scales", scales), ("weights", weights))
    }


def main():
    lessons, taught_by = {"algorithms": [], "rankings": [], "subset": []}, []
    for number, (name, frame, target, task) in enumerate(tasks(True, N_TABLES, MAX_ROWS, 8)):
        with opened(frame, target, task, [*ALGORITHMS]) as training:
            found = study_algorithms(training)
            lessons["algorithms"].append((training.prepared.meta_features.values, found))
        # Few public tables are wide, so some are widened.
        with opened(with_noise(frame, (0, 20, 120)[number % 3]), target, task) as training:
            algorithm = ALGORITHMS[("gbm", "glm_ridge")[number // 2 % 2]]
            for part, outcome in zip(
                ("rankings", "subset"), study_reduction(training, algorithm), strict=True
            ):
                lessons[part].append((training.prepared.meta_features.values, outcome))
        taught_by.append(name)
        print(f"{name:40}{task:16}{target:24}best: {min(found, key=found.get)}", flush=True)
    model = {part: fit(rows) for part, rows in lessons.items()} | {"tables": taught_by}
    Path(meta.__file__).with_name("meta_model.json").write_text(json.dumps(model) + "\n")


if __name__ == "__main__":
    with scratch_server():
        main()
