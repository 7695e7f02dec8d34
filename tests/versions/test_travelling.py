"""Each operator of the wider library keeps its answers through an export and an import."""

import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import create_customers

import oml_pg as oml
from oml_pg.space import Pipeline, Vote

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:X does not have valid")]


@pytest.fixture(scope="module")
def frame(module_db):
    return create_customers("spend", n_rows=200)[["id", "age", "income", "plan", "spend"]]


def trained(*models):
    def make(frame):
        model = oml.train(frame, "spend", space=Vote(*models), max_trials=1, parallel=1)
        return model, [lambda model: model.predict_interval(frame, 0.8, frame["id"])]

    return make


def with_quantiles(frame):
    model, calls = trained("quantile_forest", "bayesian_linear")(frame)
    return model, [*calls, lambda model: model.predict_quantiles(frame, [0.1, 0.9], frame["id"])]


def clustered(frame):
    oml.km(3).fit(frame, model_name="segment", case_id="id")
    return oml.load("segment"), []


def registered(frame):
    steps = SimpleImputer(missing_values=30), StandardScaler(), LGBMRegressor(verbose=-1)
    rows = frame.pull()
    pipeline = make_pipeline(*steps).fit(rows[["age"]], rows["spend"])
    return oml.register(pipeline, frame, "own", target="spend"), []


@pytest.mark.parametrize(
    "make",
    [
        trained("knn", "loess", "mars", "poisson", "ordinal", "stepwise"),
        trained("random_machines", Pipeline("squash", "interactions", "pca", "glm")),
        with_quantiles,
        clustered,
        registered,
    ],
)
def test_a_copy_gives_the_same_reasons_intervals_and_quantiles(frame, tmp_path, make):
    model, calls = make(frame)
    oml.export_model(model.name, tmp_path / "model")
    copy = oml.import_model(tmp_path / "model", f"{model.name}_copy")
    for call in [lambda model: model.explain(frame, frame["id"], top=1), *calls]:
        first, second = (call(m).pull().sort_values("id", ignore_index=True) for m in (model, copy))
        assert first.drop(columns="LABEL", errors="ignore").iloc[:, -1].nunique() > 3
        pd.testing.assert_frame_equal(first, second)
