"""The guide to forecasts as a reader would follow it, and OML4Py's class."""

import numpy as np
import pandas as pd
import pytest
from manual import examples, run_command
from series import sales
from workers import Workers

import oml_pg as oml
from oml_pg.errors import OptionError

GUIDE = "docs/guides/forecast.md"


@pytest.mark.slow
def test_the_guide(db, tmp_path, monkeypatch):
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    oml.create(sales(n_stores=2), "sales")
    python, sql, names = examples(GUIDE, "python"), examples(GUIDE, "sql"), {"oml": oml}
    exec(python[0], names)
    for line in examples(GUIDE, "sh")[0].splitlines():
        assert run_command(line, db)
    db(sql[1])
    exec(python[1] + python[2], names)
    with Workers(db, tmp_path) as workers:
        workers.start()
        for statement in (sql[0] + sql[2]).splitlines():
            db(statement)
    assert len(db("SELECT * FROM demand_forecast()")) == 28
    assert set(oml.jobs()["status"]) == {"succeeded"}


def test_esm_fits_as_oracle_s_scripts_call_it(db):
    days = pd.date_range("2018-01-01", "2023-12-31")
    daily = (10 + np.arange(len(days)) / 200) * np.where(days.quarter == 4, 2, 1)
    rows = oml.create(pd.DataFrame({"TIME_ID": days, "AMOUNT_SOLD": daily}), "SALES")
    settings = {"EXSM_INTERVAL": "EXSM_INTERVAL_QTR", "EXSM_MODEL": "EXSM_HW"}
    settings |= {"exsm_prediction_step": "4", "EXSM_SEASONALITY": 4}
    model = oml.esm(**settings).fit(rows["AMOUNT_SOLD"], time_seq=rows["TIME_ID"])
    found = model.prediction.pull()
    assert list(found.columns) == ["TIME_SEQ", "VALUE", "PREDICTION", "LOWER", "UPPER"]
    past, ahead = found[:24], found[24:]
    assert past["VALUE"].sum() == pytest.approx(daily.sum()) and past["LOWER"].isna().all()
    assert past["PREDICTION"][4:].tolist() == pytest.approx(past["VALUE"][4:].tolist(), rel=0.05)
    assert ahead["TIME_SEQ"].tolist() == list(pd.date_range("2024", periods=4, freq="QS"))
    assert ahead["PREDICTION"].tolist() == pytest.approx([1927, 1968, 2032, 4150], rel=0.04)
    assert (ahead["LOWER"] < ahead["UPPER"]).all() and "TIME_SERIES" in repr(model)
    assert model.model_name is None
    model.model_name = "quarters"
    assert db.column("SELECT forecast FROM quarters_forecast()") == ahead["PREDICTION"].tolist()
    assert oml.esm(model_name="quarters").prediction.pull().equals(found)
    with pytest.raises(OptionError, match="EXSM_ACCUMULATE cannot be"):
        oml.esm(EXSM_ACCUMULATE="EXSM_ACCU_STD")
    with pytest.warns(UserWarning, match="approximated"):
        oml.esm(EXSM_MODEL="EXSM_HWMT")
