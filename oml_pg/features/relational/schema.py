"""The tables around a source, and the links between them, as the catalog has them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import identifier
from oml_pg.features.relational.definitions import AMOUNTS, Hop, TypedColumn
from oml_pg.features.relational.sql import amount_sql, case_time
from oml_pg.features.values import level_sql
from oml_pg.frame.relations import FAMILY, INTERNAL, columns_of
from oml_pg.frame.types import MOMENTS, WORDS, Kind

SAMPLED_ROWS = 2000
_LONGEST_LEVEL = 200
_TABLE = """
    SELECT nspname::text, relname::text, relkind::text,
           ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                   AND has_schema_privilege(n.oid, 'USAGE')
                   AND has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY attnum),
           nspname = 'oml' OR relpersistence = 't' OR EXISTS (
               SELECT FROM pg_catalog.pg_statistic_ext
               WHERE stxrelid = c.oid AND starts_with(stxname, 'oml_scores_')),
           has_table_privilege(c.oid, 'SELECT')
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = %s
"""


def _names(table: str, numbers: str) -> str:
    return f"""ARRAY(
        SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS k (number, place)
        JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = ({table}, number) ORDER BY place)"""


# A key that is declared on the partitions stands for their table's.
_FOREIGN_KEYS = f"""
    SELECT DISTINCT child, {_names("conrelid", "conkey")},
           confrelid, {_names("confrelid", "confkey")}
    FROM pg_catalog.pg_constraint, coalesce(pg_partition_root(conrelid)::oid, conrelid) AS child
    WHERE contype = 'f' AND conparentid = 0 AND %s IN (child, confrelid)
"""
_INDEXES = f"""
    SELECT {_names("indrelid", "indkey[:indnkeyatts - 1]")}, indisunique, indisprimary
    FROM pg_catalog.pg_index
    WHERE indrelid = %s AND indisvalid AND indpred IS NULL AND NOT 0 = ANY (indkey)
"""
_SIZE = f"""{FAMILY}
    SELECT sum(greatest(reltuples, pg_stat_get_live_tuples(oid)))::float8,
           bool_and(relkind IN ('r', 'm'))
    FROM family JOIN pg_catalog.pg_class USING (oid) WHERE relkind <> 'p'
"""
_LEARNED_LABELS = """
    SELECT DISTINCT target, details #>> '{split,time}' FROM oml.model_versions
    WHERE details #> '{split,gap}' > '0'
"""
_KEYED_BY = f"""
    SELECT indrelid, ({_names("indrelid", "indkey[:0]")})[1]
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indrelid
    WHERE indisprimary AND indnkeyatts = 1 AND NOT relispartition AND relnamespace = (
        SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = %s)
"""


def words_of(name: str) -> list[str]:
    """Of a name in snake case or camel case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


