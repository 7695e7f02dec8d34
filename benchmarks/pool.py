"""Trials a second with two pool workers against one.

    python benchmarks/pool.py [fixed] [train] [--shrink 20]

`fixed` gives warm workers the same list of trials. `train` gives `oml.train` the same budget. There
the search sizes its trials by the workers that it has, so the seconds of fitting are compared too.
"""

import time
from itertools import cycle, islice

from common import make_table, parse_arguments, scratch_server

import oml_pg as oml
from oml_pg.algorithms.base import Limits
from oml_pg.options import TrainOptions
from oml_pg.training.run import training_run

N_ROWS, N_COLUMNS = 10_000, 22
N_TRIALS = 48
BUDGET = 12
# No deadline, so that a trial is the same work however long it waits.
LIMITS = Limits(microseconds=1000, effort=0.5)


def fit_all(context, candidates):
    started = time.perf_counter()
    fits = [context.submit(one, 0, N_ROWS, LIMITS, may_kill=False) for one in candidates]
    effort = sum(fit.result().effort for fit in fits)
    return time.perf_counter() - started, effort


def fixed_list(frame):
    rates, efforts = [], set()
    for parallel in (1, 2):
        options = TrainOptions.parse({"target": "y", "case_id": "id", "parallel": parallel})
        with training_run(frame, options, lambda line: None) as training:
            context = training.context
            candidates = [
                context.new_trial(
                    algorithm, algorithm.portfolio(context.dataset.shape)[0]
                ).candidate
                for algorithm in context.algorithms
            ]
            fit_all(context, [one for one in candidates for _ in range(parallel)])
            seconds, effort = fit_all(context, list(islice(cycle(candidates), N_TRIALS)))
        rates.append(N_TRIALS / seconds)
        efforts.add(effort)
    assert len(efforts) == 1, "The two pools did different work."
    report("fixed list, trials a second", *rates)


def through_train(frame):
    options = {"case_id": "id", "progress": False}
    oml.train(frame, "y", parallel=2, time_budget=3, **options)  # Warms both workers.
    rates = []
    for parallel in (1, 2):
        started = time.perf_counter()
        model = oml.train(frame, "y", parallel=parallel, time_budget=BUDGET, **options)
        seconds = time.perf_counter() - started
        rates.append(
            (len(model.leaderboard) / seconds, model.leaderboard["seconds"].sum() / seconds)
        )
    trials, fitting = zip(*rates, strict=True)
    report("oml.train, trials a second", *trials)
    report("oml.train, seconds of fitting a second", *fitting)


def report(label, one, two):
    print(f"{label:40} one worker {one:6.2f}, two {two:6.2f}: {two / one:.2f}x", flush=True)


SECTIONS = {"fixed": fixed_list, "train": through_train}

if __name__ == "__main__":
    sections, shrink = parse_arguments(__doc__, SECTIONS)
    with scratch_server():
        table = make_table("made", max(200, N_ROWS // shrink), N_COLUMNS)
        for name in sections:
            SECTIONS[name](table)
