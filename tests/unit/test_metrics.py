import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import oml_pg as oml
from oml_pg.metrics.table import METRICS, decide, score_all

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def classes_by_scikit(y, p, weight):
    n_classes, predicted, by = p.shape[1], p.argmax(axis=1), {"sample_weight": weight}
    expected = {
        "accuracy": sk.accuracy_score(y, predicted, **by),
        "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, **by),
        "matthews_corrcoef": sk.matthews_corrcoef(y, predicted, **by),
        "neg_log_loss": -sk.log_loss(y, p, labels=range(n_classes), **by),
    }
    for rate in ("f1", "precision", "recall"):
        for average in ("macro", "micro", "weighted", *["binary"] * (n_classes == 2)):
            score = getattr(sk, f"{rate}_score")(
                y, predicted, average=average, zero_division=0, **by
            )
            expected[f"{rate}_{average}".removesuffix("_binary")] = score
    if n_classes == 2:
        expected["roc_auc"] = sk.roc_auc_score(y, p[:, 1], **by)
        expected["average_precision"] = sk.average_precision_score(y, p[:, 1], **by)
    return expected


def numbers_by_scikit(y, predicted, weight):
    by, mean = {"sample_weight": weight}, np.full(len(y), np.average(y, weights=weight))
    absolute = sk.mean_absolute_error(y, predicted, **by)
    return {
        "r2": sk.r2_score(y, predicted, **by),
        "neg_mean_absolute_error": -absolute,
        "neg_mean_squared_error": -sk.mean_squared_error(y, predicted, **by),
        "neg_root_mean_squared_error": -sk.root_mean_squared_error(y, predicted, **by),
        "neg_mean_squared_log_error": -sk.mean_squared_log_error(y, predicted, **by),
        "neg_median_absolute_error": -sk.median_absolute_error(y, predicted, **by),
        "neg_relative_absolute_error": -absolute / sk.mean_absolute_error(y, mean, **by),
        "neg_relative_squared_error": sk.r2_score(y, predicted, **by) - 1,
    }


def in_sql(db, rows, call):
    oml.models()
    query = oml.create(pd.DataFrame(rows), "scored").sql
    return dict(db(f"SELECT * FROM oml.{call}", [query]))


@pytest.mark.parametrize("n_classes", [2, 5])
def test_classification_metrics_equal_scikit_learn_s(db, n_classes):
    random = np.random.default_rng(n_classes)
    # Few distinct probabilities give ties. Class 3 never occurs, and 4 is never chosen.
    votes = random.integers(1, 4, (400, n_classes)) * [1, 1, 1, 1, 0][:n_classes]
    p = votes / votes.sum(axis=1, keepdims=True)
    y = random.choice([0, 1, 2, 4][:n_classes], 400)
    outputs = p[:, 1:] if n_classes == 2 else p
    for weight in (random.uniform(0.1, 3, 400), np.ones(400)):
        expected = pytest.approx(classes_by_scikit(y, p, weight), abs=1e-9)
        assert score_all(n_classes, y * 1.0, outputs, weight, 0.5) == expected
    rows = {
        "actual": y.astype(str),
        "predicted": decide(outputs, 0.5).astype(str),
        "p_actual": p[np.arange(400), y],
        "p_positive": p[:, 1],
    }
    positive = "'1'" if n_classes == 2 else "NULL"
    assert in_sql(db, rows, f"classification_metrics(%s, {positive})") == expected


def test_regression_metrics_equal_scikit_learn_s(db):
    random = np.random.default_rng(0)
    y, predicted = random.gamma(2, 5, (2, 400))
    for weight in (random.uniform(0.1, 3, 400), np.ones(400)):
        expected = pytest.approx(numbers_by_scikit(y, predicted, weight), abs=1e-9)
        assert score_all(0, y, predicted[:, None], weight, 0.5) == expected
    assert in_sql(db, {"y": y, "p": predicted}, "regression_metrics(%s)") == expected


def test_arrays_and_sql_leave_the_same_metrics_undefined(db):
    y, predicted = np.array([-3.0, -3.0]), np.array([1.0, 2.0])
    found = score_all(0, y, predicted[:, None], np.ones(2), 0.5)
    undefined = {name for name, value in found.items() if np.isnan(value)}
    assert {"r2", "neg_mean_squared_log_error"} < undefined
    from_sql = in_sql(db, {"y": y, "p": predicted}, "regression_metrics(%s)")
    assert {name for name, value in from_sql.items() if value is None} == undefined


def test_the_tuned_threshold_is_the_best_one():
    random = np.random.default_rng(0)
    p = random.beta(1, 8, 60)
    y = (random.random(60) < 2 * p) * 1.0
    threshold = METRICS["f1"].best_threshold(y, p[:, None], np.ones(60))
    assert sk.f1_score(y, p > threshold) == max(sk.f1_score(y, p > cut) for cut in p)
    assert sk.f1_score(y, p > threshold) > sk.f1_score(y, p > 0.5)
