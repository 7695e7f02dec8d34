"""SQL takes infinite numbers as missing, so an estimator that does not is refused."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression

import oml_pg as oml
from oml_pg.errors import DataError


def test_an_estimator_that_reads_infinite_numbers_is_refused_until_they_are_capped(db):
    rows = pd.DataFrame({"ratio": np.r_[np.arange(300.0), [np.inf] * 50]})
    rows["y"] = rows["ratio"].clip(upper=1000)
    frame, inputs = oml.create(rows, "t"), rows[["ratio"]]
    fitted = LGBMRegressor(n_estimators=20, n_jobs=1, verbose=-1).fit(inputs, rows["y"])
    with pytest.raises(DataError, match="'ratio' are infinite"):
        oml.register(fitted, frame, "m")
    assert db.objects() == ["t"]

    db("CREATE VIEW capped AS SELECT least(ratio, 1e30) AS ratio FROM t")
    oml.register(fitted, oml.sync(view="capped"), "m")
    scores = db.column("SELECT m_predict(c) FROM capped c ORDER BY ratio")
    assert scores == pytest.approx(fitted.predict(inputs))

    # This one raises an error for them, so SQL contradicts nothing.
    oml.register(LinearRegression().fit(inputs[:300], rows["y"][:300]), frame, "linear")
