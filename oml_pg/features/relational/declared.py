"""Finds the tables that the option `related` lists, and makes links of its joins."""

from collections.abc import Sequence

from oml_pg.db.connection import fetch_row
from oml_pg.db.quoting import identifier
from oml_pg.errors import Message, NotFoundError, OptionError, suggest
from oml_pg.features.relational.cases import Cases
from oml_pg.features.relational.option import Listed
from oml_pg.features.relational.schema import Link, Schema, Table, are_comparable, words_of
from oml_pg.frame.relations import find_relation, look_up, split_name


def declare(schema: Schema, cases: Cases, entries: Sequence[Listed]) -> dict[Table, Listed]:
    """Adds the joins to `schema`, and gives the listed tables."""
    named: dict[Table, Listed] = {}
    parents = [link.parent for t in cases.stored for link in schema.links(t) if link.child is t]
    tables = [_find(schema, cases, entry.table) for entry in entries]
    for entry, table in zip(entries, tables, strict=True):
        if table.is_ours:
            raise _refusal(f"lists {table.name}, which is oml_pg's own or temporary.")
        if not table.readable:
            raise _refusal(
                f"lists {table.sql}, which this role may not read.", "Ask for GRANT SELECT."
            )
        for name in filter(None, [*entry.on, entry.time_column]):
            if name not in table.columns:
                cause = Message("{related}: {} has no column {!r}.", table.name, name)
                raise NotFoundError(cause, suggest(name, table.columns))
        if entry.on:
            earlier = list(dict.fromkeys([*cases.stored, *parents, *named]))
            later = [other for other in tables if other is not table and other not in earlier]
            choices = [[_find(schema, cases, entry.to)]] if entry.to else [earlier, later]
            schema.declared.append(_link(schema, table, entry, choices))
        if table not in named or entry.time_column:
            named[table] = entry
    return named


def _find(schema: Schema, cases: Cases, name: str) -> Table:
    """A bare name is looked for beside the source, then on the search path."""
    connection = schema.connection
    its_schema, name = split_name(cases.rows.session, None, name)
    beside = [] if its_schema else [look_up(connection, t.schema, name) for t in cases.stored]
    try:
        relation = next(filter(None, beside), None) or find_relation(connection, its_schema, name)
    except NotFoundError as error:
        raise NotFoundError(Message("{related}: {}", error.cause), error.remedy) from None
    return schema.table(relation.oid)


def _link(schema: Schema, table: Table, entry: Listed, choices: list[list[Table]]) -> Link:
    own, theirs = tuple(entry.on), tuple(entry.on.values())
    having = [[t for t in tables if set(theirs) <= set(t.columns)] for tables in choices]
    if not any(having):
        looked = ", ".join(t.name for tables in choices for t in tables) or "the source's tables"
        cause = f"joins {table.name} to {', '.join(theirs)}, which none of {looked} has."
        raise _refusal(cause, f'"on" maps the columns of {table.name} to those of the other table.')
    comparable = [
        other
        for other in next(filter(None, having))
        if all(are_comparable(table.columns[a], other.columns[b]) for a, b in entry.on.items())
    ]
    if not comparable:
        types = ", ".join(f"{name} ({table.columns[name].type.shown})" for name in own)
        cause = f"joins {table.name} on {types}, but the other table's columns are of another type."
        raise _refusal(cause, "Join a view that casts them.")
    # order_id means orders, though customers has an id too. Otherwise a key beats a reference.
    stems = [word.rstrip("y") for name in own for word in words_of(name)[:-1]]

    def fit(other: Table) -> tuple[bool, bool]:
        last_word = (words_of(other.name) or [""])[-1]
        return any(map(last_word.startswith, filter(None, stems))), other.has_unique(theirs)

    other = max(comparable, key=fit)
    if other.has_unique(theirs):
        return Link(table, own, other, theirs)
    if _is_unique(schema, table, own) and not _is_unique(schema, other, theirs):
        return Link(other, theirs, table, own)
    return Link(table, own, other, theirs, _is_unique(schema, other, theirs))


def _is_unique(schema: Schema, table: Table, names: Sequence[str]) -> bool:
    if table.has_unique(names):
        return True
    if set(names) <= set(table.sample) and table.sample[list(names)].dropna().duplicated().any():
        return False
    key = ", ".join(map(identifier, names))
    repeated = (
        f"SELECT FROM {table.sql} WHERE ({key}) IS NOT NULL GROUP BY {key} HAVING count(*) > 1"
    )
    return not fetch_row(schema.connection, f"SELECT EXISTS ({repeated})")[0]


def _refusal(fault: str, remedy: str = "") -> OptionError:
    return OptionError(Message("{related} {}", fault), remedy)
