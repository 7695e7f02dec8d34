"""Lines short periods up by the wall clock, which their seasons follow though they count in UTC."""

from dataclasses import replace

import numpy as np

from oml_pg.dataset import Integers
from oml_pg.forecasting.grid import Grid
from oml_pg.forecasting.panel import Panel


def on_the_wall_clock(panel: Panel, grid: Grid) -> tuple[Panel, Integers]:
    """The panel in which a day always has as many periods, and each forecast's step in it.

    An hour that the clock repeats is there once, and one that it skips takes its neighbour's place.
    """
    now, width = panel.n_periods, panel.n_periods + panel.horizon
    steps = np.tile(np.arange(1, panel.horizon + 1), (len(panel), 1))
    if not grid.is_shifted_by_clock:
        return panel, steps
    ends, its_end = np.unique(panel.ends, return_inverse=True)
    periods = (ends[:, None] + np.arange(1 - now, panel.horizon + 1)).ravel()
    shifts = (grid.wall_times(periods) - grid.times(periods)) // grid.size
    offsets = shifts.astype(np.int64).reshape(len(ends), width)
    panel = replace(panel, ends=panel.ends + offsets[its_end, now - 1])
    if not (ahead := offsets - offsets[:, now - 1, None]).any():
        return panel, steps
    steps = (steps + ahead[its_end, now:]).clip(1)
    columns = np.arange(max(width, now + steps.max()))
    sources = np.tile(columns, (len(ends), 1))
    for _ in range(2):  # Next to a change, the first guess takes the other side's offset.
        sources = (columns - np.take_along_axis(ahead, sources.clip(0, width - 1), 1)).clip(0)
    sources = sources[its_end]
    values = np.take_along_axis(panel.values, sources[:, :now].clip(0, now - 1), 1)
    known = np.take_along_axis(panel.known, sources.clip(0, width - 1)[None], 2)
    return replace(panel, values=values, known=known), steps
