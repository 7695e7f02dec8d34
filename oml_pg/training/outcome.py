"""The stage that turns entities and an outcome into a label table, for the stages that follow."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from oml_pg.checks.findings import Finding
from oml_pg.db.connection import Connection
from oml_pg.db.install import require_catalog
from oml_pg.db.leases import creation_schema
from oml_pg.errors import DataError, Message
from oml_pg.features.relational.cases import shown_name
from oml_pg.features.relational.definitions import (
    MAX_FEATURES,
    Aggregate,
    RelatedFeature,
    TypedColumn,
)
from oml_pg.features.relational.naming import column_name
from oml_pg.features.relational.planning import RelatedPlan, plan_related
from oml_pg.features.roles import IGNORE
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.lookup import find_columns
from oml_pg.frame.plan import Column, Plan, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import MOMENTS
from oml_pg.options import TrainOptions
from oml_pg.outcomes.cases import Labeller
from oml_pg.outcomes.dates import Dates, shown, training_dates
from oml_pg.outcomes.definition import Outcome
from oml_pg.outcomes.events import described
from oml_pg.outcomes.labels import AS_OF, CaseSample
from oml_pg.scoring.related import Time, instant

if TYPE_CHECKING:
    from oml_pg.catalog.details import OutcomeLabels

_CASES, _FEWEST_CASES, _MOST_CASES = 100_000, 10_000, 200_000
_CASES_A_SECOND = 1500  # Of a time budget.
_MOST_TIMES = 10


@dataclass(frozen=True)
class OutcomeCases:
    """An outcome's label table, and what the stages must know beyond those of any other."""

    frame: DataFrame
    options: TrainOptions
    """For `frame`."""
    labeller: Labeller
    dates: Dates
    withheld: dict[str, str]
    """The entity's columns that are no features as they stand, with the reason."""
    times: dict[str, RelatedFeature]
    """By column, its own times as the days since each."""
    findings: list[Finding]

    @property
    def entity_key(self) -> Sequence[str]:
        return self.options.case_id[:-1]

    @property
    def record(self) -> "OutcomeLabels":
        dates, labeller = self.dates, self.labeller
        first, last = (shown(dates.at(n)) for n in (dates.first, dates.last))
        return {
            "definition": cast(Any, labeller.outcome.to_json()),
            "events": cast(Any, labeller.events.link),
            "created": cast(Any, described(labeller.created)),
            "window": dates.window.seconds,
            "step": dates.window.step,
            "first": first,
            "last": last,
            "n_dates": len(dates),
            "happens_once": labeller.happens_once,
        }

    def plan_related(self, connection: Connection, cases: Plan) -> RelatedPlan:
        events, window = self.labeller.events, self.dates.window
        planned = plan_related(
            connection,
            *cases,
            self.options.related,
            AS_OF,
            window.seconds,
            window.usual_seconds,
            target=self.options.target,
            kept=self.options.keep,
            entity=events.entity_table,
            also=events.join,
            most=MAX_FEATURES - len(self.times),
        )
        taken = planned.related.names
        features = (
            *planned.related.features,
            *(f for f in self.times.values() if f.name not in taken),
        )
        return replace(planned, related=replace(planned.related, features=features))


@contextmanager
def outcome_cases(frame: Proxy, options: TrainOptions) -> Iterator[OutcomeCases | None]:
    """None if the options have no outcome. The table lasts for the block."""
    if options.outcome is None:
        yield None
        return
    rows, columns = plan_of(frame)
    schema = creation_schema(rows.session, options.schema)
    require_catalog(rows.session)
    named = find_columns([*columns, *rows.source_columns], options.named_columns)
    labeller = Labeller.open(rows, columns, options.outcome)
    dates = training_dates(labeller.events, labeller.window, labeller.history)
    seconds = options.time_budget
    most = min(_MOST_CASES, max(_FEWEST_CASES, seconds * _CASES_A_SECOND)) if seconds else _CASES
    sample = CaseSample.of(*labeller.count_cases(dates), int(most))
    key = named[: len(options.case_id)] or rows.key_columns or labeller.events.entity_key
    with labeller.table(columns, [*key, *named], dates, sample, schema) as cases:
        _require_variety(cases, labeller, dates)
        labelled = replace(
            options,
            target=labeller.outcome.name,
            outcome=None,
            task=options.task or ("regression" if labeller.outcome.is_amount else None),
            case_id=(*(column.name for column in key), AS_OF),
            time_column=AS_OF,
            time_gap=f"{dates.window.seconds} seconds",
            related=True if options.related is None else options.related,
        )
        withheld, times, findings = _own_columns(labeller, dates, columns, key, labelled)
        findings = [*_describe(labeller, dates, sample), *findings]
        yield OutcomeCases(DataFrame(*cases), labelled, labeller, dates, withheld, times, findings)


def labelled(frame: Proxy, outcome: Outcome, at: Time) -> tuple[DataFrame, datetime]:
    """The entities with their label as of `at`, else of the latest closed date, and that time."""
    rows, columns = plan_of(frame)
    asked = None if at is None else instant(rows.session, at).timestamp()
    cases, time = Labeller.open(rows, columns, outcome).at_one_date(columns, asked)
    return DataFrame(*cases), time


