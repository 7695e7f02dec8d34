"""Estimators that were fitted elsewhere give the same answers in SQL."""

import awkward
import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, preprocessing
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from tables import QUICK, customers, probabilities

import oml_pg as oml
from oml_pg.algorithms.translation import translate_estimator
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = customers(600).assign(zone=lambda rows: rows["age"] % 5 * 100)
NEW = customers(200, seed=1).assign(zone=lambda rows: rows["age"] % 7 * 100)
NEW.loc[:9, "city"], NEW.loc[10:19, "city"] = "nowhere", None
NUMBERS, TEXTS = ["age", "income"], ["plan", "city"]
COLUMNS = [*NUMBERS, *TEXTS, "active", "zone"]
SMALL = {"n_estimators": 15, "min_child_samples": 5, "min_data_per_group": 5, "verbose": -1}


@pytest.fixture(scope="module")
def old(module_db):
    return oml.create(ROWS, "known")


@pytest.fixture(scope="module")
def new(module_db):
    return oml.create(NEW, "fresh")


def prepared(encoder, scaler="passthrough"):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), scaler)
    return ColumnTransformer([("n", numbers, NUMBERS), ("t", encoder, [*TEXTS, "zone", "active"])])


def one_hot(**options):
    return preprocessing.OneHotEncoder(handle_unknown="infrequent_if_exist", **options)


def ordinal():
    return preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)


def assert_same(model, new, estimator, x):
    if model.task == "regression":
        found = model.predict(new, new["id"]).pull().sort_values("id")["PREDICTION"]
        np.testing.assert_allclose(found, estimator.predict(x), rtol=1e-6)
    else:
        np.testing.assert_allclose(probabilities(model, new), estimator.predict_proba(x), atol=1e-6)


PIPELINES = {
    "logistic": (
        "churned",
        prepared(one_hot(drop="if_binary", min_frequency=15), preprocessing.StandardScaler()),
        linear_model.LogisticRegression(),
    ),
    "network": (
        "tier",
        prepared(one_hot(sparse_output=False), preprocessing.RobustScaler()),
        PCA(5, whiten=True),
        MLPClassifier([6], "logistic", max_iter=20),
    ),
    "forest": ("tier", prepared(ordinal()), ensemble.RandomForestClassifier(5)),
    "boosting": (
        "spend",
        prepared(preprocessing.TargetEncoder(), preprocessing.MinMaxScaler()),
        SelectKBest(f_regression, k=4),
        ensemble.GradientBoostingRegressor(n_estimators=10),
    ),
    "lightgbm": ("churned", prepared(one_hot()), lightgbm.LGBMClassifier(**SMALL)),
    "filled_text": (
        "spend",
        ColumnTransformer(
            [
                (
                    "t",
                    make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot()),
                    make_column_selector("plan|city"),
                ),
                ("kept", "passthrough", ["age"]),
            ],
            transformer_weights={"kept": 0.01},
        ),
        GridSearchCV(linear_model.PoissonRegressor(), {"alpha": [0.1, 1]}, cv=2),
    ),
}


@pytest.mark.filterwarnings("ignore:Found unknown categories", "ignore:X does not have valid")
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_scores_new_rows_as_it_does_itself(old, new, name):
    target, *steps = PIPELINES[name]
    x = ROWS[[*COLUMNS, "joined"]]
    pipeline = make_pipeline(*steps).fit(x, ROWS[target])
    model = oml.register(pipeline, old, name, target=target)
    assert "joined" not in model.features
    assert_same(model, new, pipeline, NEW[x.columns])


def as_categories(rows):
    return rows[COLUMNS].astype(dict.fromkeys([*TEXTS, "zone"], "category"))


@pytest.mark.parametrize(
    ("target", "estimator"),
    [
        ("churned", lightgbm.LGBMClassifier(**SMALL, sigmoid=2)),
        ("tier", lightgbm.LGBMClassifier(**SMALL)),
        ("spend", lightgbm.LGBMRegressor(**SMALL, objective="poisson")),
        ("spend", lightgbm.LGBMRegressor(**SMALL, boosting_type="rf", colsample_bytree=0.7)),
        ("tier", ensemble.HistGradientBoostingClassifier(max_iter=10)),
    ],
)
def test_categorical_splits(old, new, target, estimator):
    estimator.fit(as_categories(ROWS), ROWS[target])
    model = oml.register(estimator, old, "sets", target=target, deploy=False)
    assert_same(model, new, estimator, as_categories(NEW))


