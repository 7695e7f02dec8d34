"""Scores go only to tables that their model wrote, and a refill keeps the table."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psycopg
import pytest
from databases import Database
from recordings import restore
from table_parts import parts_of
from tables import QUICK
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.db import install
from oml_pg.db.session import current_session
from oml_pg.scoring.score_tables import ScoreTable

REFUSED = (oml.Error, psycopg.Error)
SCORES = ["prediction", "probability_yes", "confidence", "model_version", "scored_at"]


@dataclass
class Scoring:
    db: Database
    way: str

    def __call__(self, source="customers", table="scores", model="churn", **options):
        if self.way == "python":
            oml.load(model).apply(oml.sync(table=source), table, parallel=1, **options)
        else:
            named = "".join(f", {name} => %s" for name in options)
            given = [model, source, table, *options.values()]
            self.db(f"CALL oml.apply(%s, %s, %s{named})", given)


@pytest.fixture(params=["python", "sql"])
def apply(request, db):
    return Scoring(db, request.param)


def columns(table="scores"):
    return oml.sync(table=table).columns


def n_rows(db, table="scores"):
    return db.value(f"SELECT count(*) FROM {table}")


@pytest.mark.slow
def test_the_columns_are_the_same_from_python_and_sql(add, db):
    add("narrow")
    add("spend", name="spend")
    db(
        "CREATE VIEW clashing AS SELECT 1 AS prediction, 2 AS source_prediction, 3 AS probability,"
        " 4 AS probability_yes, age, city FROM customers"
    )
    carried = ["source_source_prediction", "source_prediction", "source_probability"]
    for way in ("python", "sql"):
        apply = Scoring(db, way)
        apply("clashing", f"{way}_1")
        assert columns(f"{way}_1") == [*carried, "source_probability_yes", "age", "city", *SCORES]
        apply("customers", f"{way}_2", "spend")
        assert columns(f"{way}_2") == ["id", "prediction", "model_version", "scored_at"]
    assert db("SELECT DISTINCT source_source_prediction, source_probability FROM sql_1") == [(1, 3)]


def test_no_other_table_is_written(add, db, apply):
    add("narrow")
    add("narrow", name="other")
    apply(table="theirs", model="other")
    for table in ("scores", "gone", "attached", "parent"):
        apply(table=table)
    db(
        "CREATE TABLE invoices AS SELECT 1 AS amount; CREATE VIEW shown AS TABLE scores;"
        "CREATE TABLE copy (LIKE scores INCLUDING ALL); INSERT INTO copy TABLE scores;"
        "DROP TABLE gone; CREATE TABLE gone AS TABLE scores;"
        "CREATE TABLE whole (LIKE customers) PARTITION BY RANGE (id);"
        "CREATE TABLE part PARTITION OF whole DEFAULT; INSERT INTO whole TABLE customers;"
        "CREATE TABLE archive (LIKE scores) PARTITION BY RANGE (id);"
        "ALTER TABLE archive ATTACH PARTITION attached DEFAULT;"
        "CREATE TABLE child () INHERITS (parent);"
        "CREATE VIEW reading AS SELECT c.* FROM customers c JOIN scores USING (id)"
    )
    for source, table, message in [
        *(("part", t, "not a table of scores") for t in ("invoices", "shown", "copy", "gone")),
        *(("part", t, "not a table of scores") for t in ("customers", "whole", "archive")),
        *(("part", t, "shares its rows") for t in ("attached", "parent")),
        ("whole", "part", "read by the source"),
        ("reading", "scores", "read by the source"),
        ("part", "theirs", "holds the scores of the model public.other"),
    ]:
        before = db(f"TABLE {table}"), parts_of(db, table)
        for option in ("replace", "append"):
            with pytest.raises(REFUSED, match=message):
                apply(source, table, **{option: True})
        assert (db(f"TABLE {table}"), parts_of(db, table)) == before
    with pytest.raises(REFUSED, match="either append or replace"):
        apply(append=True, replace=True)
    assert not [name for name in db.objects() if name.startswith("oml_scratch")]


def test_the_record_follows_renames_and_outlives_the_model(add, db):
    apply = Scoring(db, "sql")
    add("narrow")
    apply()
    db("CREATE SCHEMA away; ALTER TABLE scores RENAME TO moved; ALTER TABLE moved SET SCHEMA away")
    db("SELECT oml.rename_model('public', 'churn', 'renamed')")
    apply(table="away.moved", model="renamed", append=True)
    oml.drop_model("renamed")
    add("wide", name="renamed")
    apply(table="away.moved", model="renamed", append=True)
    add("narrow")
    with pytest.raises(psycopg.Error, match="holds the scores of") as refusal:
        apply(table="away.moved", append=True)
    db(refusal.value.diag.message_hint.partition(": ")[2])
    apply(table="away.moved", append=True)
    assert db("SELECT count(*), count(DISTINCT scored_at) FROM away.moved") == [(4800, 4)]
    with pytest.raises(psycopg.Error, match="not a table of scores"):
        db("CALL oml.reassign_score_table('churn', 'customers')")


def test_the_record_survives_a_restore_that_leaves_tables_out(add, db):
    add("narrow")
    for table in ("scores", "dropped", "left_out"):
        Scoring(db, "sql")(table=table)
    db("DROP TABLE dropped; CREATE TABLE dropped AS TABLE scores")
    db("SELECT oml.mark_row_secured('scores'), oml.mark_row_secured('left_out')")
    restored, programs = Database(db.cluster), db.cluster.programs
    dump = subprocess.check_output([programs / "pg_dump", "-Fc", "-T", "left_out", db.dsn()])
    subprocess.run([programs / "pg_restore", "-1", "-d", restored.dsn()], input=dump, check=True)
    with restored.connection:
        assert restored.value("SELECT oml.is_row_secured('{scores}')")
        Scoring(restored, "sql")(append=True)
        assert n_rows(restored) == 2400
        with pytest.raises(psycopg.Error, match="not a table of scores"):
            Scoring(restored, "sql")(table="dropped", replace=True)


def test_two_models_cannot_share_a_schedule_s_table(add, db):
    add("narrow")
    db("CREATE VIEW few AS SELECT id, age, churned FROM customers")
    for name in ("first", "second"):
        oml.train(oml.sync(table="few"), "churned", name=name, parallel=1, **QUICK)
    for cron in ("@daily", "@weekly"):
        oml.schedule("first", cron, score_table="scores")
    with pytest.raises(oml.Error, match="schedule of the model 'first'"):
        oml.schedule("second", "@daily", score_table="public.scores")
    with pytest.raises(psycopg.Error, match="schedule of the model 'first'"):
        Scoring(db, "sql")()
    Scoring(db, "sql")(table="taken")
    with pytest.raises(oml.Error, match=r"holds the scores of the model public\.churn"):
        oml.schedule("second", "@daily", score_table="taken")


def test_a_refill_keeps_the_table_and_the_user_s_values(add, db, apply):
    add("narrow")
    apply()
    db(
        "ALTER TABLE scores ADD note text, ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY,"
        " ADD risky boolean GENERATED ALWAYS AS (probability_yes > 0.5) STORED;"
        "CREATE POLICY few ON scores USING (id < 9); GRANT SELECT ON scores TO bob;"
        "CREATE TABLE calls (id bigint REFERENCES scores); INSERT INTO calls VALUES (1);"
        "UPDATE scores SET note = 'call ' || id WHERE id IN (1, 2);"
        "UPDATE customers SET id = 5000 WHERE id = 2; UPDATE customers SET age = 99 - age"
    )
    before = parts_of(db, "scores")
    add("wide")
    db("CREATE VIEW part AS SELECT * FROM customers WHERE id > 900")
    with pytest.raises(REFUSED, match="note would be lost: most of its rows are gone"):
        apply("part", replace=True)
    assert db.value("SELECT count(note) FROM scores") == 2
    apply(replace=True)
    assert parts_of(db, "scores") == before
    assert db("SELECT id, note FROM scores WHERE note IS NOT NULL") == [(1, "call 1")]
    current = (
        "SELECT count(*) FROM scores FULL JOIN customers c USING (id) WHERE model_version = 2"
        " AND abs(probability_yes - churn_probability(c, 'yes')) < 1e-9"
    )
    assert db.value(current) == n_rows(db) == 1200

    stored = db("TABLE scores ORDER BY id")
    for change, message in [
        ("ALTER TABLE scores RENAME confidence TO sure", "has lost its column confidence"),
        ("ALTER TABLE scores ALTER confidence TYPE real", "has the type real"),
        ("ALTER TABLE scores FORCE ROW LEVEL SECURITY", "may hide old rows"),
        ("ALTER TABLE calls ADD FOREIGN KEY (id) REFERENCES scores ON DELETE CASCADE", "calls"),
        ("INSERT INTO customers SELECT * FROM customers WHERE id = 1", "note would be lost"),
    ]:
        is_changed = False
        with pytest.raises(psycopg.Error, match=message), db.connection.transaction():
            db(change)
            is_changed = True
            Scoring(db, "sql")(replace=True)
        assert is_changed, change
    with pytest.raises(REFUSED, match="has the column id, which these scores lack"):
        apply(case_id="age", replace=True)
    assert db("TABLE scores ORDER BY id") == stored


def test_an_empty_source_does_not_empty_the_table(add, db, apply):
    add("narrow")
    db("CREATE VIEW nobody AS SELECT * FROM customers WHERE false")
    for source in ("nobody", "nobody", "customers"):
        apply(source, replace=True)
    with pytest.raises(REFUSED, match="The source has no rows"):
        apply("nobody", replace=True)
    apply("nobody", append=True)
    assert n_rows(db) == 1200


def test_a_schedule_appends_to_a_table_that_was_appended_to(add, db, apply):
    def scheduled():
        """What the run after a tick is asked to do."""
        db("SELECT oml.schedule('churn', '@daily', score_table => 'scores', source => 'customers')")
        db("UPDATE oml.schedules SET next_run_at = now(); SELECT oml.fire_schedules()")
        db("SELECT oml.queue_scheduled_scoring(j) FROM oml.jobs j WHERE status = 'queued'")
        options = db.value("SELECT options FROM oml.jobs ORDER BY id DESC LIMIT 1")
        db("SELECT oml.cancel(id) FROM oml.jobs WHERE status = 'queued'")
        return options

    add("narrow")
    place = {"schema": "public", "table": "scores"}
    assert scheduled() == place | {"replace": True}
    for option in ("append", "replace", "append"):
        apply(**{option: True})
        assert scheduled() == place | {option: True}


def test_without_a_key_the_source_may_grow_and_no_note_is_lost(add, db, apply):
    add("narrow")
    db("CREATE TABLE bare AS SELECT DISTINCT age, city FROM customers")
    apply("bare")
    db("ALTER TABLE scores ADD note text; UPDATE scores SET note = 'old' WHERE age = 70")
    notes = db("SELECT age, city FROM scores WHERE note = 'old' ORDER BY 2")
    db("ALTER TABLE bare ADD more json DEFAULT '1'")
    apply("bare", replace=True)
    apply("bare", replace=True)
    db("UPDATE bare SET age = age + 100")
    with pytest.raises(REFUSED, match="note would be lost"):
        apply("bare", replace=True)
    assert notes == db("SELECT age, city FROM scores WHERE note = 'old' ORDER BY 2") != []
    assert db.value("SELECT count(more) FROM scores") == n_rows(db, "bare")


@pytest.mark.slow
def test_long_labels_and_a_later_version_of_another_kind(db):
    first, second = (f'é"%{"x" * 60}{end}' for end in "ab")
    db(
        "CREATE TABLE t AS SELECT n AS id, n % 7 AS x, n % 7 * 1.5 + n / 99.0 AS amount,"
        " (n % 3)::text AS three, '' AS y FROM generate_series(1, 200) n"
    )
    db("UPDATE t SET y = CASE WHEN x > 3 THEN %s ELSE %s END", [first, second])
    ways = [Scoring(db, way) for way in ("python", "sql")]

    def train(target, **options):
        frame = oml.sync(table="t")[["id", "x", target]]
        options |= {"case_id": "id", "deploy": True, "parallel": 1, **QUICK}
        oml.train(frame, target, name="churn", **options)

    for positive in (first, second):
        train("y", positive=positive)
        for apply in ways:
            apply("t", apply.way, replace=True)
    assert columns("python") == columns("sql")
    for way in ("python", "sql"):
        scores = oml.sync(table=way).pull().sort_values("id")
        assert scores.iloc[:, 2].gt(0.5).tolist() == (scores["prediction"] == first).tolist()
        assert (scores.iloc[:, 2] + scores.iloc[:, -1]).tolist() == pytest.approx([1] * 200)
    train("three", task="classification")
    for apply in ways:
        with pytest.raises(REFUSED, match="which these scores lack"):
            apply("t", apply.way, replace=True)
        apply("t", f"{apply.way}_3")
        assert columns(f"{apply.way}_3") == ["id", "prediction", *SCORES[2:]]
    train("amount")
    with pytest.raises(psycopg.Error, match="has the type text"):
        ways[1]("t", "sql_3", replace=True)


def test_readers_keep_their_rows_and_refills_take_turns(add, db, apply):
    add("narrow")

    def refill():
        other = Database.__new__(Database)
        with db.connect() as other.connection:
            Scoring(other, apply.way)(replace=True)

    def refill_together():
        with ThreadPoolExecutor() as threads:
            for one in [threads.submit(refill) for _ in range(3)]:
                one.result(60)
        assert db("SELECT count(*), count(DISTINCT scored_at) FROM scores") == [(1200, 1)]

    refill_together()
    with db.connect() as old, db.connect() as idle:
        stored = db("TABLE scores ORDER BY id")
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE scores")
        idle.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        refill_together()
        for reader in (old, idle):
            assert reader.execute("TABLE scores ORDER BY id").fetchall() == stored


def test_a_refill_from_an_older_snapshot_does_not_double_the_rows(add, db):
    add("narrow")
    Scoring(db, "sql")()
    db("DELETE FROM scores")
    with db.connect() as late:
        late.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        Scoring(db, "sql")(replace=True)
        with pytest.raises(psycopg.errors.SerializationFailure):
            late.execute("CALL oml.apply('churn', 'customers', 'scores', replace => true)")
    assert n_rows(db) == 1200


def test_append_from_a_job_and_the_command(add, db):
    add("narrow")
    arguments = ["apply", "churn", "customers", "scores", "--append", "--dsn", db.dsn()]
    for _ in range(2):
        assert "Scored 1,200 rows" in CliRunner().invoke(app, arguments).output
    db("SELECT oml.submit_apply('churn', 'customers'::regclass, 'scores', append => true)")
    assert db.value("SELECT options -> 'append' FROM oml.jobs WHERE status = 'queued'") is True
    assert n_rows(db) == 2400


SECURED = """
    CREATE TABLE secret (LIKE customers) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF secret DEFAULT; INSERT INTO secret TABLE customers;
    ALTER TABLE secret ENABLE ROW LEVEL SECURITY;
    CREATE VIEW viewed AS TABLE secret; CREATE MATERIALIZED VIEW kept AS TABLE viewed;
    CREATE FUNCTION f() RETURNS SETOF secret LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY TABLE secret; END';
    CREATE VIEW called AS SELECT * FROM f();
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob;
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT INSERT ON TABLES TO bob WITH GRANT OPTION
"""


def is_open(db, table):
    return db.value("SELECT has_table_privilege('bob', %s, 'SELECT')", [table])


def test_default_privileges_do_not_open_the_scores_of_secured_rows(add, db, apply):
    add("narrow")
    db(SECURED)
    for source in ("secret", "part", "viewed", "kept", "called"):
        apply(source, f"of_{source}")
        assert not is_open(db, f"of_{source}"), source
    db("GRANT SELECT ON of_secret TO bob")
    apply("secret", "of_secret", replace=True)
    assert is_open(db, "of_secret")

    apply()
    db("CREATE TABLE plain ()")
    grants = "SELECT unnest(relacl)::text FROM pg_class WHERE relname = %s ORDER BY 1"
    assert db(grants, ["scores"]) == db(grants, ["plain"]) != []
    with pytest.raises(REFUSED, match="default privileges let bob read"):
        apply("secret", replace=True)
    db("REVOKE SELECT ON scores FROM bob")
    apply("secret", replace=True)


def test_nor_a_scratch_table_a_copy_or_a_view(add, db, monkeypatch):
    model, publish, seen = add("narrow"), ScoreTable.publish, []
    db(SECURED)

    def watching(self, connection, scratch):
        seen.append((n_rows(db, scratch.sql), is_open(db, scratch.sql)))
        return publish(self, connection, scratch)

    monkeypatch.setattr(ScoreTable, "publish", watching)
    for source, expected in [("customers", True), ("viewed", False)]:
        frame = oml.sync(table=source)
        names = [f"t{uuid.uuid4().hex}" for _ in range(3)]
        frame.materialize(names[0])
        model.predict(frame).create_view(names[1])
        model.apply(frame.materialize(), names[2])
        assert [is_open(db, name) for name in names] == [expected] * 3
    assert seen == [(1200, False)] * 2


def test_nor_what_is_made_from_a_private_copy(add, db, apply):
    add("narrow")
    db(SECURED)
    apply(table="later")
    db("REVOKE SELECT ON later FROM bob")
    apply("secret", "later", replace=True)
    apply("secret")
    oml.sync(table="secret").materialize("copy")
    db("DROP TABLE secret CASCADE; ALTER TABLE copy RENAME TO moved; ANALYZE moved, scores")
    apply("moved", "of_moved")
    assert not is_open(db, "of_moved")
    for source in ("moved", "scores", "later", "of_moved"):
        oml.sync(table=source).materialize(f"{source}_copy")
        oml.sync(table=source).create_view(f"{source}_view")
        assert not is_open(db, f"{source}_copy") and not is_open(db, f"{source}_view"), source
    db("GRANT SELECT ON moved TO bob")
    with db.connect("bob") as bob:
        assert bob.execute("TABLE moved").rowcount == 1200


def write_as_the_first_release(db):
    """Its recorded catalog has its own oml.apply."""
    restore(db, "0.1.0")
    for table in ("scores", "replaced"):
        db(f"CALL oml.apply('churn', 'shop', '{table}')")
    db("CALL oml.apply('spend', 'probes', 'amounts'); CREATE VIEW v AS SELECT * FROM scores")
    db("DROP TABLE replaced; CREATE TABLE replaced AS SELECT 1 AS precious")


def test_an_upgrade_adopts_only_a_role_s_own_tables_of_scores(db):
    write_as_the_first_release(db)
    db("CREATE TABLE lookalike AS TABLE scores; ALTER TABLE scores ADD note text")
    with db.connect("bob") as bob:
        bob.execute(
            "SELECT oml.finish_job(oml.start_job('apply', 'public', 'churn', '', %s), 1, %s)",
            ['{"schema": "public", "table": "lookalike"}', "succeeded"],
        )
    shown = db("TABLE v ORDER BY id")
    oml.connect(db.dsn("postgres"))
    install.upgrade(current_session())
    for _ in range(2):
        current_session().query("SELECT oml.upgrade_score_tables()")
    oml.connect(db.dsn())
    assert db("TABLE v ORDER BY id") == shown
    assert columns() == ["id", "prediction", "confidence", "model_version", "note"]
    assert "probability" in columns("lookalike")
    for table in ("lookalike", "replaced"):
        with pytest.raises(oml.Error, match="not a table of scores"):
            Scoring(db, "python")("shop", table, replace=True)
    Scoring(db, "python")("shop", replace=True)
    Scoring(db, "sql")("probes", "amounts", "spend", replace=True)
    assert columns()[-3:] == ["note", "probability_no", "scored_at"]
    assert [row[2] for row in db("TABLE v ORDER BY id")] == pytest.approx([r[2] for r in shown])


def test_an_upgrade_leaves_a_doubtful_table_to_the_user(db):
    write_as_the_first_release(db)
    for table in ("rebuilt", "history", "old_name"):
        db(f"CALL oml.apply('churn', 'shop', '{table}')")
    db(
        "DROP TABLE rebuilt; CREATE TABLE rebuilt AS TABLE scores;"
        "INSERT INTO history SELECT id, prediction, probability, 99 FROM scores;"
        "ALTER TABLE old_name RENAME TO renamed; DELETE FROM oml.schedules"
    )
    db(
        "SELECT oml.schedule('churn', '@daily', score_table => 'shared');"
        "INSERT INTO oml.schedules SELECT (jsonb_populate_record(s, jsonb_build_object("
        "'model', 'spend'))).* FROM oml.schedules s"
    )
    said = str(CliRunner().invoke(app, ["upgrade", "--dsn", db.dsn()]).exception)
    for table in ("rebuilt", "history"):
        assert f"public.{table} may have been rebuilt by hand" in said
    assert "The schedule of 'spend' needs another score_table" in said
    assert "confidence" in columns()

    apply = Scoring(db, "sql")
    for table in ("rebuilt", "history", "renamed"):
        assert "probability" in columns(table)
        with pytest.raises(psycopg.Error, match="not a table of scores"):
            apply("shop", table, replace=True)
        db("CALL oml.reassign_score_table('churn', %s)", [table])
        assert "confidence" in columns(table)
    assert db.column("SELECT oml.table_of(t)::text FROM oml.score_tables t WHERE is_appended") == [
        "history"
    ]
    apply("shop", "renamed", replace=True)
    apply("shop", "shared", replace=True)
    with pytest.raises(psycopg.Error, match=r"holds the scores of the model public\.churn"):
        apply("probes", "shared", "spend", replace=True)


@pytest.mark.slow
def test_an_old_table_is_refilled_under_a_reader_and_converted_later(db):
    write_as_the_first_release(db)
    with db.connect() as holder:
        holder.execute("BEGIN; LOCK scores IN SHARE UPDATE EXCLUSIVE MODE")
        install.upgrade(current_session())
    db("UPDATE scores SET probability = -1")
    with db.connect() as old, db.connect() as new, ThreadPoolExecutor() as threads:
        old.execute("BEGIN; TABLE scores")
        new.execute("SET lock_timeout = '1ms'")
        refill = threads.submit(Scoring(db, "sql"), "shop", replace=True)
        while not refill.done():
            new.execute("SELECT count(*) FROM scores")
        refill.result()
        assert db.value("SELECT min(probability) FROM scores") > 0
        with pytest.warns(UserWarning, match="is being read"):
            Scoring(db, "python")("shop", replace=True)
    Scoring(db, "sql")("shop", replace=True)
    assert columns()[2:] == ["confidence", "model_version", "probability_no", "scored_at"]
    assert db.value("SELECT count(probability_no + confidence) FROM scores") == n_rows(db, "shop")
