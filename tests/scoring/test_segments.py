"""Metrics by segment."""

import pandas as pd
import psycopg
import pytest
from manual import examples
from sklearn import metrics
from tables import QUICK, customers

import oml_pg as oml
from oml_pg.cli.models import evaluate


@pytest.fixture(scope="module")
def rows(module_db):
    table = customers(600)[["id", "age", "plan", "active", "born", "churned", "spend"]]
    region = table["id"].mod(3).map({0: "north", 1: "it's 100%", 2: None})
    table = table.assign(
        region=region.mask((table["churned"] == "no") & (table["id"] < 30), "calm")
    )
    frame = oml.create(table, "t")
    for target in ("churned", "spend"):
        oml.train(frame, target, name=target, features=["age", "plan"], parallel=1, **QUICK)
    return frame


def test_each_segment_has_the_metrics_of_its_own_rows(rows, module_db):
    model = oml.load("churned")
    segments = model.evaluate(rows, by="region").segments
    assert list(segments) == ["region", "n_rows", *model.evaluate(rows).metrics]
    assert list(segments["region"].fillna("?")) == ["calm", "it's 100%", "north", "?"]
    scored = model.predict_proba(rows, rows[["region", "churned"]]).pull().fillna({"region": "?"})
    by_region = segments.fillna({"region": "?"}).set_index("region")
    for region, own in scored.groupby("region"):
        y, p, found = own["churned"] == "yes", own["PROBABILITY_OF_yes"], by_region.loc[region]
        assert found["n_rows"] == len(own)
        assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, p > model.threshold))
        assert -found["neg_log_loss"] == pytest.approx(metrics.log_loss(y, p, labels=[False, True]))
        auc = float("nan") if region == "calm" else metrics.roc_auc_score(y, p)
        assert found["roc_auc"] == pytest.approx(auc, nan_ok=True)

    in_sql = module_db("SELECT * FROM oml.evaluate_by('churned', 't', by => 'region')")
    assert len(in_sql) == by_region.drop(columns="n_rows").size
    for segment, n_rows, metric, value in in_sql:
        found = by_region.loc[segment["region"] or "?"]
        assert n_rows == found["n_rows"]
        assert pd.isna(found[metric]) if value is None else value == pytest.approx(found[metric])


@pytest.mark.parametrize("name", ["churned", "spend"])
def test_several_columns(rows, module_db, name):
    model = oml.load(name)
    segments = model.evaluate(rows, by=["active", "plan"]).segments
    assert len(segments) == 8
    assert segments["n_rows"].sum() == 600
    alone = model.evaluate(oml.sync(query="SELECT * FROM t WHERE active AND plan IS NULL")).metrics
    assert segments.iloc[-1][list(alone)].to_dict() == pytest.approx(alone)
    in_sql = module_db(
        "SELECT metric, value FROM oml.evaluate_by(%s, 't'::regclass, '{active,plan}')"
        """ WHERE segment = '{"active": true, "plan": null}'""",
        [name],
    )
    assert dict(in_sql) == pytest.approx(alone)


def test_values_keep_their_type_and_equal_ones_share_a_segment(rows):
    frame = oml.sync(
        query="SELECT *, date_trunc('century', born)::date AS century,"
        " CASE WHEN id % 2 = 0 THEN 1.0 ELSE 1.000 END AS one FROM t"
    )
    segments = oml.load("churned").evaluate(frame, by=["century", "one"]).segments
    assert [day.year for day in segments["century"]] == [1901, 2001]
    assert list(segments["one"]) == [1, 1]


def test_bad_segments_are_refused(rows, module_db):
    model = oml.load("churned")
    module_db("CREATE VIEW many AS SELECT *, '{}'::json AS doc FROM t, generate_series(1, 2) f1")
    for by, message in [
        ("regio", "Did you mean 'region'"),
        ([], "by takes a column's name"),
        ("f1", "a column of the result"),
        ("doc", "holds JSON"),
    ]:
        with pytest.raises(oml.Error, match=message):
            model.evaluate(oml.sync(table="many"), by=by)
    module_db("CREATE VIEW twice AS SELECT * FROM t, generate_series(1, 2) copy")
    with pytest.raises(oml.Error, match="limit of 1,000 segments"):
        model.evaluate(oml.sync(table="twice"), by=["id", "copy"])
    for by, message in [
        ("{id,copy}", "limit of 1,000"),
        ("regio", "no column"),
        (None, "Name the"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
            module_db("SELECT oml.evaluate_by('churned', 'twice', %s)", [by])


def test_the_command(rows, capsys):
    evaluate("spend", "t", by=["region"])
    lines = capsys.readouterr().out.splitlines()
    assert any(line.split()[:3] == ["region", "n_rows", "r2"] for line in lines)
    assert any("it's 100%" in line for line in lines)


def test_the_guide(rows, module_db):
    frame = oml.create(customers(600), "customers")
    oml.train(frame, "churned", name="churn", features=["age", "plan"], parallel=1, **QUICK)
    for query in examples("docs/guides/inspect.md", "sql"):
        assert len(module_db(query)) > 3