def test_a_booster_on_an_array_with_named_classes(module_db, old):
    names = ["zone", "income", "age"]
    data = lightgbm.Dataset(ROWS[names].to_numpy(), ROWS["spend"] + ROWS["zone"] % 200 > 1100)
    data.set_categorical_feature([0])
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, data, 10)
    with pytest.raises(oml.Error, match=r"takes 3 different columns.*features="):
        oml.register(booster, old, "raw")
    with pytest.raises(oml.Error, match="classes="):
        oml.register(booster, old, "raw", features=names, target="churned")
    model = oml.register(booster, old, "raw", features=names, classes=["no", "yes"])
    expected = booster.predict(ROWS[names].to_numpy())
    found = module_db("SELECT raw_predict(k), raw_probability(k, 'yes') FROM known k ORDER BY id")
    assert [label for label, _ in found] == np.where(expected > 0.5, "yes", "no").tolist()
    assert [chance for _, chance in found] == pytest.approx(expected, abs=1e-9)
    assert (model.metrics, model.score_source) == ({}, "none")
    assert "not scored" in repr(oml.load("raw"))


def test_a_null_that_the_estimator_refuses_counts_as_the_mean(old, new):
    complete = ROWS.dropna(subset="income")
    line = linear_model.LinearRegression().fit(complete[NUMBERS], complete["spend"])
    model = oml.register(line, old, "line", target="spend")
    assert_same(model, new, line, NEW[NUMBERS].fillna(complete["income"].mean()))
    assert model.metrics["r2"] == pytest.approx(model.evaluate(old).metrics["r2"])
    assert model.importance["variable"].tolist() == NUMBERS
    with pytest.raises(oml.Error, match=r"no intervals.*registered"):
        model.predict_interval(new)


@pytest.mark.parametrize("has_imputer", [False, True])
def test_none_as_the_missing_text(old, new, has_imputer):
    def with_none(rows):
        return rows[["plan", "active"]].astype(object).where(rows.notna(), None)

    # This imputer looks for NaN, so None stays a category.
    idle = [SimpleImputer(strategy="constant", fill_value=0)] * has_imputer
    pipeline = make_pipeline(*idle, preprocessing.OneHotEncoder(), linear_model.Ridge())
    pipeline.fit(with_none(ROWS), ROWS["spend"])
    assert_same(oml.register(pipeline, old, "nones", deploy=False), new, pipeline, with_none(NEW))


@pytest.mark.slow
def test_the_gate_never_trusts_a_registered_score(module_db, old):
    tree = DecisionTreeClassifier().fit(ROWS[NUMBERS], ROWS["churned"])
    model = oml.register(tree, old, "gated", target="churned", case_id="id")
    assert (model.score_source, model.metrics["accuracy"] > 0.95) == ("given_rows", True)
    assert "may have been trained on" in repr(model)
    assert model.leaderboard.empty
    assert model.apply(old, "gated_scores", parallel=1).columns[:2] == ["id", "prediction"]
    assert not oml.train(old, "churned", name="gated", parallel=1, **QUICK).deployed
    reason = module_db.value("SELECT reason FROM oml.deployments ORDER BY id DESC")
    assert "held out no rows" in reason
    with pytest.warns(UserWarning, match="deploy=True"):
        assert not oml.register(tree, old, "gated").deployed
    assert oml.register(tree, old, "gated", target="churned", deploy=True).deployed


def test_an_estimator_that_disagrees_with_its_translation_is_not_saved(module_db, old):
    line = linear_model.LinearRegression().fit(ROWS[["age"]], ROWS["spend"])
    honest = line.predict
    line.predict = lambda x: honest(x) * (1 + 1e-5)
    with pytest.raises(oml.Error, match="differ by"):
        oml.register(line, old, "patched")
    assert not module_db("SELECT FROM oml.models WHERE name = 'patched'")