def count_new_cases(frame: Proxy, outcome: Outcome, last: str | None) -> int:
    """At the dates after `last`, before any sampling."""
    labeller = Labeller.open(*plan_of(frame), outcome)
    dates = training_dates(labeller.events, labeller.window, labeller.history)
    if last:
        dates = dates.after(datetime.fromisoformat(last))
    return round(labeller.count_cases(dates)[0]) if dates.first <= dates.last else 0


def _require_variety(cases: Plan, labeller: Labeller, dates: Dates) -> None:
    rows, (*_, label) = cases
    values = rows.session.query(render(rows.select(label.expression).distinct().limit(2)))
    if len(values) < 2:
        period = f"{shown(dates.at(dates.first))} to {shown(dates.at(dates.last))}"
        fault = f"is {str(values[0][0]).lower()} for every" if values else "is known for no"
        remedy = Message("Choose another window or measure, or check the filters.")
        if labeller.outcome.needs_activity:
            remedy = Message(
                "{} Only entities with earlier activity count: for an event that happens once, "
                "the outcome needs {entities='all'}.",
                remedy,
            )
        raise DataError(
            f"The outcome {label.name!r} {fault} entity at the dates from {period}, so there is "
            "nothing to learn.",
            remedy,
            "outcome",
        )


def _own_columns(
    labeller: Labeller,
    dates: Dates,
    columns: Sequence[Column],
    key: Sequence[Column],
    options: TrainOptions,
) -> tuple[dict[str, str], dict[str, RelatedFeature], list[Finding]]:
    """The rules of time, for the columns of the entity's own row."""
    ids = {one[0].name for one in (key, labeller.entities.key_columns) if len(one) == 1}
    withheld, times, findings = dict[str, str](), dict[str, RelatedFeature](), list[Finding]()
    settled = {*options.keep, *(n for n, role in (options.roles or {}).items() if role == IGNORE)}
    offered = [c for c in columns if c.name in {*(options.features or [c.name])} - settled]
    signs = labeller.signs_of_the_future([c for c in offered if c.name not in ids], dates)
    for column in offered:
        name = column.name
        if name in ids:
            withheld[name] = "the entity's key"
        elif sign := signs.get(name):
            withheld[name] = (
                f"it holds the future at a past date: {sign} (keep=[{name!r}] keeps it)"
            )
            findings.append(Finding("leak", name, withheld[name], True))
        elif column.type.kind in MOMENTS:
            withheld[name] = "a time, which may lie after a case's"
            if options.related and len(times) < _MOST_TIMES:
                times[name] = _days_since(labeller, column, columns)
    if times:
        line = f"The entity's times count as the days since then: {', '.join(map(repr, times))}"
        findings.append(Finding("outcome", None, line, False))
    return withheld, times, findings


def _days_since(labeller: Labeller, column: Column, columns: Sequence[Column]) -> RelatedFeature:
    own = TypedColumn(shown_name(column.name, column.stored_as or ""), column.type)
    # A row that is scored exists, even if it is made at that very moment, as in a trigger.
    aggregate: Aggregate = "age" if column is labeller.created else "value"
    text = f"days since {own.name}"
    return RelatedFeature(column_name(text, [c.name for c in columns]), text, (), aggregate, own)


def _describe(labeller: Labeller, dates: Dates, sample: CaseSample) -> Iterator[Finding]:
    events, created, history = labeller.events, labeller.created, labeller.history
    period = f"from {shown(dates.at(dates.first))} to {shown(dates.at(dates.last))}"
    lines = [f"Labels were made by {events.time_name} at {len(dates):,} dates {period}"]
    if sample.share < 1:
        lines[0] += f", for {100 * sample.share:.2g}% of the entities"
    if sample.stride > 1:
        lines[0] += f", each entity at one date in {sample.stride}"
    if labeller.outcome.needs_activity:
        lines.append(
            f"At each date it learns from the entities with some earlier activity in "
            f"{events.table!r}, and the score holds for those (the outcome's entities='all' adds "
            "the others)"
        )
    elif created:
        lines.append(f"At each date it learns from all entities whose {created.name!r} is earlier")
    else:
        lines.append(
            "No column tells when an entity began, so each counts at every date, also before it "
            "existed (the outcome's created_column prevents that)"
        )
    if labeller.happens_once:
        lines.append(
            "Hardly any entity has a second event, so those that have had theirs are easy to "
            "predict, and raise the score. Compare it with the baseline, which knows that too"
        )
    if history.n_later:
        lines.append(
            f"The history is taken to end at {shown(history.last)}. Later events, of which there "
            f"are {history.n_later:,}, are in the future or too few to close a window"
        )
    yield from (Finding("outcome", None, line, False) for line in lines)
    if history.end < time.time() - dates.window.seconds:
        line = (
            f"The history ends at {shown(history.last)}, so as of now the entities look idle. "
            "Give the time as of which to score"
        )
        yield Finding("old_history", None, line, False)
