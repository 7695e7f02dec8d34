"""The split plan: which rows are sampled, which stay together, and which are held out."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import float_literal, literal
from oml_pg.errors import DataError, Message, Term
from oml_pg.features.expressions import Feature
from oml_pg.features.recognition import as_numbered_times, as_written_times, sample_values
from oml_pg.features.target import has_value
from oml_pg.frame.canonical import as_number, as_text, hash_quantile, key_text, seeded_hash
from oml_pg.frame.cleaning import with_window
from oml_pg.frame.dataframe import find_column, find_columns
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import Limit
from oml_pg.frame.types import DATE, INT8, MOMENTS, NUMBERS, TIMESTAMP, Kind
from oml_pg.sampling.time_split import HELD_OUT_GROUPS_FROM, measure_gap

HELD_OUT_SHARE = 0.2
_AS_TEXT = (Kind.OTHER, Kind.JSON)  # Some of these have no equality.
_DATED_ROWS = 200_000
_PROBED_ROWS = 20_000
LEAST_PATTERN = 20
NO_TIME, PART_RADIX = -1e20, 1000


@dataclass(frozen=True)
class SplitPlan:
    """Column names only, so that a stored version can tell which rows it held out."""

    case: tuple[str, ...]
    """The case id, or else the columns whose values identify a row."""
    has_case_id: bool
    most_copies: int | None = None
    """Equal rows are one case, unless there are more of them than this."""
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    cutoff: float = float(hash_quantile(1 - HELD_OUT_SHARE))
    """Rows whose position is this or more are held out."""
    gap: float = 0.0
    """How long before the rows that it is tested on a model stops learning."""
    copies: tuple[str, ...] = ()
    """Rows that are equal in these columns share a fold, whatever their case."""
    common: tuple[str, ...] = ()
    """The hashes of the patterns in `copies` that are too frequent for that."""
    time_parts: tuple[dict[str, Any], ...] = ()
    """For a time that training found, or that is text: the features that give it, as JSON."""

    @property
    def time_features(self) -> tuple[Feature, ...]:
        return tuple(map(Feature.from_json, self.time_parts))

    def bind(self, rows: Rows, columns: Sequence[Column]) -> "BoundPlan":
        known = [*columns, *rows.source_columns]
        key = [column.value for column in find_columns(known, self.case)]
        if self.most_copies is not None:
            copies = f"OVER (PARTITION BY {key_text(key)})"
            is_pattern = f"count(*) {copies} > {literal(self.most_copies)}"
            number = raw(f"CASE WHEN {is_pattern} THEN row_number() {copies} ELSE 1 END")
            name = f"oml_pg copy {len(rows.source_columns)}"
            rows, copy = rows.with_source_column(Column(name, number, INT8))
            key.append(copy.value)
        # No seed: a row stays held out in every run, however the table grows.
        unit = seeded_hash(key_text(key), "holdout")
        if self.group:
            unit = pattern_hash([find_column(known, self.group)])
        elif self.copies:
            own, unit = unit, pattern_hash(find_columns(known, self.copies))
            if self.common:
                is_common = f"{unit} = ANY ({literal(list(self.common))}::int8[])"
                unit = f"CASE WHEN {is_common} THEN {own} ELSE {unit} END"
        unit = f"({unit})::float8"
        position = unit
        if self.time_parts:
            position = time_sql(self.time_features, known)
        elif self.time:
            position = as_number(*find_column(known, self.time).value)
        return BoundPlan(
            rows,
            key_text(key),
            position,
            by_time=bool(self.time),
            cutoff=self.cutoff,
            weight=as_number(*find_column(known, self.weight).value) if self.weight else None,
            unit=unit,
            has_groups=bool(self.group or self.copies),
            gap=self.gap,
        )


@dataclass(frozen=True)
class BoundPlan:
    """A plan as SQL over certain rows."""

    rows: Rows
    case_key: str
    position: str
    """A float8 that is equal for rows that must share a fold."""
    by_time: bool
    cutoff: float
    weight: str | None
    unit: str
    """The hash of a row's group, or else of its case, as a float8."""
    has_groups: bool
    gap: float

    def held_out(self, rows: Rows) -> tuple[Rows, str]:
        """These rows, made ready for the condition that the plan holds a row out."""
        is_beyond = f"{self.position} >= {float_literal(self.cutoff)}"
        if not self.by_time:
            return rows, is_beyond
        is_drawn = f"{self.unit} >= {float_literal(HELD_OUT_GROUPS_FROM)}"
        return self.split_in_time(rows, self.cutoff, is_beyond, is_drawn)[:2]

    def split_in_time(
        self, rows: Rows, start: float, is_tested: str, is_drawn: str
    ) -> tuple[Rows, str, str]:
        """`Timeline.split` in SQL: the rows, and the conditions for testing and for learning."""
        is_learned = f"{self.position} < {float_literal(start - self.gap)}"
        if not self.has_groups:
            return rows, is_tested, is_learned
        group = f"OVER (PARTITION BY {self.unit})"
        rows, has_learned = with_window(rows, f"bool_or({is_learned}) {group}")
        rows, has_tested = with_window(rows, f"bool_or({is_tested}) {group}")
        is_tested += f" AND (NOT {has_learned} OR {is_drawn})"
        return rows, is_tested, f"{is_learned} AND NOT ({has_tested} AND {is_drawn})"

    def order(self, seed: int) -> str:
        return seeded_hash(self.case_key, "order", seed)

    def sample(self, seed: int, rates: Sequence[float], class_sql: str) -> Rows:
        """Each class at its rate. A smaller sample is part of a larger one."""
        if min(rates) >= 1:
            return self.rows
        limits = [hash_quantile(rate) for rate in rates]
        limit = literal(limits[0])
        if len(set(limits)) > 1:
            limit = f"({literal(limits)}::int8[])[{class_sql}::integer + 1]"
        return self.rows.where(raw(f"{self.order(seed)} <= {limit}"))


