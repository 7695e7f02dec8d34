"""Related features of the sampled rows only, computed under the snapshot of those rows."""

import time
from collections.abc import Sequence

from oml_pg.db.quoting import identifier
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.relational.tables import SETTINGS, with_related
from oml_pg.frame.canonical import key_text
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import Join, digest, field
from oml_pg.frame.types import TEXT
from oml_pg.sampling.snapshot import Snapshot

_KEY = "oml_pg key"


def row_columns(related: RelatedFeatures, rows: Rows, columns: Sequence[Column]) -> list[Column]:
    """The keys and the time as the frame has them, which may be hidden, or in upper case."""
    shown = {column.name.lower(): column for column in columns if column.name.isupper()}
    shown |= {column.name: column for column in columns}
    wanted = (column.name for column in related.row_columns)
    return [shown.get(name) or find_column(rows.source_columns, name) for name in wanted]


class RelatedTable:
    """The features by keys and time. A row of the source has NULL for them until it is filled in.

    The source stays whole, so its counts, samples and holdout are what they would be without.
    """

    def __init__(
        self, snapshot: Snapshot, related: RelatedFeatures, rows: Rows, columns: Sequence[Column]
    ) -> None:
        self.related, self._connection, self.seconds = related, snapshot.connection, 0.0
        found = row_columns(related, rows, columns)
        read = [c.called(own.name) for c, own in zip(found, related.row_columns, strict=True)]
        self.key = key_text([column.value for column in read])
        self._read = [Column(_KEY, raw(self.key), TEXT), *read]
        self._cases = snapshot.create_table(render(rows.select_columns(self._read)))
        stored = tuple(Column.of_source(column.name, column.type) for column in self._read)
        cases = Rows(rows.session, self._cases, stored, tuple(column.name for column in stored))
        cases, (key, *features) = with_related(related, cases, stored[:1], is_table=True)
        numbered = [feature.called(f"f{n}") for n, feature in enumerate(features)]
        self._query = render(cases.select_columns([key.called("key"), *numbered]))
        self._table = snapshot.create_table(self._query)
        self._connection.execute(f"{SETTINGS}; CREATE UNIQUE INDEX ON {self._table} (key)")
        self._prefix = f"oml_pg {digest(self._table)}"
        self.columns = [
            Column(feature.name, raw(field(f"{self._prefix} {n}")), feature.type)
            for n, feature in enumerate(related.features)
        ]

    def joined(self, rows: Rows) -> Rows:
        """These rows, made ready for `columns`."""
        key, *names = (f"{self._prefix} {n}" for n in ("key", *range(len(self.columns))))
        query = f"SELECT * FROM {self._table} AS made ({', '.join(map(identifier, [key, *names]))})"
        return rows.then(Join("LEFT", query, tuple(names), f"{self.key} = other.{identifier(key)}"))

    def fill(self, rows: Rows) -> None:
        """Computes the features of those rows that lack them."""
        started, execute, key = time.monotonic(), self._connection.execute, identifier(_KEY)
        execute(f"TRUNCATE {self._cases}")
        if execute(
            f"INSERT INTO {self._cases} SELECT DISTINCT ON ({key}) *"
            f" FROM ({render(rows.select_columns(self._read))}) AS wanted"
            f" WHERE NOT EXISTS (SELECT FROM {self._table} AS made WHERE made.key = wanted.{key})"
        ).rowcount:
            execute(f"ANALYZE {self._cases}")
            execute(f"INSERT INTO {self._table} {self._query}")
            execute(f"ANALYZE {self._table} (key)")
        self.seconds += time.monotonic() - started
