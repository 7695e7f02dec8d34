"""One smoothed series as a table: its history beside the fit, and then its forecasts."""

import numpy as np
import pandas as pd

from oml_pg.errors import OptionError
from oml_pg.forecasting.forecaster import Forecaster, lowest
from oml_pg.forecasting.history import History
from oml_pg.forecasting.intervals import LEVELS
from oml_pg.forecasting.local import smoothed
from oml_pg.frame.types import DATE


def fitted_and_forecast(forecaster: Forecaster, history: History, level: float) -> pd.DataFrame:
    if not 0 < level <= LEVELS[-1]:
        raise OptionError(f"The level must be above 0 and at most {LEVELS[-1]}, not {level!r}.")
    layout, panel = forecaster.layout, history.panel
    if layout.series:
        raise OptionError("This model has many series. Read its forecasts with oml.load.")
    fits = [smoothed(panel.values, 1, **one.settings, with_past=True) for one in forecaster.methods]
    past = np.average(fits, axis=0, weights=forecaster.weights)[0, :-1].clip(lowest(panel.values))
    made, ahead = forecaster.forecast(panel), np.full(layout.horizon, np.nan)
    lower, upper = (
        np.append(past * np.nan, end) for end in made.interval(forecaster.widths.factor(level))
    )
    times = layout.grid.wall_times(
        panel.ends[0] + np.arange(1 - panel.n_periods, layout.horizon + 1)
    )
    moments = pd.Series(times.astype(np.int64 if layout.grid.unit == "number" else "datetime64[s]"))
    return pd.DataFrame(
        {
            "time": moments.dt.date if layout.time_type == DATE else moments,
            "value": np.append(panel.values, ahead),
            "fitted": np.append(past, made.values),
            "lower": lower,
            "upper": upper,
        }
    )
