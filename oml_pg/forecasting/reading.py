"""Reads a table as a panel. The server puts rows into periods, and sends one row a series."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from oml_pg.dataset import Floats, Integers, Mask
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.session import Session
from oml_pg.errors import DataError, Message
from oml_pg.forecasting.columns import amount_sql, coded_sql, covariate_sql, text_sql, time_sql
from oml_pg.forecasting.grain import Shared, latest_shared
from oml_pg.forecasting.grid import DAY
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import ratio
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import MOMENTS, TIMESTAMPTZ, WORDS, Kind

MAX_SERIES = 1_000_000
MAX_FORECASTS = 20_000_000
_MOST_PERIODS = 50_000

Key = tuple[str | None, ...]


@dataclass(frozen=True)
class Series:
    key: Key
    periods: Integers
    """Rising: those that have a row."""
    cells: Floats
    """(periods, the target and then the known columns)."""
    static: list[float | None]
    n_rows: int
    """That have a value."""
    n_stray: int
    """Rows that were left out: on a day that does not count, or far from all others."""
    shared: Shared | None

    @property
    def seen(self) -> Integers:
        """The periods that have a value."""
        return self.periods[np.isfinite(self.cells[:, 0])]


@contextmanager
def snapshot(session: Session) -> Iterator[Connection]:
    with session.transaction("repeatable read") as connection:
        connection.execute(
            "SET LOCAL jit = off; SET LOCAL cursor_tuple_fraction = 1; SET LOCAL work_mem = '128MB'"
        )
        yield connection


class Source:
    """A frame's rows as a layout reads them. Use it inside a `snapshot`."""

    def __init__(
        self, connection: Connection, rows: Rows, columns: Sequence[Column], layout: Layout
    ) -> None:
        self.connection, self.layout, grid = connection, layout, layout.grid
        self._frame = rows, columns
        self._keys = [find_column(columns, name) for name in layout.series_names]
        time = find_column(columns, layout.time)
        self._require_same_types(time)
        moment = time_sql(time, layout.written, None if grid.is_in_utc else grid.zone)
        outputs = {f"k{place}": key.sql for place, key in enumerate(self._keys)}
        outputs |= {"t": moment, "y": amount_sql(find_column(columns, layout.target), "the target")}
        for place, one in enumerate(layout.known):
            outputs[f"x{place}"] = coded_sql(
                covariate_sql(find_column(columns, one.name), one), one
            )
        for place, one in enumerate(layout.static):
            outputs[f"s{place}"] = covariate_sql(find_column(columns, one.name), one)
        listed = (raw(f"{sql} AS {name}") for name, sql in outputs.items())
        # OFFSET keeps the planner from computing a time anew wherever it is used.
        self._rows = f"({render(rows.select(*listed))} OFFSET 0) AS given WHERE t IS NOT NULL"
        self._bucket = grid.bucket_sql("t")

    def read_as(self, layout: Layout) -> "Source":
        return Source(self.connection, *self._frame, layout)

    def _require_same_types(self, time: Column) -> None:
        layout = self.layout
        changed = [
            key
            for key, (_, known) in zip(self._keys, layout.series, strict=True)
            if key.type != known and not (key.type.kind in WORDS and known.kind is Kind.TEXT)
        ]
        was_a_moment = not layout.written and layout.grid.unit != "number"
        is_zoned = time.type == TIMESTAMPTZ
        if (time.type.kind in MOMENTS, is_zoned) != (was_a_moment, layout.grid.zone is not None):
            changed.append(time)
        if changed:
            raise DataError(
                f"The column {changed[0].name!r} has the type {changed[0].type.shown} now, which "
                "is not the one that the model learned from.",
                Message("Cast it in a view, or make a new version with {forecast:call}."),
            )

    def series(self) -> Iterator[Series]:
        layout, now = self.layout, self.now()
        last: Integers = np.empty(0, np.int64)
        with self.connection.cursor("oml_pg_series", binary=True) as cursor:
            cursor.itersize = 500
            cursor.execute(self._query())
            for count, (key, packed, n_rows, *static) in enumerate(cursor, 1):
                if count > MAX_SERIES or count * layout.horizon > MAX_FORECASTS:
                    raise DataError(
                        f"The limits are {MAX_SERIES:,} series, and {MAX_FORECASTS:,} series times "
                        "steps. This source has more.",
                        Message("Check {series}, shorten {horizon}, or split the source."),
                    )
                if packed:
                    table = np.frombuffer(packed, ">f8").reshape(-1, 2 + len(layout.known))
                    periods, cells, n_stray, shared = self._in_periods(table.astype(float), now)
                    # Most series have the same periods as the one before, and can share them.
                    last = periods = last if np.array_equal(last, periods) else periods
                    yield Series(tuple(key), periods, cells, static, n_rows, n_stray, shared)

    def _query(self) -> str:
        layout = self.layout
        keys = [f"k{place}" for place in range(len(self._keys))]
        known = [f"x{place}" for place in range(len(layout.known))]
        static = [f"s{place}" for place in range(len(layout.static))]
        cells = f"SELECT *, {self._bucket} AS b, (y IS NOT NULL)::int4 AS n FROM {self._rows}"
        if layout.has_events:
            merged = [
                f"{'sum' if layout.aggregate == 'sum' else 'avg'}(y) AS y",
                "count(y)::int4 AS n",
            ]
            merged += [
                f"{'avg' if one.levels is None else 'max'}({name}) AS {name}"
                for name, one in zip(known, layout.known, strict=True)
            ]
            merged += [f"max({name}) AS {name}" for name in static]
            by = ", ".join([*keys, "b"])
            cells = f"SELECT {by}, {', '.join(merged)} FROM ({cells}) AS events GROUP BY {by}"
        sent = ["point_send(point(b, coalesce(y, 'NaN')))"]
        sent += [f"float8send(coalesce({name}, 'NaN'))" for name in known]
        texts = {
            key.name: text_sql(k, key.type.kind) for k, key in zip(keys, self._keys, strict=True)
        }
        outputs = [
            f"ARRAY[{', '.join(texts.values())}]::text[]",
            f"string_agg({' || '.join(sent)}, '')",
        ]
        outputs.append("sum(n)")
        # Once a series: looking a level up in every row would cost more than all the rest.
        for s, one in zip(static, layout.static, strict=True):
            value = texts.get(one.name) or f"CASE WHEN min({s}) = max({s}) THEN max({s}) END"
            outputs.append(coded_sql(value, one))
        by = ", ".join(keys) or "()"
        return f"SELECT {', '.join(outputs)} FROM ({cells}) AS cells GROUP BY {by}"

    def _in_periods(self, table: Floats, now: int) -> tuple[Integers, Floats, int, Shared | None]:
        table = table[np.argsort(table[:, 0], kind="stable")]
        periods, counts = self.layout.grid.periods(table[:, 0].astype(np.int64))
        counts &= _near_the_others(periods, now)
        periods, cells, shared = periods[counts], table[counts, 1:], None
        if len(periods) and not (is_new := np.diff(periods, prepend=periods[0] - 1) > 0).all():
            starts, shared = np.flatnonzero(is_new), latest_shared(periods, cells[:, 0])
            parts = np.nan_to_num(cells), (~np.isnan(cells)).astype(int)
            sums, n_known = (np.add.reduceat(one, starts) for one in parts)
            n_known[:, 0] = n_known[:, 0].clip(0, 1 if self.layout.aggregate == "sum" else None)
            means = ratio(sums, n_known)
            is_category = [False, *(one.levels is not None for one in self.layout.known)]
            periods, cells = periods[starts], np.where(is_category, cells[starts], means)
        return periods[-_MOST_PERIODS:], cells[-_MOST_PERIODS:], int((~counts).sum()), shared

    def now(self) -> int:
        """The period that the clock is in. Plain numbers have none."""
        grid = self.layout.grid
        if grid.unit == "number":
            return 2**62
        zone = "UTC" if grid.is_in_utc else grid.zone
        query = (
            "SELECT date_part('epoch', timezone(coalesce(%s, current_setting('TimeZone')), now()))"
        )
        seconds = np.array(fetch_row(self.connection, query, [zone]))
        if not grid.is_below_a_day and grid.unit == "second":
            seconds = seconds // DAY * DAY + grid.anchor % DAY
        # Unlike a reading, the clock is not in the nearest period: an afternoon is still today.
        return int(grid.periods(replace(grid, rounds=False).buckets(seconds))[0][0])

    def activity(self) -> tuple[Integers, Floats]:
        """The periods that have values, and for each: its rows, and its first and last time."""
        query = (
            f"SELECT {self._bucket}, count(*), min(t), max(t) FROM {self._rows} AND y IS NOT NULL"
            " GROUP BY 1 ORDER BY 1"
        )
        table = np.array(self.connection.execute(query, binary=True).fetchall(), float)
        periods, counts = self.layout.grid.periods(table[:, 0].astype(np.int64))
        return periods[counts], table[counts, 1:]


def _near_the_others(periods: Integers, now: int) -> Mask:
    """False for a few rows far from the rest, as a placeholder or a mistyped year gives."""
    kept, n_rows = np.ones(len(periods), bool), len(periods)
    if n_rows >= 20 and periods[-1] - periods[0] > 3 * n_rows:
        few = max(2, n_rows // 100)
        gaps = np.diff(periods) > max(1000, 2 * (periods[-few - 1] - periods[few]))
        for place in np.flatnonzero(gaps):
            kept[: place + 1] &= place >= few
            kept[place + 1 :] &= place < n_rows - few - 1 or periods[place + 1] <= now
    return kept
