"""What a histogram and a box plot show of a column, computed in the database."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.db.quoting import float_literal, literal
from oml_pg.errors import DataError, OptionError, suggest
from oml_pg.frame.describe import describe
from oml_pg.frame.fetch import fetch_aggregates, run
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import FLOAT8
from oml_pg.frame.values import ARITHMETIC, as_float, require_family

Bins = int | str | Sequence[float]

_OUTLIER_CELLS = 2000
_NOTCH = 1.57  # McGill, Tukey and Larsen (1978).


def histogram(
    rows: Rows,
    column: Column,
    bins: Bins,
    limits: tuple[float, float] | None,
    weights: Column | None,
) -> tuple[Floats, Floats]:
    """The counts and the edges, as `numpy.histogram` gives them."""
    values = _finite(column, limits)
    x = values.sql
    ends = [end for end in fetch_aggregates(rows, [f"min({x})", f"max({x})"]) if end is not None]
    if isinstance(bins, str):
        bins = _count_bins(rows, values, bins, np.ptp(limits or ends or [0]))
    try:
        edges = np.histogram_bin_edges(ends, bins, limits).astype(float)
    except (TypeError, ValueError) as error:
        raise OptionError(f"These bins cannot be used: {error}.") from None
    values = _finite(column, None if np.ndim(bins) else limits)
    inside = rows.where(raw(_between(values.sql, edges[0], edges[-1])))
    place = f"width_bucket({values.sql}, {literal(edges[:-1].tolist())}::float8[])"
    pairs = render(inside.select(raw(place), raw(_finite(weights).sql if weights else "1")))
    counts = np.zeros(len(edges) - 1)
    summed = f"SELECT place, coalesce(sum(weight), 0) FROM ({pairs}) AS pairs (place, weight)"
    for number, count in run(rows, f"{summed} GROUP BY place"):
        counts[number - 1] = count
    return counts, edges


def _count_bins(rows: Rows, values: Column, rule: str, span: float) -> int:
    found = describe(rows, [values], None).iloc[:, 0]
    n, extent = max(1, found["count"]), found["max"] - found["min"]
    widths = {
        "sqrt": extent / n**0.5,
        "sturges": extent / (math.log2(n) + 1),
        "rice": extent / (2 * n ** (1 / 3)),
        "scott": found["std"] * (1 - 1 / n) ** 0.5 * (24 * math.pi**0.5 / n) ** (1 / 3),
        "fd": 2 * (found["75%"] - found["25%"]) / n ** (1 / 3),
    }
    widths["auto"] = min(widths["sturges"], max(widths["fd"], widths["sqrt"] / 2))
    if rule not in widths:
        raise OptionError(f"There is no rule {rule!r} for bins. {suggest(rule, widths)}")
    return math.ceil(span / widths[rule]) if widths[rule] > 0 else 1


def box(rows: Rows, column: Column, whis: float | Sequence[float]) -> dict[str, Any]:
    """What matplotlib's `bxp` draws. Outliers too close to tell apart come as one."""
    values = _finite(column)
    x, percents = values.sql, [*whis] if isinstance(whis, Sequence) else []
    found = describe(rows, [values], np.array([25, 50, 75, *percents]) / 100).iloc[:, 0]
    if not found["count"]:
        raise DataError(f"{column.name!r} has no values to draw.")
    q1, median, q3, *reach = (found[f"{percent:g}%"] for percent in (25, 50, 75, *percents))
    if not isinstance(whis, Sequence):
        reach = [q1 - whis * (q3 - q1), q3 + whis * (q3 - q1)]
    low, high = map(float_literal, reach)
    ends = f"min({x}) FILTER (WHERE {x} >= {low})", f"max({x}) FILTER (WHERE {x} <= {high})"
    lowest, highest = fetch_aggregates(rows, ends)
    lowest, highest = min(q1, lowest), max(q3, highest)
    outside = render(rows.where(raw(f"NOT {_between(x, lowest, highest)}")).select(raw(x)))
    cells = np.linspace(found["min"], found["max"], _OUTLIER_CELLS).tolist()
    cell = f"width_bucket(x, {literal(cells)}::float8[])"
    fliers = run(rows, f"SELECT min(x) FROM ({outside}) AS outside (x) GROUP BY {cell} ORDER BY 1")
    notch = _NOTCH * (q3 - q1) / math.sqrt(found["count"])
    return {
        **{"label": column.name, "mean": found["mean"], "fliers": np.ravel(fliers)},
        **{"whislo": lowest, "q1": q1, "med": median, "q3": q3, "whishi": highest},
        **{"cilo": median - notch, "cihi": median + notch},
    }


def _finite(column: Column, limits: tuple[float, float] | None = None) -> Column:
    require_family(column, ARITHMETIC, "A plot")
    x = as_float(column)
    is_kept = _between(x, *limits) if limits else f"abs({x}) < 'Infinity'"
    return column.computing(f"CASE WHEN {is_kept} THEN {x} END", FLOAT8)


def _between(x: str, low: float, high: float) -> str:
    return f"({x} BETWEEN {float_literal(low)} AND {float_literal(high)})"
