"""Materialized views over the read-only routines: in a restore, and without a search path."""

import subprocess

import pytest
from databases import Database, connected_database
from psycopg.errors import AmbiguousParameter, InsufficientPrivilege, UndefinedObject
from tables import create_customers

import oml_pg as oml
from oml_pg.db.install import install
from oml_pg.db.session import current_session

QUERIES = {
    "predicted": "SELECT id, oml.predict('churn', c) FROM public.customers c WHERE id < 20",
    "evaluated": "SELECT * FROM oml.evaluate('churn', 'customers')",
    "drifted": "SELECT * FROM oml.drift('churn', 'customers')",
    "granted": "SELECT oml.model_grants('churn')",
}
NO_PATHS = ["''", "pg_catalog, pg_temp"]


@pytest.fixture(params=["cluster", pytest.param("newest_cluster", marks=pytest.mark.slow)])
def shared(request, files):
    """Ann owns the database and the catalog. bob, whom its policies bind, owns the model churn."""
    for db in connected_database(request.getfixturevalue(request.param)):
        create_customers()
        install(current_session(), ["bob"])
        db("GRANT SELECT ON customers TO PUBLIC")
        with db.connect("postgres") as admin:
            if not admin.execute("SELECT FROM pg_roles WHERE rolname = 'viewer'").rowcount:
                admin.execute("CREATE ROLE viewer LOGIN")
            admin.execute('GRANT CREATE ON SCHEMA public TO "Ann", bob, viewer')
            admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            admin.execute(f"GRANT CREATE ON DATABASE {db.name} TO bob, viewer")
        oml.connect(db.dsn("bob"))
        oml.import_model(files["narrow"], "churn")
        oml.grant_model("churn", "viewer")
        yield db


def test_materialized_views_are_restored(shared):
    views = [(role, name) for role in ("bob", "postgres") for name in QUERIES]
    views.append(("viewer", "predicted"))
    for role, name in views:
        with shared.connect(role) as owner:
            owner.execute(f"CREATE MATERIALIZED VIEW {role}_{name} AS {QUERIES[name]}")
            owner.execute(f"REFRESH MATERIALIZED VIEW {role}_{name}")

    def contents(db):
        with db.connect("postgres") as admin:
            return [admin.execute(f"TABLE {role}_{name}").fetchall() for role, name in views]

    with shared.connect("bob") as bob:
        expected = [bob.execute(QUERIES[name]).fetchall() for _, name in views]
    assert all(expected) and contents(shared) == expected
    programs = shared.cluster.programs
    for form, restore in [
        ("-Fc", [programs / "pg_restore", "--exit-on-error"]),
        ("-Fp", [programs / "psql", "-Xq", "-v", "ON_ERROR_STOP=1"]),
    ]:
        restored = Database(shared.cluster)
        dump = subprocess.check_output([programs / "pg_dump", form, shared.dsn("postgres")])
        subprocess.run([*restore, "-d", restored.dsn("postgres")], input=dump, check=True)
        assert contents(restored) == expected
        restored.connection.close()


def test_without_a_path_no_table_is_guessed(shared):
    def refused(connection, match):
        for path in NO_PATHS:
            connection.execute(f"SET search_path = {path}")
            for name in ("evaluated", "drifted"):
                with pytest.raises(AmbiguousParameter, match=match):
                    connection.execute(QUERIES[name])

    with shared.connect("viewer") as stranger, shared.connect("bob") as bob:
        expected = bob.execute(QUERIES["evaluated"]).fetchall()
        stranger.execute("CREATE SCHEMA other; CREATE TABLE other.customers AS TABLE customers")
        bob.execute("SET search_path = ''")
        assert bob.execute(QUERIES["evaluated"]).fetchall() == expected

        stranger.execute("GRANT USAGE ON SCHEMA other TO bob; GRANT ALL ON other.customers TO bob")
        refused(bob, "other.customers or public.customers")
        qualified = "SELECT * FROM oml.evaluate('churn', 'public.customers')"
        assert bob.execute(qualified).fetchall() == expected

        shared("ALTER TABLE customers RENAME TO clients")
        refused(bob, "with its schema, as in 'other.customers'")
        with shared.connect("postgres") as admin:
            refused(admin, "with its schema, as in 'other.customers'")

        stranger.execute("DROP TABLE other.customers")
        shared("ALTER TABLE clients RENAME TO customers")
        bob.execute("CREATE TEMPORARY TABLE customers AS TABLE public.customers LIMIT 200")
        refused(bob, r"pg_temp_\d+.customers or public.customers")


def test_without_a_path_no_model_is_guessed(shared, files):
    oml.cursor().execute("CREATE SCHEMA other; GRANT USAGE ON SCHEMA other TO viewer")
    oml.import_model(files["wide"], "churn", schema="other")
    with shared.connect("viewer") as viewer, shared.connect("bob") as bob:
        expected = viewer.execute(QUERIES["predicted"]).fetchall()
        for connection in (viewer, bob):
            connection.execute("SET search_path = pg_catalog, pg_temp")
        assert viewer.execute(QUERIES["predicted"]).fetchall() == expected

        oml.grant_model("churn", "viewer", schema="other")
        for connection, name in [(viewer, "predicted"), *((bob, name) for name in QUERIES)]:
            with pytest.raises(AmbiguousParameter, match="other, public each have a model"):
                connection.execute(QUERIES[name])

        bob.execute("CALL oml.drop_model('churn', 'public')")
        with pytest.raises(UndefinedObject, match="schema_name"):
            viewer.execute(QUERIES["predicted"])


def test_the_sessions_row_security_still_holds_for_the_source(shared):
    shared("ALTER TABLE customers ENABLE ROW LEVEL SECURITY")
    with shared.connect("bob") as bob:
        bob.execute("SET row_security = off")
        with pytest.raises(InsufficientPrivilege, match='policy for table "customers"'):
            bob.execute(QUERIES["evaluated"])
