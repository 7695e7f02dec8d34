"""A network's weights are rows of the parameter table, whose own type a function returns."""

import pytest
from psycopg.errors import InsufficientPrivilege

import oml_pg as oml


def test_a_network_serves_a_grantee_and_parallel_workers_and_is_dropped_whole(db):
    columns = ", ".join(f"sin(id * {n}.1) AS x{n}" for n in range(1, 21))
    db(f"CREATE TABLE t AS SELECT id, {columns}, cos(id) AS y FROM generate_series(1, 300) id")
    db("ALTER TABLE t ADD PRIMARY KEY (id); GRANT SELECT ON t TO bob")
    before = db.objects()
    oml.train(oml.sync(table="t"), "y", name="net", algorithms="nn", max_trials=1, parallel=1)
    oml.grant_model("net", "bob")
    query = "SELECT id, net_predict(t) FROM t"
    with db.connect("bob") as bob:
        bob.execute(
            "SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;"
            " SET parallel_leader_participation = off"
        )
        assert "Gather" in bob.execute(f"EXPLAIN {query}").fetchone()[0]
        assert sorted(bob.execute(query)) == sorted(db(query))
        with pytest.raises(InsufficientPrivilege, match="function oml_v1_records"):
            bob.execute("SELECT oml_v1_records(1, 1)")
    oml.drop_model("net")
    assert db.objects() == before
