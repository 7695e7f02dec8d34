"""A stand-in for TimescaleDB: its entry in pg_extension, its two views, and its refusal of ctid."""

import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.frame.proxy import plan_of
from oml_pg.sampling import tablesample
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.scoring import bulk

STAND_IN = """
    INSERT INTO pg_extension (oid, extname, extowner, extnamespace, extrelocatable, extversion)
    VALUES (4000000000, 'timescaledb', 10, 2200, false, '2');
    CREATE SCHEMA timescaledb_information;
    CREATE VIEW timescaledb_information.hypertables
        (hypertable_schema, hypertable_name, compression_enabled)
        AS VALUES ('public'::name, 'readings'::name, true), ('public', 'customers', false);
    CREATE VIEW timescaledb_information.chunks
        (hypertable_schema, hypertable_name, chunk_schema, chunk_name)
        AS VALUES ('public'::name, 'readings'::name, 'public'::name, 'chunk'::name);
    GRANT USAGE ON SCHEMA timescaledb_information TO PUBLIC;
    GRANT SELECT ON ALL TABLES IN SCHEMA timescaledb_information TO PUBLIC
"""
HYPERTABLE = """
    CREATE TABLE readings (LIKE customers);
    CREATE TABLE chunk () INHERITS (readings);
    INSERT INTO chunk TABLE customers;
    CREATE FUNCTION decompress() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
        IF concat(current_query(), (SELECT string_agg(statement, '') FROM pg_cursors))
            ~ 'ctid|TABLESAMPLE' THEN
            RAISE 'transparent decompression only supports tableoid system column';
        END IF;
        RETURN true;
    END $$;
    ALTER TABLE readings ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY compressed ON readings USING ((SELECT decompress()))
"""


def test_a_compressed_hypertable_is_read_whole_through_one_cursor(db, monkeypatch):
    monkeypatch.setattr(tablesample, "_ROWS_A_SECOND", 10)
    monkeypatch.setattr(bulk, "_LEAST_ROWS_FOR_A_POOL", 0)
    create_customers(n_rows=4000)
    db(HYPERTABLE)
    with pytest.raises(oml.Error, match="transparent decompression"):
        oml.sync(table="readings").head(3).pull()
    with db.connect("postgres") as admin:
        admin.execute(STAND_IN)

    frame = oml.sync(table="readings")
    assert frame[frame["id"] > 9].head(3).pull()["id"].tolist() == [10, 11, 12]
    assert oml.browse.peek(frame, 100).method == "first"
    model = oml.train(frame, "churned", case_id="id", parallel=2, time_budget=60, **QUICK)
    assert db.value("SELECT details #> '{rows,labelled}' FROM oml.model_versions") == 4000
    assert len(model.apply(frame, "scores", parallel=2)) == 4000
    for table, is_divided in [("chunk", False), ("customers", True)]:
        with open_snapshot(plan_of(oml.sync(table=table))[0]) as snapshot:
            assert bool(snapshot.n_pages) == is_divided
