"""Tries every method on rolling backtests, blends them, scores the blend, and fits it anew."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from oml_pg.algorithms.base import Limits
from oml_pg.algorithms.gbm import require_lightgbm
from oml_pg.dataset import Floats, Integers
from oml_pg.forecasting.backtests import Cuts
from oml_pg.forecasting.blending import choose_weights
from oml_pg.forecasting.forecaster import (
    GLOBAL,
    Forecaster,
    Forecasts,
    Method,
    blended,
    predictions,
)
from oml_pg.forecasting.intervals import Widths, error_units
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.learners import Examples, draw_examples, fit_learner, rows_for
from oml_pg.forecasting.panel import Panel, mean_of, ratio
from oml_pg.forecasting.scores import POWERS, Window
from oml_pg.metrics.table import Loss
from oml_pg.model.trees import load_evaluator

_PORTFOLIO = [
    *(("gbm", "ratio"), ("nn", "season"), ("gbm", "season")),
    *(("nn", "ratio"), ("nn", "level"), ("gbm", "log")),
]
_MOST_BACKTESTED = 40_000
"""Forecasts of each window that chooses."""
_MANY_SERIES = 100
_MOST_FITS = 3
"""At once: each holds its own copy of the rows."""
# In seconds on one core.
_TRIAL_EFFORT, _REFIT_EFFORT, _LEAST_EFFORT, _MOST_EFFORT = 3.0, 8.0, 0.8, 60.0
_FORECAST_EFFORT, _SERIES_EFFORT, _SAVING = 2e-5, 3e-4, 0.7


@dataclass(frozen=True)
class Tried:
    number: int
    method: Method
    error: float
    seconds: float
    n_rows: int | None


@dataclass(frozen=True)
class Request:
    layout: Layout
    metric: str = "mase"
    algorithms: Sequence[str] | None = None
    ets_settings: dict[str, str] = field(default_factory=dict)
    deadline: float | None = None
    n_threads: int = 1
    later_passes: int = 0
    """How many more times than once the caller then forecasts all series."""
    seed: int = 0
    on_trial: Callable[[Tried], None] = lambda _: None


@dataclass(frozen=True)
class Found:
    final: Forecaster
    before_refit: Forecaster
    trials: list[int]
    """The numbers of its methods."""
    window: Window | None
    """The last one, which took part in no choice."""
    scored: Forecasts | None
    """What `before_refit` forecast there."""


@dataclass(frozen=True)
class _Limits(Limits):
    stopping: threading.Event = field(default_factory=threading.Event)

    def is_overdue(self, share_done: float = 0.0) -> bool:
        return self.stopping.is_set() or super().is_overdue(share_done)


def search(panel: Panel, request: Request) -> Found:
    request = replace(request, n_threads=min(request.n_threads, _MOST_FITS))
    with _threads(request.n_threads) as (pool, stopping):
        return _Search(panel, request, pool, stopping).run()


@contextmanager
def _threads(count: int) -> Iterator[tuple[ThreadPoolExecutor, threading.Event]]:
    """Threads, because the fits share the panel and their libraries release the interpreter."""
    pool, stopping = ThreadPoolExecutor(count), threading.Event()
    with threadpool_limits(1):
        try:
            yield pool, stopping
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)


class _Search:
    def __init__(
        self, panel: Panel, request: Request, pool: ThreadPoolExecutor, stopping: threading.Event
    ) -> None:
        self.panel, self.request, self.layout = panel, request, request.layout
        self.pool, self.stopping, self.cuts = pool, stopping, Cuts.of(panel)
        by_series = self.layout.horizon * _FORECAST_EFFORT + _SERIES_EFFORT
        self.pass_seconds = (
            len(panel) * by_series / (request.n_threads if panel.chunks()[1:] else 1)
        )

    def run(self) -> Found:
        layout, panel, cuts = self.layout, self.panel, self.cuts
        windows = self._windows()
        tried, made = self._try_all(windows)
        weights = choose_weights(made, windows, self.request.metric, len(tried))
        chosen = np.flatnonzero(weights).tolist()
        methods, shares = tuple(tried[n] for n in chosen), tuple(weights[chosen].tolist())
        errors = [
            _errors(window, np.tensordot(weights, own, 1))
            for window, own in zip(windows, made, strict=True)
        ]
        earlier = Forecaster(
            layout, methods, shares, self._widths(errors), self._time(cuts.learning)
        )
        window = scored = None
        if cuts.scoring is not None:
            window, started = Window.at(panel, cuts.scoring, layout), time.monotonic()
            values = blended(methods, shares, window.past, layout, self.request.n_threads)
            scored = Forecasts.around(values, window.past, layout.season, earlier.widths)
            errors.append(_errors(window, values)[self._sample])
            self.pass_seconds = time.monotonic() - started
        refitted, until = self._refit(methods), self._time(panel.n_periods)
        final = Forecaster(layout, refitted, shares, self._widths(errors), until)
        return Found(final, earlier, [n + 1 for n in chosen], window, scored)

    def _time(self, cut: int) -> float:
        return float(self.layout.grid.times(self.panel.before(cut).ends).max())

    @property
    def _sample(self) -> Integers:
        order = np.random.default_rng(self.request.seed).permutation(len(self.panel))
        return np.sort(order[: max(100, _MOST_BACKTESTED // max(self.layout.horizon, 12))])

    def _windows(self) -> list[Window]:
        visible = self.panel.before(self.cuts.scoring or self.panel.n_periods)[self._sample]
        return [Window.at(visible, cut, self.layout) for cut in self.cuts.choosing]

    def _widths(self, errors: list[Floats]) -> Widths:
        horizon = self.layout.horizon
        pooled = np.vstack([np.empty((0, horizon)), *errors])
        n_periods = (self.cuts.scoring or 0) - self.cuts.learning
        widths = Widths.of(pooled, min(len(pooled), len(self._sample) * (1 + n_periods / horizon)))
        n_latest = (~np.isnan(errors[-1])).any(axis=1).sum() if errors else 0
        # The latest window is the most like what comes, if it has enough series to tell.
        return (
            widths.halfway_to(Widths.of(errors[-1], n_latest))
            if n_latest >= _MANY_SERIES
            else widths
        )

    def _seconds_left(self, n_passes: int) -> float:
        """For fitting, if all series are still to be forecast so many times."""
        if self.request.deadline is None:
            return math.inf
        kept = (
            (n_passes + self.request.later_passes) * self.pass_seconds
            + _SAVING
            + len(self.panel) * 5e-5
        )
        return max(0.0, self.request.deadline - time.monotonic() - kept)

    def _candidates(self) -> tuple[list[Method], list[Method]]:
        layout, request = self.layout, self.request
        seasons = [s for s in layout.seasons if s == layout.season or 3 * s <= self.cuts.learning]
        # In the order that decides where no backtest can.
        local = [
            Method(name, {"season": season} | (request.ets_settings if name == "ets" else {}))
            for name in ("ets", "theta", "seasonal_naive")
            for season in seasons or [1]
        ]
        learned = [
            Method(algorithm, {"scaling": scaling})
            for algorithm, scaling in _PORTFOLIO
            # The mean of logarithms is not the logarithm of the mean.
            if scaling != "log" or request.metric == "mase"
        ]
        allowed = request.algorithms
        return tuple(  # type: ignore[return-value]
            [method for method in own if not allowed or method.algorithm in allowed]
            for own in (local, learned)
        )

    def _try_all(self, windows: list[Window]) -> tuple[list[Method], list[Floats]]:
        """Gives the methods, and for each window what they forecast."""
        local, learned = self._candidates()
        if any(method.algorithm == "gbm" for method in learned):
            # Now, so that no fit's own time goes into loading them.
            require_lightgbm()
            load_evaluator()
        seconds = 0.35 * self._seconds_left(2)
        testing = sum(window.actual.size for window in windows) * _FORECAST_EFFORT / 4
        affordable = seconds * self.request.n_threads / (_LEAST_EFFORT + testing)
        learned = learned[: int(min(len(learned), max(affordable, 2)))]
        seconds -= testing * len(learned) / self.request.n_threads
        effort = self._effort(seconds, len(learned), _TRIAL_EFFORT)
        examples = self._examples(self.cuts.learning, effort) if learned else None
        if examples is None:
            local, learned = local or [Method("seasonal_naive", {"season": self.layout.season})], []

        def run(method: Method) -> tuple[Method, list[Floats], float]:
            started = time.monotonic()
            method = self._fit(method, examples, effort)
            made = [predictions([method], window.past, self.layout)[0] for window in windows]
            return method, made, time.monotonic() - started

        tried, by_method = [], []
        for method, made, taken in self.pool.map(run, [*local, *learned]):
            tried.append(method)
            by_method.append(made)
            errors = [
                w.by_series(m, self.request.metric) for w, m in zip(windows, made, strict=True)
            ]
            error = float(mean_of(np.concatenate([[], *errors])))
            n_rows = len(examples.y) if examples and method.graph else None
            self.request.on_trial(Tried(len(tried), method, error, taken, n_rows))
        return tried, [np.array(own) for own in zip(*by_method, strict=True)]

    def _refit(self, methods: tuple[Method, ...]) -> tuple[Method, ...]:
        n_fits = sum(method.algorithm in GLOBAL for method in methods)
        effort = self._effort(0.85 * self._seconds_left(1), n_fits, _REFIT_EFFORT)
        examples = self._examples(self.panel.n_periods, effort) if n_fits else None
        return tuple(self.pool.map(lambda method: self._fit(method, examples, effort), methods))

    def _effort(self, seconds: float, n_fits: int, default: float) -> float:
        if math.isinf(seconds):
            return default
        return min(
            max(seconds / max(1, math.ceil(n_fits / self.request.n_threads)), 0.1), _MOST_EFFORT
        )

    def _examples(self, cut: int, effort: float) -> Examples | None:
        return draw_examples(
            self.panel.before(cut), self.layout, rows_for(effort), self.request.seed
        )

    def _fit(self, method: Method, examples: Examples | None, effort: float) -> Method:
        if method.algorithm not in GLOBAL or examples is None:
            return method
        deadline = None if self.request.deadline is None else time.monotonic() + effort
        limits = _Limits(math.inf, effort, deadline, least_share=0.3, stopping=self.stopping)
        loss = Loss.ABSOLUTE if POWERS[self.request.metric] == 1 else Loss.SQUARED
        scaling, seed = method.settings["scaling"], self.request.seed
        graph = fit_learner(examples, method.algorithm, scaling, loss, limits, seed)
        return replace(method, graph=graph)


def _errors(window: Window, forecasts: Floats) -> Floats:
    past = window.past
    units = [
        error_units(past.values[one], forecasts[one], window.layout.season) for one in past.chunks()
    ]
    return np.asarray(ratio(window.actual - forecasts, np.vstack(units)))
