"""The report's partial dependence of the leading columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from markupsafe import Markup

from oml_pg.report.drawing import Chart
from oml_pg.report.formatting import number
from oml_pg.report.subject import Subject

_MOST_DRAWN = 6
_MOST_LEVELS = 12  # A column with more may hold names, which a page that is sent on must not.
_DATE_FORMATS = ((150, "%Y-%m"), (5, "%Y-%m-%d"), (-1, "%m-%d %H:%M"))


@dataclass(frozen=True)
class Panel:
    column: str
    label: str | None
    """Of many classes, the one that the column moves most."""
    svg: Markup | None
    bars: list[tuple[str, str, float]]
    """For a category: each level, its mean output as text, and the share of a full bar."""


def panels(model: Subject) -> list[Panel]:
    """All have one scale, so that a weak effect looks weak."""
    drawn = list(_drawable(model))[:_MOST_DRAWN]
    if not drawn:
        return []
    outputs = pd.concat([table["mean_output"] for _, _, table in drawn])
    is_share = bool(model.classes)
    low, high = 0 if is_share else outputs.min(), outputs.max()
    found = []
    for place, (column, label, table) in enumerate(drawn):
        if _is_a_curve(table):
            svg = _curve(f"effect{place}", table, (low, high), is_share)
            found.append(Panel(column, label, svg, []))
            continue
        bars = [
            (
                str(level).lower() if isinstance(level, bool) else str(level),
                f"{output:.1%}" if is_share else number(output, 4),
                (output - low) / (high - low) if high > low else 0,
            )
            for level, output in zip(table["value"].tolist(), table["mean_output"], strict=True)
        ]
        found.append(Panel(column, label, None, sorted(bars, key=lambda bar: -bar[2])))
    return found


def _is_a_curve(table: pd.DataFrame) -> bool:
    values = table["value"]
    return values.dtype.kind in "ifM" and values.nunique() > 2 and values.is_monotonic_increasing


def _drawable(model: Subject) -> Iterator[tuple[str, str | None, pd.DataFrame]]:
    for column, table in model.leading_effects.items():
        label = None
        if "label" in table:
            label = table.groupby("label")["mean_output"].agg(np.ptp).idxmax()
            table = table[table["label"] == label]
        is_readable = len(table) <= _MOST_LEVELS or _is_a_curve(table)
        if is_readable and len(table) > 1:
            yield column, None if label is None else str(label), table


def _curve(name: str, table: pd.DataFrame, span: tuple[float, float], is_share: bool) -> Markup:
    chart, values = Chart(name, height=190), table["value"]
    if values.dtype.kind == "M":
        first, last = values.iloc[0], values.iloc[-1]
        across = ((values - first) / (last - first)).to_numpy(float) * 12
        form = next(
            form for days, form in _DATE_FORMATS if (last - first) / np.timedelta64(1, "D") > days
        )
        ticks = range(0, 13, 4)
        chart.mark("x", ticks, [(first + (last - first) / 12 * n).strftime(form) for n in ticks])
    else:
        across = values.to_numpy(float)
        chart.axis("x", "", [across[0], across[-1]])
    chart.axis("y", "Mean probability" if is_share else "Mean prediction", span, shares=is_share)
    chart.line(across, table["mean_output"])
    chart.dots(across, table["mean_output"], 3.5)
    return chart.finished("Partial dependence", "").svg
