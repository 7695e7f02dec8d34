"""What any role can read of a model holds no number that was fitted."""

from pathlib import Path

import psycopg
import pytest
from function_bodies import numbers_in_functions
from released.specimens import create_tables
from tables import QUICK

import oml_pg as oml

# Limits and roundings of the methods themselves, whatever the rows.


def test_no_kind_of_operator_or_feature_leaves_a_number_in_a_function(db):
    """tests/versions/test_released.py sees to it that the recorded models hold every kind."""
    create_tables()
    for path in (Path(__file__).parents[1] / "released").rglob("*.oml"):
        oml.import_model(path, deploy=True)
    assert db.value("SELECT count(*) FROM oml.models") > 15
    assert numbers_in_functions(db) == set()


def test_the_mean_does_not_give_away_the_one_amount(db):
    db("""CREATE TABLE pay AS SELECT n % 7 AS x, (n = 9)::int * 123456.0 AS bonus, n % 7 > 3 AS y
          FROM generate_series(1, 100) n; GRANT SELECT (x) ON pay TO bob""")
    oml.train(oml.sync(table="pay"), "y", name="m", keep="bonus", parallel=1, **QUICK)
    oml.grant_model("m", "bob")
    db("ANALYZE oml_v1_parameters")
    assert db("SELECT FROM oml_v1_parameters WHERE abs(scalar - 1234.56) < 1e-6")
    score = """SELECT m_predict('{"x": 1, "bonus": 0}'::jsonb)"""
    with db.connect("bob") as bob:
        assert not bob.execute("SELECT FROM pg_proc WHERE prosrc ~ '1234[.]5'").rowcount
        assert not bob.execute("SELECT FROM pg_stats WHERE tablename ~ '^oml_v'").rowcount
        bob.execute("SET debug_print_plan = on")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="debug_print_plan"):
            bob.execute(score)
        bob.execute("RESET debug_print_plan")
        assert bob.execute(score).fetchall() == [(False,)]
