"""After a column's type has changed, scoring gives the same scores or names the column."""

import itertools

import awkward
import psycopg
import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.type_groups import readable_groups, type_group
from oml_pg.frame.proxy import plan_of

MOOD = "(enum_range(NULL::mood))[s % 3 + 1]"
RANK = "array_position(enum_range(NULL::mood), {})"
TEXT, JSON = {"text": None}, {"jsonb": "to_jsonb({})"}
# A column's values over the signal s, the types that every way must go on reading, and other types.
# Each comes with the conversion, if that is no plain cast.
CHANGES = {
    "whole": ("s", "int8 numeric float4 float8 amount", {"money": None, "bool": "{} > 4", **TEXT}),
    "shop_id": ("s + 1234560", "numeric(9,1) float4", TEXT),
    "single": ("(s / 7.0)::real", "float8", TEXT | JSON),
    "decimal": ("s / 4.0", "float8 float4", {"interval": "{} * interval '1 min'", "money": None}),
    "price": ("(s * 2.5)::money", "numeric", TEXT),
    "flag": ("s > 4", "", {"int4": None, **TEXT, **JSON}),
    "label": (MOOD, "text varchar citext char(9)", {"int4": RANK, "bool": "{} = 'low'"}),
    "word": (
        f"{MOOD}::text",
        "mood shorter_text char(9)",
        {"int4": "length({})", "text[]": "ARRAY[{}]"},
    ),
    "digits": ("s::text", "varchar", {"int4": None, "numeric(4,1)": None}),
    "zip": ("'0' || s", "varchar", {"int4": None}),
    "padded": ("s::char(4)", "text", {"int4": None}),
    "day": ("date '2024-01-01' + s", "timestamp", {"timestamptz": None, **TEXT}),
    "midnight": ("(date '2024-01-01' + s)::timestamp", "date", {"int4": "date_part('day', {})"}),
    "moment": (
        "date '2024-01-01' + s * interval '5 h'",
        "",
        dict.fromkeys(["timestamptz", "time", "date"]),
    ),
    "instant": ("to_timestamp(17e8 + s * 3e4)", "", {"timestamp": None, "date": None, **TEXT}),
    "clock": ("time '01:00' + s * interval '2 h'", "", {"timetz": None, "interval": None}),
    "zoned": ("timetz '01:00+03' + s * interval '2 h'", "", {"time": None, **TEXT}),
    "wait": ("s * interval '9 min'", "", {"time": None, "int4": "date_part('minute', {})"}),
    "doc": ("jsonb_build_object('a', s)", "json", TEXT),
    "vector": ("ARRAY[s / 4.0]", "float8[]", {"text[]": None, "numeric": "{}[1]", **TEXT, **JSON}),
    "tags": (f"ARRAY[{MOOD}]", "text[]", {"int4[]": f"ARRAY[{RANK.format('{}[1]')}]", **TEXT}),
    "host": ("('10.0.0.' || s)::inet", "cidr", {"int8": "{} - '10.0.0.0'", **TEXT}),
}
IN_SQL = [
    "SELECT m_predict(t) FROM t ORDER BY n",
    "SELECT m_predict(to_jsonb(t)) FROM t ORDER BY n",
    "SELECT (m_interval(t, 0.5))[1] FROM t ORDER BY n",
    "SELECT (m_explain(t) #> '{0,weight}')::float8 FROM t ORDER BY n",
    "SELECT (m_explain(to_jsonb(t)) #> '{0,weight}')::float8 FROM t ORDER BY n",
    "SELECT (oml.predict('m', t) -> 'prediction')::float8 FROM t ORDER BY n",
    "SELECT value FROM oml.evaluate('m', 't')",
    "SELECT psi FROM oml.drift('m', 't') ORDER BY feature",
]


@pytest.fixture(scope="module")
def db(module_db):
    awkward.prepare(module_db)
    columns = ", ".join(f'{sql} AS "{name}"' for name, (sql, *_) in CHANGES.items())
    module_db(f"""CREATE TABLE original AS SELECT n, {columns}, s + sin(n) / 9 AS y
                  FROM generate_series(1, 200) n, mod(n, 10) s""")
    options = {"case_id": "n", "keep": list(CHANGES), "roles": {"host": "category"}, "parallel": 1}
    model = oml.train(oml.sync(table="original"), "y", name="m", **options, **QUICK)
    assert set(model.features) == set(CHANGES)
    module_db("SET TimeZone = 'America/New_York'")
    return module_db


