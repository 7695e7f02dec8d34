"""Deploying, rolling back and pruning, also while others score."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from stored_models import CHANCES

import oml_pg as oml

DEPLOYED = "SELECT version FROM oml.model_versions WHERE deployed"
KEPT = "SELECT version FROM oml.model_versions ORDER BY 1"


def test_rollbacks_walk_back_and_every_switch_is_on_record(add, db):
    add("narrow")
    first = db(CHANCES)
    add("wide", "wide")
    db("CALL oml.deploy('churn', 1, 'An audit.')")
    assert db(CHANCES) == first
    assert [oml.rollback("churn", "Why not.").version for _ in range(3)] == [3, 2, 1]
    with pytest.raises(psycopg.Error, match="no earlier deployed version"):
        db("CALL oml.rollback('churn')")
    assert db(CHANCES) == first
    assert db("SELECT version, decided_by, reason FROM oml.deployments ORDER BY id")[3:5] == [
        (1, "Ann", "An audit."),
        (3, "Ann", "Rolled back from version 1. Why not."),
    ]
    with pytest.raises(oml.Error, match=r"no version 9\. Its versions are: 1, 2, 3"):
        oml.deploy("churn", 9)
    with pytest.raises(oml.Error, match="Did you mean 'churn'"):
        oml.rollback("chrun")


def test_the_search_path_finds_a_model(add, db):
    db("CREATE SCHEMA a; CREATE SCHEMA b")
    add("narrow", schema="a")
    found = "SELECT schema_name FROM oml.find_model('churn')"
    assert db.value(found) == "a"
    assert db.value("SELECT oml.predict('churn', c) -> 'version' FROM customers c LIMIT 1") == 1
    add("narrow", schema="b")
    with pytest.raises(oml.Error, match=r"schemas a, b each have.*schema="):
        oml.load("churn")
    db("SET search_path = b, a")
    assert db.value(found) == "b"
    db("CALL oml.drop_model('churn', schema_name => 'a')")
    assert db.column("SELECT schema_name FROM oml.models") == ["b"]


def test_a_version_that_would_break_a_caller_is_refused(add, db):
    add("narrow")
    add("wide", deploy=False)
    db("CREATE VIEW few AS SELECT age, city FROM customers")
    db(
        "CREATE VIEW retyped AS"
        " SELECT age, city, income::text, plan, active, joined, born FROM customers"
    )
    built = "jsonb_build_object('age', age, 'city', city)"
    for kind, definition, fault in [
        (
            "VIEW",
            "AS SELECT churn_predict(f) FROM few f",
            "public.few has no column active, plan, income",
        ),
        ("VIEW", "AS SELECT churn_predict(r) FROM retyped r", "income has the type text"),
        ("VIEW", "AS SELECT churn_predict(to_jsonb(s)) FROM (TABLE few) s", "no column income"),
        ("MATERIALIZED VIEW", f"AS SELECT churn_predict({built}) FROM few", "no column income"),
        ("FUNCTION", "(f few) RETURNS text RETURN churn_predict(to_jsonb(f))", "no column income"),
        ("FUNCTION", "() RETURNS text RETURN (SELECT churn_predict(f) FROM few f)", "few has no"),
    ]:
        db(f"CREATE {kind} caller {definition}")
        with pytest.raises(oml.Error, match=f"would break {kind.lower()} public.caller.*{fault}"):
            oml.deploy("churn", 2)
        assert db.value(DEPLOYED) == 1
        db(f"DROP {kind} caller")

    db("""CREATE VIEW scored AS SELECT churn_predict(c) AS a, churn_predict(to_jsonb(s)) AS b
          FROM customers c JOIN (TABLE customers) s USING (id)""")
    oml.deploy("churn", 2)
    assert db.value("SELECT bool_and(a = b) FROM scored")
    with pytest.raises(oml.Error, match=r"is in use: view public\.scored"):
        oml.drop_model("churn")


def test_a_public_function_exists_while_the_deployed_version_has_its_function(add, db):
    add("spend", "spend")
    db("DROP FUNCTION IF EXISTS oml_v1_interval, oml_v2_interval")
    db("""CREATE FUNCTION oml_v1_interval(anyelement, float8) RETURNS float8[]
          LANGUAGE sql STABLE AS 'SELECT ARRAY[-$2, $2]'""")
    oml.deploy("churn", 1)
    assert db.value("SELECT churn_interval(c, 0.5) FROM customers c") == [-0.5, 0.5]
    assert "churn_probability" not in db.objects()
    oml.rollback("churn")
    assert "churn_interval" not in db.objects()


def test_pruning_spares_what_may_still_be_needed(add, db):
    add(*["narrow"] * 9)
    oml.deploy("churn", 1)
    oml.deploy("churn", 2)
    assert (db.value("SELECT oml.prune_expired()"), oml.prune("churn", keep=0)) == (0, [])

    db("UPDATE oml.model_versions SET created_at = '2000-01-01'")
    db("UPDATE oml.model_versions SET retired_at = '2000-01-01' WHERE version NOT IN (2, 4)")
    assert db.value("SELECT oml.prune_expired()") == 1
    assert db.column(KEPT) == [1, 2, 4, 5, 6, 7, 8, 9]
    db("CREATE VIEW pinned AS SELECT oml_v6_predict(c) FROM customers c")
    assert oml.prune("churn", keep=0, older_than="0") == [4, 5, 7, 8, 9]
    assert not [name for name in db.objects() if name.startswith("oml_v5_")]
    assert [oml.rollback("churn").version for _ in range(3)] == [1, 6, 2]

    add("narrow", "narrow", name="draft", deploy=False)
    assert oml.prune("draft", keep=0, older_than="0") == [1]


def test_a_deploy_while_a_statement_is_planned_does_not_split_it(add, db):
    add("narrow")
    old = db.value(CHANCES)
    add("wide")
    new = db.value(CHANCES)
    db("CALL oml.rollback('churn')")
    # The planner folds this call between the two functions, and waits there.
    db("CREATE TABLE gate ()")
    db("""CREATE FUNCTION pause() RETURNS bigint IMMUTABLE LANGUAGE plpgsql
          AS 'BEGIN RETURN (SELECT count(*) FROM gate); END'""")
    query = CHANCES.replace(" FROM", ", pause(), churn_probability(c, 'yes') FROM") + " LIMIT 1"
    with db.connect() as reader, ThreadPoolExecutor() as threads:
        with db.connection.transaction():
            db("LOCK gate")
            answer = threads.submit(lambda: reader.execute(query, prepare=True).fetchone())
            while not db("SELECT FROM pg_locks WHERE NOT granted AND relation = 'gate'::regclass"):
                assert not answer.done()
                time.sleep(0.01)
            oml.deploy("churn", 2)
        assert answer.result() == (old, 0, old)
        assert reader.execute(query, prepare=True).fetchone() == (new, 0, new)

        # A plan that was made under an old snapshot does not keep the old version.
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        oml.rollback("churn")
        assert reader.execute(query, prepare=True).fetchone() == (new, 0, new)
        reader.execute("COMMIT")
        assert reader.execute(query, prepare=True).fetchone() == (old, 0, old)

        # Under READ COMMITTED, what an open transaction plans follows each switch.
        with reader.transaction():
            for version, expected in [(2, new), (1, old)]:
                oml.deploy("churn", version)
                assert reader.execute(query, prepare=False).fetchone() == (expected, 0, expected)

    db(f"""DO $$ BEGIN
        CALL oml.deploy('churn', 2); CREATE TABLE seen AS {CHANCES} LIMIT 1;
    END $$""")
    assert db.value("TABLE seen") == new


@pytest.mark.slow
def test_four_clients_score_through_100_deploys_and_rollbacks(add, db):
    query = """SELECT churn_probability(c, 'yes'), s.chance, churn_predict(c),
                      oml.predict('churn', c) #> '{probabilities,yes}'
               FROM customers c JOIN scored s USING (id) WHERE id <= 5 ORDER BY id"""
    add("narrow")
    db("""CREATE VIEW scored AS SELECT id, churn_probability(c, 'yes') AS chance
          FROM customers c WHERE id <= 5 OFFSET 0""")
    whole = [db(query)]
    add("wide")
    whole.append(db(query))
    stop = threading.Event()

    def score(prepare):
        seen = set()
        with db.connect() as client:
            while not stop.is_set():
                rows = client.execute(query, prepare=prepare).fetchall()
                # oml.predict goes by the snapshot of the run, the functions by that of the plan.
                for part in (slice(3), slice(3, 4)):
                    choices = [[row[part] for row in version] for version in whole]
                    seen.add(choices.index([row[part] for row in rows]))
        return seen

    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(score, prepare) for prepare in (True, True, False, False)]
        try:
            for _ in range(50):
                for switch in ("deploy('churn', 1)", "rollback('churn')"):
                    db(f"CALL oml.{switch}")
                    time.sleep(0.01)
        finally:
            stop.set()
        assert [client.result() for client in clients] == [{0, 1}] * 4
    assert db.value("SELECT count(*) FROM oml.deployments") == 102