class Own(linear_model.Ridge):
    pass


def fitted(*steps, columns=("age",), target="spend"):
    estimator = make_pipeline(*steps) if len(steps) > 1 else steps[0]
    return lambda: estimator.fit(ROWS.rename(columns={"zone": "z"})[[*columns]], ROWS[target])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            fitted(make_union(KNNImputer(), SimpleImputer()), SVC(), target="tier"),
            r"KNNImputer \(step 'featureunion__knnimputer'\); SVC \(step 'svc'\)",
        ),
        (
            fitted(preprocessing.FunctionTransformer(np.log), linear_model.Ridge()),
            "FunctionTransformer .* with func",
        ),
        (fitted(Own()), "for: Own"),
        (fitted(PCA()), "PCA as the last step"),
        (fitted(lightgbm.LGBMRegressor(**SMALL, linear_tree=True)), "linear_tree"),
        (fitted(linear_model.Ridge(), columns=["z"]), "'z', which the frame lacks"),
        (fitted(linear_model.Ridge(), target=["spend", "age"]), "2 targets"),
        (lambda: linear_model.Ridge().fit(pd.DataFrame({"plan": [1, 2]}), [1, 2]), "is text"),
        (lambda: linear_model.Ridge().fit(pd.DataFrame({"born": [1, 2]}), [1, 2]), "type date"),
        (lambda: make_pipeline(PCA(), linear_model.Ridge()), "not fitted"),
        (lambda: "model.pkl", "for: str"),
    ],
)
def test_what_cannot_be_registered_is_named(old, make, message):
    with pytest.raises(oml.Error, match=message):
        oml.register(make(), old, "refused")


@pytest.mark.parametrize(
    ("n_classes", "estimator"),
    [
        (0, MLPRegressor(hidden_layer_sizes=[4, 3], max_iter=5)),
        (0, ensemble.ExtraTreesRegressor(3)),
        (0, ensemble.HistGradientBoostingRegressor(loss="gamma", max_iter=5)),
        (0, make_pipeline(preprocessing.MaxAbsScaler(), linear_model.Lasso(0.01))),
        (2, ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5)),
        (2, linear_model.SGDClassifier("log_loss")),
        (3, ensemble.GradientBoostingClassifier(n_estimators=5)),
        (
            3,
            ensemble.VotingClassifier(
                [("a", linear_model.LogisticRegression()), ("b", DecisionTreeClassifier())],
                voting="soft",
                weights=[3, 1],
            ),
        ),
    ],
)
def test_translation_of_numeric_inputs(n_classes, estimator):
    x, new = np.random.default_rng(0).normal(size=(2, 200, 3))
    y = np.digitize(x[:, 0] + x[:, 1], [0, 1][: n_classes - 1]) if n_classes else np.exp(x[:, 0])
    graph = translate_estimator(estimator.fit(x, y), (Node(Features(3)),))
    expected = estimator.predict_proba(new) if n_classes else estimator.predict(new)[:, None]
    np.testing.assert_allclose(evaluate(graph, new), expected[:, -graph.width :], atol=1e-9)
    assert graph.width == (3 if n_classes == 3 else 1)


def test_a_citext_keeps_its_spellings_and_an_encoded_date_is_refused(module_db):
    awkward.prepare(module_db)
    module_db("""
        CREATE TABLE spelled AS SELECT (ARRAY['Ab', 'AB', 'c'])[n % 3 + 1]::citext AS word,
            date '2024-01-01' + n % 3 AS day, n % 3 * 1.5 AS y FROM generate_series(1, 30) AS n
    """)
    frame = oml.sync(table="spelled")
    rows = frame.pull()

    def fitted(name):
        return make_pipeline(one_hot(), linear_model.Ridge()).fit(rows[[name]], rows["y"])

    found = oml.register(fitted("word"), frame, "spelled").predict(frame).pull()["PREDICTION"]
    assert list(found) == pytest.approx(fitted("word").predict(rows[["word"]]))
    with pytest.raises(oml.Error, match="'day'"):
        oml.register(fitted("day"), frame, "dated")