class Table:
    """Its facts are looked up when they are first needed."""

    def __init__(self, connection: Connection, oid: int) -> None:
        self._connection, self.oid = connection, oid
        found = fetch_row(connection, _TABLE, [oid])
        self.schema, self.name, self.relkind, self.readable, is_ours, self._is_all_readable = found
        self.is_ours = is_ours or bool(re.match(INTERNAL, self.name))
        self.sql = identifier(self.schema, self.name)

    @cached_property
    def columns(self) -> dict[str, TypedColumn]:
        """Those that this role may read."""
        if not self.readable:
            return {}
        query = f"SELECT {', '.join(map(identifier, self.readable))} FROM {self.sql}"
        return {c.name: TypedColumn(c.name, c.type) for c in columns_of(self._connection, query)}

    @cached_property
    def indexes(self) -> list[tuple[list[str], bool, bool]]:
        """Each one's columns, whether it is unique, and whether it is the primary key."""
        return self._connection.execute(_INDEXES, [self.oid]).fetchall()

    @property
    def primary_key(self) -> list[str]:
        return next((names for names, _, is_primary in self.indexes if is_primary), [])

    def has_unique(self, names: Sequence[str]) -> bool:
        return any(is_unique and set(key) <= set(names) for key, is_unique, _ in self.indexes)

    @cached_property
    def _size(self) -> tuple[Any, ...]:
        return fetch_row(self._connection, _SIZE, [self.sql])

    @property
    def estimated_rows(self) -> float:
        return max(self._size[0] or 0.0, 0.0)

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The columns that features can read: amounts, times in seconds, and levels."""
        query, rows = f"SELECT {', '.join(self._values.values())} FROM {self.sql}", []
        if self._can_be_sampled(SAMPLED_ROWS):
            # Whole pages of a large table, which spares reading it all.
            method = "BERNOULLI" if self.estimated_rows < 1e6 else "SYSTEM"
            share = 100 * SAMPLED_ROWS / self.estimated_rows * (1 if method == "BERNOULLI" else 3)
            rows = self._fetch(f"{query} TABLESAMPLE {method} ({share}) REPEATABLE (0)", 10)
        if len(rows) < SAMPLED_ROWS / 4:
            rows = self._fetch(query, 1)
        sample = pd.DataFrame(rows, columns=list(self._values), dtype=object)
        numbers = [name for name in self._values if self.columns[name].type.kind not in WORDS]
        return sample.astype(dict.fromkeys(numbers, float))

    def drawn(self, n_rows: int) -> str:
        """A FROM item: about that many rows from all over the table, or else all of them."""
        if not self._can_be_sampled(n_rows):
            return self.sql
        share = 100 * n_rows / self.estimated_rows
        return f"{self.sql} TABLESAMPLE BERNOULLI ({share}) REPEATABLE (0)"

    def by_age(self, names: Sequence[str], time: str, n_rows: int) -> pd.DataFrame:
        """These columns of the newest `drawn` rows that exist by now. The oldest come first."""
        values, at = [self._values[name] for name in (time, *names)], identifier(time)
        rows = self._connection.execute(
            f"SELECT {', '.join(values)} FROM {self.drawn(n_rows)} WHERE {at} <= pg_catalog.now()"
            f" ORDER BY {self.sql}.{at} DESC LIMIT {2 * n_rows}",
            binary=True,
        )
        found = pd.DataFrame(rows.fetchall(), columns=[time, *names], dtype=object)
        # Rows of one time may have been loaded in the order of any column.
        return found.sample(frac=1, random_state=0).sort_values(time, kind="stable")

    @cached_property
    def _values(self) -> dict[str, str]:
        values = {}
        for name, column in self.columns.items():
            value, kind = identifier(name), column.type.kind
            if kind in MOMENTS:
                values[name] = case_time(value, kind)
            elif kind in WORDS:
                values[name] = f"left({level_sql(value, column.type, kind)}, {_LONGEST_LEVEL + 1})"
            elif kind in AMOUNTS:
                values[name] = amount_sql(value, column)
        return values

    def _can_be_sampled(self, n_rows: int) -> bool:
        return bool(self.estimated_rows > n_rows and self._size[1] and self._is_all_readable)

    def _fetch(self, query: str, times: int) -> list[tuple[Any, ...]]:
        limited = f"{query} LIMIT {times * SAMPLED_ROWS}"
        return self._connection.execute(limited, binary=True).fetchall()

    def frequent_levels(self, name: str, least_share: float, least_rows: int) -> list[str]:
        """The most frequent first."""
        values = self.sample[name].dropna()
        if self.columns[name].type.kind is Kind.INTEGER:
            values = values[values.abs() < 2**53].astype("int64").astype(str)
        least = max(least_rows, least_share * len(values))
        counts = sorted(
            (-n, str(level)) for level, n in values.value_counts().items() if n >= least
        )
        return [level for _, level in counts if len(level) <= _LONGEST_LEVEL]


@dataclass(frozen=True)
class Link:
    """A foreign key, or a declared join."""

    child: Table
    child_columns: tuple[str, ...]
    parent: Table
    parent_columns: tuple[str, ...]
    is_parent_unique: bool = True


class Schema:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.declared: list[Link] = []
        self._tables: dict[int, Table] = {}
        self._keys: dict[Table, list[Link]] = {}

    def table(self, oid: int) -> Table:
        if oid not in self._tables:
            self._tables[oid] = Table(self.connection, oid)
        return self._tables[oid]

    def table_of(self, hop: Hop) -> Table:
        return next(table for table in self._tables.values() if table.sql == hop.sql)

    @cached_property
    def learned_labels(self) -> list[tuple[str, str]]:
        """The target and the time column of each model whose target is known only after a gap."""
        return self.connection.execute(_LEARNED_LABELS).fetchall()

    @property
    def has_loose_join(self) -> bool:
        """Whether some join has a key on neither side."""
        return not all(link.is_parent_unique for link in self.declared)

    def links(self, table: Table) -> list[Link]:
        """In both directions, in an order that does not depend on OIDs."""
        if table not in self._keys:
            found = self.connection.execute(_FOREIGN_KEYS, [table.oid]).fetchall()
            self._keys[table] = sorted(
                (Link(self.table(c), tuple(a), self.table(p), tuple(b)) for c, a, p, b in found),
                key=lambda link: (link.child.sql, link.parent.sql, link.child_columns),
            )
        declared = [link for link in self.declared if table in (link.child, link.parent)]
        by_ends: dict[object, Link] = {}
        for link in [*self._keys[table], *declared]:
            pairs = zip(link.child_columns, link.parent_columns, strict=True)
            ends = frozenset(frozenset([(link.child, a), (link.parent, b)]) for a, b in pairs)
            by_ends.setdefault(ends, link)
        return list(by_ends.values())

    def links_by_name(self, table: Table) -> list[Link]:
        """To each table of its schema that alone has one of its columns as the primary key."""
        keyed: dict[str, list[int]] = {}
        for oid, name in self.connection.execute(_KEYED_BY, [table.oid]).fetchall():
            if oid != table.oid and name in table.columns and len(words_of(name)) > 1:
                keyed.setdefault(name, []).append(oid)
        parents = {name: self.table(oids[0]) for name, oids in keyed.items() if len(oids) == 1}
        return [
            Link(table, (name,), parent, (name,))
            for name, parent in sorted(parents.items())
            if name in parent.columns and are_comparable(table.columns[name], parent.columns[name])
        ]


def are_comparable(one: TypedColumn, other: TypedColumn) -> bool:
    """Whether = takes the two, with a result that does not depend on the session's zone."""
    kinds = {one.type.kind, other.type.kind}
    names = {one.type.name, other.type.name}
    is_alike = kinds <= {Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT} or kinds == {Kind.TEXT}
    return one.type == other.type or is_alike or names == {"date", "timestamp"}