def time_sql(parts: Sequence[Feature], columns: Sequence[Column]) -> str:
    """One number that orders rows by these parts. A row without a time counts as the earliest."""
    first, *finer = (part.sql(find_column(columns, part.column)) for part in parts)
    for part in finer:
        first = f"({first} * {PART_RADIX} + coalesce({part}, 0))"
    return f"CASE WHEN abs({first}) < {-NO_TIME} THEN {first} ELSE {NO_TIME} END::float8"


def pattern_hash(columns: Sequence[Column]) -> str:
    return seeded_hash(key_text([column.value for column in columns]), "holdout")


def sampling_rates(class_rows: Sequence[int], max_rows: int) -> list[float]:
    """Rates that give about `max_rows`. Rare classes stay whole."""
    floor = max_rows / (4 * len(class_rows))
    common = sum(n for n in class_rows if n > floor)
    rate = (max_rows - (sum(class_rows) - common)) / max(1, common)
    return [min(1.0, max(rate, floor / n)) for n in class_rows]


def make_plan(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    case_id: Sequence[str],
    group: str | None,
    time: str | None,
    weight: str | None,
    n_rows: int,
    gap: float | str | None = None,
    group_duplicates: bool | None = None,
) -> SplitPlan:
    """Check the named columns against the rows, and settle what identifies a row."""
    known = [*columns, *rows.source_columns]
    if case_id:
        key = find_columns(known, case_id)
        if not rows.primary_key or {column.stored_as for column in key} != set(rows.primary_key):
            _require_unique(connection, rows, key)
        plan = SplitPlan(tuple(case_id), has_case_id=True)
    elif rows.primary_key:
        plan = SplitPlan(rows.primary_key, has_case_id=True)
    else:
        plan = _by_values(connection, SplitPlan((), False), rows, columns, n_rows, group_duplicates)

    if time:
        column = find_column(known, time)
        if written := _written_time(connection, rows, column):
            plan = replace(plan, time_parts=(asdict(written[0]),))
            column = written[1]
        _require_numbers(connection, rows, column, "time_column", NUMBERS | MOMENTS, -1e300)
        share, moment = 1 - HELD_OUT_SHARE, as_number(*column.value)
        cutoff = raw(f"percentile_disc({share}) WITHIN GROUP (ORDER BY {moment})")
        plan = replace(plan, cutoff=fetch_row(connection, render(rows.select(cutoff)))[0])
        plan = replace(plan, gap=measure_gap(connection, gap or 0.0, column))
    return replace(plan, group=group, time=time, weight=weight)


def _written_time(
    connection: Connection, rows: Rows, column: Column
) -> tuple[Feature, Column] | None:
    """For text that holds dates: its feature, and the column as if it had their type."""
    if column.type.kind is not Kind.TEXT:
        return None
    (values,) = sample_values(connection, rows.then(Limit((), _DATED_ROWS)), [column])
    times = as_numbered_times(column.name, values) or as_written_times(values)
    if not times or not times.format.is_moment:
        return None
    feature = Feature(column.name, column.type, format=times.format)
    moment = f"timezone('UTC', to_timestamp({feature.sql(column)}))"
    its_type = TIMESTAMP if times.has_clock else DATE
    return feature, column.computing(f"{moment}::{its_type.sql}", its_type)


