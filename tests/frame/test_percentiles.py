"""Percentiles from narrow ranges are those of a whole sort."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import oml_pg as oml
from oml_pg.frame import percentiles
from oml_pg.frame.proxy import plan_of


@pytest.fixture
def frame(db, monkeypatch):
    monkeypatch.setattr(percentiles, "MIN_ROWS", 1000)
    db(
        """CREATE TABLE t AS SELECT n AS rising, random() - 0.5 AS "it's :x %", n % 2 AS flag,
            n % 11 AS few, greatest(random() - 0.5, 0)::real AS half_zero,
            (n * 7919 % 1009 / 8.0)::numeric AS exact,
            CASE n % 5 WHEN 0 THEN 'NaN' WHEN 1 THEN NULL ELSE random() END AS gaps,
            CASE WHEN n = 7 THEN 1.5 END AS rare, NULL::float8 AS nothing
        FROM generate_series(1, 8000) n"""
    )
    return oml.sync(table="t")


@pytest.mark.parametrize("shares", [[0.25, 0.5, 0.75], [0, 0.001, 0.5, 0.51, 1]])
@pytest.mark.parametrize("standard_errors", [8, 0.05], ids=["ranges hold", "ranges miss"])
def test_describe_agrees_with_pandas(frame, shares, standard_errors, monkeypatch):
    monkeypatch.setattr(percentiles, "_STANDARD_ERRORS", standard_errors)
    local = frame.pull().astype(float)
    found = percentiles.quick_percentiles(*plan_of(frame), shares)
    assert (len(found) >= 7) == (standard_errors == 8)
    for column, values in found.items():
        np.testing.assert_allclose(values, local[column.name].quantile(shares), rtol=1e-12)
    assert_frame_equal(frame.describe(percentiles=shares), local.describe(shares))


def test_infinities_give_what_a_sort_gives(frame, db):
    db("UPDATE t SET gaps = (rising - 4000.5) * 'inf'::float8 WHERE rising % 3 = 0")
    shares = [0.0, 0.05, 0.5, 1.0]
    sort = "SELECT percentile_cont(%s) WITHIN GROUP (ORDER BY nullif(gaps, 'NaN')) FROM t"
    (found,) = percentiles.quick_percentiles(*plan_of(frame[["gaps"]]), shares).values()
    np.testing.assert_array_equal(found, db.value(sort, [shares]))


def test_a_view_is_read_once(frame, db):
    db("CREATE VIEW v AS SELECT random() AS x FROM t")
    assert percentiles.quick_percentiles(*plan_of(oml.sync(view="v")), [0.5]) == {}
