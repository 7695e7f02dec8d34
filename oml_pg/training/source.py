"""The one way into a frame's rows, for a search, a clustering and a registered estimator alike."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pandas as pd

from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.install import require_catalog
from oml_pg.db.leases import creation_schema
from oml_pg.errors import DataError
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.selection import Selection, select_features
from oml_pg.frame.dataframe import find_columns
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, Plan, Rows, raw, render
from oml_pg.frame.types import FLOAT8
from oml_pg.options import TrainOptions
from oml_pg.sampling.plan import BoundPlan, SplitPlan, make_plan, sampling_rates
from oml_pg.sampling.related import RelatedTable
from oml_pg.sampling.snapshot import Snapshot, open_snapshot
from oml_pg.sampling.staging import staged
from oml_pg.training.outcome import OutcomeCases

_PROFILED_ROWS, _PROFILED_CELLS = 50_000, 1_000_000


@dataclass(frozen=True)
class Source:
    """Rows under one snapshot. `read_labels` fills in the target, and `planned` the split."""

    snapshot: Snapshot
    rows: Rows
    columns: Sequence[Column]
    options: TrainOptions
    is_target_a_key: bool
    """Whether a table that is read, also behind a view, has a primary key of the target's name."""
    given: Plan
    """The frame itself. `rows` may be a copy of it, which has no foreign keys."""
    outcome: OutcomeCases | None = None
    """Where the rows are the cases of an outcome."""
    class_rows: tuple[int, ...] = ()
    """The number of rows of each class. Without classes it has one entry."""
    target_sql: str = ""
    plan: SplitPlan = SplitPlan((), has_case_id=False)  # noqa: RUF009 (It is frozen.)
    related_table: RelatedTable | None = None
    max_rows: int = sys.maxsize
    """The largest sample whose related features have been computed."""
    unused: dict[str, str] = field(default_factory=dict)
    """Its own columns that screening has left out, with the reason."""

    @property
    def related(self) -> RelatedFeatures:
        """The columns that come from related tables."""
        table, names = self.related_table, {column.name for column in self.columns}
        return table.related.keeping(names) if table else RelatedFeatures(())

    @property
    def connection(self) -> Connection:
        return self.snapshot.connection

    @property
    def n_rows(self) -> int:
        return sum(self.class_rows)

    @property
    def n_profiled(self) -> int:
        return min(_PROFILED_ROWS, max(2000, _PROFILED_CELLS // len(self.columns)))

    @property
    def bound(self) -> BoundPlan:
        return self.plan.bind(self.rows, self.columns)

    def planned(self) -> "Source":
        counting = render(self.rows.select(raw("count(*)")))
        class_rows = self.class_rows or fetch_row(self.connection, counting)
        if not any(class_rows):
            raise DataError("The source is empty: it has no rows. Load some, or widen the filter.")
        options = self.options
        plan = make_plan(
            self.connection,
            self.rows,
            self.columns,
            options.case_id,
            options.group_column or None,
            options.time_column or None,
            options.weight,
            sum(class_rows),
            options.time_gap,
            options.group_duplicates,
        )
        return replace(self, class_rows=class_rows, plan=plan)

    def sample(self, n_rows: int) -> Rows:
        """About that many rows, by the hash of their case id."""
        rates = sampling_rates(self.class_rows, min(n_rows, self.max_rows))
        return self.bound.sample(self.options.seed, rates, self.target_sql)

    def select_features(
        self,
        reserved: dict[str, str],
        keep: Collection[str],
        n_table_rows: int,
        roles: Mapping[str, str],
        constants: bool = False,
    ) -> Selection:
        """Of all columns but the target. `reserved` gives the reason for each that is not used."""
        others = [column for column in self.columns if column.name != self.options.target]
        sample = self.sample(self.n_profiled)
        target = (self.target_sql, len(self.class_rows) > 1) if self.target_sql else None
        return select_features(
            self.connection, sample, others, reserved, keep, n_table_rows, roles, target, constants
        )

    def read(
        self, features: Sequence[Feature], n_rows: int, shown: Sequence[Column] = ()
    ) -> tuple[Floats, pd.DataFrame]:
        """A sample in hash order, without a pool: its features, and the columns `shown`."""
        return self.read_numbers(feature_sql(features, self.columns), n_rows, shown)

    def read_numbers(
        self, expressions: Sequence[str], n_rows: int, shown: Sequence[Column] = ()
    ) -> tuple[Floats, pd.DataFrame]:
        expressions = [f"{self.bound.order(self.options.seed)}::float8", *expressions]
        numbers = [Column(str(n), raw(sql), FLOAT8) for n, sql in enumerate(expressions)]
        found = fetch_frame(self.sample(n_rows), [*numbers, *shown], self.connection)
        found = found.iloc[found.iloc[:, 0].to_numpy().argsort()].reset_index(drop=True)
        return found.iloc[:, 1 : len(numbers)].to_numpy(float), found.iloc[:, len(numbers) :]


@contextmanager
def open_source(
    rows: Rows,
    columns: Sequence[Column],
    options: TrainOptions,
    outcome: OutcomeCases | None = None,
) -> Iterator[Source]:
    """A column that is absent, or a model's name that is taken, is refused before any reading."""
    session, roles = rows.session, options.roles or ()
    keep = () if options.related else options.keep  # It may name features that are yet to be made.
    find_columns(columns, [*filter(None, [options.target]), *keep, *roles])
    find_columns(columns, list(options.monotone or ()))
    find_columns([*columns, *rows.source_columns], options.named_columns)
    schema = creation_schema(session, options.schema)
    require_catalog(session)
    if options.name is not None:
        session.query("SELECT oml.check_model_name(%s, %s)", [schema, options.name])
        session.query("SELECT oml.require_same_use(%s, %s, NULL)", [schema, options.name])
    named = [options.target, *options.read_beside(rows.source_columns), *roles]
    named += [column.name for column in rows.source_columns if outcome]
    is_key = _holds_for_any_table(rows, "oml.primary_key(relation) = ARRAY[%s]", options.target)
    with staged(rows, columns, named, schema) as copy, open_snapshot(copy[0], schema) as snapshot:
        yield Source(snapshot, *copy, options, is_key, (rows, columns), outcome)


def has_row_security(rows: Rows) -> bool:
    """Whether policies limit what this role sees of any table that the source reads."""
    return _holds_for_any_table(rows, "pg_catalog.row_security_active(relation)")


def _holds_for_any_table(rows: Rows, condition: str, *arguments: object) -> bool:
    with rows.session.transaction() as connection:
        # Planning locks every such table, also behind a view or in a query.
        connection.execute(render(rows.select(raw("1")).limit(0)))
        (found,) = fetch_row(
            connection,
            f"SELECT bool_or({condition}) FROM unnest(oml.locked_relations()) AS relation",
            arguments,
        )
    return bool(found)
