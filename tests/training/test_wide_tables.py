"""Tables with many columns, and with more columns than rows."""

import numpy as np
import pandas as pd
import pytest

import oml_pg as oml


@pytest.mark.slow
def test_single_precision_columns_keep_their_width(db):
    values = np.random.default_rng(0).normal(size=(3, 1500)).astype("float32")
    frame = pd.DataFrame(values).add_prefix("c")
    assert (oml.create(frame, "t").pull().to_numpy() == values).all()
    assert db.value("SELECT pg_typeof(c0)::text FROM t") == "real"
    with pytest.raises(oml.Error, match=r"too big.*4-byte type real"):
        oml.create(frame.astype(float), "wider")


def test_single_precision_values_join_columns_of_other_types(db):
    db("CREATE TABLE t (whole int, wide float8)")
    frame = pd.DataFrame({"whole": [2, None], "wide": [0.1, None]}, dtype="float32")
    oml.create(frame, "t", append=True)
    assert db("TABLE t") == [(2, float(np.float32(0.1))), (None, None)]


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_more_terms_than_rows_are_ranked_but_not_tested(db, monkeypatch, task):
    x = np.random.default_rng(0).normal(size=(30, 60))
    y = x[:, 0] + x[:, 1]
    frame = pd.DataFrame(x).add_prefix("c").assign(y=y if task == "regression" else y > 0)
    sizes, decompose = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda a: sizes.append(len(a)) or decompose(a))
    model = oml.glm(task).fit(oml.create(frame, "t"), "y", parallel=1)
    assert (model.rank, max(sizes)) == (30, 30)
    assert model.coef.pull()["std error"].isna().tolist() == [True] * 61
