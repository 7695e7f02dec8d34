"""Operators and functions on columns. Where PostgreSQL would raise, they give what NumPy gives."""

from oml_pg.errors import OptionError
from oml_pg.frame.canonical import as_number
from oml_pg.frame.plan import Column
from oml_pg.frame.types import (
    FLOAT8,
    INT8,
    INTERVAL,
    NUMERIC,
    TEXT,
    TIMESTAMP,
    TIMESTAMPTZ,
    Family,
    Kind,
)
from oml_pg.frame.values import ARITHMETIC, cast, comparable, constant, reading_once, unify

_INFINITY = "'Infinity'::float8"
_QUOTIENT = f"CASE WHEN {{b}} = 0 THEN {{a}} * {_INFINITY} ELSE {{a}} / nullif({{b}}, 0) END"
_PLAIN = {operator: f"{{a}} {operator} {{b}}" for operator in "+-*"}
_REMAINDER = "mod(mod({a}, nullif({b}, 0)) + {b}, {b})"
_EXACT = {**_PLAIN, "%": _REMAINDER, "//": f"({{a}} - {_REMAINDER}) / nullif({{b}}, 0)"}
_FLOATING = {
    **_PLAIN,
    "/": _QUOTIENT,
    "//": f"floor({_QUOTIENT})",
    "%": "{a} - {b} * floor({a} / nullif({b}, 0))",
    "**": f"CASE WHEN {{a}} = 1 OR {{b}} = 0 THEN 1 WHEN {{a}} = 0 AND {{b}} < 0 THEN {_INFINITY}"
    " WHEN {a} < 0 AND {b} <> floor({b}) THEN NULL ELSE power({a}, {b}) END",
}
_FUNCTIONS = {
    "exp": f"CASE WHEN {{x}} < -745 THEN 0 WHEN {{x}} BETWEEN 709.78 AND {_INFINITY}"
    f" THEN {_INFINITY} ELSE exp({{x}}) END",
    "log": f"CASE WHEN {{x}} > 0 THEN ln({{x}}) WHEN {{x}} = 0 THEN -{_INFINITY} END",
    "sqrt": "CASE WHEN {x} >= 0 THEN sqrt({x}) END",
}


def calculate(left: Column, operator: str, right: Column) -> Column:
    if {left.type.family, right.type.family} <= ARITHMETIC:
        return reading_once(lambda a, b: _on_numbers(a, operator, b), left, right)
    match left.type.family, operator, right.type.family:
        case Family.STRING, "+", Family.STRING:
            return left.computing(f"{comparable(left).sql} || {comparable(right).sql}", TEXT)
        case Family.DATETIME, "-", Family.DATETIME:
            difference = f"{cast(left, TIMESTAMP).sql} - {cast(right, TIMESTAMP).sql}"
            return left.computing(difference, INTERVAL)
        case Family.DATETIME, "+" | "-", Family.TIMEDELTA:
            # In UTC, where every day has 24 hours.
            moved = left.computing(f"{cast(left, TIMESTAMP).sql} {operator} {right.sql}", TIMESTAMP)
            return cast(moved, TIMESTAMPTZ) if left.type == TIMESTAMPTZ else moved
        case (Family.TIMEDELTA, "+", Family.DATETIME) | (Family.NUMBER, "*", Family.TIMEDELTA):
            return calculate(right, operator, left)
        case Family.TIMEDELTA, "+" | "-", Family.TIMEDELTA:
            return left.computing(f"{left.sql} {operator} {right.sql}")
        case Family.TIMEDELTA, "*" | "/", Family.NUMBER:
            factor = cast(comparable(right), FLOAT8).sql
            factor = f"nullif({factor}, 0)" if operator == "/" else factor
            return left.computing(f"{left.sql} {operator} {factor}")
        case Family.TIMEDELTA, "/", Family.TIMEDELTA:
            return _on_numbers(total_seconds(left), "/", total_seconds(right))
    raise OptionError(
        f"{operator} does not apply to {left.name!r} ({left.type.family}) and {right.name!r} "
        f"({right.type.family}). Use numbers, or dates and intervals."
    )


def _on_numbers(left: Column, operator: str, right: Column) -> Column:
    # Beside a bigint, small integers and booleans are widened.
    a, b, _ = unify([left, right, constant(0)])
    if a.type != FLOAT8 and operator in _EXACT:
        return a.computing(_EXACT[operator].format(a=a.sql, b=b.sql))
    sql = _FLOATING[operator].format(a=as_number(*left.value), b=as_number(*right.value))
    return left.computing(sql, FLOAT8)


def apply_function(name: str, column: Column) -> Column:
    formula = _FUNCTIONS[name]
    return reading_once(
        lambda x: x.computing(formula.format(x=as_number(*x.value)), FLOAT8), column
    )


def total_seconds(interval: Column) -> Column:
    return interval.computing(f"date_part('epoch', {interval.sql})", FLOAT8)


def rounded(column: Column, decimals: int) -> Column:
    """Floats round halves to even, as in NumPy. Other columns than numbers pass through."""
    if column.type.family is not Family.NUMBER:
        return column
    return reading_once(lambda x: _round(x, decimals), column)


def _round(column: Column, decimals: int) -> Column:
    kind = column.type.kind
    if kind is Kind.FLOAT:
        x, scale = as_number(*column.value), constant(10.0 ** abs(decimals)).sql
        up, down = "*/" if decimals >= 0 else "/*"
        sql = f"CASE WHEN abs({x}) < 1e100 THEN round({x} {up} {scale}) {down} {scale} ELSE {x} END"
        return column.computing(sql, FLOAT8)
    if kind is Kind.DECIMAL or (kind is Kind.INTEGER and decimals < 0):
        exact = column.computing(f"round({column.sql}::numeric, {decimals})", NUMERIC)
        return cast(exact, INT8) if kind is Kind.INTEGER else exact
    return column
