"""What one role may do with another's models."""

import uuid

import pytest
from psycopg import sql
from psycopg.errors import InsufficientPrivilege, UndefinedObject
from stored_models import CHANCES
from tables import QUICK

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.session import current_session

SCORING = [
    "SELECT churn_predict(c) FROM customers c LIMIT 3",
    f"{CHANCES} LIMIT 3",
    "SELECT churn_predict(to_jsonb(c)) FROM customers c LIMIT 3",
    "SELECT oml.predict('churn', c) FROM customers c LIMIT 3",
]
MANAGING = [
    "CALL oml.deploy('churn', 1)",
    "CALL oml.rollback('churn')",
    "CALL oml.drop_model('churn')",
    "CALL oml.grant_model('churn', 'public')",
    "CALL oml.revoke_model('churn', 'bob')",
    "CALL oml.apply('churn', 'customers', 'pg_temp.scores')",
    "SELECT oml.prune('churn', 0, '0')",
    "SELECT oml.evaluate('churn', 'customers')",
    "SELECT oml.drift('churn', 'customers')",
    "SELECT oml.remove_model(oml.lock_model('public', 'churn', oml.current_owner()))",
    "SELECT oml.rename_model('public', 'churn', 'mine')",
]


def refuse(connection, statements, error, **options):
    for statement in statements:
        with pytest.raises(error):
            connection.execute(statement, **options)


def test_a_grant_lets_a_role_score_until_it_is_revoked(add, db):
    add("narrow")
    db("GRANT SELECT ON customers TO bob")
    with db.connect("bob") as bob:
        refuse(bob, SCORING, InsufficientPrivilege)
        oml.grant_model("churn", "bob")
        for change in ("SELECT", "CALL oml.deploy('churn', 2)", "CALL oml.rollback('churn')"):
            add("wide", deploy=False)
            db(change)
            for query in SCORING * 7:
                assert bob.execute(query, prepare=True).fetchall() == db(query)
        assert db.column("SELECT oml.model_grants('churn')") == ["bob"]
        secrets = ["TABLE oml_v2_parameters", "SELECT oml_v2_vocabulary(1)", "TABLE oml.models"]
        refuse(bob, secrets, InsufficientPrivilege)
        assert not bob.execute("SELECT FROM pg_proc WHERE prosrc ~ 'secret-city'").rowcount

        db("CALL oml.revoke_model('churn', 'bob')")
        refuse(bob, SCORING, InsufficientPrivilege, prepare=True)
        add("wide")
        refuse(bob, SCORING, InsufficientPrivilege)
    assert not db(
        "SELECT FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
        " AND has_function_privilege('bob', oid, 'EXECUTE')"
    )


def test_a_grant_or_revoke_that_is_not_enough_says_so(add, db):
    db("CREATE SCHEMA closed")
    add("narrow", schema="closed")
    with pytest.warns(UserWarning, match="GRANT USAGE ON SCHEMA closed TO public"):
        oml.grant_model("churn", "PUBLIC")
    with pytest.warns(UserWarning, match="bob can still score"):
        oml.revoke_model("churn", "bob")
    for role, message in [("nobody", "no role 'nobody'"), ("Ann", "owns the model")]:
        with pytest.raises(oml.Error, match=message):
            oml.revoke_model("churn", role)


@pytest.mark.parametrize(("owner", "other"), [("Ann", "bob"), ("bob", "Ann")])
def test_no_other_role_manages_a_model_not_even_the_catalog_s_owner(add, db, owner, other):
    install.install(current_session(), grant=["bob"])
    db("GRANT SELECT ON customers TO bob; GRANT CREATE ON SCHEMA public TO bob")
    oml.connect(db.dsn(owner))
    add("narrow", "narrow", "narrow")
    db("UPDATE oml.models SET keep_versions = 0, keep_for = '0'")
    with db.connect(other) as connection:
        refuse(connection, SCORING, InsufficientPrivilege)
        oml.grant_model("churn", other)
        refuse(connection, MANAGING, UndefinedObject)
        row = f"ROW('\"{owner}\"', 'public', 'churn', 3, '{{}}', 0, '0', now())::oml.models"
        refuse(connection, [f"SELECT oml.deploy_version({row}, 1, '')"], UndefinedObject)
        assert connection.execute("SELECT oml.prune_expired()").fetchone() == (0,)
    oml.connect(db.dsn(other))
    assert oml.models().empty
    with pytest.raises(oml.Error, match="no model of this role"):
        add("wide")
    assert db.column("SELECT deployed FROM oml.model_versions ORDER BY id") == [False, False, True]


