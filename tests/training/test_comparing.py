"""Cross-validation, confusion matrices, models side by side, and the tutorial."""

import numpy as np
import pandas as pd
import pytest
from arrays import fit_arrays
from manual import examples
from sklearn.metrics import confusion_matrix, r2_score
from tables import QUICK, create_customers, customers

import oml_pg as oml
from oml_pg.frame.dataframe import DataFrame
from oml_pg.model.graph import evaluate
from oml_pg.training import cross_validation


@pytest.fixture(scope="module")
def frame(module_db):
    return create_customers(n_rows=300)


@pytest.fixture(scope="module")
def models(frame):
    return [
        oml.train(frame, "churned", name="churn", case_id="id", **QUICK),
        oml.dt().fit(frame, "churned", case_id="id"),
    ]


@pytest.fixture
def splits(monkeypatch):
    """The training rows and the scored rows of each fold, as they are made."""
    made, original = [], cross_validation.outer_folds

    def spy(plan, rows, columns, *more):
        folds = original(plan, rows, columns, *more)
        made.extend([DataFrame(side, columns).pull() for side in fold] for fold in folds)
        return folds

    monkeypatch.setattr(cross_validation, "outer_folds", spy)
    return made


@pytest.mark.slow
def test_each_row_is_scored_once_and_nothing_is_saved(frame, module_db, splits):
    oml.models()
    before = module_db.objects(), len(oml.models())
    result = oml.cross_validate(frame, "churned", folds=3, case_id="id", **QUICK)
    assert (module_db.objects(), len(oml.models())) == before
    assert sorted(pd.concat(scored for _, scored in splits)["id"]) == list(range(1, 301))
    assert np.ptp([(scored["churned"] == "yes").sum() for _, scored in splits]) <= 1
    assert result.folds[["training_rows", "scored_rows"]].to_numpy().tolist() == [[200, 100]] * 3
    assert 0.85 < result.metrics["roc_auc"] == result.folds["roc_auc"].mean()
    assert "Mean roc_auc 0.9" in repr(result)


@pytest.mark.slow
def test_a_fold_scores_as_a_model_trained_without_it_and_by_weight(module_db, splits):
    local = customers(200).drop(columns=["churned", "tier"]).assign(w=np.arange(200) % 4)
    options = {"case_id": "id", "weight": "w", "algorithms": ["gbm", "glm"], "max_trials": 2}
    result = oml.cross_validate(oml.push(local), "spend", folds=2, **options)
    learned, scored = (local[local["id"].isin(side["id"])] for side in splits[0])
    assert len(learned) + len(scored) == 150
    predicted = oml.train(oml.push(learned), "spend", **options).predict(oml.push(scored)).pull()
    expected = r2_score(scored["spend"], predicted["PREDICTION"], sample_weight=scored["w"])
    assert result.folds["r2"][1] == pytest.approx(expected)


def test_a_group_stays_in_one_fold(frame, splits):
    oml.cross_validate(frame, "churned", folds=2, group_column="city", **QUICK)
    assert len(splits) == 2
    for learned, scored in splits:
        assert len(scored) > 100 and not set(learned["city"]) & set(scored["city"])
    with pytest.raises(oml.Error, match="only 2 groups or cases for 3 folds"):
        oml.cross_validate(frame, "churned", folds=3, group_column="active", **QUICK)


def test_copies_of_a_row_stay_in_one_fold(module_db, splits):
    local = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=[*"abcy"])
    oml.cross_validate(oml.push(pd.concat([local] * 3)), "y", folds=2, **QUICK)
    assert len(splits) == 2
    for learned, scored in splits:
        assert len(scored) == 90 and not set(learned["a"]) & set(scored["a"])


def test_with_a_time_column_only_the_past_is_learned_from(frame, splits):
    result = oml.cross_validate(frame, "churned", folds=2, time_column="joined", **QUICK)
    assert result.folds["training_rows"].tolist() == [100, 200]
    assert len(splits) == 2
    for learned, scored in splits:
        assert learned["joined"].max() < scored["joined"].min()


def test_a_gap_and_groups_hold_together_with_time(frame, splits):
    options = {"time_column": "joined", "time_gap": "30 days", "group_column": "city"}
    oml.cross_validate(frame, "churned", folds=2, **options, **QUICK)
    assert len(splits) == 2
    for learned, scored in splits:
        assert scored["joined"].min() - learned["joined"].max() > pd.Timedelta(days=30)
        assert len(scored) > 20 and not set(learned["city"]) & set(scored["city"])


