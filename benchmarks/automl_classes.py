"""The AutoML classes, on tables that have taught the product nothing.

python benchmarks/automl_classes.py [selection] [reduction] [tuning] [published]
"""

import math
import statistics
import sys
import time
from dataclasses import replace
from itertools import combinations, cycle
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
from common import make_table, scratch_server
from meta_model import opened
from public_tables import tasks, with_noise
from sklearn.datasets import load_breast_cancer, load_wine

import oml_pg as oml
from oml_pg import automl
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.search.proposals import tune
from oml_pg.search.runner import Runner
from oml_pg.search.trial import merit
from oml_pg.search.tuning import GradientTuner, draw, new_study

METRICS = {"classification": "neg_log_loss", "regression": "r2"}
TRIALS_A_PARAMETER = 8


def timed(action, *arguments, **keywords):
    started = time.perf_counter()
    return action(*arguments, **keywords), time.perf_counter() - started


def tuned_losses(frame, target, task):
    with opened(frame, target, task) as training:
        return {
            algorithm.name: tune(
                replace(training.context, max_trials=1 + TRIALS_A_PARAMETER * len(algorithm.space)),
                algorithm,
            ).best_loss
            for algorithm in training.context.algorithms
        }


def selection():
    """Is the best tuned algorithm among the first three, and how far behind is their best?"""
    lines, truths = [], []
    for name, frame, target, task in tasks(False, 20, 2000, 40):
        losses, all_seconds = timed(tuned_losses, frame, target, task)
        selector, table = automl.AlgorithmSelection(task, METRICS[task]), oml.push(frame)
        confirmed, seconds = timed(selector.select, table, target, "case_id", cv=3)
        unconfirmed = selector.select(table, target, "case_id", confirm=False)
        truths.append(excess := pd.Series(losses) / min(losses.values()) - 1)
        lines.append(
            {
                "select": excess[[one for one, _ in confirmed]].min(),
                "confirm=False": excess[[one for one, _ in unconfirmed]].min(),
                "seconds": seconds,
                "all_seconds": all_seconds,
            }
        )
        print(f"{name:32}best {excess.idxmin():13}top {[one for one, _ in confirmed]}", flush=True)
    found, truths = pd.DataFrame(lines), pd.DataFrame(truths)
    fixed = min(combinations(truths, 3), key=lambda three: truths[list(three)].min(axis=1).mean())
    found[f"fixed {fixed}, in hindsight"] = truths[list(fixed)].min(axis=1)
    for name, excess in found.drop(columns=["seconds", "all_seconds"]).items():
        print(
            f"{name}: has the best on {(excess == 0).mean():.0%}, mean regret {excess.mean():.2%}"
        )
    print(f"time: {found['seconds'].sum():.0f} s against {found['all_seconds'].sum():.0f} s")


def reduction():
    """100 columns of noise are added. The score is taken on rows that `reduce` never saw."""
    changes, dropped = [], []
    for name, frame, target, task in tasks(False, 12, 6000, 40):
        train, test = oml.push(with_noise(frame, 100)).split((0.7, 0.3), hash_cols="case_id")
        kept, seconds = timed(automl.FeatureSelection(task).reduce, "gbm", train, target, "case_id")

        def score(columns, train=train, test=test, target=target, task=task):
            model = oml.gbm(task).fit(
                train[[*columns, "case_id"]], train[target], case_id="case_id"
            )
            return model.score(test, test[target])

        reduced, clean = score(kept), score(frame.columns.drop([target, "case_id"]))
        noisy = score(train.drop([target, "case_id"]).columns)
        changes.append({"all columns": reduced / noisy - 1, "no noise added": reduced / clean - 1})
        dropped.append(100 - sum(column.startswith("noise_") for column in kept))
        print(
            f"{name:28}{len(frame):5} rows: dropped {dropped[-1]}, kept {len(kept):2},"
            f" {seconds:4.1f} s;"
            f" reduced {reduced:.3f}, all columns {noisy:.3f}, no noise added {clean:.3f}",
            flush=True,
        )
    print(f"dropped at least {min(dropped)} of 100")
    for label, change in pd.DataFrame(changes).items():
        print(
            f"against {label}: median {change.median():+.2%}, worst {change.min():+.2%},"
            f" loses under 1% on {(change > -0.01).sum()} of {len(change)}"
        )


