"""StatsForecast on a panel, in an environment of its own. Replaces the file with the forecasts."""

import sys
import time

import pandas as pd
from statsforecast import StatsForecast, models

path, method, season = sys.argv[1:]
rows = pd.read_csv(path, parse_dates=["time"]).dropna(subset="value")
test = rows[rows["is_test"] == 1]
past = rows[(rows["is_test"] == 0) & rows["series"].isin(test["series"])]
step = pd.infer_freq(sorted(test["time"].unique()))
started = time.perf_counter()
model = getattr(models, method)(season_length=int(season), alias="forecast")
found = StatsForecast([model], step, n_jobs=-1).forecast(
    df=past[["series", "time", "value"]],
    h=test["time"].nunique(),
    level=[90],
    id_col="series",
    time_col="time",
    target_col="value",
)
print(time.perf_counter() - started)
found.rename(columns={"forecast-lo-90": "lower", "forecast-hi-90": "upper"}).to_csv(
    path, index=False
)
