"""The gate for forecasters: both versions forecast the new one's last window, from the same cut."""

from dataclasses import dataclass, replace

import numpy as np

from oml_pg.catalog.forecasts import details_of, load_forecaster
from oml_pg.catalog.versions import Version
from oml_pg.errors import DataError, FormatError, NotFoundError
from oml_pg.forecasting.forecaster import Forecaster, blended
from oml_pg.forecasting.history import History, read_history
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import mean_of
from oml_pg.forecasting.reading import Source
from oml_pg.forecasting.scores import margin
from oml_pg.forecasting.search import Found
from oml_pg.versions.promotion.gate import Decision

# The deployed version may have learned from later periods than the one that is scored.
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Deployed:
    version: Version
    stages: tuple[Forecaster, ...] = ()
    """The final one, and the one from before its refit."""
    history: History | None = None
    """The source as it reads it. None if it asks another question."""
    fault: str | None = None

    @classmethod
    def open(cls, version: Version, source: Source, history: History) -> "Deployed":
        """Under the snapshot from which `history` was read."""
        try:
            connection = source.connection
            stages = tuple(
                load_forecaster(connection, version, s) for s in ("final", "before_refit")
            )
            layout = stages[0].layout
            if layout.question != history.layout.question:
                return cls(version, stages)
            if replace(layout, seasons=()) != replace(history.layout, seasons=()):
                history = read_history(source.read_as(layout))
            return cls(version, stages, history)
        except (DataError, FormatError, NotFoundError) as error:
            return cls(version, fault=str(error))


def decide(
    deployed: Deployed, history: History, found: Found, metric: str, n_threads: int
) -> Decision:
    name, layout = f"version {deployed.version.number}", found.final.layout
    if deployed.fault:
        return Decision(True, f"The deployed {name} cannot forecast the source. {deployed.fault}")
    final, earlier = deployed.stages
    if deployed.history is None:
        cause = "it has another target, time column, period or series columns"
        return Decision(False, f"It cannot be compared with {name}: {cause}.")
    if reason := _gives_less(deployed, history, layout, name):
        return Decision(False, reason)
    if found.window is None or found.scored is None:
        return Decision(True, f"The history is too short to tell it from {name}.")
    n_scored = history.panel.n_periods - found.window.past.n_periods
    past = deployed.history.panel.before(deployed.history.panel.n_periods - n_scored)
    old = final if final.learned_until <= layout.grid.times(past.ends).max() else earlier
    values = blended(old.methods, old.weights, past, old.layout, n_threads)
    window = replace(found.window, actual=found.window.actual[:, : old.layout.horizon])
    both = found.scored.values[:, : old.layout.horizon], values
    new_error, old_error = (float(mean_of(window.by_series(one, metric))) for one in both)
    if np.isnan(new_error + old_error):
        return Decision(True, f"No series varies enough to tell it from {name}.")
    differences = window.units(both[0], metric) - window.units(both[1], metric)
    is_worse = new_error - old_error > max(margin(differences), _TOLERANCE * old_error)
    scores = (
        f"{metric.upper()} {new_error:.4g} against {old_error:.4g}, on the last {n_scored} periods"
    )
    verdict = "clearly worse" if is_worse else "not clearly worse"
    return Decision(
        not is_worse, f"It is {verdict} than {name} ({scores}).", -new_error, -old_error
    )


def _gives_less(deployed: Deployed, history: History, layout: Layout, name: str) -> str | None:
    old, check = deployed.stages[0].layout, "Check the latest load of the source."
    latest = details_of(deployed.version)["forecast"]["latest"]
    if layout.horizon < old.horizon:
        return f"It forecasts {layout.horizon} periods, and callers of {name} get {old.horizon}."
    if history.last_time < latest["origin"]:
        return f"Its history ends before {latest['after']}, which {name} has seen. {check}"
    if 2 * (count := int(history.goes_on.sum())) < latest["n_series"]:
        return f"It forecasts {count:,} series, and {name} {latest['n_series']:,}. {check}"
    return None
