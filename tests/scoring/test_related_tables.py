"""A model's related tables: rights to them, changes to them, and moving the model without them."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest
from databases import Database
from psycopg.errors import InsufficientPrivilege, SerializationFailure
from pytest import approx
from related_models import SHOP, THEN, train_with
from web import Browser
from workers import Workers, ended, eventually

import oml_pg as oml
from oml_pg.errors import DataError, FormatError, OptionError
from oml_pg.features.relational.definitions import Hop, RelatedFeature, RelatedFeatures, TypedColumn
from oml_pg.frame.proxy import plan_of
from oml_pg.scoring import bulk
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.export import FORMAT, pack, unpack
from oml_pg.web.formatting import percent

CHANCES = f"SELECT churn_probability(c, 'true', '{THEN}') FROM customers c ORDER BY id"
STORED = "SELECT probability_true FROM {} ORDER BY id"


@pytest.fixture
def churn(db, related_files):
    db(SHOP)
    return oml.import_model(related_files / "churn", "churn")


@pytest.fixture
def add(churn, related_files):
    return lambda kind, **options: oml.import_model(
        related_files / kind, "churn", deploy=True, **options
    )


def test_a_changed_table_is_named_also_by_a_connection_that_has_its_plans(churn, db):
    expected, customers = db(CHANCES), oml.sync(table="customers")
    db(f"PREPARE chances AS {CHANCES}")
    alter = "ALTER TABLE shop.orders"
    for change, undo, fault in [
        (f"{alter} RENAME amount TO paid", f"{alter} RENAME paid TO amount", "no column amount"),
        (f"{alter} RENAME TO sales", "ALTER TABLE shop.sales RENAME TO orders", r"shop\.orders"),
        (
            f"{alter} ALTER amount TYPE text",
            f"{alter} ALTER amount TYPE numeric USING amount::numeric",
            r"shop\.orders\.amount has the type text, and the model was trained on numeric",
        ),
        (
            f"{alter} ALTER placed_at TYPE timestamptz",
            f"{alter} ALTER placed_at TYPE timestamp",
            r"shop\.orders\.placed_at has the type timestamp with time zone",
        ),
    ]:
        assert db("EXECUTE chances") == expected
        db(change)
        for statement in (
            "EXECUTE chances",
            CHANCES,
            "SELECT oml.predict('churn', c) FROM customers c",
            "CALL oml.apply('churn', 'customers', 'scores')",
            "SELECT oml.submit_apply('churn', 'customers', 'scores')",
            "SELECT oml.drift('churn', 'customers')",
        ):
            with pytest.raises(psycopg.Error, match=fault):
                db(statement)
        for call in (churn.predict, lambda frame: churn.apply(frame, "scores")):
            with pytest.raises(DataError, match=fault):
                call(customers)
        db(undo)
    db("CREATE DOMAIN word AS varchar(20)")
    db(f"{alter} ALTER customer_id TYPE integer, ALTER status TYPE word")
    assert db("EXECUTE chances") == expected
    db(f"{alter} DROP status")
    with pytest.raises(psycopg.Error, match=r"shop\.orders has no column status"):
        db("EXECUTE chances")


def test_related_rows_are_read_with_the_rights_and_policies_of_the_caller(churn, db):
    everything, warnings = db(CHANCES), []
    db("GRANT SELECT ON customers TO bob")
    db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db("CALL oml.grant_model('churn', 'bob')")
    needed = warnings.pop().split("needs: ")[1]
    assert (
        "GRANT SELECT (id, customer_id, placed_at, amount, status) ON shop.orders TO bob;" in needed
    )
    with db.connect("bob") as bob:
        with pytest.raises(InsufficientPrivilege, match="shop"):
            bob.execute(CHANCES)
        db(needed)
        db("CALL oml.grant_model('churn', 'bob')")
        assert not warnings
        assert bob.execute(CHANCES, prepare=True).fetchall() == everything
        assert bob.execute(
            "SELECT churn_explain(c), oml.predict('churn', c) FROM customers c LIMIT 1"
        )
        with pytest.raises(InsufficientPrivilege):
            bob.execute("SELECT oml_v1_query_texts()")

        db("ALTER TABLE shop.orders ENABLE ROW LEVEL SECURITY")
        db("CREATE POLICY small ON shop.orders USING (amount < 40)")
        assert db(CHANCES) == everything
        restricted = bob.execute(CHANCES, prepare=True).fetchall()
        db("DELETE FROM shop.orders WHERE amount >= 40")
        assert restricted == db(CHANCES) != everything

        db("REVOKE SELECT (amount) ON shop.orders FROM bob")
        with pytest.raises(InsufficientPrivilege, match=r"shop\.orders: the model reads amount"):
            bob.execute(CHANCES, prepare=True)


@pytest.mark.slow
def test_a_version_that_would_lock_a_grantee_out_is_not_deployed(add, db):
    db("CREATE SCHEMA other; GRANT USAGE ON SCHEMA shop, other TO bob")
    for table in ("orders", "returns", "regions"):
        db(f"CREATE TABLE other.{table} AS TABLE shop.{table}; GRANT SELECT ON shop.{table} TO bob")
    oml.grant_model("churn", "bob")
    with pytest.raises(oml.Error, match=r"scoring by bob.*GRANT SELECT \(code, climate\) ON other"):
        add("churn", related_schemas={"shop": "other"})
    assert oml.load("churn").version == 1
    db("GRANT SELECT ON ALL TABLES IN SCHEMA other TO bob")
    assert oml.deploy("churn", 2).deployed


@pytest.mark.slow
def test_score_tables_respect_the_related_tables(churn, db):
    customers = oml.sync(table="customers")
    db("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob")
    churn.apply(customers, "open")
    db("ALTER TABLE shop.returns ENABLE ROW LEVEL SECURITY")
    churn.apply(customers, "by_python")
    db("CALL oml.apply('churn', 'customers', 'by_sql')")
    churn.predict(customers).materialize(table="stored")
    may_read = "SELECT has_table_privilege('bob', unnest(%s::text[]), 'SELECT')"
    assert db.column(may_read, [["open", "by_python", "by_sql", "stored"]]) == [
        True,
        False,
        False,
        False,
    ]

    with pytest.raises(oml.Error, match="one of the related tables"):
        churn.apply(customers, "shop.orders", replace=True)
    db("""ALTER TABLE shop.regions RENAME TO places; CREATE VIEW shop.regions AS
          SELECT * FROM shop.places WHERE EXISTS (TABLE by_sql)""")
    with pytest.raises(psycopg.Error, match="one of the related tables"):
        db("CALL oml.apply('churn', 'customers', 'by_sql', replace => true)")


@pytest.mark.slow
def test_a_table_that_is_reloaded_meanwhile_does_not_look_empty(churn, db):
    expected = db(CHANCES)
    db("CREATE TABLE kept AS TABLE shop.orders")
    reload = "TRUNCATE shop.orders; INSERT INTO shop.orders TABLE kept"
    with db.connect() as reader, db.connect() as loader, ThreadPoolExecutor() as pool:
        with loader.transaction():
            loader.execute(reload)
            waiting = pool.submit(lambda: reader.execute(CHANCES).fetchall())
            eventually(lambda: db("SELECT FROM pg_locks WHERE NOT granted"))
        assert waiting.result() == expected

        for change in ("VACUUM FULL shop.orders", reload):
            reader.execute("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            db(change)
            if change == reload:
                with pytest.raises(SerializationFailure, match=r"shop\.orders was rewritten"):
                    reader.execute(CHANCES)
            else:
                assert reader.execute(CHANCES).fetchall() == expected
            reader.execute("ROLLBACK")


PARTITIONED = """
    CREATE TABLE shop.orders (LIKE shop.stored) PARTITION BY RANGE (id);
    CREATE TABLE shop.early PARTITION OF shop.orders FOR VALUES FROM (0) TO (700);
    CREATE TABLE shop.part PARTITION OF shop.orders DEFAULT;
    INSERT INTO shop.orders TABLE shop.stored"""
INHERITED = """
    CREATE TABLE shop.orders AS SELECT * FROM shop.stored WHERE id < 700;
    CREATE TABLE shop.part () INHERITS (shop.orders);
    INSERT INTO shop.part SELECT * FROM shop.stored WHERE id >= 700"""
VIEWED = f"""{PARTITIONED}; ALTER TABLE shop.orders RENAME TO parts;
    CREATE VIEW shop.inner_view AS TABLE shop.parts;
    CREATE VIEW shop.orders AS TABLE shop.inner_view"""


@pytest.mark.slow
@pytest.mark.parametrize("layout", [PARTITIONED, INHERITED, VIEWED], ids=["parts", "heir", "view"])
def test_nor_does_a_part_of_one_or_a_table_behind_a_view(churn, db, layout):
    expected = db(CHANCES)
    db(f"ALTER TABLE shop.orders RENAME TO stored; {layout}; CREATE TABLE kept AS TABLE shop.part")
    db("GRANT USAGE ON SCHEMA shop TO bob")
    db("GRANT SELECT ON customers, shop.orders, shop.returns, shop.regions TO bob")
    oml.grant_model("churn", "bob")
    reload = "TRUNCATE shop.part; INSERT INTO shop.part TABLE kept"
    with db.connect("bob") as reader, db.connect() as loader, ThreadPoolExecutor() as pool:
        with loader.transaction():
            loader.execute(reload)
            waiting = pool.submit(lambda: reader.execute(CHANCES).fetchall())
            eventually(lambda: db("SELECT FROM pg_locks WHERE NOT granted"))
        assert waiting.result() == expected

        for change in (reload, reload, "DROP TABLE shop.part"):
            assert reader.execute(CHANCES, prepare=True).fetchall() == expected
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            db(change)
            with pytest.raises(SerializationFailure, match=r"shop\.orders was rewritten"):
                reader.execute(CHANCES, prepare=True)
            reader.execute("ROLLBACK")


def test_an_import_needs_the_tables_and_may_find_them_in_another_schema(churn, db, tmp_path):
    expected, path = db(CHANCES), tmp_path / "churn.oml"
    oml.export_model("churn", path)
    oml.drop_model("churn")
    db("ALTER SCHEMA shop RENAME TO live")
    with pytest.raises(DataError, match=r'lacks: "shop"\."orders".*\{\'shop\': \'live\'\}'):
        oml.import_model(path)
    with pytest.raises(OptionError, match="Did you mean 'shop'"):
        oml.import_model(path, related_schemas={"shops": "live"})
    db("ALTER TABLE live.returns RENAME day TO at")
    with pytest.raises(DataError, match=r"live\.returns has no column day"):
        oml.import_model(path, related_schemas={"shop": "live"})
    assert oml.models().empty
    db("ALTER TABLE live.returns RENAME at TO day")
    oml.import_model(path, related_schemas={"shop": "live"})
    assert db(CHANCES) == expected

    document, blobs = unpack(path)
    stored = Predictor.from_blob(blobs["final"])
    blobs["before_refit"] = replace(stored, related=stored.related.keeping([])).to_blob()
    path.write_bytes(pack({"format": FORMAT, **document}, blobs))
    with pytest.raises(FormatError, match="other columns before its refit"):
        oml.import_model(path)


@pytest.mark.slow
def test_a_restored_database_scores_alike(churn, db):
    db(f"CREATE MATERIALIZED VIEW kept AS {CHANCES}")
    programs, restored = db.cluster.programs, Database(db.cluster)
    dump = subprocess.run(
        [programs / "pg_dump", "-Fc", db.dsn("postgres")], capture_output=True, check=True
    )
    restore = [programs / "pg_restore", "--exit-on-error", "-d", restored.dsn("postgres")]
    subprocess.run(restore, input=dump.stdout, check=True)
    with restored.connection:
        assert restored(CHANCES) == restored("TABLE kept") == db(CHANCES)
        restored(f"CALL oml.apply('churn', 'customers', 'scores', at => '{THEN}')")
        assert restored.column(STORED.format("scores")) == approx(db.column(CHANCES))


@pytest.mark.slow
def test_shards_and_a_worker_score_as_one_row_does(churn, db, monkeypatch, tmp_path):
    db("ALTER TABLE customers ADD filler text")
    db("UPDATE customers SET filler = repeat('y', 1500)")
    expected, customers = approx(db.column(CHANCES)), oml.sync(table="customers")
    shards = []
    read_shards = bulk.read_shards
    monkeypatch.setattr(bulk, "_LEAST_ROWS_FOR_A_POOL", 0)
    monkeypatch.setattr(bulk, "read_shards", lambda *given: shards.extend(read_shards(*given)))
    churn.apply(customers, "in_shards", at=THEN, parallel=2)
    assert len(shards) == 2 and sum(shards) == 150
    by_python = oml.submit_apply("churn", customers, "by_python", at=THEN).id
    db("SET TimeZone = 'Asia/Tokyo'")
    by_sql = db.value(
        f"SELECT oml.submit_apply('churn', 'customers', 'by_sql', at => date '{THEN}')"
    )
    with Workers(db, tmp_path) as workers:
        workers.start()
        assert [ended(db, job) for job in (by_python, by_sql)] == [("succeeded", None)] * 2
    for table in ("in_shards", "by_python", "by_sql"):
        assert db.column(STORED.format(table)) == expected


@pytest.mark.slow
def test_the_forms_with_a_time_come_and_go_with_an_outcome(add, db):
    db(f"CREATE VIEW then_ AS {CHANCES}")
    with pytest.raises(oml.Error, match=r"would break.*then_"):
        add("labelled")
    db("DROP VIEW then_")
    oml.deploy("churn", 2)
    with pytest.raises(psycopg.errors.UndefinedFunction):
        db(CHANCES)
    oml.rollback("churn")
    assert len(db(CHANCES)) == 150
    oml.drop_model("churn")
    assert not [name for name in db.objects() if name.startswith(("oml_", "churn"))]


@pytest.mark.slow
def test_a_statement_has_one_version_while_deploys_go_on(add, db):
    query = (
        f"SELECT churn_probability(c, 'true', '{THEN}'), churn_explain(c, '{THEN}'),"
        f" churn_probability(to_jsonb(c), 'false', '{THEN}')"
        " FROM customers c WHERE id < 4 ORDER BY id"
    )
    db("CREATE SCHEMA other")
    for table in ("orders", "returns", "regions"):
        db(f"CREATE TABLE other.{table} AS TABLE shop.{table}")
    db("DELETE FROM other.orders WHERE id % 2 = 0")
    answers = [db(query)]
    add("churn", related_schemas={"shop": "other"})
    answers.append(db(query))
    add("churn")
    assert answers[0] != answers[1]
    done = threading.Event()

    def score(prepare):
        seen = set()
        with db.connect() as client:
            while not done.is_set():
                seen.add(answers.index(client.execute(query, prepare=prepare).fetchall()))
        return seen

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(score, prepare) for prepare in (False, True)]
        try:
            for n in range(24):
                db("CALL oml.deploy('churn', %s)", [1 + n % 3])
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [{0, 1}] * 2


@pytest.mark.slow
def test_a_connection_plans_once_and_does_not_grow_with_deploys(add, db):
    held = {}
    with db.connect("postgres") as client:
        for n_deploys in range(1, 13):
            add("churn")
            client.execute(
                f"SELECT churn_predict(c), churn_explain(c, '{THEN}') FROM customers c LIMIT 3"
            )
            total = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts"
            held[n_deploys] = float(client.execute(total).fetchone()[0])
        assert held[12] <= 1.25 * held[4], held

        client.execute("SET track_functions = pl; BEGIN")
        client.execute("SELECT churn_predict(c) FROM customers c")
        calls = "SELECT sum(calls) FROM pg_stat_xact_user_functions WHERE funcname ~ %s"
        assert client.execute(calls, ["_related$"]).fetchone() == (150,)
        # Once for this statement, and at most once more for the related query's plan.
        assert client.execute(calls, ["_tables_fit$"]).fetchone()[0] <= 2


@pytest.mark.slow
def test_keys_of_any_type_find_the_same_rows_in_every_way(db):
    db("""
        CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
        CREATE TYPE tier AS ENUM ('low', 'high');
        CREATE TABLE people AS
        SELECT n, md5(n::text)::uuid AS token, ('Name' || n)::extensions.citext AS "e%mail",
               n::text::char(5) AS code, (enum_range(NULL::tier))[1 + n % 2] AS tier,
               date '2024-01-01' + n AS day, n / 2.0 AS half, n % 7 + n % 3 / 9.0 AS y
        FROM generate_series(1, 80) n;
        CREATE TABLE events AS SELECT people.* FROM people, generate_series(1, n % 7);
        UPDATE events SET "e%mail" = upper("e%mail")""")
    people = oml.sync(table="people")
    keys = [TypedColumn(column.name, column.type) for column in plan_of(people)[1][1:-1]]
    hop = Hop("public", "events", tuple(zip(keys, keys, strict=True)), True)
    related = RelatedFeatures((RelatedFeature("events", "events", (hop,), "count"),))
    model = train_with(related, people, "y", "m")
    expected = approx(db.column("SELECT m_predict(p) FROM people p ORDER BY n"))
    assert db.column("SELECT y::float8 FROM people ORDER BY n") == approx(
        expected.expected, abs=0.5
    )
    db("""CREATE VIEW as_text AS
          SELECT n, token::text, "e%mail"::text, code::text, tier::text, day, half FROM people""")
    for source in ("people", "as_text"):
        assert db.column(f"SELECT m_predict(p) FROM {source} p ORDER BY n") == expected
        db(f"CALL oml.apply('m', '{source}', '{source}_by_sql', 'n')")
        model.apply(oml.sync(table=source), f"{source}_by_python", case_id="n")
        for table in (f"{source}_by_sql", f"{source}_by_python"):
            assert db.column(f"SELECT prediction FROM {table} ORDER BY n") == expected
    typed = db.value("SELECT to_jsonb(p) - 'n' - 'y' FROM people p WHERE n = 5")
    answer = model.predict_row(typed)
    assert (answer.prediction, answer.notes) == (approx(expected.expected[4]), {})
    assert "No row of events" in model.predict_row(typed | {"code": "99"}).notes["code"]


@pytest.mark.slow
def test_an_outcome_that_kept_no_related_feature_still_takes_a_time(db):
    db(SHOP)
    model = train_with(
        RelatedFeatures((), True), oml.sync(table="snapshots"), "spent", "m", ["age"]
    )
    expected = approx(db.column("SELECT m_predict(c) FROM customers c ORDER BY id"))
    assert db.column(f"SELECT m_predict(c, '{THEN}') FROM customers c ORDER BY id") == expected
    db(f"CALL oml.apply('m', 'customers', 'scores', at => '{THEN}')")
    assert db.column("SELECT prediction FROM scores ORDER BY id") == expected
    assert (
        model.predict(oml.sync(table="customers"), at=THEN).pull().iloc[:, 0].tolist() == expected
    )


@pytest.mark.slow
def test_the_pages_score_one_row_from_its_key(churn, db):
    chance = db.value(
        """SELECT churn_probability('{"age": 40, "id": 1, "region": "n"}'::jsonb, 'true')"""
    )
    browser = Browser()
    assert "orders lately" not in browser.read("/model/score", model="churn")
    page = browser.submit(
        "/model/score", {"value_0": "40", "value_1": "1", "value_2": "n"}, model="churn"
    )
    assert f"True {percent(chance)}".lower() in page.lower()
    returned = "shop.returns JOIN shop.orders ON id = order_id WHERE customer_id = 1"
    assert f"returns {db.value(f'SELECT count(*) FROM {returned}')} " in page
    page = browser.read("/model/drift", model="churn", schema="public", table="customers", wait=1)
    assert "sum of orders.amount" in page
