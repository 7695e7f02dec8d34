"""The query that gives each sampled entity's label at each date."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from oml_pg.db.quoting import identifier, literal
from oml_pg.features.relational.times import in_utc
from oml_pg.frame.canonical import hash_quantile, key_text, seeded_hash
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.outcomes.dates import Dates, moment
from oml_pg.outcomes.definition import Outcome
from oml_pg.outcomes.events import Events

AS_OF, PREVIOUS = "outcome as of", "outcome in the previous window"
_DATES_AN_ENTITY = 4


@dataclass(frozen=True)
class CaseSample:
    """A `share` of the entities, each at every `stride`-th date. Smaller ones are parts of it."""

    share: float = 1.0
    stride: int = 1

    @classmethod
    def of(cls, n_cases: float, n_entities: float, max_cases: int) -> "CaseSample":
        """An entity's neighbouring dates are much alike, so they are thinned first."""
        spare = min(n_cases / max_cases, n_cases / max(1, n_entities) / _DATES_AN_ENTITY)
        stride = 2 ** math.floor(math.log2(max(1, spare)))
        return cls(min(1.0, max_cases * stride / max(1, n_cases)), stride)


def entity_hash(events: Events) -> str:
    return seeded_hash(key_text([key.value for key in events.entity_key]), "entity")


def sampled(entities: Rows, events: Events, share: float) -> Rows:
    limit = literal(hash_quantile(share))
    return entities if share >= 1 else entities.where(raw(f"{entity_hash(events)} <= {limit}"))


def labels_sql(
    entities: Rows,
    columns: Sequence[Column],
    created: Column | None,
    events: Events,
    outcome: Outcome,
    dates: Dates,
    sample: CaseSample,
    happens_once: bool,
) -> str:
    """`columns`, then the date, the baseline, and the label.

    The baseline is the measure over the window before the date. An event that `happens_once` is
    expected of those who have not had it.

    Dates and events are sorted together and added up by window functions, which needs no index,
    and takes no longer for an entity that has most of the events.
    """
    window, keys, stride = dates.window, events.key_names, sample.stride
    chosen = sampled(entities, events, sample.share).select(
        *(key.expression.label(f"k{n}") for n, key in enumerate(events.entity_key)),
        *(column.expression.label(f"c{n}") for n, column in enumerate(columns)),
        raw(in_utc(created.sql, created.type) if created else "NULL::timestamp").label("created"),
        raw(f"{entity_hash(events)} & {stride - 1}").label("turn"),
    )
    start, origin = dates.sql(literal(dates.first)), literal(moment(dates.origin))
    first = f"{dates.first} + ((turn - ({dates.first})) & {stride - 1})"
    after, before = (f"coalesce(sum(amount) OVER {name}, 0)" for name in ("coming", "past"))
    measure = {"any": "{} > 0", "none": "{} = 0", "count": "{}::int8", "sum": "{}::float8"}
    existed = "coalesce(created < at, was_active)" if created else "true"
    shown = "".join(f"c{n} AS {identifier(column.name)}, " for n, column in enumerate(columns))
    baseline, reach = measure[outcome.measure].format("past"), window.sql
    if happens_once:
        baseline, reach = f"NOT {baseline}", "UNBOUNDED"
    activity = ""
    if events.activity:
        activity = f"""UNION ALL SELECT {keys}, at, NULL, false FROM ({events.activity}) AS began
                       WHERE ({keys}) IN (SELECT {keys} FROM entities)"""
    return f"""
        WITH entities AS MATERIALIZED ({render(chosen)}),
        timeline AS (
            SELECT {keys}, {dates.sql("n")} AS at, NULL AS amount, true AS is_case
            FROM (SELECT DISTINCT {keys}, turn FROM entities) AS entity,
                 generate_series({first}, {dates.last}::int8, {stride}) AS n
            UNION ALL
            SELECT {keys}, date_bin('{window.resolution} s', at, {origin}), sum(amount), false
            FROM ({events.sql}) AS event
            WHERE ({keys}) IN (SELECT {keys} FROM entities) AND at >= '0200-01-01'
              AND at < {start} + {len(dates) - 1} * {window.step}::int8 * interval '1 second'
                       + {window.sql}
            GROUP BY {keys}, {len(events.entity_key) + 1}
            {activity}
        ),
        measured AS (
            SELECT {keys}, at, is_case, {after} AS coming, {before} AS past,
                   min(at) FILTER (WHERE NOT is_case) OVER entity < at AS was_active
            FROM timeline
            WINDOW entity AS (PARTITION BY {keys} ORDER BY at),
                   coming AS (entity RANGE BETWEEN CURRENT ROW
                              AND {window.sql} - interval '1 microsecond' FOLLOWING),
                   past AS (entity RANGE BETWEEN {reach} PRECEDING
                            AND interval '1 microsecond' PRECEDING)
        )
        SELECT {shown}at AT TIME ZONE 'UTC' AS {identifier(AS_OF)},
               {baseline} AS {identifier(PREVIOUS)},
               {measure[outcome.measure].format("coming")} AS {identifier(outcome.name)}
        FROM measured JOIN entities USING ({keys})
        WHERE is_case AND {existed}{" AND was_active" * outcome.needs_activity}"""
