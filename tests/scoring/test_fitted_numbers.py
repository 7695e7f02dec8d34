"""What any role can read of a model holds no number that was fitted."""

import numpy as np
import psycopg
import pytest
from function_bodies import numbers_in_functions
from recordings import RELEASED, exported_files
from released.specimens import create_tables
from tables import QUICK

import oml_pg as oml
from oml_pg.dataset import without_rare_values


def test_no_kind_of_operator_or_feature_leaves_a_number_in_a_function(db):
    """tests/versions/test_released.py sees to it that the recorded models hold every kind."""
    create_tables()
    for path in exported_files(RELEASED):
        oml.import_model(path, deploy=True)
    assert db.value("SELECT count(*) FROM oml.models") > 15
    window = 90 * 86400.0  # It defines a related feature, as a column's name does.
    assert numbers_in_functions(db) == {window}


def test_a_grantee_cannot_read_a_column_s_mean(db):
    db("""CREATE TABLE pay AS SELECT n % 7 AS x, (n < 9)::int * 15432.0 AS bonus, n % 7 > 3 AS y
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


@pytest.mark.parametrize("algorithm", ["glm", "svm_gaussian"])
def test_neither_a_null_nor_a_reason_gives_away_the_one_amount(db, algorithm):
    db("""CREATE TABLE pay AS SELECT n % 7 AS x, (n = 9)::int * 98765.0 AS bonus,
          n % 7 + sin(n) + (n = 9)::int * 9 AS y FROM generate_series(1, 100) n""")
    options = {**QUICK, "algorithms": algorithm, "keep": "bonus", "parallel": 1}
    model = oml.train(oml.sync(table="pay"), "y", name="m", **options)
    assert "bonus" in model.features
    row = "jsonb_build_object('x', 1, 'bonus', %s::float8)"
    missing, usual, large = (db.value(f"SELECT m_predict({row})", [v]) for v in (None, 0, 1e5))
    assert abs(missing - usual) < 1e-8 * abs(large - usual)
    reasons = db.value(f"SELECT m_explain({row})", [0])
    assert [reason["weight"] for reason in reasons if reason["column"] == "bonus"] == [0]


def test_statistics_keep_only_the_order_of_a_rare_amount():
    def column(*amounts):
        return np.array([np.nan, *amounts, *[5.0] * 20])

    first, second = (without_rare_values(column(*a)) for a in ([98765], [123456, 70000]))
    assert np.nanmean(first) == np.nanmean(second) == 5
    assert np.nanmax(first) == np.nanmax(second) == 100_005
    ordinary = np.column_stack([column(1, 2, 3, 4, 6), np.arange(26) == 3])
    np.testing.assert_array_equal(without_rare_values(ordinary), ordinary)
