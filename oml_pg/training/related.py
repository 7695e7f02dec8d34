"""Features over related tables, as further columns of a bounded sample of the source."""

import math
import time
from collections.abc import Collection
from dataclasses import replace

from oml_pg.catalog.versions import Version, load_predictor
from oml_pg.checks.findings import Finding
from oml_pg.dataset import Dataset
from oml_pg.errors import DataError, Message, NotFoundError, suggest
from oml_pg.executor import Executor
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.relational.planning import missing_indexes, plan_related, related_table_names
from oml_pg.features.selection import Selection
from oml_pg.sampling.plan import identified_by
from oml_pg.sampling.related import RelatedTable, row_columns
from oml_pg.scoring.sql.related_checks import require_unchanged
from oml_pg.search.elimination import fewest_columns
from oml_pg.training.source import Source
from oml_pg.versions.promotion.callers import barred_columns, columns_read

_FIRST_ROWS, _SCREENED_ROWS, _SCREENED_A_SECOND = 2000, 20_000, 700
_MOST_ROWS, _ROWS_A_DATE = 300_000, 3
_SCREENING_SHARE, _MAKING_SHARE = 0.15, 0.2  # Of a time budget.
_JOIN = {"table": "orders", "on": {"customer_id": "id"}}
_MOST_NAMED, _FEW_KEYS = 5, 30


def note(message: str) -> Finding:
    return Finding("related", None, message.removesuffix("."), False)


def mention_related(source: Source) -> list[Finding]:
    """For a run that was not told whether to use related tables."""
    if (table := source.given[0].origin) is None or source.options.related is not None:
        return []
    found = related_table_names(source.connection, table)
    names = ", ".join(map(repr, found[:_MOST_NAMED]))
    names += f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
    message = f"Foreign keys link this table to {names}. With related=True it learns from them too"
    return [note(message)] if found else []


def mention_indexes(source: Source, related: RelatedFeatures) -> list[Finding]:
    statements = "; ".join(missing_indexes(source.connection, related) if related.features else ())
    message = f"Scoring one row scans a related table. To make it fast: {statements}"
    return [note(message)] if statements else []


def plan_candidates(
    source: Source, withheld: Collection[str], incumbent: Version | None
) -> tuple[Source, RelatedFeatures, list[Finding]]:
    """The source with its cases settled, since they decide which rows are sampled."""
    options, plan = source.options, source.plan
    gap = None if options.time_gap is None else plan.gap
    if source.outcome:
        planned = source.outcome.plan_related(source.connection, source.given)
    else:
        (given, columns), asked = source.given, (options.related, plan.time, gap)
        planned = plan_related(
            source.connection,
            given,
            columns,
            *asked,
            target=options.target,
            excluded=withheld,
            kept=options.keep,
        )
    related, notes = planned.related, planned.notes
    if not related.features:
        remedy = Message("Add foreign keys, or declare a join, as in {related=}.", related=[_JOIN])
        cause = Message(
            "{related} finds no table to learn from.{}", "".join(f" {n}" for n in notes)
        )
        raise DataError(cause, remedy, "related")
    require_unchanged(source.connection, related)
    notes += _check_keep(source, related)
    if incumbent and options.start_from is not None and options.deploy is None:
        related, more = _within_reach(source, related, incumbent)
        notes += more
    rows = source.rows, source.columns
    named = [column.name for column in source.columns if column.name not in withheld]
    named += [column.name for column in row_columns(related, *rows)]
    plan = identified_by(
        source.connection, plan, *rows, named, source.n_rows, options.group_duplicates
    )
    return replace(source, plan=plan), related, [note(line) for line in notes]


def _check_keep(source: Source, related: RelatedFeatures) -> list[str]:
    """A feature that is no longer offered must not stop every retraining."""
    known = [*(column.name for column in source.columns), *related.names]
    known += [f"{table}.{c.name}" for (_, table), read in related.tables.items() for c in read]
    unknown = [name for name in source.options.keep if name not in known]
    if unknown and source.options.start_from is None:
        cause = Message("{keep} names {!r}, which is no column or related feature.", unknown[0])
        raise NotFoundError(cause, suggest(unknown[0], known))
    return [f"Could not keep {name!r}, which is no column or related feature" for name in unknown]


def _within_reach(
    source: Source, related: RelatedFeatures, incumbent: Version
) -> tuple[RelatedFeatures, list[str]]:
    """A retraining keeps to what the callers pass and may read, or the gate would hold it back."""
    deployed, passed = load_predictor(source.connection, incumbent), source.options.features
    if deployed.related is None:
        return related, []
    barred = barred_columns(source.connection, incumbent, deployed.related, related)

    def is_usable(one: RelatedFeatures) -> bool:
        is_passed = not passed or all({k.name, k.name.upper()} & {*passed} for k in one.keys)
        return is_passed and columns_read(one).isdisjoint(barred)

    usable = [name for name in related.names if is_usable(related.keeping([name]))]
    notes = [
        f"Left out what the role {role}, which scores with this model, may not read of {table!r}"
        for table, role in {table: role for (_, table, _), role in barred.items()}.items()
    ]
    return related.keeping(usable), notes


