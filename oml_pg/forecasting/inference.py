"""Decides from a sample of whole series how a table is read: periods, sums, gaps and covariates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import DataError, Message, OptionError, invalid_option
from oml_pg.forecasting import frequency
from oml_pg.forecasting.columns import AMOUNTS, KEYS, amount_sql, text_sql, time_sql
from oml_pg.forecasting.grid import DAY, Grid
from oml_pg.forecasting.layout import MAX_LEVELS, RESULT_COLUMNS, Covariate, Layout
from oml_pg.forecasting.written_times import how_written
from oml_pg.frame.lookup import find_columns
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import DATE, INT8, NUMBERS, TIMESTAMP, TIMESTAMPTZ

_SAMPLED_ROWS, _MOST_STATIC = 100_000, 20
_MEASUREMENTS = re.compile(
    r"temp|price|humid|pressure|speed|percent|average|latency|balance|celsius|voltage|utili[sz]"
    r"|(^|[^a-z])(rate|ratio|level|avg|mean|pct|cpu|score|index|load|reading|stock)($|[^a-z])"
)
_ZONES = """
    SELECT name FROM pg_catalog.pg_timezone_names, unnest(%s::float8[]) AS moment
    WHERE name = ANY (%s) GROUP BY name
    HAVING bool_and((to_timestamp(moment) AT TIME ZONE name)::time = '00:00') ORDER BY name