class OptunaTuner:
    def __init__(self, space, portfolio, sampler):
        self.space, self.study = space, new_study(sampler)
        for settings in portfolio:
            self.study.enqueue_trial(dict(settings))

    def ask(self):
        trial = self.study.ask()
        return SimpleNamespace(settings=draw(self.space, trial), trial=trial)

    def tell(self, proposal, score):
        self.study.tell(proposal.trial, score)


def scores_of(context, algorithm, tuner, goal=math.inf, n_trials=100):
    """Each trial's score, until one reaches the goal."""
    asked, scores = {}, []

    def propose():
        if len(asked) >= n_trials or max(scores, default=-math.inf) >= goal:
            return None
        if (proposal := tuner.ask()) is None:
            return None
        asked[trial := context.new_trial(algorithm, proposal.settings)] = proposal
        return trial

    for trial in Runner(context).run(propose, is_owed=lambda: True):
        tuner.tell(asked[trial], merit(trial))
        scores.append(merit(trial))
        trial.results = {}
    return scores


def tuning():
    """How many trials it takes to reach the best of 100 random ones. Both tuners start alike."""
    needed = {"gradient": [], "TPE": []}
    names = cycle(("gbm", "svm_gaussian", "nn", "gbm", "rf"))
    for name, frame, target, task in tasks(False, 15, 1200, 40):
        algorithm = ALGORITHMS[next(names)]
        with opened(frame, target, task) as training:
            context = training.context
            space = algorithm.space_for(context.dataset.shape)
            portfolio = algorithm.portfolio(context.dataset.shape)
            goal = max(
                scores_of(
                    context, algorithm, OptunaTuner(space, [], optuna.samplers.RandomSampler(0))
                )
            )
            tuners = {
                "gradient": GradientTuner(space, portfolio, seed=1),
                "TPE": OptunaTuner(space, portfolio, optuna.samplers.TPESampler(seed=1)),
            }
            for label, tuner in tuners.items():
                scores = scores_of(context, algorithm, tuner, goal)
                needed[label].append(
                    next((n for n, s in enumerate(scores, 1) if s >= goal), math.inf)
                )
        print(f"{name:32}{algorithm.name:13}", {k: v[-1] for k, v in needed.items()}, flush=True)
    for label, counts in needed.items():
        share = np.mean(np.array(counts) <= 50)
        print(f"{label}: median {statistics.median(counts)} trials, within 50 on {share:.0%}")


def published():
    """The figures that Oracle's notebooks show."""
    wine, cancer = load_wine(as_frame=True).frame, load_breast_cancer(as_frame=True).frame
    cases = [
        ("wine", wine, "target", "classification", 0.983),
        ("breast cancer", cancer, "target", "classification", 0.975),
        ("wine, proline", wine, "proline", "regression", 0.72),
    ]
    for name, frame, target, task, theirs in cases:
        table = oml.push(frame)
        ours = [
            automl.AlgorithmSelection(task, seed=n).select(table, target)[0][1] for n in range(10)
        ]
        print(f"{name}: {np.mean(ours):.4f} ± {np.std(ours, ddof=1):.4f}, Oracle {theirs}")
    table = make_table("made", 14_000, 31)
    (_, name), seconds = timed(automl.ModelSelection().select, table, "y", "id", k=1, cv=2)
    print(f"ModelSelection, k=1, cv=2, 14,000 x 30: {name} in {seconds:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (published, selection, reduction, tuning)}
    with scratch_server():
        for part in sys.argv[1:] or parts:
            print(f"\n{part}")
            parts[part]()