def with_candidates(source: Source, related: RelatedFeatures) -> Source:
    """On enough rows to choose among them."""
    if not related.features:
        return source
    seconds = source.options.time_budget or math.inf
    n_wanted = int(min(_SCREENED_ROWS, max(_FIRST_ROWS, seconds * _SCREENED_A_SECOND)))
    return _joined(source, related, _FIRST_ROWS, n_wanted, _SCREENING_SHARE * seconds)


def without_entity_ids(
    source: Source, selection: Selection, asked_for: Collection[str]
) -> Selection:
    """A model that learned each entity by its key would have nothing to say of a new one."""
    keys = row_columns(source.related.as_of_now(), source.rows, source.columns)
    for key in (key.name for key in keys if key.name not in asked_for):
        own = [selection.features[n] for n in selection.features_by_column.get(key, ())]
        is_all = len(own) == len(selection.features)
        if not is_all and any(selection.profiles[f.name]["distinct"] > _FEW_KEYS for f in own):
            selection = selection.without(key, "the key to related tables")
    return selection


def useful_candidates(
    wide: Source, selection: Selection, dataset: Dataset, leaks: Collection[object], pool: Executor
) -> tuple[list[str], dict[str, str]]:
    """The fewest that score as well, and the source's own columns that are not needed beside them.

    Two kinds must clearly help. A snapshot's date tells nothing of a later one, and a label table
    may get no more rows once its model is in use, so that what is counted in it grows stale.
    """
    sound = [n for n, feature in enumerate(selection.features) if feature.origin not in leaks]
    places = selection.keeping(sound, "").features_by_column
    if not (names := [name for name in wide.related.names if name in places]):
        return [], {}
    table, time = wide.given[0].origin, wide.options.time_column
    profile = selection.profiles.get(str(time), {"distinct": 0, "count": 0})
    is_snapshot = _ROWS_A_DATE * profile["distinct"] <= profile["count"]
    dates = [time] if time and is_snapshot and time in places.keys() - {*wide.options.keep} else []
    own = [
        f.name for f in wide.related.features if table and f.hops and f.hops[-1].sql == table.sql
    ]
    offered = [*names, *dates]
    doubtful = [n for n, name in enumerate(offered) if is_snapshot and name in (*own, *dates)]
    screened = dataset.with_features(sound), [places[name] for name in offered], doubtful
    kept = [offered[n] for n in fewest_columns(*screened, pool, wide.options.seed)]
    kept += [name for name in names if name in wide.options.keep and name not in kept]
    unused = {date: "it dates the rows, and adds nothing" for date in dates if date not in kept}
    # Callers may give an outcome's model a time, which it takes only if some feature reads it.
    return [name for name in kept if name in names] or names[: bool(wide.outcome)], unused


def with_chosen(source: Source, wide: Source, names: Collection[str]) -> Source:
    """Only these of the candidates, on as many rows as there is time for."""
    if wide.related_table is None or not names:
        return source
    if wide.max_rows >= min(source.n_rows, _MOST_ROWS):
        kept = [column for column in wide.related_table.columns if column.name in names]
        return replace(wide, columns=[*source.columns, *kept], plan=source.plan)
    seconds = _MAKING_SHARE * (source.options.time_budget or math.inf)
    return _joined(source, wide.related.keeping(names), wide.max_rows, _MOST_ROWS, seconds)


def _joined(
    source: Source, related: RelatedFeatures, n_least: int, n_wanted: int, seconds: float
) -> Source:
    """A row's cost is unknown until some are done, so under a time budget the sample grows."""
    table = RelatedTable(source.snapshot, related, source.rows, source.columns)
    n_wanted, n_done = min(n_wanted, source.n_rows), 0
    n_next = n_wanted if math.isinf(seconds) else min(n_least, n_wanted)
    while n_next > n_done:
        started = time.monotonic()
        table.fill(source.sample(n_next))
        pace = (n_next - n_done) / (time.monotonic() - started)
        n_done, n_more = n_next, pace * (seconds - table.seconds)
        # Each step scans the related tables again, which a few more rows are not worth.
        if n_more > min(n_done / 4, n_wanted - n_done):
            n_next = int(min(n_wanted, n_done + n_more))
    rows, columns = table.joined(source.rows), [*source.columns, *table.columns]
    return replace(source, rows=rows, columns=columns, related_table=table, max_rows=n_done)
