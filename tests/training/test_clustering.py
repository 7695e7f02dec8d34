"""`oml.km`: the number of clusters, centroids in the columns' units, and assignment in SQL."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import oml_pg as oml

SIZES, INCOMES, AGES = (240, 180, 120, 60), (20e3, 20e3, 90e3, 90e3), (25, 60, 25, 60)
PLANS = ("secret-basic", "it's \\ 100%", "secret-pro", "secret-pro")


def segments():
    random, group = np.random.default_rng(0), np.repeat(np.arange(4), SIZES)
    days = np.take([0, 1000, 1000, 2000], group) + random.integers(-50, 51, len(group))
    return pd.DataFrame(
        {
            "id": np.arange(len(group)),
            "income": np.take(INCOMES, group) + random.normal(0, 3000, len(group)),
            "age": np.take(AGES, group) + random.normal(0, 2, len(group)),
            "plan": np.where(random.random(len(group)) < 0.05, None, np.take(PLANS, group)),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D"),
        }
    )


ROWS, GROUPS = segments(), np.repeat([1, 2, 3, 4], SIZES)


@pytest.fixture(scope="module")
def frame(module_db):
    return oml.create(ROWS, "people")


@pytest.fixture(scope="module")
def model(frame):
    return oml.km().fit(frame, model_name="segment", case_id="id")


def by_id(scored):
    return scored.pull().sort_values("id").drop(columns="id")


def test_the_number_of_clusters_is_found_and_sql_assigns_them(module_db, frame, model):
    assert (model.n_clusters, model.settings["CLUS_NUM_CLUSTERS"]) == (4, "4")
    assert module_db.column("SELECT segment_predict(p) FROM people p ORDER BY id") == [*GROUPS]
    assert by_id(model.predict(frame, frame["id"]))["CLUSTER_ID"].tolist() == [*GROUPS]
    assert model.leaf_cluster_counts["CNT"].tolist() == [*SIZES]
    chances = by_id(model.predict_proba(frame, frame["id"])).to_numpy()
    assert chances.sum(axis=1) == pytest.approx(1)
    assert (chances.argmax(axis=1) + 1 == GROUPS).all()
    assert not module_db("SELECT FROM pg_proc WHERE prosrc LIKE '%secret-%'")


def test_centroids_are_in_the_columns_own_units(model):
    centers, means = model.cluster_centers, ROWS.drop(columns="plan").groupby(GROUPS).mean()
    np.testing.assert_allclose(centers[["income", "age"]], means[["income", "age"]])
    assert centers["plan"].tolist() == [*PLANS]
    assert (centers["joined"] - means["joined"]).abs().max() <= pd.Timedelta(1, "s")
    ages = model.centroids.pull().query("ATTRIBUTE_NAME == 'age'")
    np.testing.assert_allclose(ages["VARIANCE"], ROWS["age"].groupby(GROUPS).var())


def test_details_come_back_with_a_loaded_model(model):
    loaded = oml.km(model_name="segment")
    counts = loaded.cluster_hists.pull().query("variable == 'age'").groupby("cluster.id")["count"]
    assert counts.sum().tolist() == [*SIZES]
    assert loaded.rules.pull()["lhs.var.conf"].min() > 0.85
    assert len(loaded.taxonomy) == len(loaded.clusters) == 4
    assert "K-Means" in repr(loaded)
    assert "Target" not in repr(loaded)


def test_distances_in_sql_add_up_to_the_dispersion(frame, model):
    distances = by_id(model.transform(frame, frame["id"]))["CLUSTER_DISTANCE"]
    dispersion = (distances**2).groupby(GROUPS).mean()
    np.testing.assert_allclose(dispersion, model.clusters.pull()["DISPERSION"])
    assert model.score(frame) == pytest.approx(-(distances**2).sum())


@pytest.mark.parametrize(("count", "scaling"), [(2, "OFF"), (4, "ON")])
def test_it_agrees_with_scikit_learn(frame, count, scaling):
    x = ROWS[["income", "age"]]
    theirs = KMeans(count, n_init=10).fit((x - x.mean()) / x.std(ddof=0) if scaling == "ON" else x)
    ours = oml.km(count, prep_auto=scaling, kmns_iterations=20).fit(frame[["income", "age"]])
    labels = by_id(ours.predict(frame, frame["id"]))["CLUSTER_ID"]
    assert adjusted_rand_score(labels, theirs.labels_) == 1
    assert ours.score(frame) == pytest.approx(-theirs.inertia_)


def test_it_is_a_version_like_any_other(frame, model):
    version = oml.load("segment")
    assert (version.task, version.metrics["silhouette"] > 0.7) == ("clustering", True)
    assert "4 clusters" in repr(version)
    assert by_id(version.apply(frame, "assigned", parallel=1))["prediction"].tolist() == [*GROUPS]
    with pytest.raises(oml.Error, match="no target"):
        version.evaluate(frame)
    with pytest.warns(UserWarning, match="deploy=True"):
        oml.km(3).fit(frame, model_name="segment")
    assert oml.km(model_name="segment").n_clusters == 4


def test_fewer_distinct_rows_give_fewer_clusters(frame):
    with pytest.warns(UserWarning, match="there are 3 clusters"):
        fitted = oml.km(5).fit(frame[["plan"]].dropna())
    assert sorted(fitted.cluster_centers["plan"]) == sorted(set(PLANS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: oml.km(1), "from 2 to 1000"),
        (lambda x: oml.km(3, CLUS_NUM_CLUSTERS=4), "sets the same"),
        (lambda x: oml.km(KMNS_DISTANCE="KMNS_COSINE"), "KMNS_EUCLIDEAN"),
        (lambda x: oml.km().predict(x), "not fitted"),
        (lambda x: oml.km().fit(x, x["age"]), "no target"),
        (lambda x: oml.km().fit(x[x["age"] < 0]), "empty"),
        (lambda x: oml.km().fit(x[x["id"] == 1]), "No column"),
        (lambda x: oml.km().fit(x, case_id="plan"), "case_id"),
    ],
)
def test_bad_input_is_named(frame, call, message):
    with pytest.raises(oml.Error, match=message):
        call(frame)
