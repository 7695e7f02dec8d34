"""The parts of an exported forecaster: its blobs, its latest forecasts and its errors by series."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from oml_pg.catalog import forecasts, versions
from oml_pg.catalog.forecasts import SeriesRows
from oml_pg.catalog.versions import Summary, Version
from oml_pg.db.connection import Connection
from oml_pg.forecast_options import ForecastOptions
from oml_pg.forecasting.columns import KEYS
from oml_pg.forecasting.forecaster import Forecaster
from oml_pg.versions.forecasts import NewForecaster
from oml_pg.versions.save import not_compared

_KINDS = ("forecast", "scores")
_LONGEST_TIME = {"number": 2e15, "month": 1e12, "second": 1e12}


def exported_parts(connection: Connection, version: Version) -> dict[str, bytes]:
    parts = {s: versions.load_blob(connection, version, s) for s in ("final", "before_refit")}
    for kind in _KINDS:
        rows = forecasts.read_rows(connection, version, kind)
        keys = np.frombuffer(json.dumps(rows.keys).encode(), np.uint8)
        parts[kind] = safetensors.numpy.save({"keys": keys, **rows.arrays})
    return parts


def imported_forecaster(document: dict[str, Any], parts: dict[str, bytes]) -> NewForecaster:
    """Raises `ValueError` or the like, with the name of the part that is malformed or at odds."""
    # Pydantic is slow to import.
    from oml_pg.catalog.forecast_details import ExportedForecaster
    from oml_pg.versions.consistency import require
    from oml_pg.versions.import_checks import validated

    validated(ExportedForecaster, document)
    blobs = {"final": parts["final"], "before_refit": parts.get("before_refit", parts["final"])}
    final, earlier = map(Forecaster.from_blob, blobs.values())
    layout, options = final.layout, ForecastOptions.parse(document["options"])
    described = document["details"]["forecast"]
    require(earlier.layout == layout, "model", "it read other columns before its refit")
    require(all(one.kind in KEYS for _, one in layout.series), "model", "a type is unsupported")
    asked = options.target, options.time_column, [*options.series], options.horizon
    read = layout.target, layout.time, layout.series_names, layout.horizon
    require(asked == read and document["target"] == layout.target, "options", "they do not fit")
    require(described["horizon"] == layout.horizon, "details", "the horizon does not fit")
    fits = document["metrics"][document["metric"]] == document["score"]
    require(fits, "score", "it is not among the metrics")

    rows, scores = (_unpacked(parts[kind]) for kind in _KINDS)
    for kind, own in zip(_KINDS, (rows, scores), strict=True):
        texts = (part for key in own.keys for part in key if part is not None)
        fits = all(type(text) is str and "\0" not in text for text in texts)
        fits &= all(len(key) == len(layout.series) for key in own.keys)
        require(fits and len({*own.keys}) == len(own.keys), kind, "a key is malformed or repeats")
    steps = rows.amounts, rows.times, rows.below, rows.above
    fits = {one.shape for one in steps} == {(described["latest"]["n_series"], layout.horizon)}
    fits = fits and rows.lowest.shape == (len(rows.keys), 1) and len(rows.keys) == len(rows.times)
    fits = fits and all((np.abs(one) < 1e100).all() for one in steps)
    fits = fits and np.abs(rows.times).max() < _LONGEST_TIME[layout.grid.unit]
    fits = fits and min(rows.below.min(), rows.above.min(), (rows.amounts - rows.lowest).min()) >= 0
    require(fits, "forecast", "its arrays do not fit")
    require(not scores.keys or scores.amounts.shape == (len(scores.keys), 2), "scores", "no pairs")

    summary = Summary(**{k: v for k, v in document.items() if k in Summary.__annotations__})
    challenge = not_compared("It was imported, with no rows to compare it with")
    scores = SeriesRows.plain(scores.keys, scores.amounts)
    return NewForecaster(summary, blobs, final, rows, scores, None, challenge)


def _unpacked(part: bytes) -> SeriesRows:
    arrays = safetensors.numpy.load(part)
    keys = [tuple(key) for key in json.loads(arrays.pop("keys").tobytes())]
    return SeriesRows(keys, **{name: array.astype(float) for name, array in arrays.items()})