"""


@dataclass(frozen=True)
class Question:
    """The options that concern the table. None leaves the answer to the rows."""

    target: str
    time_column: str
    horizon: int
    series: Sequence[str] = ()
    known: Sequence[str] = ()
    static: Sequence[str] | None = None
    frequency: str | None = None
    aggregate: str | None = None
    gaps: str | None = None
    time_zone: str | None = None


def infer_layout(
    connection: Connection, rows: Rows, columns: Sequence[Column], asked: Question
) -> tuple[Layout, dict[str, str]]:
    """Without the seasons, which need the values. Also gives the unused columns, with reasons."""
    target, time = find_columns(columns, [asked.target, asked.time_column])
    keys, known = find_columns(columns, asked.series), find_columns(columns, asked.known)
    _require_usable(keys, known, time)
    roles = {asked.target, asked.time_column, *asked.series, *asked.known}
    spare = [column for column in columns if column.name not in roles]
    if asked.static is None:
        parts = keys if keys[1:] else []
        offered = [*parts, *(c for c in spare if keys and c.type.kind in KEYS)][:_MOST_STATIC]
    else:
        offered = find_columns(columns, asked.static)
    written = how_written(connection, rows, time)
    sample, span = _sample(
        connection, rows, keys, time_sql(time, written, None), target, [*known, *offered]
    )
    zone = _zone(connection, sample, asked.time_zone) if time.type == TIMESTAMPTZ else None
    sample["wall"] = _on_the_wall(sample["time"], zone)
    is_number = not written and time.type.kind in NUMBERS
    year = pd.Series(sample["time"].max() + 30 * DAY * np.arange(12.0))
    changes_clock = (_on_the_wall(year, zone) - year).round().nunique() > 1
    grid = replace(_grid(sample, span, asked, is_number, changes_clock), zone=zone)
    moments = sample["time" if grid.is_in_utc else "wall"].to_numpy()
    aggregate, has_events, gaps = _treatment(
        sample.assign(period=grid.periods(grid.buckets(moments))[0]), grid, asked
    )

    static = _static(sample, offered, len(known), keys, asked.static is not None)
    its_type = INT8 if is_number else time.type
    if written:
        its_type = DATE if (sample["time"] % DAY == 0).all() else TIMESTAMP
    layout = Layout(
        *(target.name, time.name, its_type, grid, asked.horizon),
        *(tuple((key.name, key.type) for key in keys), written, aggregate, has_events, gaps),  # type: ignore[arg-type]
        tuple(_covariate(column, sample[place]) for place, column in enumerate(known)),
        static,
        is_aggregate_given=asked.aggregate is not None,
    )
    reason = "it is not named in known, and does not tell series apart by one value each"
    return layout, {c.name: reason for c in spare if c.name not in layout.columns}


def _require_usable(keys: list[Column], known: list[Column], time: Column) -> None:
    for column in (*keys, time):
        if column.name in RESULT_COLUMNS:
            cause = f"The forecasts have a column {column.name!r} of their own."
            raise OptionError(cause, "Rename the source's, in a view if you like.")
    for option, given, kinds in (("series", keys, KEYS), ("known", known, KEYS | AMOUNTS)):
        for column in (column for column in given if column.type.kind not in kinds):
            fault = f"cannot take {column.name!r}, which has the type {column.type.shown}"
            raise invalid_option(option, fault)


def _sample(
    connection: Connection,
    rows: Rows,
    keys: list[Column],
    time: str,
    target: Column,
    more: list[Column],
) -> tuple[pd.DataFrame, float]:
    """The latest rows of some series, and how long the whole history is."""
    value = amount_sql(target, "a forecast's target")
    usable = rows.where(raw(f"{time} IS NOT NULL AND {value} IS NOT NULL"))
    counting = usable.select(raw(f"count(*), max({time}) - min({time})"))
    n_rows, span = fetch_row(connection, render(counting))
    if not n_rows:
        raise DataError(f"No row has both a time and a value in {target.name!r}.", "Load some.")
    key = f"hash_record(ROW({', '.join(key.sql for key in keys)}))" if keys else "0"
    others = [text_sql(column.sql, column.type.kind) for column in more]
    # The order is complete, so that the same table always gives the same answers.
    outputs = map(raw, [key, time, value, *others])
    query = usable.select(*outputs).order_by(raw("2 DESC, 1, 3")).limit(_SAMPLED_ROWS)
    found = []
    if keys and n_rows > _SAMPLED_ROWS:
        some = query.where(raw(f"({key} & 1048575) < {2**20 * _SAMPLED_ROWS // n_rows}"))
        found = connection.execute(render(some), binary=True).fetchall()
    if len({row[0] for row in found}) < 5:
        found = connection.execute(render(query), binary=True).fetchall()
    return pd.DataFrame(found, columns=["series", "time", "value", *range(len(more))]), span


def _on_the_wall(times: "pd.Series[float]", zone: str | None) -> "pd.Series[float]":
    if zone is None:
        return times
    moments = pd.Series(times.to_numpy().astype("datetime64[s]")).dt.tz_localize("UTC")
    shift = moments.dt.tz_convert(zone).dt.tz_localize(None) - moments.dt.tz_localize(None)
    return times.add(shift.dt.total_seconds())


def _zone(connection: Connection, sample: pd.DataFrame, given: str | None) -> str:
    """The session's, unless the times are the midnights of another."""
    names = available_timezones() - {"localtime"}
    if given is not None and given not in names:
        raise invalid_option("time_zone", f"takes a name such as Europe/Berlin, not {given!r}")
    (own,) = fetch_row(connection, "SHOW TimeZone")
    own, times = own if own in names else "UTC", np.unique(sample["time"])
    if given is None and len(times) > 1 and np.diff(times).min() > 20 * 3600:
        some = times[:: -(-len(times) // 100)].tolist()
        fitting = [name for (name,) in connection.execute(_ZONES, [some, sorted(names)])]
        return str(next((name for name in (own, "UTC", *fitting) if name in fitting), own))
    return given or own


def _grid(
    sample: pd.DataFrame, span: float, asked: Question, is_number: bool, changes_clock: bool
) -> Grid:
    series, wall, utc = (sample[name].to_numpy() for name in ("series", "wall", "time"))
    if is_number:
        if asked.frequency:
            fault = f"needs dates or times, and {asked.time_column!r} holds plain numbers"
            raise invalid_option("frequency", fault)
        return frequency.numbered_grid(series, wall)
    if not span and not asked.frequency:
        cause = f"All rows have the same {asked.time_column!r}, which shows no frequency."
        raise DataError(cause, Message("Load more history, or set {frequency=}."))
    regular = frequency.regular_grid(series, wall, utc) if np.ptp(utc) else None
    if not asked.frequency:
        grid = regular or frequency.grid_of_events(span)
        if days := frequency.uneven_distances(grid, wall):
            raise DataError(
                f"The dates in {asked.time_column!r} lie {days[0]} to {days[1]} days apart, as "
                "when they come twice a month, and no period of one length fits them.",
                Message(
                    "Set {frequency='month'} to forecast whole months, or number the periods 1, 2, "
                    "3 and so on in a view."
                ),
            )
        # Hours are counted in UTC, where a clock change moves those of a shop.
        is_fixed = grid.size >= DAY or not changes_clock
        return frequency.when_open(grid, wall if grid.size >= DAY else utc) if is_fixed else grid
    named = Grid.named(asked.frequency)
    if regular and (regular.unit, regular.size) == (named.unit, named.size):
        return replace(regular, open=named.open)
    lengths = [np.diff(one.times(np.arange(2)))[0] for one in (named, regular or named)]
    if regular and 1.2 * lengths[0] < lengths[1] and asked.gaps != "zero":
        fault = f"is shorter than the {regular.name} that lies between the rows"
        raise invalid_option("frequency", fault)
    return named


def _treatment(sample: pd.DataFrame, grid: Grid, asked: Question) -> tuple[str, bool, str]:
    """What becomes of several rows in a period, whether that is usual, and what no row means."""
    values, cells = sample["value"], sample.groupby(["series", "period"])
    sizes = cells.size()
    is_shared, is_alike = (
        sizes > 1,
        (cells["value"].nunique() == 1) & (cells["time"].nunique() == 1),
    )
    is_varied = values.value_counts(normalize=True).iloc[0] < 0.5
    are_copies = is_varied and is_shared.any() and is_alike[is_shared].mean() >= 0.95
    periods = sizes.reset_index().groupby("series")["period"]
    absent = 1 - len(sizes) / (periods.max() - periods.min() + 1).sum()
    is_untimed = grid.unit == "second" and not grid.rounds and absent > 0.1
    has_events = bool((is_shared.mean() >= 0.1 or is_untimed) and not are_copies)

    is_whole = (values % 1 == 0).all()
    within = (values - cells["value"].transform("mean")).var()
    overall = (values - sample.groupby("series")["value"].transform("mean")).var()
    is_steady = not is_whole and sizes.mean() > 3 and within < 0.1 * overall
    is_measured = is_steady or _MEASUREMENTS.search(asked.target.lower())
    # A table of sales has no row for a day without any. Then it stores no 0, but comes near it.
    by_series = sample.groupby("series")["value"]
    is_small = is_whole and (values == 1).mean() >= min(absent / 4, 0.05)
    is_sparse = absent >= 0.25 and (by_series.std() / by_series.mean()).median() >= 0.3
    omits_zeros = absent > 0 and (values > 0).all() and (is_small or is_sparse)
    adds_up = (has_events or omits_zeros) and not is_measured
    aggregate = asked.aggregate or ("sum" if adds_up and not are_copies else "mean")
    is_zero = (omits_zeros and not is_measured) or (has_events and aggregate == "sum")
    return aggregate, has_events, asked.gaps or ("zero" if is_zero else "missing")


def _static(
    sample: pd.DataFrame, offered: list[Column], first: int, keys: list[Column], is_asked: bool
) -> tuple[Covariate, ...]:
    found = []
    for place, column in enumerate(offered, first):
        by_series = sample.groupby("series")[place]
        if (by_series.nunique() > 1).any():
            if is_asked:
                fault = f"cannot take {column.name!r}, which changes within a series"
                raise invalid_option("static", fault)
            continue
        values = by_series.first()
        is_number = column.type.kind in AMOUNTS and column not in keys
        if values.nunique() > 1 and (is_number or values.duplicated().any()):
            found.append(_covariate(column, values, is_category=not is_number))
    return tuple(found)


def _covariate(column: Column, texts: "pd.Series[str]", is_category: bool = False) -> Covariate:
    if column.type.kind in AMOUNTS and not is_category:
        return Covariate(column.name)
    counts = (
        texts[texts != ""].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    return Covariate(column.name, tuple(counts.index[:MAX_LEVELS]))
