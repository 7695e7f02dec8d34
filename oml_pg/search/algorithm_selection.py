"""Ranks algorithms by cheap runs of their strongest known settings, on growing samples."""

from dataclasses import replace

from oml_pg.algorithms.base import Algorithm
from oml_pg.search.context import SearchContext
from oml_pg.search.runner import Runner
from oml_pg.search.trial import Trial, merit

_FIRST_SAMPLE = 2500
_GROWTH = 4
_SPARE_PLACES = 2
_SETTINGS_TRIED = 3


def rank_algorithms(context: SearchContext, k: int, reserve: float = 0.0) -> list[Trial]:
    """The best trial of each of the leading algorithms, best first.

    The sample grows until the top `k` stay the same, or the budget is down to `reserve`.
    """
    algorithms, ranking = list(context.algorithms), list[Trial]()
    most_rows = min(context.screening_rows, context.fold_rows)
    n_rows = _FIRST_SAMPLE if context.max_rows is None else most_rows
    while True:
        n_rows = most_rows if 2 * n_rows > most_rows else n_rows
        runner = Runner(replace(context, max_rows=n_rows), lambda: reserve)
        leaders = _leaders(runner.run_all(_portfolio_trials(context, algorithms)))
        if not ranking:
            runner.require_success()
        elif len(leaders) < min(k, len(ranking)):
            return ranking
        is_settled = [t.algorithm for t in leaders[:k]] == [t.algorithm for t in ranking[:k]]
        ranking, algorithms = leaders, [trial.algorithm for trial in leaders[: k + _SPARE_PLACES]]
        price = _GROWTH * sum(t.price for t in runner.finished if t.algorithm in algorithms)
        if is_settled or n_rows == most_rows or price > context.budget.left() - reserve:
            return ranking
        n_rows *= _GROWTH


def _portfolio_trials(context: SearchContext, algorithms: list[Algorithm]) -> list[Trial]:
    """Each algorithm's first settings, then each one's second, and so on."""
    portfolios = [algorithm.portfolio(context.dataset.shape) for algorithm in algorithms]
    return [
        context.new_trial(algorithm, portfolio[place])
        for place in range(_SETTINGS_TRIED)
        for algorithm, portfolio in zip(algorithms, portfolios, strict=True)
        if place < len(portfolio)
    ]


def _leaders(trials: list[Trial]) -> list[Trial]:
    best: dict[str, Trial] = {}
    for trial in sorted(trials, key=lambda trial: (-merit(trial), trial.loss)):
        best.setdefault(trial.algorithm.name, trial)
    return list(best.values())