def identified_by(
    connection: Connection,
    plan: SplitPlan,
    rows: Rows,
    columns: Sequence[Column],
    used: Collection[str],
    n_rows: int,
    group_duplicates: bool | None,
) -> SplitPlan:
    """Without a case id, only the columns in use identify a row.

    Else an update of any other would move rows into and out of the holdout.
    """
    wanted = {*used, plan.time, plan.group, plan.weight}
    if plan.has_case_id or wanted.issuperset(plan.case):
        return plan
    in_use = [column for column in columns if column.name in wanted]
    return _by_values(connection, plan, rows, in_use, n_rows, group_duplicates)


def _by_values(
    connection: Connection,
    plan: SplitPlan,
    rows: Rows,
    columns: Sequence[Column],
    n_rows: int,
    group_duplicates: bool | None,
) -> SplitPlan:
    usable = [c for c in columns if c.type.kind is not Kind.OTHER or c.type.is_pgvector]
    most_copies = 1 if group_duplicates is False else _most_copies(connection, rows, usable, n_rows)
    return replace(plan, case=tuple(column.name for column in usable), most_copies=most_copies)


def with_weight(connection: Connection, rows: Rows, weight: Column, target: Column) -> Rows:
    """Without the labelled rows whose weight is 0."""
    _require_numbers(connection, rows.where(has_value(target)), weight, "weight", NUMBERS, 0)
    return rows.where(raw(f"({as_number(*weight.value)} = 0) IS NOT TRUE"))


def _require_unique(connection: Connection, rows: Rows, key: Sequence[Column]) -> None:
    values = [raw(as_text(*c.value)) if c.type.kind in _AS_TEXT else c.expression for c in key]
    is_null = " OR ".join(f"{column.sql} IS NULL" for column in key)
    shown = raw(f"concat_ws(', ', {', '.join(map(render, values))})")
    query = rows.select(raw(f"bool_or({is_null})"), raw("count(*)"), shown).group_by(*values)
    fault = connection.execute(
        render(query.having(raw(f"count(*) > 1 OR bool_or({is_null})")).limit(1))
    )
    for has_null, count, value in fault:
        problem = "is NULL in some rows" if has_null else f"repeats: {count} rows have {value!r}"
        raise DataError(
            Message("The {case_id} {} {}.", ", ".join(repr(one.name) for one in key), problem),
            Message(
                "Name columns that are unique and never NULL, or leave {case_id} out. To keep the "
                "rows of one customer together, use {group_column}."
            ),
        )


def _require_numbers(
    connection: Connection,
    rows: Rows,
    column: Column,
    option: str,
    kinds: frozenset[Kind],
    least: float,
) -> None:
    subject = Message("The {} {!r}", Term("option", option), column.name)
    if column.type.kind not in kinds:
        cause = Message("{} cannot have the type {}.", subject, column.type.name)
        raise DataError(cause, "Cast it in a query.")
    is_bad = raw(f"({as_number(*column.value)} BETWEEN {least} AND 1e300) IS NOT TRUE")
    (n_bad,) = fetch_row(connection, render(rows.where(is_bad).select(raw("count(*)"))))
    if n_bad:
        problem = "NULL, infinite or negative" if least == 0 else "NULL or infinite"
        cause = Message("{} is {} in {} rows.", subject, problem, n_bad)
        raise DataError(cause, "Fill them in or filter them out.")


def _most_copies(
    connection: Connection, rows: Rows, columns: Sequence[Column], n_rows: int
) -> int | None:
    """Tells copied rows from rows that are equal because their pattern is a common one.

    Copies must share a fold, or the score would be inflated. Frequent patterns must not, or whole
    patterns would be missing from training.
    """
    named = [raw(key_text([c.value])).label(f"c{n}") for n, c in enumerate(columns)]
    whole = raw(key_text([column.value for column in columns])).label("key")
    n_probed, largest = fetch_row(
        connection,
        "SELECT sum(n), max(n) FROM (SELECT count(*) AS n"
        f" FROM ({render(rows.select(whole).limit(_PROBED_ROWS))}) AS probe GROUP BY key) AS keys",
    )
    if largest == 1:
        return None
    counts = ", ".join(f"count(DISTINCT {value.name})" for value in named)
    probe = render(rows.select(*named).limit(_PROBED_ROWS))
    n_patterns = math.prod(fetch_row(connection, f"SELECT {counts} FROM ({probe}) AS probe"))
    if n_patterns <= 10 * n_probed:
        return 1
    return (
        max(LEAST_PATTERN, n_rows // 100) if largest > max(LEAST_PATTERN, n_probed / 100) else None
    )
