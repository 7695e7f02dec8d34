"""Finds the time of a label table's rows, without which related rows would show the future."""

import re
from collections.abc import Sequence
from dataclasses import replace

from oml_pg.catalog.versions import Version
from oml_pg.checks.findings import Finding
from oml_pg.checks.time_axis import candidate_axes
from oml_pg.errors import Message, OptionError
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.steps import Limit
from oml_pg.frame.types import MOMENTS
from oml_pg.options import TrainOptions
from oml_pg.training.related import note

_AS_OF = re.compile(
    r"(?i)as_?(of|at)|snapshot|cut_?off|observ|predict|(^|_)(ref(erence)?|index|label)_?(date|time)"
)
# The beginning of an entity, before which it has no related rows, or a row's last change.
_NO_CASE_TIME = re.compile(
    r"(?i)sign(ed)?_?up|join|regist|enrol|hire|first_?seen|since|debut|updat|modif|(^|_)last_"
)
_PROBED_ROWS = 20_000


def with_case_time(
    rows: Rows, columns: Sequence[Column], options: TrainOptions, incumbent: Version | None
) -> tuple[TrainOptions, list[Finding]]:
    """The options with the evident `time_column`, if they ask for related tables and name none."""
    if not options.related or options.time_column is not None:
        return options, []
    found = _evident_times(rows, [c for c in columns if c.name != options.target])
    if incumbent and (known := incumbent.summary.details["split"]["time"]) in found:
        found = [known]
    if len(found) > 1:
        raise OptionError(
            f"Related rows count up to each row's time, and that may be any of {found}.",
            Message("Name the time at which a prediction would be made with {time_column}."),
            "time_column",
        )
    if found:
        message = f"{found[0]!r} is taken as each row's time, so only earlier related rows count "
        message += "(time_column names another, and time_column=False counts them all)"
        return replace(options, time_column=found[0]), [note(message)]
    if options.time_gap is not None:
        raise OptionError(Message("{time_gap} needs a {time_column}."))
    message = "The rows have no time of their own, so all related rows count, also any that came "
    return options, [note(f"{message}after the target was known (time_column prevents that)")]


def _evident_times(rows: Rows, columns: Sequence[Column]) -> list[str]:
    dates = {feature.column for feature, *_ in candidate_axes(columns, ())}
    moments = [column for column in columns if column.type.kind in MOMENTS]
    is_entity = len(rows.primary_key) == 1 and not any(column.refers for column in columns)
    for likely in (
        [column for column in moments if _AS_OF.search(column.name)],
        [column for column in moments if column.name in rows.primary_key],
        [c for c in moments if c.name in dates and not (is_entity or _NO_CASE_TIME.search(c.name))],
    ):
        # A date that most rows lack, such as that of a cancellation, is an outcome.
        filled = [f"avg(({column.sql} IS NOT NULL)::integer) > 0.9" for column in likely]
        are_filled = filled and fetch_aggregates(rows.then(Limit((), _PROBED_ROWS)), filled)
        if found := [c.name for c, is_filled in zip(likely, are_filled, strict=True) if is_filled]:
            return found
    return []
