"""Tables named with their schema and database, as dbt writes them."""

import pytest
from psycopg.errors import FeatureNotSupported
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.errors import NotFoundError, OptionError


def test_sql_routines_take_a_name_with_its_database(add, db):
    add("narrow")
    db('CREATE SCHEMA "My.marts"; CREATE TABLE "My.marts"."Cus""t" AS TABLE customers LIMIT 300')
    source, scores = f'"{db.name}"."My.marts"."Cus""t"', f'"{db.name}"."My.marts"."Scores"'
    assert db.column("SELECT n_rows FROM oml.drift('churn', %s)", [source]) == [300] * 3
    evaluate = "SELECT * FROM oml.evaluate('churn', %s)"
    assert db(evaluate, [f"{db.name}.public.customers"]) == db(evaluate, ["customers"])
    db("CALL oml.apply('churn', %s, %s)", [source, scores])
    assert db.value('SELECT count(*) FROM "My.marts"."Scores"') == 300

    db("SELECT oml.submit('other', %s, 'churned')", [source])
    db("SELECT oml.submit_apply('churn', %s, %s, replace => true)", [source, scores])
    read = {"schema": "My.marts", "table": 'Cus"t'}
    assert db.column("SELECT reads FROM oml.jobs WHERE is_submitted") == [read, read]
    schedule = "SELECT oml.schedule('churn', '@daily', source => %s, score_table => %s)"
    db(schedule, [source, scores])
    written = {"schema": "My.marts", "table": "Scores"}
    assert db("SELECT source, score_table FROM oml.schedules") == [(read, written)]

    elsewhere = '"prod"."public"."customers"'
    for statement, arguments in [
        (evaluate, [elsewhere]),
        ("CALL oml.apply('churn', %s, %s)", [source, elsewhere]),
        (schedule, [source, elsewhere]),
    ]:
        with pytest.raises(FeatureNotSupported, match=f"database prod, and this is {db.name}"):
            db(statement, arguments)

    db('CREATE TABLE "a.b.c" AS TABLE customers')
    assert db(evaluate, ["a.b.c"]) == db(evaluate, ["customers"])
    arguments = ["drift", "churn", source, "--dsn", db.dsn()]
    assert "300" in CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_python_reads_a_qualified_name_unless_a_table_has_it_exactly(db):
    long = "t" * 63
    db(f"CREATE SCHEMA marts; CREATE TABLE marts.{long} AS SELECT 1 AS n")
    db("CREATE TABLE marts.sales AS SELECT 2 AS n")

    def number(name):
        return oml.sync(table=name).pull()["n"][0]

    assert number(f'"{db.name}"."marts"."{long}"') == 1
    assert number("marts.sales") == number(f"{db.name}.Marts.Sales") == 2
    db('CREATE TABLE "marts.sales" AS SELECT 3 AS n')
    assert (number("marts.sales"), number('"marts"."sales"')) == (3, 2)
    with pytest.raises(OptionError, match="in the database 'prod'"):
        number('"prod"."marts"."sales"')
    for absent in ("marts.absent", "sales.2024", '"absent"."sales"', "a.b.c.d"):
        with pytest.raises(NotFoundError):
            number(absent)


def test_cron_has_both_names_for_a_year_and_a_day(db):
    oml.models()
    tick = "SELECT oml.next_tick(%s, 'UTC', '2030-05-06 07:00Z') = %s::timestamptz"
    assert db.value(tick, ["@annually", "2031-01-01 00:00Z"])
    assert db.value(tick, ["@midnight", "2030-05-07 00:00Z"])


def test_python_writes_to_a_qualified_name(add, db):
    model, frame = add("narrow"), oml.sync(table="customers")
    db("CREATE SCHEMA marts")
    model.apply(frame, f'"{db.name}"."marts"."scores"')
    oml.submit_apply("churn", frame, "marts.later")
    for name in ("marts.loaded", "sales.csv"):
        for _ in range(2):
            oml.create(frame.head(3).pull(), name, append=True)
    counts = {"marts.scores": 1200, "marts.loaded": 6, '"sales.csv"': 6}
    assert {name: db.value(f"SELECT count(*) FROM {name}") for name in counts} == counts
    queued = db.value("SELECT options FROM oml.jobs WHERE is_submitted")
    assert (queued["schema"], queued["table"]) == ("marts", "later")
    oml.drop("marts.loaded")
    assert db.value("SELECT to_regclass('marts.loaded')") is None
