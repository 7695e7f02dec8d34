"""pgvector's types are read as arrays."""

import awkward
import numpy as np
import psycopg
import pytest
from databases import connected_database
from tables import QUICK

import oml_pg as oml

pytestmark = pytest.mark.slow


@pytest.fixture
def with_pgvector(pgvector_cluster):
    for database in connected_database(pgvector_cluster):
        with psycopg.connect(pgvector_cluster.dsn("postgres", database.name)) as admin:
            admin.execute("CREATE SCHEMA far; CREATE EXTENSION vector SCHEMA far")
            admin.execute("GRANT USAGE ON SCHEMA far TO PUBLIC")
        yield database


@pytest.mark.parametrize(("trained", "other"), [("vector", "halfvec"), ("halfvec", "vector")])
def test_embeddings_are_arrays(db, with_pgvector, tmp_path, trained, other):
    rows = """CREATE TABLE t AS SELECT n, (CASE WHEN n > 1 THEN ARRAY[a, b, 0] END)::real[]::{} e,
                  a - b + sin(n) AS y
              FROM generate_series(1, 200) n, mod(n, 17) a, mod(n, 7) b"""
    with_pgvector(rows.format(f"far.{trained}(3)"))
    model = oml.train(oml.sync(table="t"), "y", name="m", case_id="n", parallel=1, **QUICK)
    assert model.metrics["r2"] > 0.9
    oml.export_model("m", tmp_path / "m.oml")
    settings = awkward.odd_settings(with_pgvector, np.random.default_rng(0))
    expected = with_pgvector.column("SELECT m_predict(t) FROM t ORDER BY n")
    for present in (f"far.{trained}", f"far.{other}", "real[]"):
        with_pgvector(f"ALTER TABLE t ALTER e TYPE {present} USING e::real[]")
        awkward.assert_all_equal(awkward.answers(with_pgvector, "m", "t", settings), expected)
        assert with_pgvector.value("SELECT max(psi) FROM oml.drift('m', 't')") < 1e-6
        assert with_pgvector.value("SELECT count(m_explain(t)) FROM t") == 200
    with_pgvector("ALTER TABLE t ALTER e TYPE int USING 1")
    with pytest.raises(psycopg.Error, match=f"e has the type integer, .* trained on {trained}"):
        with_pgvector("SELECT m_predict(t) FROM t")

    db(rows.format("real[]"))
    oml.connect(db.dsn())
    oml.import_model(tmp_path / "m.oml")
    awkward.assert_all_equal(awkward.answers(db, "m", "t", {}), expected)