@pytest.fixture(scope="module")
def ways(db):
    model = oml.load("m")

    def applied():
        with db.connection.transaction(force_rollback=True):
            db("CALL oml.apply('m', 't', 'scores')")
            return db.column("SELECT prediction FROM scores ORDER BY n")

    def in_python():
        return sorted(model.predict(oml.sync(table="t"))["PREDICTION"].pull())

    return {query: lambda query=query: db.column(query) for query in IN_SQL} | {
        "oml.apply": applied,
        "Python": in_python,
    }


def copy_rows(db):
    db("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT * FROM original WHERE n <= 10")


@pytest.fixture(scope="module")
def before(db, ways):
    copy_rows(db)
    return {way: score() for way, score in ways.items()}


@pytest.mark.parametrize("column", CHANGES)
@pytest.mark.slow
def test_a_changed_type_scores_the_same_or_is_named(db, ways, before, column):
    _, read, others = CHANGES[column]
    trained = db.value(f'SELECT pg_typeof("{column}")::text FROM original')
    shown = plan_of(oml.sync(table="original")[[column]])[1][0].type.shown
    for new, conversion in (dict.fromkeys(read.split()) | others).items():
        copy_rows(db)
        converted = (conversion or "{}").format(f'"{column}"')
        db(f'ALTER TABLE t ALTER "{column}" TYPE {new} USING ({converted})::{new}')
        for way, score in ways.items():
            assert before[way], way
            try:
                assert score() == pytest.approx(before[way], rel=1e-12), (new, way)
            except (psycopg.Error, oml.Error) as error:
                message = str(error).splitlines()[0].replace("public.", "")
                assert new in others, (new, way, message)
                assert f"{column} has the type " in message.replace('"', "").replace("'", "")
                assert f"trained on {shown}" in message or f"not {trained}" in message


def test_oml_predict_tells_a_time_from_an_interval(db):
    copy_rows(db)
    db("ALTER TABLE t ALTER wait TYPE time")
    with pytest.raises(psycopg.Error, match="wait has the type time without time zone"):
        db("SELECT oml.predict('m', t) FROM t")


def test_python_and_sql_have_one_rule(db):
    types = db.column(
        "SELECT oid::regtype::text FROM pg_type WHERE typtype IN ('b', 'e', 'd')"
        " AND typnamespace::regnamespace::text IN ('pg_catalog', 'public')"
        " AND typname !~ '^_?(pg_|gtsvector)' AND (typelem = 0 OR typelem IN ("
        "     SELECT oid FROM pg_type WHERE typtype IN ('b', 'e', 'd')))"
    )
    query = "SELECT " + ", ".join(f"NULL::{name} AS c{n}" for n, name in enumerate(types))
    known = dict(zip(types, (c.type for c in plan_of(oml.sync(query=query))[1]), strict=True))
    groups = db("SELECT name, oml.type_group(name::regtype) FROM unnest(%s::text[]) name", [types])
    assert dict(groups) == {name: type_group(its_type) for name, its_type in known.items()}

    named = [sort.type for sort in awkward.SORTS.values()] + ["inet", "cidr", "varbit", "macaddr"]
    usable = set(db.column("SELECT unnest(%s::text[]::regtype[])::text", [named]))
    assert len(usable) > 10
    for trained, present in itertools.product(usable, repeat=2):
        arguments = [known[trained].schema, known[trained].name, present]
        assert db.value("SELECT oml.can_read(%s, %s, %s::regtype)", arguments) == (
            type_group(known[present]) in readable_groups(known[trained])
        ), (trained, present)


def test_the_gate_s_expressions_refuse_a_zone_that_was_added(db):
    (trained,), columns = (
        plan_of(oml.sync(query=f"SELECT NULL::{name} AS x"))[1]
        for name in ("timestamp", "timestamptz")
    )
    with pytest.raises(oml.Error, match=r"'x' has the type timestamptz, and .* on timestamp"):
        feature_sql([Feature("x", trained.type)], columns)


