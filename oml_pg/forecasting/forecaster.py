"""A stored model that forecasts: a reading of the table, a blend of methods, and intervals."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.forecasting import local
from oml_pg.forecasting.clock import on_the_wall_clock
from oml_pg.forecasting.intervals import LEVELS, Widths, error_units
from oml_pg.forecasting.lags import SCALINGS, next_rows
from oml_pg.forecasting.layout import MAX_SEASON, Layout
from oml_pg.forecasting.panel import Panel, carried_forward
from oml_pg.model.blob import from_blob, reading_a_model, require_ends, to_blob
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features, Select, require

LOCAL: dict[str, Callable[..., Floats]] = {
    "seasonal_naive": local.seasonal_naive,
    "ets": local.exponential_smoothing,
    "theta": local.theta,
}
"""The methods that are fitted to each series whenever it is forecast. They store nothing."""
GLOBAL = ("gbm", "nn")
_ETS_CHOICES = {"trend": tuple(local.TRENDS), "seasonality": local.SEASONALITIES}


@dataclass(frozen=True)
class Method:
    algorithm: str
    settings: dict[str, Any]
    graph: Node | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        given = dict(self.settings)
        if self.algorithm in GLOBAL:
            fits = given.pop("scaling") in SCALINGS and not given
        else:
            season, choices = given.pop("season"), _ETS_CHOICES if self.algorithm == "ets" else {}
            fits = self.algorithm in LOCAL and type(season) is int and 1 <= season <= MAX_SEASON
            fits &= all(value in choices[name] for name, value in given.items())
        require(fits, "a method or its settings are unknown")

    def __str__(self) -> str:
        return f"{self.algorithm}({', '.join(f'{k}={v}' for k, v in self.settings.items())})"


def predictions(methods: Sequence[Method], panel: Panel, layout: Layout) -> Floats:
    """(methods, series, steps). NaN for a series that has no value yet."""
    found = np.full((len(methods), len(panel), layout.horizon), np.nan)
    for chunk in panel.chunks():
        own = panel[chunk]
        if not own.has_values.any():
            continue
        values, (own, steps) = own.values, on_the_wall_clock(own, layout.grid)
        rows = next_rows(own, layout, steps) if any(method.graph for method in methods) else None
        for method, result in zip(methods, found[:, chunk], strict=True):
            if rows and method.graph:
                scaling = method.settings["scaling"]
                outputs = evaluate(method.graph, rows.inputs(scaling).astype(float))[:, 0]
                result[:] = rows.unscaled(outputs, scaling).reshape(result.shape)
            else:
                ahead = LOCAL[method.algorithm](own.values, own.horizon, **method.settings)
                result[:] = np.take_along_axis(ahead, steps - 1, 1)
        last, made = carried_forward(values)[:, -1:], found[:, chunk]
        is_constant = ~(np.abs(values - last) > 0).any(axis=1, keepdims=True)
        made = np.where(np.isfinite(made) & ~is_constant, made, last)
        found[:, chunk] = np.maximum(made, lowest(values)[:, None])
    return found


def lowest(values: Floats) -> Floats:
    """For each series, what no forecast and no interval goes below."""
    return np.where((values < 0).any(axis=1), -np.inf, 0)


@dataclass(frozen=True)
class Forecasts:
    """Each is (series, steps). A level's factor multiplies the two widths."""

    values: Floats
    below: Floats
    above: Floats
    lowest: Floats
    """For each series."""

    @classmethod
    def around(cls, values: Floats, panel: Panel, season: int, widths: Widths) -> "Forecasts":
        parts = [error_units(panel.values[one], values[one], season) for one in panel.chunks()]
        units = np.vstack(parts)
        return cls(values, units * widths.below, units * widths.above, lowest(panel.values))

    def interval(self, factor: float) -> tuple[Floats, Floats]:
        lower = np.maximum(self.values - factor * self.below, self.lowest[:, None])
        return lower, self.values + factor * self.above


def blended(
    methods: Sequence[Method],
    weights: Sequence[float],
    panel: Panel,
    layout: Layout,
    n_threads: int,
) -> Floats:
    def of(chunk: slice) -> Floats:
        made = predictions(methods, panel[chunk], layout)
        # In this form, methods that agree give their own value to the last digit.
        blend = made[0] + np.tensordot(weights, made - made[0], 1)
        return np.asarray(np.maximum(blend, made.min(axis=0)))

    pool = ThreadPoolExecutor(n_threads)
    try:
        return np.vstack(list(pool.map(of, panel.chunks())))
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Forecaster:
    layout: Layout
    methods: tuple[Method, ...]
    weights: tuple[float, ...]
    widths: Widths
    learned_until: float
    """The time of the last period that its trees and networks saw."""

    def __post_init__(self) -> None:
        require(
            len(self.methods) == len(self.weights)
            and min(self.weights) > 0
            and abs(sum(self.weights) - 1) < 1e-6
            and len(self.widths.below) == self.layout.horizon,
            "its methods, weights and intervals do not fit each other",
        )

    def forecast(self, panel: Panel, n_threads: int = 1) -> Forecasts:
        values = blended(self.methods, self.weights, panel, self.layout, n_threads)
        return Forecasts.around(values, panel, self.layout.season, self.widths)

    def __str__(self) -> str:
        if len(self.methods) == 1:
            return str(self.methods[0])
        return " + ".join(f"{w:.2f} {m}" for w, m in zip(self.weights, self.methods, strict=True))

    @property
    def signature(self) -> dict[str, Any]:
        """What the routines in `sql/forecasts.sql` need to know."""
        layout = self.layout
        return {
            "columns": [{"name": name} for name in layout.columns],
            "question": layout.question,
            "time_zone": layout.grid.zone,
            "levels": LEVELS.tolist(),
            "factors": self.widths.factors,
        }

    def to_blob(self) -> bytes:
        graphs = tuple(method.graph for method in self.methods if method.graph)
        side_by_side = Node(Select(np.arange(len(graphs))), graphs) if graphs else Node(Features(0))
        described = {
            "layout": asdict(self.layout),
            "methods": [(method.algorithm, method.settings) for method in self.methods],
            "weights": self.weights,
            "widths": asdict(self.widths),
            "learned_until": self.learned_until,
        }
        return to_blob(side_by_side, described)

    @classmethod
    @reading_a_model()
    def from_blob(cls, blob: bytes) -> "Forecaster":
        graph, described = from_blob(blob)
        layout, waiting = Layout.from_json(described["layout"]), list(graph.inputs)
        for own in waiting:
            require_ends(own, _n_inputs(layout), 1)
        methods = tuple(
            Method(algorithm, settings, waiting.pop(0) if algorithm in GLOBAL else None)
            for algorithm, settings in described["methods"]
        )
        widths = Widths(**{k: tuple(map(float, v)) for k, v in described["widths"].items()})
        weights = tuple(map(float, described["weights"]))
        return cls(layout, methods, weights, widths, float(described["learned_until"]))


def _n_inputs(layout: Layout) -> int:
    known = np.zeros((len(layout.known), 1, 1 + layout.horizon), np.float32)
    panel = Panel(np.zeros((1, 1)), np.zeros(1, int), known, np.zeros((1, len(layout.static))))
    return int(next_rows(panel, layout, np.ones((1, 1), int)).inputs(SCALINGS[0]).shape[1])
