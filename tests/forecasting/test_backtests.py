"""No value at or after a backtest's cut changes its forecast, and intervals cover what they say."""

from dataclasses import replace

import numpy as np
import pytest

from oml_pg.forecasting.backtests import Cuts
from oml_pg.forecasting.forecaster import Forecaster
from oml_pg.forecasting.grid import Grid
from oml_pg.forecasting.lags import make_rows
from oml_pg.forecasting.layout import Covariate, Layout
from oml_pg.forecasting.panel import Panel
from oml_pg.forecasting.scores import Window, margin
from oml_pg.forecasting.search import Request, search
from oml_pg.frame.types import DATE


def random_panel(seed):
    random = np.random.default_rng(seed)
    n_series, n_periods, horizon = (
        int(random.integers(*ends)) for ends in ((1, 6), (30, 90), (1, 10))
    )
    values = random.gamma(2, 5, (n_series, n_periods)).round() - random.choice([0, 8])
    values[random.random(values.shape) < random.choice([0, 0.2])] = np.nan
    values[1:, : random.integers(n_periods // 2)] = np.nan
    known = random.integers(0, 3, (2, n_series, n_periods + horizon)).astype(np.float32)
    layout = Layout(
        *("y", "t", DATE, Grid.named("day"), horizon),
        known=(Covariate("price"), Covariate("event", ("a", "b"))),
        seasons=[(), (7,), (4, 12)][seed % 3],
    )
    return Panel(values, np.full(n_series, 20_000), known, np.empty((n_series, 0))), layout


def changed_from(panel, cut, seed):
    values = panel.values.copy()
    values[:, cut:] = np.random.default_rng(seed).normal(-500, 1000, values[:, cut:].shape)
    return replace(panel, values=values)


@pytest.mark.parametrize("seed", range(12))
def test_a_training_row_reads_nothing_from_its_cut_on(seed):
    panel, layout = random_panel(seed)
    cut, series = 2 + seed * 2, np.arange(len(panel))
    steps = np.tile(np.arange(1, layout.horizon + 1), (len(panel), 1))
    one, other = (
        make_rows(own, layout, series, np.full(len(panel), cut), steps)
        for own in (panel, changed_from(panel, cut, seed))
    )
    for name, array in vars(one).items():
        np.testing.assert_array_equal(array, getattr(other, name), name)


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 5))]
)
def test_no_value_from_the_cut_on_changes_the_scored_forecasts_or_the_choice(seed):
    panel, layout = random_panel(seed)
    altered = changed_from(panel, Cuts.of(panel).scoring, seed)
    one, other = (
        search(own, Request(layout, algorithms=None if seed > 1 else ["ets", "nn"]))
        for own in (panel, altered)
    )
    assert one.before_refit.to_blob() == other.before_refit.to_blob()
    for name, array in vars(one.scored).items():
        np.testing.assert_array_equal(array, getattr(other.scored, name), name)
    assert one.final.to_blob() != other.final.to_blob()
    stored = Forecaster.from_blob(one.final.to_blob())
    np.testing.assert_array_equal(stored.forecast(panel).values, one.final.forecast(panel).values)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_nor_does_one_change_the_forecasts_that_choose(seed, monkeypatch):
    panel, layout = random_panel(seed)
    cuts, made = Cuts.of(panel).choosing, []

    def note(forecasts, windows, metric, n_methods):
        made.append(forecasts)
        return np.eye(n_methods)[0]

    monkeypatch.setattr("oml_pg.forecasting.search.choose_weights", note)
    place = seed * (len(cuts) - 1) // 2
    for own in (panel, changed_from(panel, cuts[place], seed)):
        search(own, Request(layout))
    np.testing.assert_array_equal(made[0][: place + 1], made[1][: place + 1])


def test_intervals_widen_with_the_step_and_cover_new_values():
    random = np.random.default_rng(0)
    walks = random.normal(0, 1, (400, 108)).cumsum(axis=1) * random.lognormal(0, 2, (400, 1))
    whole = Panel(
        walks, np.zeros(400, int), np.empty((0, 400, 116), np.float32), np.empty((400, 0))
    )
    layout = Layout("y", "t", DATE, Grid.named("year"), 8)
    window = Window.at(whole, 100, layout)
    final = search(window.past, Request(layout, algorithms=["ets"])).final
    covered = window.covered(final.forecast(window.past), final.widths)
    assert np.abs(covered.mean(axis=0) - 0.9).max() < 0.05
    assert final.widths.above[7] / final.widths.above[1] == pytest.approx(2, rel=0.2)


def test_between_equally_good_forecasts_of_two_series_a_lead_is_seldom_clear():
    random, layout = np.random.default_rng(0), Layout("y", "t", DATE, Grid.named("day"), 7)
    known, n_clear = np.empty((0, 2, 54), np.float32), 0
    for _ in range(1000):
        panel = Panel(random.normal(0, 1, (2, 47)), np.zeros(2, int), known, np.empty((2, 0)))
        window = Window.at(panel, 40, layout)
        one, other = (window.units(made, "mase") for made in random.normal(0, 1, (2, 2, 7)))
        n_clear += (other - one).mean() > margin(other - one)
    assert 10 <= n_clear <= 40