def test_a_class_that_a_fold_never_saw_counts_as_an_error(module_db):
    local = pd.DataFrame({"x": [*range(30), *range(100, 130), 500]})
    local["y"] = ["a"] * 30 + ["b"] * 30 + ["c"]
    folds = oml.cross_validate(oml.push(local), "y", folds=2, **QUICK).folds
    assert ((1 - folds["accuracy"]) * folds["scored_rows"]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to 100"),
        ({"folds": 2.5}, "from 2 to 100"),
        ({"name": "m"}, "saves no model"),
        ({"fold": 3}, "no option 'fold'"),
        ({"time_column": "age", "folds": 90}, "too few distinct"),
    ],
)
def test_cross_validation_refuses_bad_options(frame, options, message):
    with pytest.raises(oml.Error, match=message):
        oml.cross_validate(frame, "churned", **options)


def test_the_confusion_matrix_counts_labelled_rows_of_any_class(models):
    local = customers(200, seed=1)
    local.loc[:4, "churned"], local.loc[5:7, "churned"] = None, "maybe"
    new = oml.push(local)
    found = models[0].evaluate(new).confusion_matrix
    pairs = models[0].predict(new, new["churned"]).pull().dropna()
    assert list(found.index) == list(found.columns) == ["maybe", "no", "yes"]
    assert found.to_numpy().tolist() == confusion_matrix(*pairs.to_numpy().T).tolist()


def test_models_stand_side_by_side(frame, models):
    found = oml.compare(models, frame)
    assert list(found.metrics.index) == list(found.confusion_matrices) == ["churn v1", "dt"]
    assert found.metrics.loc["churn v1"].to_dict() == models[0].evaluate(frame).metrics
    for label, matrix in found.confusion_matrices.items():
        assert np.trace(matrix) / 300 == pytest.approx(found.metrics["accuracy"][label])
    assert "roc_auc" in repr(found) and "predicted" in repr(found)


def test_only_models_of_one_question_are_compared(frame, models):
    ages = oml.train(frame, "age", case_id="id", **QUICK)
    assert oml.compare({"ages": ages}, frame).confusion_matrices == {}
    for given, message in [
        ([ages, *models], "share their target"),
        (models * 2, "2 models are called"),
        ([], "no model"),
        (["churn"], "fitted oml models"),
        (frame, "fitted oml models"),
        ([oml.dt()], "not fitted"),
    ]:
        with pytest.raises(oml.Error, match=message):
            oml.compare(given, frame)


def test_the_examples_of_reasons_run(frame, models, module_db):
    accounts = create_customers("spend", "accounts", n_rows=300)
    oml.train(accounts, "spend", name="spend", **QUICK)
    (reasons,) = map(module_db, examples("docs/guides/explain.md", "sql"))
    (outliers,) = map(module_db, examples("docs/guides/prediction-intervals.md", "sql"))
    assert len(reasons) == 50 and 5 < len(outliers) < 50


@pytest.mark.slow
def test_the_examples_of_comparing_run(frame):
    names = {"oml": oml, "customers": frame}
    for script in examples("docs/guides/compare.md", "python"):
        exec(script, names)
    assert len(names["result"].folds) == 5 and len(names["comparison"].metrics) == 2


@pytest.mark.slow
def test_the_tutorial_runs(module_db, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    # The tutorial's private cluster is the tests' own here.
    monkeypatch.setattr(oml, "connect", lambda local: None)
    names = {}
    for script in examples("docs/tutorial.md", "python"):
        exec(script, names)
    assert "better than the baseline" in (tmp_path / "attrition.html").read_text()
    auc = names["comparison"].metrics["roc_auc"]
    assert len(auc) == 6
    assert min(auc["boosting"], auc["forest"]) > auc["logistic"] + 0.05
    assert set(names["model"].importance["variable"][-2:]) == {"department", "salary"}
    for query in examples("docs/tutorial.md", "sql"):
        assert len(module_db(query)) >= 1


def test_the_first_forest_recalls_single_rows():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(1000, 5)), random.random(1000) < 0.1
    outputs = evaluate(fit_arrays("rf", x, y, n_classes=2, n_trees=50).graph, x)
    assert np.mean(outputs[y] > 0.5) > 0.9
