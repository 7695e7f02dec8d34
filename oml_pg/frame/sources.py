"""Makes proxies for what is already in the database."""

import re
from typing import Literal, overload

from oml_pg.db.session import Session, current_session
from oml_pg.errors import OptionError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.oracle_names import (
    in_upper_case,
    is_in_oracle_style,
    resolve_query,
    resolve_schema,
    resolve_table,
)
from oml_pg.frame.plan import Rows
from oml_pg.frame.relations import list_relations, query_rows, relation_rows, split_name


@overload
def sync(
    schema: str | None = None,
    regex_match: Literal[False] = False,
    *,
    table: str | None = None,
    view: str | None = None,
    query: str | None = None,
) -> DataFrame: ...
@overload
def sync(
    schema: str | None = None,
    *,
    regex_match: Literal[True],
    table: str | None = None,
    view: str | None = None,
) -> dict[str, DataFrame]: ...
def sync(
    schema: str | None = None,
    regex_match: bool = False,
    *,
    table: str | None = None,
    view: str | None = None,
    query: str | None = None,
) -> DataFrame | dict[str, DataFrame]:
    """Get a proxy for a table, a view or a query: `customers = oml.sync(table="customers")`.

    A name that does not exist is read as `schema.table`, or, if in upper case, in lower case.
    With `regex_match`, the result is a dict with a proxy for each matching name.
    """
    if sum(given is not None for given in (table, view, query)) != 1:
        raise OptionError("Give exactly one of table=, view= and query=.")
    session = current_session()
    schema = resolve_schema(session, schema)
    if query is not None:
        if regex_match:
            raise OptionError("regex_match= does not apply to a query. Use table= or view=.")
        with session.connection() as connection:
            resolved = resolve_query(connection, query.strip().rstrip(";"), schema)
        # The line breaks close a trailing comment.
        rows = query_rows(session, f"(\n{resolved}\n)")
        return source_frame(rows, upper_case=is_in_oracle_style(query))
    name = str(view if table is None else table)
    if regex_match:
        return _matching_frames(session, schema, name, wants_views=table is None)
    schema, name = split_name(session, schema, name)
    stored = resolve_table(session, schema, name)
    return source_frame(relation_rows(session, schema, stored), upper_case=stored != name)


def source_frame(rows: Rows, upper_case: bool = False) -> DataFrame:
    """With all of the source's columns."""
    columns = rows.source_columns
    return DataFrame(rows, in_upper_case(columns) if upper_case else columns)


def _matching_frames(
    session: Session, schema: str | None, pattern: str, wants_views: bool
) -> dict[str, DataFrame]:
    try:
        matches = re.compile(pattern).search
    except re.error as error:
        raise OptionError(f"{pattern!r} is no regular expression: {error}. Correct it.") from None
    with session.connection() as connection:
        relations = list_relations(connection, schema)
    return {
        name: sync(relation.schema, table=name)
        for relation in relations
        if relation.whole_row_readable
        and wants_views == (relation.relkind in "vm")
        and not relation.name.startswith("oml_scratch_")
        for name in [relation.name if matches(relation.name) else relation.name.upper()]
        if matches(name) and (name == relation.name or relation.name.islower())
    }
