"""Forecasts: accuracy on public panels beside StatsForecast, known columns, and 30,000 series."""

import argparse
import multiprocessing
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from common import scratch_server, sql

import oml_pg as oml

# The season by which MASE scales, and the best figure that we found published: TiRex's in the fev
# benchmark, and for m4_hourly the M4 competition's.
PANELS = {
    "m3_monthly": (12, 0.831),
    "tourism_monthly": (12, 1.449),
    "carparts": (12, 0.839),
    "m4_hourly": (24, 0.819),
}
KNOWN = ["price", "deal", "feat"]
SECTIONS = ("accuracy", "known", "scale")


def read_panel(folder, name, shrink):
    rows = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    rows["time"] = pd.to_datetime(rows["time"])
    return rows[rows["series"].isin(rows["series"].unique()[::shrink])]


def scores(rows, found, season):
    """MASE, and the coverage and scaled pinball loss of the 90% interval."""
    past, test = rows[rows["is_test"] == 0], rows[rows["is_test"] == 1].dropna(subset="value")
    change = past.groupby("series")["value"].diff(season).abs()
    scale = change.groupby(past["series"]).mean().replace(0, np.nan)
    both = test.merge(found.astype({"time": test["time"].dtype}), "left", ["series", "time"])
    assert both["forecast"].notna().all(), "Some test rows have no forecast."

    def scaled(errors):
        return (errors.groupby(both["series"]).mean() / scale).mean()

    misses = both["value"] - both["lower"], both["upper"] - both["value"]
    pinball = sum(np.maximum(0.05 * miss, -0.95 * miss) for miss in misses)
    covered = both["value"].between(both["lower"], both["upper"]).mean()
    return scaled((both["value"] - both["forecast"]).abs()), covered, scaled(pinball)


def ours(rows, budget, known=()):
    is_test = rows["is_test"] == 1
    given = rows.assign(value=rows["value"].mask(is_test)).drop(columns="is_test")
    sql("DROP TABLE IF EXISTS panel")
    table, horizon = (
        oml.create(given if known else given[~is_test], "panel"),
        rows["time"][is_test].nunique(),
    )
    started = time.perf_counter()
    asked = {"series": "series", "known": known, "time_budget": budget, "progress": False}
    model = oml.forecast(table, "value", time_column="time", horizon=horizon, **asked)
    seconds = time.perf_counter() - started
    return model.forecasts().pull(), seconds, model


def peer(python, rows, season, method):
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(given := Path(folder, "panel.csv"), index=False)
        script = Path(__file__).with_name("forecasts_peer.py")
        seconds = subprocess.check_output([python, script, given, method, str(season)], text=True)
        return pd.read_csv(given, parse_dates=["time"]), float(seconds)


def show(name, who, figures, seconds, more=""):
    print(
        "{:16} {:12} {:6.3f} {:8.1%} {:8.3f} {:7.1f}  {}".format(
            name, who, *figures, seconds, more
        ),
        flush=True,
    )


def accuracy(given):
    print("Panel            Method         MASE  Covered  Pinball Seconds")
    ratios = {budget: [] for budget in given.budgets}
    for name, (season, published) in PANELS.items():
        rows = read_panel(given.folder, name, given.shrink)
        for budget in given.budgets:
            found, seconds, model = ours(rows, budget or None)
            figures = scores(rows, found, season)
            ratios[budget].append(figures[0] / published)
            show(name, f"ours, {budget:g} s", figures, seconds, model.pipeline)
        for method in ("AutoETS", "AutoTheta") if given.peer else ():
            found, seconds = peer(given.peer, rows, season, method)
            show(name, method, scores(rows, found, season), seconds)
    for budget, own in ratios.items():
        print(f"At {budget:g} s: {np.exp(np.log(own).mean()):.3f} of the best published MASE.")


def known(given):
    rows, errors = read_panel(given.folder, "orange_juice", given.shrink), []
    for columns in ((), KNOWN):
        found, seconds, model = ours(rows, given.budgets[-1] or None, columns)
        errors.append((figures := scores(rows, found, 1))[0])
        show("orange_juice", "known" if columns else "none known", figures, seconds, model.pipeline)
    print(f"The known columns cut the error by {1 - errors[1] / errors[0]:.0%}.")


def measured(dsn, budget):
    """In a process of its own, for its peak memory. Without a budget, a refresh."""
    oml.connect(dsn)
    started = time.perf_counter()
    if budget:
        asked = {
            "series": ["store", "item"],
            "horizon": 14,
            "time_budget": budget,
            "progress": True,
        }
        oml.forecast(oml.sync(table="sales"), "units", name="demand", time_column="day", **asked)
    else:
        oml.load("demand").refresh(progress=True)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def scale(given, dsn):
    def days(first, last):
        return f"""SELECT s / 1000 AS store, s % 1000 AS item, date '2023-01-01' + d AS day,
                   floor((1 + s % 37) * (1 + 0.3 * sin(d * 2 * pi() / 7 + s % 3))
                         * (1 + 0.3 * sin(d * 2 * pi() / 365)) * (0.5 + random()))::int AS units
            FROM generate_series({first}, {last}) d,
                 generate_series(0, {30_000 // given.shrink - 1}) s"""

    sql(f"CREATE UNLOGGED TABLE sales AS {days(0, 729)}")
    sql("VACUUM ANALYZE sales")
    for step, budget in (("Training", 300 / given.shrink), ("Refresh", None)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(
                "{}: {:.0f} s and {:.2f} GB.".format(
                    step, *pool.submit(measured, dsn, budget).result()
                )
            )
        sql(f"INSERT INTO sales {days(730, 730)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the panels as NAME.csv.gz")
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.add_argument("--budgets", type=float, nargs="+", default=[10, 60], help="0 for none")
    parser.add_argument("--peer", help="a Python that has StatsForecast")
    parser.add_argument("--shrink", type=int, default=1, help="take every nth series, to try it")
    given = parser.parse_args()
    with scratch_server() as dsn:
        sections = {"accuracy": accuracy, "known": known, "scale": lambda given: scale(given, dsn)}
        for name in given.only:
            sections[name](given)


if __name__ == "__main__":
    main()