def test_a_dropped_enum_is_still_checked_also_by_a_deploy(db):
    copy_rows(db)
    db("ALTER TABLE t ALTER label TYPE int USING 1")
    db("CREATE VIEW scored AS SELECT m_predict(t) FROM t; ALTER TYPE mood RENAME TO gone")
    try:
        for statement in ("CALL oml.deploy('m', 1)", "SELECT oml.evaluate('m', 't')"):
            with pytest.raises(psycopg.Error, match="label has the type integer, not mood"):
                db(statement)
    finally:
        db("DROP VIEW scored; ALTER TYPE gone RENAME TO mood")


def test_a_prepared_statement_notices_the_change(db):
    copy_rows(db)
    db.connection.execute(IN_SQL[0], prepare=True)
    db("ALTER TABLE t ALTER moment TYPE timestamptz")
    with pytest.raises(psycopg.Error, match="moment has the type timestamp with time zone"):
        db.connection.execute(IN_SQL[0], prepare=True)


@pytest.mark.parametrize(
    "given",
    [
        '"whole": "1", "flag": "no", "digits": 1, "price": 2.5, "vector": ["0.25"]',
        '"flag": 0, "day": "2 Jan 2024", "moment": "2024-01-01 05:00", "wait": "9 minutes"',
        '"moment": "2024-01-01T05:00:00.000Z", "instant": "2023-11-15T06:33:20Z"',
        '"instant": "2023-11-15 01:33:20 America/New_York", "clock": "3:00 am", "tags": "{fine}"',
    ],
)
def test_json_may_be_written_by_hand(db, given):
    query = "SELECT m_predict(o), m_predict(to_jsonb(o) || %s::jsonb) FROM original o WHERE n = 1"
    ((expected, found),) = db(query, ["{" + given + "}"])
    assert found == expected


@pytest.mark.parametrize("source", ["original", "shown", "(SELECT *, 1 FROM original)"])
def test_an_unmatched_row_gives_null_and_a_row_of_nulls_a_score(db, source):
    with db.connection.transaction(force_rollback=True):
        db("INSERT INTO original DEFAULT VALUES; CREATE VIEW shown AS SELECT *, 1 FROM original")
        calls = ["oml.predict('m', o)"]
        for row in ["to_jsonb(o)", *["o"] * source.isidentifier()]:
            calls += [f"m_predict({row})", f"m_explain({row})", f"m_interval({row}, 0.9)"]
        found = db(f"""SELECT {", ".join(calls)} FROM (VALUES (-1), (0), (1)) AS v (k)
                       LEFT JOIN {source} o ON coalesce(o.n, 0) = k ORDER BY k""")
    assert [{cell is None for cell in row} for row in found] == [{True}, {False}, {False}]


def test_an_unmatched_row_has_no_label_and_no_probability(db):
    # A column with the name of an aggregate takes the form that is not inlined.
    frame = create_customers(n_rows=200)[["age", "churned"]].rename({"age": "count"})
    oml.train(frame.materialize("few"), "churned", name="churn", parallel=1, **QUICK)
    query = "SELECT churn_predict(f), churn_probability(f, 'yes') FROM (SELECT) s LEFT JOIN few f"
    assert db(f"{query} ON false") == db(f"{query} ON count < 0") == [(None, None)]
    assert None not in db(f"{query} ON true")[0]


@pytest.mark.slow
def test_a_wide_row_is_expanded_once_and_still_checked(db):
    columns = ", ".join(f"random() AS x{n}" for n in range(210))
    db(f"CREATE TABLE wide AS SELECT id, {columns} FROM generate_series(1, 300) id")
    rows = oml.sync(query="SELECT *, x0 + x209 AS y FROM wide")
    model = oml.train(rows, "y", name="wide", case_id="id", space="glm_ridge", max_trials=1)
    assert len(model.features) == 210
    in_sql = db.column("SELECT wide_predict(w) FROM wide w ORDER BY id")
    in_python = model.predict(rows, rows["id"]).pull().sort_values("id")["PREDICTION"]
    assert in_sql == pytest.approx(in_python.tolist())
    assert "x209" not in str(db("EXPLAIN VERBOSE SELECT wide_predict(w) FROM wide w"))
    assert db.value("SELECT wide_predict(w) FROM (SELECT) one LEFT JOIN wide w ON false") is None
    db("ALTER TABLE wide ALTER x209 TYPE date USING current_date")
    with pytest.raises(psycopg.errors.DatatypeMismatch, match="x209"):
        db("SELECT wide_predict(w) FROM wide w")
