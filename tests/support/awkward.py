"""Columns of every supported type, the values that strain each, and a check that scorers agree."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psycopg
import pytest

import oml_pg as oml
from oml_pg.db.quoting import identifier

ODD_SETTINGS = {
    "TimeZone": ["Asia/Kathmandu", "America/St_Johns", "Pacific/Kiritimati"],
    "DateStyle": ["SQL, DMY", "German", "Postgres, MDY"],
    "IntervalStyle": ["sql_standard", "iso_8601", "postgres_verbose"],
    "extra_float_digits": ["-12", "0", "3"],
    "search_path": ["", "pg_catalog"],
    "standard_conforming_strings": ["off"],
    "bytea_output": ["escape"],
}
TYPES = """
    CREATE TYPE mood AS ENUM ('low', 'fine', 'high');
    CREATE DOMAIN amount AS numeric; CREATE DOMAIN name_list AS text[];
    CREATE DOMAIN short_text AS varchar(200); CREATE DOMAIN shorter_text AS short_text
"""


@dataclass(frozen=True)
class Sort:
    """`sql` is over `s`, a signal from 0 to 9, and the row's number `n`."""

    type: str
    sql: str
    strains: tuple[str, ...] = ()
    wider: str | None = None


HUGE = (
    "NaN",
    "Infinity",
    "-Infinity",
    "1e400",
    "-1e400",
    "1e-400",
    "1e300",
    "1e-200",
    "1e30",
    "5e-324",
)
ENDLESS = ("infinity", "-infinity")
LAST_MOMENTS = (*ENDLESS, "294276-12-31 23:59:59.999999Z", "4713-01-01 00:00Z BC", "1880-01-01")
TEXTS = ("", " ", "\\", "'; --", "%s", "NULL", "ÄÖü 東京 🙂", "x" * 150)
SORTS = {
    "int2": Sort("int2", "s", ("-32768",), "numeric"),
    "int8": Sort("int8", "s * 1e17 + n % 7", ("-9223372036854775808",), "numeric"),
    "real": Sort("real", "s / 3.0 + n % 7 / 70.0", (*HUGE[:3], "1e-45", "3e38", "-0"), "float8"),
    "float8": Sort("float8", "s / 3.0 + sin(n) / 9", (*HUGE[:3], "5e-324", "1.7e308", "1e-200")),
    "numeric": Sort("numeric", "s / 3.0", HUGE),
    "domain": Sort("amount", "s / 3.0", HUGE, "numeric"),
    "money": Sort("money", "s * 1000.25", ("-92233720368547758.08", "0"), "numeric"),
    "bool": Sort("bool", "s > 4"),
    "char": Sort("char(160)", "'secret' || s", TEXTS, "text"),
    "varchar": Sort("shorter_text", "'secret' || s", TEXTS, "text"),
    "citext": Sort("citext", "(ARRAY['secret', 'SECRET'])[n % 2 + 1] || s", TEXTS, "text"),
    "enum": Sort("mood", "(enum_range(NULL::mood))[s / 5 + 1]", ("high",), "text"),
    "uuid": Sort("uuid", "md5(s::text)", ("0" * 32,), "text"),
    "date": Sort("date", "date '2024-01-01' + s * 9", (*ENDLESS, "5874897-12-31", "4713-01-01 BC")),
    "day": Sort("date", "date '2024-01-01' + s * 9", ENDLESS, "timestamp"),
    "time": Sort("time", "time '01:00' + s * interval '2 h'", ("24:00", "00:00:00.000001")),
    "timetz": Sort("timetz", "timetz '01:00+03' + s * interval '2 h'", ("24:00-15:59",)),
    "timestamp": Sort("timestamp", "date '2024-03-30' + s * interval '7 h'", LAST_MOMENTS),
    "timestamptz": Sort("timestamptz", "to_timestamp(17e8 + s * 3e4 + n / 7.0)", LAST_MOMENTS),
    "interval": Sort(
        "interval", "s * interval '1 mon -2 days 3 h'", ("178000000 years", "-1 day -0.000001 s")
    ),
    "json_number": Sort(
        "jsonb",
        "jsonb_build_object('secret', jsonb_build_object('secret \"''\\', s), 'on', n % 2 = 0)",
        ("null", "[]", "7", '"a"', '{"secret": 1, "on": 1e400}', '{"secret": [{}], "on": "no"}'),
    ),
    "json_text": Sort(
        "jsonb",
        "jsonb_build_object('secret', 'secret' || s, 'list', ARRAY[n % 3, n % 5])",
        ("{}", '{"secret": null, "list": {"0": 1e-400}}', "[" * 200 + "]" * 200),
    ),
    "loose_json": Sort(
        "json",
        "json_build_object('secret\\u0000 🙂', s)",
        ('{"a": 1, "a": "\\ud83d\\ude42"}', " null ", '"1e99999"'),
        "jsonb",
    ),
    "json_tags": Sort("jsonb", "to_jsonb(ARRAY['secret' || s, 'x' || n % 3])", ('{"x1": 1}', "1")),
    "vector": Sort(
        "float8[]",
        "ARRAY[sin(n), s / 3.0, cos(n)]",
        ("{}", "{NULL,NaN}", "{{1,2},{3,4}}", "[-3:-1]={1,2,3}", "{1e-310,Infinity,1e308,4}"),
    ),
    "matrix": Sort("float8[]", "ARRAY[[sin(n), 0], [s / 3.0, cos(n)]]", ("{}", "{1}"), "numeric[]"),
    "reals": Sort("real[]", "ARRAY[sin(n), s / 3.0]", ("{}", "{1e-45,3e38}"), "float8[]"),
    "decimals": Sort("numeric[]", "ARRAY[n % 3, s / 3.0]", ("{1e400,1e-400}", "{NaN,NaN}")),
    "ids": Sort(
        "int4[]",
        "array_fill(n % 3 + 1000, ARRAY[n % 4]) || s",
        ("{}", "{{1},{2}}"),
        "numeric(12, 2)[]",
    ),
    "tags": Sort(
        "name_list",
        "array_fill('x'::text, ARRAY[n % 3]) || ('secret,{\"' || s)",
        ("{}", "{NULL}", '{{x,y},{"",z}}'),
        "text[]",
    ),
    "padded_tags": Sort("char(9)[]", "ARRAY['secret' || s]", ("{}",)),
    "enums": Sort("mood[]", "ARRAY[(enum_range(NULL::mood))[s / 5 + 1]]", ("{high}",), "text[]"),
    "words": Sort(
        "text",
        "'Order ' || md5(n::text) || ': ' || (ARRAY['SecretBad', 'secretgood'])[s / 5 + 1] || '…'",
        (*TEXTS, "a b " * 20_000),
    ),
}


