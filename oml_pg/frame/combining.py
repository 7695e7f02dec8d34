"""Plans that combine two frames: side by side, joined or stacked."""

from collections.abc import Sequence
from dataclasses import replace

from oml_pg.db.quoting import identifier
from oml_pg.errors import OptionError, suggest
from oml_pg.frame.cleaning import with_window
from oml_pg.frame.lookup import Names, pick, require_distinct
from oml_pg.frame.plan import Column, Plan, Rows, raw, render
from oml_pg.frame.steps import Join, SortKey, digest, field, order_by
from oml_pg.frame.types import INT4, INT8, Kind
from oml_pg.frame.values import comparable, unify

_JOINS = {"left": "LEFT", "right": "RIGHT", "inner": "INNER", "full": "FULL", "outer": "FULL"}


def stand_ins(columns: Sequence[Column], prefix: str = "oml_pg") -> list[Column]:
    """How an outer query sees `columns`. Their own names may repeat, or be too long for SQL."""
    return [Column.of_source(f"{prefix} {n}", column.type) for n, column in enumerate(columns)]


def named_like(columns: Sequence[Column], models: Sequence[Column]) -> list[Column]:
    """Columns beyond the last model are left out."""
    return [column.called(model.name) for column, model in zip(columns, models, strict=False)]


def derived_rows(
    parents: Sequence[Rows], query: str, columns: Sequence[Column], order: Sequence[SortKey]
) -> Rows:
    """The rows of a query, which line up with none of its parents'."""
    return Rows(
        parents[0].session,
        f"({query})",
        tuple(columns),
        tuple(column.name for column in columns),
        tuple(order),
        keeps_alive=tuple(held for parent in parents for held in parent.keeps_alive),
    )


def side_by_side(first: Plan, others: Sequence[Plan], auto_name: bool) -> Plan:
    rows, given = first[0], list(first[1])
    for their_rows, theirs in others:
        rows = rows.serving(their_rows, f"The column {theirs[0].name!r}" if theirs else "other")
        given.extend(theirs)
    columns: dict[str, Column] = {}
    for position, column in enumerate(given, 1):
        name = column.name if column.named else f"COL{position}"
        while name in columns:
            if not auto_name:
                raise OptionError(
                    f"There would be two columns named {name!r}. "
                    "Pass a dict of new names, or auto_name=True."
                )
            name += str(position)
        columns[name] = column.called(name)
    return rows, list(columns.values())


def stacked(top: Plan, bottom: Plan) -> Plan:
    _require_one_session(top[0], bottom[0])
    if len(top[1]) != len(bottom[1]):
        raise OptionError(
            f"append pairs columns by position, and got {len(top[1])} and {len(bottom[1])}. "
            "Choose the same columns on both sides."
        )
    pairs = [unify(pair) for pair in zip(top[1], bottom[1], strict=True)]
    queries = []
    for side, rows in enumerate((top[0], bottom[0])):
        rows, number = with_window(rows, f"row_number() OVER ({order_by(rows.order)})")
        # Two sides in different collations would leave the result with none.
        outputs = [
            comparable(p[side]) if p[side].type.kind is Kind.TEXT else p[side] for p in pairs
        ]
        outputs += [Column("side", raw(str(side)), INT4), Column("number", raw(number), INT8)]
        stored = stand_ins(outputs)
        queries.append(render(rows.select_columns(named_like(outputs, stored))))
    order = [SortKey(column.sql) for column in stored[-2:]]
    rows = derived_rows([top[0], bottom[0]], " UNION ALL ".join(queries), stored, order)
    return replace(rows, source_columns=tuple(stored[:-2])), named_like(stored, top[1])


def merged(
    left: Plan,
    right: Plan,
    on: Names | None,
    left_on: Names | None,
    right_on: Names | None,
    how: str,
    suffixes: Sequence[str],
    nvl: bool,
) -> Plan:
    """The result descends from the left rows, so their series still line up with it."""
    _require_one_session(left[0], right[0])
    if how not in _JOINS:
        raise OptionError(f"There is no join {how!r}. {suggest(how, _JOINS)}")
    if isinstance(suffixes, str) or len(suffixes) != 2:
        raise OptionError(f"suffixes must be two strings, such as ('_l', '_r'), not {suffixes!r}.")
    if on is not None and (left_on is not None or right_on is not None):
        raise OptionError("Give either on=, or left_on= and right_on=.")
    left_keys = [left[1].index(key) for key in pick(left[1], on or left_on or [])]
    right_keys = [right[1].index(key) for key in pick(right[1], on or right_on or [])]
    if len(left_keys) != len(right_keys):
        raise OptionError("left_on and right_on must name equally many columns.")
    keys = list(zip(left_keys, right_keys, strict=True))
    kind = _JOINS[how] if keys else "INNER"
    rows, ours, theirs = _join(left, right, keys, kind, nvl)

    shared = dict(keys) if on else {}
    columns = []
    for place, column in enumerate(ours):
        if place not in shared:
            column = column.called(f"{column.name}{suffixes[0] or ''}")
        elif kind in ("RIGHT", "FULL"):
            one, other = map(comparable, unify([column, theirs[shared[place]]]))
            column = one.computing(f"coalesce({one.sql}, {other.sql})")
        columns.append(column)
    for place, column in enumerate(theirs):
        if place not in shared.values():
            columns.append(column.called(f"{column.name}{suffixes[1] or ''}"))
    require_distinct((column.name for column in columns), "Give suffixes that differ.")
    return rows, columns


def _join(
    left: Plan, right: Plan, keys: Sequence[tuple[int, int]], kind: str, nulls_match: bool
) -> tuple[Rows, list[Column], list[Column]]:
    rows, ours = left[0], list(left[1])
    if kind in ("RIGHT", "FULL"):
        # Computed after the join, an expression could give a value in an unmatched row.
        for place, column in enumerate(ours):
            if not column.stored_as:
                rows, ours[place] = rows.with_source_column(column)

    their_rows, theirs = right
    their_rows, number = with_window(
        their_rows, f"row_number() OVER ({order_by(their_rows.order)})"
    )
    outputs = [*theirs, Column("number", raw(number), INT8)]
    stored = stand_ins(outputs, f"oml_pg {digest(rows.lineage)}")
    conditions = []
    for own, their in keys:
        key = theirs[their].computing(identifier("other", stored[their].name))
        one, other = (comparable(side).sql for side in unify([ours[own], key]))
        # Unlike IS NOT DISTINCT FROM, a comparison of arrays can use a hash join.
        conditions.append(f"ARRAY[{one}] = ARRAY[{other}]" if nulls_match else f"{one} = {other}")
    query = render(their_rows.select_columns(named_like(outputs, stored)))
    names = tuple(column.name for column in stored)
    their_order = SortKey(field(names[-1]))
    rows = replace(
        rows.then(Join(kind, query, names, " AND ".join(conditions) or "true")),
        source_columns=(*rows.source_columns, *stored[:-1]),
        order=(their_order, *rows.order) if kind == "RIGHT" else (*rows.order, their_order),
        key=(),
        primary_key=(),
        keeps_alive=rows.keeps_alive + their_rows.keeps_alive,
    )
    return rows, ours, named_like(stored, theirs)


def _require_one_session(one: Rows, other: Rows) -> None:
    if one.session is not other.session:
        raise OptionError(
            "The frames come from different connections. Get both again with oml.sync()."
        )
