"""A forecaster's rows in `oml.forecasts`: one for each series and run, with its steps as arrays."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from psycopg import postgres, pq
from psycopg.adapt import Dumper

from oml_pg.catalog.versions import Version, load_blob
from oml_pg.dataset import Floats
from oml_pg.db.binary_rows import with_lengths
from oml_pg.db.connection import Connection, as_json
from oml_pg.forecasting.forecaster import Forecaster
from oml_pg.forecasting.reading import Key

if TYPE_CHECKING:
    from oml_pg.catalog.forecast_details import ForecastDetails, Latest

_MORE_RUNS = 12
_BATCH_VALUES = 200_000
_OF_VERSION = "(version_id, owner) = (%(id)s, %(owner)s::oid)"
_SLICES = ", ".join(
    f"(%({name})b::float8[])[(n - 1) * %(width)s + 1 : n * %(width)s]"
    for name in ("times", "amounts", "below", "above")
)
_INSERT = f"""
    INSERT INTO oml.forecasts
        (version_id, kind, run, origin, place, key, times, amounts, below, above, lowest)
    SELECT %(id)s, %(kind)s, %(run)s, %(origin)s, %(first)s + n,
           ARRAY(SELECT jsonb_array_elements_text(key)), {_SLICES}, (%(lowest)b::float8[])[n]
    FROM jsonb_array_elements(%(keys)s::jsonb) WITH ORDINALITY AS listed (key, n)
"""
_NONE = np.empty((0, 0))


@dataclass(frozen=True)
class SeriesRows:
    """Each array has a line for each key, or is empty."""

    keys: list[Key]
    amounts: Floats
    times: Floats
    below: Floats
    above: Floats
    lowest: Floats
    """One column."""

    @classmethod
    def plain(cls, keys: list[Key], amounts: Floats, times: Floats = _NONE) -> "SeriesRows":
        return cls(keys, amounts, times, _NONE, _NONE, _NONE)

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: array for name, array in vars(self).items() if name != "keys"}


class _ArrayDumper(Dumper):
    """Sends an array as float8[], with no Python object for each number."""

    format, oid = pq.Format.BINARY, postgres.types["float8"].array_oid

    def dump(self, array: Floats) -> bytes:
        header = struct.pack(">5i", 1, 0, postgres.types["float8"].oid, array.size, 1)
        return header + with_lengths(array.ravel(), ">f8").tobytes()


def load_forecaster(connection: Connection, version: Version, stage: str = "final") -> Forecaster:
    return Forecaster.from_blob(load_blob(connection, version, stage))


def details_of(version: Version) -> "ForecastDetails":
    return cast("ForecastDetails", version.summary.details)


def _ids(version: Version) -> dict[str, Any]:
    return {"id": version.id, "owner": version.owner}


def add_run(connection: Connection, version: Version, rows: SeriesRows, latest: "Latest") -> None:
    """It replaces a run from the same period. The model's row must be locked."""
    given = _ids(version) | {"origin": latest["origin"], "latest": as_json(latest)}
    runs = f"oml.forecasts WHERE {_OF_VERSION} AND kind = 'forecast'"
    connection.execute(f"DELETE FROM {runs} AND origin = %(origin)s", given)
    ((run,),) = connection.execute("SELECT coalesce(oml.latest_run(%(id)s), 0) + 1", given)
    # The oldest run that is kept has had all its steps compared for some periods.
    oldest = {"oldest": run - rows.amounts.shape[1] - _MORE_RUNS}
    connection.execute(f"DELETE FROM {runs} AND run < %(oldest)s", given | oldest)
    _insert(connection, given | {"kind": "forecast", "run": run}, rows)
    connection.execute(
        "UPDATE oml.model_versions"
        " SET details = jsonb_set(details, '{forecast,latest}', %(latest)s::jsonb)"
        " WHERE (id, owner) = (%(id)s, %(owner)s::oid)",
        given,
    )


def replace_rows(connection: Connection, version: Version, kind: str, rows: SeriesRows) -> None:
    """`kind` is "actual" for the values that came, or "scores" for the last backtest's errors."""
    given = _ids(version) | {"kind": kind, "run": 0, "origin": None}
    connection.execute(f"DELETE FROM oml.forecasts WHERE {_OF_VERSION} AND kind = %(kind)s", given)
    _insert(connection, given, rows)


def _insert(connection: Connection, given: dict[str, Any], rows: SeriesRows) -> None:
    if not (width := rows.amounts.shape[1]):
        return
    size = max(1, _BATCH_VALUES // width)
    with connection.cursor() as cursor:
        cursor.adapters.register_dumper(np.ndarray, _ArrayDumper)
        for first in range(0, len(rows.keys), size):
            own = {name: array[first : first + size] for name, array in rows.arrays.items()}
            keys = as_json(rows.keys[first : first + size])
            cursor.execute(_INSERT, given | own | {"keys": keys, "first": first, "width": width})


def earliest_origin(connection: Connection, version: Version) -> float:
    """Of the kept runs that this version's actual values are compared with."""
    ((origin,),) = connection.execute(
        "SELECT min(origin) FROM oml.comparable_versions(%s) v JOIN oml.forecasts f"
        " ON (f.version_id, f.owner, f.kind, f.place) = (v.id, v.owner, 'forecast', 1)",
        [version.id],
        binary=True,
    )
    return float(origin)


def read_rows(connection: Connection, version: Version, kind: str) -> SeriesRows:
    """Of the latest run."""
    runs = f"oml.forecasts WHERE {_OF_VERSION} AND kind = %(kind)s"
    found = connection.execute(
        "SELECT key, amounts, times, below, above, array_remove(ARRAY[lowest], NULL)"
        f" FROM {runs} AND run = (SELECT max(run) FROM {runs}) ORDER BY place",
        _ids(version) | {"kind": kind},
        binary=True,
    ).fetchall()
    arrays = (np.array([row[n] for row in found] or _NONE, float) for n in range(1, 6))
    return SeriesRows([tuple(row[0]) for row in found], *arrays)