def prepare(db):
    db(TYPES)
    with psycopg.connect(db.cluster.dsn("postgres", db.name), autocommit=True) as admin:
        admin.execute("CREATE EXTENSION citext")


def strain(db, table, sorts):
    """Gives the first rows each column's extreme values and a NULL, by column name."""
    for name, sort in sorts.items():
        for n, value in enumerate([*sort.strains, None], 1):
            update = f"UPDATE {table} SET {identifier(name)} = ".replace("%", "%%")
            db(f"{update} %s::text::{sort.type} WHERE n = %s", [value, n])


def currencies(db):
    """The server's locales among some with other separators, and with 0 or 3 decimals."""
    installed = []
    with db.connect() as connection:
        for name in ("de_DE.utf8", "ja_JP.utf8", "ar_KW.utf8"):
            with suppress(psycopg.errors.InvalidParameterValue):
                connection.execute("SELECT set_config('lc_monetary', %s, true)", [name])
                installed.append(name)
    return installed


def odd_settings(db, random):
    choices = {**ODD_SETTINGS, "lc_monetary": currencies(db) or ["C"]}
    return {name: values[int(random.random() * len(values))] for name, values in choices.items()}


def dsn_with(db, settings):
    options = " ".join(f"-c{name}={value}".replace(" ", "\\ ") for name, value in settings.items())
    return psycopg.conninfo.make_conninfo(db.dsn(), options=options)


def answers(db, name, table, settings):
    """By way of scoring: each row's prediction or, for classes, its probability, ordered by n."""
    oml.connect(dsn_with(db, settings))
    try:
        model, frame = oml.load(name, schema="public"), oml.sync("public", table=table)
        db("DROP TABLE IF EXISTS public.scores")
        applied = model.apply(frame, "scores", schema="public", case_id="n")
        applied = applied[["n", "prediction", "confidence"]] if model.classes else applied
        lazy = model.predict(frame, frame["n"], proba=bool(model.classes))
        found = {
            way: scores.pull().sort_values("n").iloc[:, 2 if model.classes else 1].to_numpy()
            for way, scores in {"arrays": applied, "proxy": lazy}.items()
        }
    finally:
        oml.connect(db.dsn())
    call = f"public.{name}_predict({{0}})"
    if model.classes:
        call = f"public.{name}_probability({{0}}, {call}::text)"
    source = f"FROM {identifier('public', table)} AS scored"
    with psycopg.connect(dsn_with(db, settings), autocommit=True) as connection:

        def ask(row, end="ORDER BY n"):
            query = f"SELECT {call.format(row)} {source} {end}"
            return [value for (value,) in connection.execute(query, binary=True)]

        found["row"] = ask("scored")
        found["alone"] = [
            *(ask("scored", f"WHERE n = {n}")[0] for n in (1, 2, 3)),
            *found["row"][3:],
        ]
        # With fewer digits to_jsonb itself changes the numbers, before any model sees them.
        connection.execute("SET extra_float_digits = 1")
        found["json"] = ask("to_jsonb(scored)")
    return found


def assert_all_equal(found, expected):
    assert found and len(expected)
    assert np.isfinite(expected).all()
    for way, values in found.items():
        assert list(values) == pytest.approx(list(expected), rel=1e-6, abs=1e-9), way
