"""A forecaster, and an outcome's model with a decision rule. Neither scores the table `probes`."""

import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import oml_pg as oml

_TABLES = """
CREATE TABLE sales AS
SELECT store, date '2025-01-01' + n AS day, price,
       CASE WHEN n < 70 THEN 20 * store + 5 * (n % 7) - 4 * price + hashint4(n * store) % 3 END
           AS units
FROM generate_series(1, 2) store, generate_series(0, 72) n, abs(hashint4(n + store) % 3) AS price;
CREATE TABLE buyers (id integer PRIMARY KEY, joined date);
INSERT INTO buyers SELECT id, date '2024-01-01' FROM generate_series(1, 40) id;
CREATE TABLE purchases (buyer_id integer REFERENCES buyers, placed_at date);
INSERT INTO purchases SELECT id, date '2024-01-02' + n
FROM generate_series(1, 40) id, generate_series(0, 150) n
WHERE hashint4(id * 999 + n) % (5 + id) = 0;
"""
_EXPORTED, _AT = "forecaster.gz", "2024-05-01"


def train_over_time(folder):
    """Leaves both in the catalog, and the exported forecaster in the folder."""
    oml.cursor().execute(_TABLES)
    options = {"parallel": 1, "progress": False}
    asked = {"time_column": "day", "series": "store", "known": "price", "horizon": 3}
    oml.forecast(oml.sync(table="sales"), "units", name="sales", **asked, **options)
    gone = oml.outcome("purchases", within="20 days", measure="none")
    options |= {"space": "glm_ridge", "max_trials": 1, "flag_rate": 0.3}
    oml.train(oml.sync(table="buyers"), gone, name="gone", **options)
    with TemporaryDirectory() as scratch:
        oml.export_model("sales", path := Path(scratch, "sales.oml"))
        (folder / _EXPORTED).write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def answers_over_time(folder):
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "sales.oml")
        path.write_bytes(gzip.decompress((folder / _EXPORTED).read_bytes()))
        imported = oml.import_model(path, "imported_sales")
    found = {"stored": _forecasts(oml.load("sales")), "imported": _forecasts(imported)}
    return json.loads(json.dumps(found | {"gone": _outcome(oml.load("gone"))}, default=str))


def _forecasts(model):
    """A refresh evaluates the stored model, whose forecasts are otherwise only read."""
    found = {"pipeline": model.pipeline, "metrics": model.metrics}
    found["forecasts"] = model.forecasts(0.8).pull().to_dict("list")
    model.refresh(oml.sync(table="sales"), progress=False)
    return found | {"refreshed": model.forecasts(0.8).pull().to_dict("list")}


def _outcome(model):
    scores = model.apply(oml.sync(table="buyers"), "gone_scores", at=_AT, parallel=1)
    in_sql = f"SELECT gone_predict(b, '{_AT}') FROM buyers b ORDER BY id"
    return {
        "target": model.target,
        "threshold": model.threshold,
        "scores": scores.pull().sort_values("id")[["prediction", "confidence"]].to_dict("list"),
        "sql": oml.cursor().execute(in_sql).fetchall(),
    }
