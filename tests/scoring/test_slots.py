"""A connection's memory does not grow with the versions that it has scored with."""

import psycopg
import pytest
from stored_models import CHANCES

import oml_pg as oml
from oml_pg.versions import save

WAYS = [
    "SELECT churn_predict(c), churn_probability(c, 'yes') FROM few c",
    "SELECT churn_explain(c), churn_explain(to_jsonb(c)) FROM few c",
    "SELECT oml.predict('churn', c) FROM few c",
    "CALL oml.apply('churn', 'few', 'scores', replace => true)",
]


@pytest.mark.slow
def test_25_deploys_take_little_more_memory_than_4(add, db):
    db("CREATE TABLE few AS SELECT * FROM customers LIMIT 9")
    held = {}
    with db.connect("postgres") as client:
        for n_deploys in range(1, 26):
            add("wide")
            for query in WAYS:
                client.execute(query)
            total = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts"
            held[n_deploys] = float(client.execute(total).fetchone()[0])
    assert held[25] <= 1.5 * held[4], held


def test_no_connection_is_kept_that_has_checked_a_model(add, db, monkeypatch):
    checked, verify = [], save.verify
    monkeypatch.setattr(save, "verify", lambda *given: checked.append(given[0]) or verify(*given))
    add("narrow")
    assert [connection.closed for connection in checked] == [True]


def test_a_running_statement_keeps_its_version_when_that_loses_its_slot(add, db):
    add("narrow")
    expected = db(CHANCES)
    oml.grant_model("churn", "bob")
    db("GRANT SELECT ON customers TO bob; CREATE INDEX ON customers (id)")
    with db.connect("bob") as reader, reader.transaction():
        reader.execute(f"SET enable_sort = off; DECLARE scores CURSOR FOR {CHANCES}")
        found = reader.execute("FETCH 5 FROM scores").fetchall()
        add("wide", "wide")
        assert db.column("SELECT oml.slot_of(v) FROM oml.model_versions v ORDER BY id") == [
            None,
            "b",
            "a",
        ]
        assert reader.execute(CHANCES).fetchall() == db(CHANCES) != expected
        assert found + reader.execute("FETCH ALL FROM scores").fetchall() == expected
    assert db(CHANCES.replace("churn_", "oml_v1_")) == expected


def test_a_slot_passes_no_call_on_to_another_model(add, db):
    add("narrow")
    add("narrow", name="private")
    oml.grant_model("churn", "bob")
    call = "SELECT oml_v0_m1a_float8_score('{30}', '{x}', %s::bigint)"
    with db.connect("bob") as bob:
        assert bob.execute(call, [1]).fetchall() == db("SELECT oml_v1_score('{30}', '{x}')")
        with pytest.raises(psycopg.errors.UndefinedFunction):
            bob.execute(call, [2])


def test_the_slots_outlast_the_first_version_and_a_new_name(add, db):
    add("narrow", "wide", "narrow")
    expected = db(CHANCES)
    assert oml.prune("churn", keep=0, older_than="0") == [1]
    db("SELECT oml.rename_model('public', 'churn', 'leaving')")
    add("wide", name="churn")
    add("wide", name="leaving")
    oml.rollback("leaving")
    assert db(CHANCES.replace("churn_", "leaving_")) == expected
    oml.drop_model("churn")
    oml.drop_model("leaving")
    assert db.objects() == ["customers"]


def test_a_new_catalog_leaves_the_functions_of_a_dropped_one_alone(add, db):
    add("narrow", "narrow", "narrow")
    oml.prune("churn", keep=0, older_than="0")
    oml.grant_model("churn", "bob")
    expected = db(CHANCES)
    db("DROP SCHEMA oml CASCADE")
    oml.connect(db.dsn())
    add("wide", name="later")
    with pytest.raises(oml.Error, match="already exists"):
        add("wide", name="later")
    assert db(CHANCES) == expected
    assert not db(
        "SELECT FROM pg_proc WHERE prosrc ~ 'oml_v1_'"
        " AND has_function_privilege('bob', oid, 'EXECUTE')"
    )