def test_a_member_of_the_owner_acts_for_it(add, db):
    member = f"member_{uuid.uuid4().hex}"
    with db.connect("postgres") as admin:
        admin.execute(f'CREATE ROLE {member} LOGIN IN ROLE "Ann"')
    add("narrow", "wide", deploy=False)
    oml.connect(db.dsn(member))
    oml.grant_model("churn", "bob")
    assert oml.deploy("churn", 2).deployed
    assert db("SELECT owner::text, decided_by FROM oml.deployments WHERE deployed") == [
        ('"Ann"', member)
    ]
    assert not db("SELECT FROM pg_proc WHERE proowner = %s::regrole", [member])
    assert db.value("SELECT has_function_privilege('bob', 'churn_predict(anyelement)', 'EXECUTE')")
    with pytest.raises(oml.Error, match='SET ROLE "Ann"'):
        add("wide")
    oml.drop_model("churn")
    assert db.objects() == ["customers"]


def test_row_security_on_the_source_is_honoured_and_recorded(add, db):
    add("narrow", name="unguarded")
    db("ALTER TABLE customers ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    db("CREATE POLICY few ON customers USING (id <= 300); CREATE VIEW v AS TABLE customers")
    assert oml.train(oml.sync(view="v"), "churned", name="churn", **QUICK).rows["labelled"] == 300
    recorded = "SELECT details -> 'row_security_active' FROM oml.model_versions ORDER BY id"
    assert db.column(recorded) == [False, True]
    db("CALL oml.apply('churn', 'customers', 'scores')")
    assert db.value("SELECT count(*) FROM scores") == 300
    assert db.value("SELECT n_rows FROM oml.drift('churn', 'customers')") == 300


def test_names_with_quotes_and_semicolons_stay_names(db, tmp_path):
    odd = """a"b'; DROP TABLE t; --%s\\$$ """
    role = odd + uuid.uuid4().hex
    name = sql.Identifier(odd).as_string()
    with db.connect("postgres") as admin:
        admin.execute(sql.SQL("CREATE ROLE {}").format(sql.Identifier(role)))
    db(f"CREATE SCHEMA {name}; GRANT USAGE ON SCHEMA {name} TO PUBLIC; CREATE TABLE t ()")
    db(f"""CREATE TABLE {name} AS SELECT {sql.quote(odd)} || n % 3 AS {name},
               (n % 3 = 1)::int::numeric(3, 1) AS "y;'" FROM generate_series(1, 60) n""")
    oml.train(oml.sync(table=odd), "y;'", name=odd, schema=odd, **QUICK)
    oml.grant_model(odd, role)
    oml.export_model(odd, tmp_path / "file")
    predict = sql.Identifier(odd, f"{odd}_predict").as_string()
    db(f"""CREATE VIEW v AS SELECT bool_and({predict}(s) = "y;'") FROM {name} s""")
    with db.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        oml.import_model(tmp_path / "file", schema=odd, deploy=True)
        assert reader.execute("TABLE v").fetchone() == (True,)
    assert oml.rollback(odd).version == 1
    assert (
        db.value(
            "SELECT oml.predict(%s, %s::jsonb)",
            [odd, db.value(f"SELECT to_jsonb(s)::text FROM {name} s")],
        )["prediction"]
        == 1
    )
    assert dict(db("SELECT * FROM oml.evaluate(%s, %s)", [odd, name]))["accuracy"] == 1
    assert db("SELECT feature, psi < 1e-9 FROM oml.drift(%s, %s)", [odd, odd]) == [
        (odd, True),
        ("(prediction)", True),
    ]
    db("CALL oml.apply(%s, %s, %s)", [odd, odd, f"{name}.{name}"])
    assert db.value(f"SELECT sum(prediction) FROM {name}.{name}") == 20
    oml.revoke_model(odd, role)
    db("DROP VIEW v")
    oml.drop_model(odd)
    assert db.objects() == [odd, "t"]


def test_an_upgrade_gives_what_is_new_to_those_who_use_the_catalog(db):
    db("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    install.install(current_session(), grant=["bob"])
    db("CREATE TABLE oml.later (); ALTER TABLE oml.later ENABLE ROW LEVEL SECURITY")
    db("DROP FUNCTION oml.prune_expired")
    install.upgrade(current_session())
    with db.connect("bob") as bob:
        assert bob.execute("SELECT count(*), oml.prune_expired() FROM oml.later").fetchone() == (
            0,
            0,
        )
