"""A target is read for what it holds, alike in training, at the gate and in `evaluate`."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from tables import QUICK

import oml_pg as oml
from oml_pg.db.connection import server_warnings
from oml_pg.frame.proxy import plan_of
from oml_pg.options import TrainOptions
from oml_pg.training.source import open_source
from oml_pg.training.target import read_labels

N = 800
RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.normal(size=(2, N))
AMOUNT = (100 + 20 * Z + 4 * NOISE).round(2)
IS_YES = Z + 0.5 * NOISE > -0.5
SPELLED = np.where(
    IS_YES,
    RANDOM.choice(["yes", "Yes", "yes ", " YES"], N, p=[0.3, 0.25, 0.35, 0.1]),
    RANDOM.choice(["no", "No"], N, p=[0.7, 0.3]),
)
LONG_TAIL = np.exp(5 + 1.5 * Z).round(2)


def table(y, name="t", target="y"):
    oml.create(pd.DataFrame({"id": range(N), "z": Z, target: y}), table=name, replace=True)
    return oml.sync(table=name)


def stats_of(y, target="y", **options):
    parsed = TrainOptions.parse({"target": target, **options})
    frame = oml.push(pd.DataFrame({"z": Z, target: y}))
    with open_source(*plan_of(frame), parsed) as source:
        return read_labels(source, None)[1].stats


def with_values(y, *pairs):
    y, start = np.array(y), 0
    for value, n_rows in pairs:
        y[start : start + n_rows], start = value, start + n_rows
    return y


def in_sql(db, source):
    with server_warnings(db.connection) as heard:
        found = dict(db("SELECT * FROM oml.evaluate('m', %s)", [source]))
    return {name: value for name, value in found.items() if value is not None}, heard


def assert_alike(evaluation, metrics):
    assert metrics == pytest.approx({name: evaluation.metrics[name] for name in metrics})


def test_spellings_are_one_class_and_a_blank_is_none(db):
    frame = table(with_values(SPELLED, ("", 7), ("  ", 3)))
    model = oml.train(frame, "y", name="m", **QUICK)
    assert (model.classes, model.positive) == (["no", "yes"], "yes")
    assert (model.rows["labelled"], model.rows["null_target"]) == (N - 10, 10)
    assert "'Yes' as 'yes'" in repr(model)
    assert db.value("SELECT bool_and(m_probability(t, ' Yes') = m_probability(t, 'yes')) FROM t")

    clean = table(with_values(np.where(IS_YES, "yes", "no").astype(object), (None, 10)), "clean")
    evaluation, (metrics, heard) = model.evaluate(frame), in_sql(db, "t")
    assert evaluation.metrics == pytest.approx(model.evaluate(clean).metrics)
    assert evaluation.confusion_matrix.equals(model.evaluate(clean).confusion_matrix)
    assert_alike(evaluation, metrics)
    assert not heard and not evaluation.unknown_labels
    assert len(stats_of(with_values(SPELLED, ("", 7)), keep="y").target.classes) == 7


def test_case_that_tells_classes_apart_is_kept(db):
    for labels, n_classes in [
        ("AA Aa aa", 3),
        ("AA Aa aa none None", 4),
        ("cat Cat", 2),
        ("mPa MPa kPa", 3),
        ("a A b B c C d D e E", 10),
        ("y Y n N", 2),
        ("iPhone IPHONE iphone Pixel", 2),
        ("red Red tan Tan blue Blue pink Pink gray Gray", 5),
    ]:
        assert len(stats_of(np.resize(labels.split(), N)).target.classes) == n_classes, labels
    with pytest.raises(oml.Error, match="only one class"):
        stats_of(np.resize(["yes", "Yes"], N))

    y = np.select([Z < -0.5, Z < 0.5], ["mW", "MW"], "kW")
    frame = table(np.where(np.arange(N) % 9, y, np.char.add(y, " ")))
    model = oml.train(frame, "y", name="m", **QUICK)
    assert sorted(model.classes) == ["MW", "kW", "mW"] and "Case tells the classes" in repr(model)
    evaluation = model.evaluate(frame)
    assert evaluation.metrics == pytest.approx(model.evaluate(table(y, "clean")).metrics)
    assert_alike(evaluation, in_sql(db, "t")[0])
    for label in ("mW", "MW"):
        same = f"m_probability(t, '{label} ') = m_probability(t, '{label}')"
        assert db.value(f"SELECT bool_and({same}) FROM t")


def test_case_that_the_target_follows_is_kept_in_a_feature(db):
    place = np.arange(N) % 4
    data = {
        "gene": np.array(["AA", "Aa", "aa"])[np.arange(N) % 3],
        "unit": np.array(["mW", "MW", "kW", "W"])[place],
        "city": np.resize(["Bern", "bern", "Chur", "CHUR", "Bern"], N),
    }
    y = 2 * (np.arange(N) % 3) + 3 * (place == 1) + 0.3 * NOISE
    for target, metric in (y, "r2"), (y > 3, "roc_auc"):
        model = oml.train(oml.push(pd.DataFrame(data | {"y": target})), "y", **QUICK)
        features = model._scorer.predictor.features
        assert [len(feature.levels) for feature in features] == [3, 4, 2]
        assert model.metrics[metric] > 0.9


def test_abbreviated_amounts_are_a_regression(db):
    amounts = np.exp(11 + 2 * Z)
    steps = np.log10(amounts).astype(int) // 3
    short = (amounts / 1000.0**steps).round(1)
    frame = table([f"€{n}{['', 'K', 'M'][step]}" for n, step in zip(short, steps, strict=True)])
    model = oml.train(frame, "y", name="m", **QUICK)
    evaluation = model.evaluate(table(short * 1000.0**steps, "typed"))
    assert model.evaluate(frame).metrics == pytest.approx(evaluation.metrics)
    assert_alike(evaluation, in_sql(db, "t")[0])
    assert stats_of([f"{n} m" for n in AMOUNT]).lowest == AMOUNT.min()


def test_a_value_that_a_feature_determines_is_no_placeholder(db):
    is_odd, is_late = Z > 1, np.arange(N) >= 640
    for value, where, features, is_real in [
        (999, is_odd, {}, True),
        (-500, Z < -1, {}, True),
        (999, NOISE > 1, {"plan": np.where(NOISE > 1, "gold", "basic")}, True),
        (999999, is_odd, {}, False),
        (-200, is_odd, {"z": np.where(is_odd, -200, Z)}, False),
        (-200, is_odd, {"w": np.where(is_odd, -999, NOISE)}, False),
        (-200, is_odd, {"w": np.where(is_odd, np.nan, NOISE)}, False),
        (-200, is_late, {"n": np.arange(N), "month": np.arange(N) // 80}, False),
    ]:
        frame = oml.push(pd.DataFrame({"z": Z, **features, "y": np.where(where, value, AMOUNT)}))
        with open_source(*plan_of(frame), TrainOptions.parse({"target": "y"})) as source:
            stats = read_labels(source, None)[1].stats
        assert stats.n_placeholders == (0 if is_real else where.sum()), (value, list(features))


def test_evaluate_names_unknown_labels(db):
    model = oml.train(table(SPELLED), "y", name="m", **QUICK)
    later = table(with_values(SPELLED.astype(object), ("maybe", 5), ("n/a", 2), ("", 4)), "later")
    with pytest.warns(UserWarning, match=r"'maybe' \(5\), 'n/a' \(2\)") as caught:
        evaluation = model.evaluate(later)
    metrics, heard = in_sql(db, "later")
    assert evaluation.unknown_labels == {"maybe": 5, "n/a": 2}
    assert heard == [str(one.message) for one in caught]
    assert_alike(evaluation, metrics)


def test_a_later_version_keeps_the_spelling_and_the_positive_class(db):
    options = {"name": "m", "case_id": "id", **QUICK}
    oml.train(table(np.where(IS_YES, "Stay", "Leave")), "y", positive="stay", **options)
    later = oml.train(table(np.where(IS_YES, "STAY", "leave ")), "y", **options)
    assert (later.classes, later.positive, later.held_back) == (["Leave", "Stay"], "Stay", None)


def test_a_version_with_a_class_for_each_spelling_gives_way(db):
    options = {"name": "m", "case_id": "id", **QUICK}
    assert len(oml.train(table(SPELLED), "y", keep="y", **options).classes) == 6
    later = oml.train(oml.sync(table="t"), "y", **options)
    assert (len(later.classes), later.held_back) == (2, None)
    ((new, old),) = db("SELECT challenger_score, incumbent_score FROM oml.deployments OFFSET 1")
    assert old == pytest.approx(new, abs=0.02)


def test_the_affirmative_label_is_positive_even_when_commoner(db):
    for yes, no in ("YN", "tf", ("TRUE", "FALSE"), ("Positive", "Negative"), ("pos", "neg"), "10"):
        assert stats_of(np.where(IS_YES, yes, no)).target.positive == yes
    assert stats_of(np.where(IS_YES, "t", "c")).target.positive == "c"


def test_what_is_a_class_and_what_an_amount(db):
    codes = np.arange(N) % 30 + 1
    for name, y, n_classes in [
        ("category_id", codes, 30),
        ("productCode", codes.astype(float), 30),
        ("category_id", codes.astype(str), 30),
        ("y", np.char.zfill(codes.astype(str), 2), 30),
        ("y", np.char.zfill((codes % 3).astype(str), 2), 3),
        ("y", (codes % 9 / 2 + 1).astype(str), 9),
        ("y", [f"{n} {('days', 'weeks')[n % 2]}" for n in codes], 30),
        ("y", codes, 0),
        ("y", codes.astype(str), 0),
        ("lines_of_code", codes, 0),
        ("y", [f"{value:.1f}%" for value in AMOUNT], 0),
    ]:
        assert len(stats_of(y, name).target.classes) == n_classes, (name, y[:3])
    assert stats_of((codes % 5).astype(str), metric="r2").lowest == 0
    assert len(stats_of(codes.astype(str), task="classification").target.classes) == 30
    assert not stats_of(codes, "category_id", task="regression").target.classes


def test_prices_as_text_are_a_regression(db, tmp_path):
    options = {"case_id": "id", **QUICK}
    typed = table(with_values(20 * AMOUNT, (np.nan, 9)), "typed")
    written = np.array([f"${20 * value:,.2f}" for value in AMOUNT], object)
    frame = table(with_values(written, ("n/a", 4), ("", 2), ("$999,999.00", 3)))
    model = oml.train(frame, "y", name="first", **options)
    assert model.metrics == pytest.approx(oml.train(typed, "y", **options).metrics)
    assert (model.rows["null_target"], model.rows["placeholder"]) == (6, 3)
    assert "rows with no number, such as 'n/a'" in repr(model)

    oml.export_model("first", tmp_path / "first.oml")
    model = oml.import_model(tmp_path / "first.oml", name="m")
    with pytest.warns(UserWarning, match="3 rows whose target is the placeholder 999999"):
        evaluation = model.evaluate(frame)
    assert evaluation.metrics == pytest.approx(model.evaluate(typed).metrics)
    assert_alike(evaluation, in_sql(db, "t")[0])
    assert_alike(evaluation, in_sql(db, "typed")[0])


def test_plain_placeholders_are_found(db):
    counts, ages = RANDOM.poisson(12, N) * 2, RANDOM.integers(18, 90, N)
    for y, pairs in [
        (AMOUNT, [(999999, 3)]),
        (AMOUNT, [(9999, 1)]),
        (AMOUNT, [(-200, 160)]),
        (AMOUNT - 100, [(-999, 2)]),
        (AMOUNT, [(-1, 40)]),
        (AMOUNT.astype(np.float32), [(np.float32(99999.99), 5)]),
        (AMOUNT, [(-999, 4), (-99, 4), (9998, 2), (9999, 9)]),
        (LONG_TAIL, [(-1, 1)]),
        (LONG_TAIL, [(-200, 700)]),
        (LONG_TAIL, [(9999999, 3)]),
        (np.minimum(AMOUNT, 99), [(999, 6)]),
        (np.maximum(AMOUNT - 100, 0), [(-1, 30)]),
        (ages, [(-1, 12), (999, 2)]),
        (counts, [(2**31 - 1, 1)]),
    ]:
        stats = stats_of(with_values(y, *pairs))
        assert stats.target.placeholders == tuple(float(value) for value, _ in pairs)
        assert stats.n_placeholders == N - stats.n_labelled == sum(n for _, n in pairs)


def test_real_values_at_an_end_stay(db):
    winnings = np.abs(NOISE) + 0.1
    for name, y in [
        ("zeros", np.where(IS_YES, 0, AMOUNT)),
        ("capped", np.minimum(AMOUNT, 99)),
        ("capped", np.minimum(LONG_TAIL, 999)),
        ("floored", np.maximum((10 * Z).round(), -10)),
        ("floored", np.maximum(Z, -1)),
        ("shifted", RANDOM.geometric(0.1, N) - 2),
        ("tail", with_values(np.minimum(LONG_TAIL, 6000 + 500 * NOISE), (9999, 1))),
        ("tail", with_values(LONG_TAIL, (99999, 1))),
        ("outliers", with_values(AMOUNT, (123456, 3))),
        ("plans", RANDOM.choice([4.99, 9.99, 19.99, 29.99, 49.99, 79.99, 999.99], N)),
        ("bet", np.where(IS_YES, -1, winnings)),
        ("profit", np.where(IS_YES, winnings, -1)),
    ]:
        assert stats_of(y, name).n_labelled == N, name


def test_placeholders_are_left_out_everywhere_unless_kept(db):
    options = {"name": "m", "case_id": "id", **QUICK}
    frame = table(with_values(AMOUNT, (-200, 160)))
    kept = oml.train(frame, "y", keep="y", **options)
    assert kept.rows["labelled"] == N and kept.metrics["r2"] < 0.2

    said = "Left out 160 rows whose target is the placeholder -200"
    model = oml.train(frame, "y", **options)
    assert (model.rows["labelled"], model.rows["placeholder"], model.held_back) == (640, 160, None)
    assert said in repr(model) and model.metrics["r2"] > 0.9
    with pytest.warns(UserWarning, match=said):
        evaluation = model.evaluate(frame)
    metrics, heard = in_sql(db, "t")
    assert (evaluation.n_placeholders, heard) == (160, [f"{said}."]) and metrics["r2"] > 0.9
    assert_alike(evaluation, metrics)

    # One such row would be too few to tell by itself.
    later = oml.train(table(with_values(AMOUNT, (-200, 1))), "y", **options)
    assert later.rows["placeholder"] == 1
    assert "Left out 1 row " in db.column("SELECT reason FROM oml.deployments ORDER BY id")[-1]


@pytest.mark.slow
def test_cross_validation_reads_the_target_as_training_does(db):
    folds = oml.cross_validate(table(with_values(AMOUNT, (999999, 3))), "y", folds=2, **QUICK).folds
    assert folds["scored_rows"].sum() == N - 3 and folds["r2"].min() > 0.9
    # Each fold may find another spelling the commonest.
    y = np.where(IS_YES, np.where(np.arange(N) % 2, "Stay", "stay"), "leave")
    folds = oml.cross_validate(table(y, "labels"), "y", folds=3, **QUICK).folds
    assert folds["roc_auc"].min() > 0.9


@pytest.mark.parametrize("algorithm", ["glm", "bayesian_linear"])
def test_a_target_that_is_never_negative_gets_no_negative_answer(db, algorithm):
    frame = table(np.maximum(AMOUNT - 100, 0))
    model = oml.train(frame, "y", name="m", case_id="id", algorithms=algorithm, max_trials=1)
    answers = [model.predict(frame), model.apply(frame, "scores", case_id="id")[["prediction"]]]
    answers.append(model.predict_interval(frame)[["LOWER"]])
    if algorithm == "glm":
        slope = model.coefficients.iloc[-1]["coefficient"]
        assert slope == pytest.approx(np.polyfit(Z, np.maximum(AMOUNT - 100, 0), 1)[0], rel=1e-3)
    else:
        answers.append(model.predict_quantiles(frame, 0.05))
    assert [one.pull().to_numpy().min() for one in answers] == [0] * len(answers)
    assert db("SELECT min(m_predict(t)), min((m_interval(t, 0.9))[1]) FROM t") == [(0, 0)]
    assert min(model.chart_data["pairs"]["predicted"]) == 0
    assert model.metrics["r2"] == pytest.approx(model.evaluate(frame).metrics["r2"], abs=0.02)


def test_a_model_class_takes_the_target_as_it_is(db):
    frame = table(np.maximum(AMOUNT - 100, 0))
    fitted = oml.glm("regression").fit(frame[["z", "y"]], "y")
    assert fitted.predict(frame).pull()["PREDICTION"].min() < 0


def test_an_algorithm_for_the_other_task_is_reported(db):
    with pytest.warns(UserWarning, match="nb does only classification"):
        model = oml.train(table(AMOUNT), "y", algorithms=["nb", "glm_ridge"], max_trials=1)
    assert "nb does only classification" in repr(model)


@pytest.mark.slow
def test_training_stops_if_lightgbm_cannot_be_loaded(db, tmp_path):
    table(AMOUNT)
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    script = """import oml_pg as oml
oml.connect()
print(oml.train(oml.sync(table="t"), "y", exclude="gbm", max_trials=2).version)
oml.train(oml.sync(table="t"), "y")"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=db.environment() | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    last = done.stderr.splitlines()[-1]
    assert done.stdout == "1\n" and "LibraryError" in last and "install libgomp1" in last
