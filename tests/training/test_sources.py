"""Every kind of source and key, and tables of awkward sizes."""

import awkward
import numpy as np
import psycopg
import pytest
from tables import QUICK

import oml_pg as oml
from oml_pg.db.quoting import identifier, literal

FAST = {**QUICK, "parallel": 1}
SOURCES = {
    "view": "CREATE VIEW {name} AS TABLE base",
    "materialized": "CREATE MATERIALIZED VIEW {name} AS TABLE base",
    "partitioned": """
        CREATE TABLE {name} (LIKE base) PARTITION BY HASH (n);
        CREATE TABLE even PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO {name} TABLE base""",
    "foreign": "CREATE FOREIGN TABLE {name} ({columns}) SERVER here OPTIONS (table_name 'base')",
    "partly_foreign": """
        CREATE TABLE {name} (LIKE base) PARTITION BY RANGE (n);
        CREATE TABLE near PARTITION OF {name} FOR VALUES FROM (0) TO (100);
        CREATE FOREIGN TABLE far PARTITION OF {name} DEFAULT
            SERVER here OPTIONS (table_name 'rest');
        CREATE VIEW rest AS SELECT * FROM base WHERE n >= 100;
        INSERT INTO near SELECT * FROM base WHERE n < 100""",
}
COLUMNS = "n int, big int8, code text, x float8, doc jsonb, y bool"


@pytest.fixture(scope="module")
def db(module_db):
    module_db(f"""
        CREATE TABLE base ({COLUMNS});
        INSERT INTO base SELECT n, 9007199254740992 + n, 'é' || n, sin(n),
            jsonb_build_object('k', n % 3), sin(n) + n % 3 > 1
        FROM generate_series(1, 200) AS n
    """)
    info = module_db.connection.info
    with psycopg.connect(module_db.dsn("postgres"), autocommit=True) as admin:
        admin.execute(f"""
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                host {literal(info.host)}, port '{info.port}', dbname {literal(info.dbname)});
            CREATE USER MAPPING FOR "Ann" SERVER here OPTIONS (password_required 'false');
            GRANT USAGE ON FOREIGN SERVER here TO "Ann"
        """)
    return module_db


@pytest.fixture(scope="module")
def expected(db):
    oml.train(oml.sync(table="base"), "y", name="base", case_id="big", **FAST)
    return db.column("SELECT base_probability(b, base_predict(b)::text) FROM base b ORDER BY n")


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_table_s_model(db, expected, kind):
    name = f"{kind}_rows"
    db(SOURCES[kind].format(name=name, columns=COLUMNS))
    oml.train(oml.sync(table=name), "y", name=name, case_id="big", **FAST)
    awkward.assert_all_equal(awkward.answers(db, name, name, {}), expected)


@pytest.mark.parametrize("key", [["big"], ["code"], ["code", "big"]])
def test_a_case_id_comes_back_exactly(db, key):
    frame = oml.sync(table="base")
    model = oml.train(frame, "y", case_id=key, **FAST)
    db("DROP TABLE IF EXISTS keyed")
    assert model.apply(frame, "keyed").columns[:-5] == key
    assert db.value(f"SELECT count(*) FROM base JOIN keyed USING ({', '.join(key)})") == 200


def test_columns_named_like_the_results_and_names_of_63_bytes(db):
    long = "é" * 31 + "%"
    quoted = identifier(long)
    db(
        f'CREATE TABLE {quoted} AS SELECT x AS "PREDICTION", n % 3 AS prediction,'
        f" n % 2 AS source_prediction, y AS {quoted} FROM base"
    )
    frame = oml.sync(table=long)
    model = oml.train(frame, long, **FAST)
    scores = model.apply(frame, "clashing").pull()
    assert scores["source_source_prediction"].tolist() == frame["prediction"].pull()
    assert scores["prediction"].tolist() == model.predict(frame)["PREDICTION"].pull()
    assert np.mean(scores["prediction"] == scores[long]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_words_in_other_encodings(db, encoding):
    with psycopg.connect(db.dsn("postgres"), autocommit=True) as admin:
        admin.execute(
            f"""CREATE DATABASE "{encoding}" OWNER "Ann" ENCODING {encoding} TEMPLATE template0"""
        )
    oml.connect(db.cluster.dsn("Ann", encoding))
    try:
        note = "'très ' || md5(n::text) || (ARRAY[' déçu', ' dû'])[n % 2 + 1]"
        frame = oml.sync(query=f"SELECT {note} AS note, n % 2 AS y FROM generate_series(1, 99) n")
        assert oml.train(frame, "y", **FAST).evaluate(frame).metrics["accuracy"] == 1
    finally:
        oml.connect(db.dsn())


def assert_scorers_agree(db, name, table):
    db(f"CREATE VIEW {name}_start AS SELECT * FROM {table} WHERE n <= 20")
    found = awkward.answers(db, name, f"{name}_start", {})
    awkward.assert_all_equal(found, found["arrays"])


def test_twenty_rows_with_a_class_of_two(db):
    db("CREATE TABLE few AS SELECT n, x, doc, least(n / 9, 2) + 1 || 'th' AS y FROM base LIMIT 19")
    db("INSERT INTO few VALUES (20, NULL, NULL, '1th')")
    model = oml.train(oml.sync(table="few"), "y", name="few", max_trials=6, parallel=1)
    assert (len(model.classes), model.rows["fitted"]) == (3, 20)
    assert_scorers_agree(db, "few", "few")


@pytest.mark.parametrize("n_rows", [10_000, pytest.param(50_000, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_one_positive_in_ten_thousand(db, n_rows):
    name = f"rare{n_rows}"
    db(
        f"CREATE TABLE {name} AS SELECT n, sin(n) + 3 * (n % 10000 = 7)::int AS x,"
        f" n % 10000 = 7 AS y FROM generate_series(1, {n_rows}) AS n"
    )
    oml.train(oml.sync(table=name), "y", name=name, case_id="n", max_trials=2, parallel=1)
    some = f"FROM {name} r WHERE y OR n < 200"
    chances = dict(db(f"SELECT y, avg({name}_probability(r, 'true')) {some} GROUP BY y"))
    assert chances[False] < 0.001
    assert chances[True] > chances[False]
    assert_scorers_agree(db, name, name)


@pytest.mark.slow
def test_two_hundred_classes(db):
    db(
        "CREATE TABLE many AS SELECT n, n % 20 + sin(n) / 9 AS x, (n % 200 / 20)::text AS word,"
        " 'c' || n % 200 AS y FROM generate_series(1, 2000) AS n"
    )
    frame = oml.sync(table="many")
    model = oml.train(frame, "y", name="many", case_id="n", max_trials=4, parallel=1)
    assert model.metrics["accuracy"] > 0.2
    assert model.predict_proba(frame.head(1)).pull().shape == (1, 200)
    assert_scorers_agree(db, "many", "many")


@pytest.mark.slow
def test_fifteen_hundred_columns(db):
    """As float8 they are more than a table's row can hold, so the view cannot be copied either."""
    columns = ", ".join(f"hashtext(n || ' {k}') / 2e9::float8 AS c{k}" for k in range(1500))
    db(
        f"CREATE VIEW wide AS SELECT n, {columns}, hashtext(n || ' 7') > 0 AS y"
        " FROM generate_series(1, 200) AS n"
    )
    model = oml.train(
        oml.sync(view="wide"), "y", name="wide", algorithms="gbm", max_trials=1, parallel=1
    )
    assert len(model.features) == 1500
    assert model.metrics["accuracy"] > 0.9
    assert_scorers_agree(db, "wide", "wide")
