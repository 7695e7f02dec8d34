"""The classic regressions and nearest neighbours, against independent implementations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from arrays import fit_arrays
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel

import oml_pg as oml
from oml_pg.algorithms import knn
from oml_pg.algorithms.base import Limits
from oml_pg.metrics.table import Loss
from oml_pg.model.graph import evaluate
from oml_pg.model.operators import Select
from oml_pg.model.pivots import Neighbours
from oml_pg.model.quantiles import LeafQuantile, at_level
from oml_pg.model.transforms import Hinges

GRADES = ["poor", "fair", "good", "excellent"]
NUMBERS = ["a", "b", "noise"]
STATISTICS = ["coefficient", "std error", "t value", "p value"]


def made(n_rows, seed=0):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, n_rows))
    region = random.choice(["east", "north", "west"], n_rows, p=[0.5, 0.3, 0.2])
    score = a - 0.5 * b + 0.8 * (region == "west")
    rank = np.digitize(2 * score + random.logistic(size=n_rows), [-1.5, 0, 2])
    columns = {
        "amount": 50 + 3 * score + random.normal(size=n_rows),
        "spread": 10 * np.exp(0.3 * a + (0.1 + 0.3 * (b > 0)) * random.normal(size=n_rows)),
        "visits": random.poisson(np.exp(0.4 * score)),
        "bought": rank > 1,
        "stars": rank + 8,
        "grade": np.array(GRADES)[rank],
        "w": random.integers(1, 5, n_rows),
    }
    inputs = {"id": np.arange(n_rows), "a": 100 + 20 * a, "b": b, "noise": noise, "region": region}
    return pd.DataFrame(inputs | columns)


ROWS, NEW = made(700), made(2000, seed=1)
DESIGN = sm.add_constant(
    ROWS[NUMBERS].assign(north=ROWS.region == "north", west=ROWS.region == "west").astype(float)
)


@pytest.fixture(scope="module")
def tables(module_db):
    return oml.create(ROWS, "made"), oml.create(NEW, "new")


def train(frame, target, algorithm, inputs=(*NUMBERS, "region"), **options):
    options = {"case_id": "id", "parallel": 1, "max_trials": 1} | options
    return oml.train(frame[["id", *inputs, target]], target, algorithms=algorithm, **options)


def in_id_order(frame):
    return frame.pull().sort_values("id").drop(columns="id")


def operator_of(done, kind):
    return [node.operator for node in done.graph.nodes() if isinstance(node.operator, kind)][-1]


def require_same_tests(model, theirs):
    table = oml.load(model.name).coefficients
    names = table["attribute value"].fillna(table["attribute name"]).replace("(Intercept)", "const")
    expected = np.column_stack([theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues])
    assert names.tolist() == theirs.params.index.tolist()
    np.testing.assert_allclose(table[STATISTICS], expected, rtol=1e-4, atol=1e-8)


def test_least_squares_and_its_metrics(tables):
    model = train(tables[0], "amount", "glm")
    require_same_tests(model, sm.OLS(ROWS.amount, DESIGN).fit())
    y, predicted = NEW.amount, in_id_order(model.predict(tables[1], tables[1]["id"]))["PREDICTION"]
    errors, spread = y - predicted, y - y.mean()
    expected = {
        "neg_mean_absolute_error": -metrics.mean_absolute_error(y, predicted),
        "neg_root_mean_squared_error": -metrics.root_mean_squared_error(y, predicted),
        "neg_relative_absolute_error": -errors.abs().sum() / spread.abs().sum(),
        "neg_relative_squared_error": -(errors**2).sum() / (spread**2).sum(),
        "r2": metrics.r2_score(y, predicted),
    }
    found = model.evaluate(tables[1]).metrics
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    with pytest.raises(oml.Error, match="no quantiles of its own"):
        model.predict_quantiles(tables[1], [0.5])


def test_weighted_least_squares_and_logistic_regression(tables):
    model = train(tables[0], "amount", "glm", [*NUMBERS, "region", "w"], weight="w")
    require_same_tests(model, sm.WLS(ROWS.amount, DESIGN, ROWS.w).fit())
    model = train(tables[0], "bought", "glm")
    require_same_tests(model, sm.Logit(ROWS.bought, DESIGN).fit(disp=False))


def test_stepwise_keeps_the_terms_that_matter_and_is_no_blend(tables):
    model = train(tables[0], "amount", "stepwise", max_trials=2)
    require_same_tests(model, sm.OLS(ROWS.amount, DESIGN[["const", "a", "b", "west"]]).fit())


def test_stepwise_drops_a_term_that_later_ones_make_needless():
    a, b, blur, noise = np.random.default_rng(0).normal(size=(4, 500))
    done = fit_arrays("stepwise", np.column_stack([a + b + 0.5 * blur, a, b]), a + b + 0.1 * noise)
    assert operator_of(done, Select).columns.tolist() == [1, 2]


@pytest.mark.parametrize("metric", [None, "neg_mean_squared_log_error"])
def test_poisson_takes_a_few_whole_numbers_as_counts(tables, metric):
    model = train(tables[0], "visits", "poisson", metric=metric)
    theirs = sm.GLM(ROWS.visits, DESIGN, sm.families.Poisson()).fit(scale="X2", use_t=True)
    require_same_tests(model, theirs)
    predicted = in_id_order(model.predict(tables[0], tables[0]["id"]))["PREDICTION"]
    np.testing.assert_allclose(predicted, theirs.fittedvalues, rtol=1e-5)


def test_poisson_refuses_a_negative_target(tables):
    one_negative = oml.push(ROWS.assign(visits=ROWS.visits.mask(ROWS.id == 5, -2)))
    with pytest.raises(oml.Error, match=r"^poisson needs a target of 0 or more.*-2"):
        train(one_negative, "visits", "poisson")
    with pytest.raises(oml.Error, match="0 or more"):
        fit_arrays("poisson", np.arange(9.0)[:, None], np.arange(9.0) - 0.5, loss=Loss.SQUARED_LOG)


@pytest.mark.slow
def test_ordinal_follows_the_order_however_it_is_given(module_db, tables):
    module_db(
        "CREATE TYPE mark AS ENUM ('poor', 'fair', 'good', 'excellent'); CREATE TABLE marked AS"
        " SELECT id, a, b, noise, region, grade::mark FROM made"
    )
    x = DESIGN.drop(columns="const")
    x = (x - x.mean()) / x.std()
    with pytest.warns(UserWarning, match="no order of their own.*order=") as caught:
        learned = train(tables[0], "grade", "ordinal")
    assert caught[0].filename == __file__
    for model, labels in [
        (learned, GRADES),
        (train(tables[0], "grade", "ordinal", order=["awful", *GRADES]), GRADES),
        # A stated order is obeyed, even where the rows speak against it.
        (train(tables[0], "grade", "ordinal", order=sorted(GRADES)), sorted(GRADES)),
        (train(oml.sync(table="marked"), "grade", "ordinal"), GRADES),
        (train(tables[0], "stars", "ordinal"), [8, 9, 10, 11]),
    ]:
        ranks = ROWS[model.target].map(labels.index)
        expected = OrderedModel(ranks, x, distr="logit").fit(method="bfgs", disp=False).predict()
        found = in_id_order(model.predict_proba(tables[0], tables[0]["id"]))
        found = found[[f"PROBABILITY_OF_{label}" for label in labels]]
        assert np.abs(found.to_numpy() - expected).mean() < 0.004  # Ours has a slight penalty.


@pytest.mark.parametrize(
    ("target", "order", "message"),
    [
        ("grade", GRADES[1:], "'poor' 0 times"),
        ("grade", [*GRADES, "fair"], "'fair' 2 times"),
        ("grade", "poor", "takes a list"),
        ("amount", [1, 2], "a regression has none"),
    ],
)
def test_an_order_that_does_not_fit_is_refused(tables, target, order, message):
    with pytest.raises(oml.Error, match=message):
        train(tables[0], target, "ordinal", order=order)


def test_ordinal_without_its_penalty_is_the_maximum_likelihood_fit():
    x, y = ROWS[["b", "noise"]].to_numpy(), ROWS.stars.to_numpy() - 8
    theirs = OrderedModel(y, x, distr="logit").fit(method="newton", disp=False)
    found = evaluate(fit_arrays("ordinal", x, y, 4, penalty=1e-9).graph, x)
    np.testing.assert_allclose(found, theirs.predict(), atol=1e-5)


@pytest.mark.slow
def test_the_posterior_quantiles_in_sql_are_the_librarys(tables):
    model = train(tables[0], "amount", "bayesian_linear", NUMBERS)
    x, y = ROWS[NUMBERS], ROWS.amount
    theirs = BayesianRidge().fit((x - x.mean()) / x.std(ddof=0), (y - y.mean()) / y.std(ddof=0))
    mean, spread = theirs.predict((NEW[NUMBERS] - x.mean()) / x.std(ddof=0), return_std=True)
    mean, spread = np.asarray(mean), np.asarray(spread)
    expected = y.mean() + y.std(ddof=0) * norm.ppf(
        [0.001, 0.5, 0.95], mean[:, None], spread[:, None]
    )
    found = in_id_order(model.predict_quantiles(tables[1], [0.001, 0.5, 0.95], tables[1]["id"]))
    assert list(found) == ["QUANTILE_0.001", "QUANTILE_0.5", "QUANTILE_0.95"]
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    for levels in ([], [0], [1.0], [5, 95], "0.5", [np.nan], None):
        with pytest.raises(oml.Error, match="uantiles"):
            model.predict_quantiles(tables[1], levels)
    with pytest.raises(oml.Error, match="no table of coefficients"):
        _ = model.coefficients


def test_the_forests_quantiles_are_meinshausens():
    x, y, weight = ROWS[NUMBERS].to_numpy(), ROWS.spread.round().to_numpy(), ROWS.w.to_numpy()
    done = fit_arrays("quantile_forest", x, y, weight=weight, n_trees=12)
    forest = RandomForestRegressor(12, max_features=0.5, min_samples_leaf=5, random_state=0)
    leaves, new = forest.fit(x, (y - y.mean()) / y.std(), weight).apply(x), NEW[NUMBERS][:40].values
    beside = (leaves == forest.apply(new)[:, None]) * weight[:, None]
    weights = (beside / beside.sum(axis=1, keepdims=True)).sum(axis=2)
    for level in (0.00013, 0.1013, 0.7771, 0.99987):
        share = expit(operator_of(done, LeafQuantile).narrowing * logit(level))
        expected = [np.quantile(y, share, weights=own, method="inverted_cdf") for own in weights]
        found = evaluate(at_level(done.graph, level), new)[:, 0]
        assert found == pytest.approx(np.array(expected))


@pytest.mark.parametrize("noise", [0.3, 3])
def test_the_forests_intervals_cover_what_they_say(noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(6000, 6))
    y = x[:, :4].sum(axis=1) + noise * random.normal(size=len(x))
    graph = fit_arrays("quantile_forest", x[:2000], y[:2000]).graph
    low, high = (evaluate(at_level(graph, level), x[2000:])[:, 0] for level in (0.05, 0.95))
    assert 0.875 < np.mean((low <= y[2000:]) & (y[2000:] <= high)) < 0.93


@pytest.mark.slow
def test_a_stack_takes_the_quantiles_of_its_last_model_alone(tables):
    space = {"stack": ["quantile_forest", "bayesian_linear"], "final": "bayesian_linear"}
    model, some = train(tables[0], "amount", None, space=space), tables[1][tables[1]["id"] < 300]
    found = in_id_order(model.predict_quantiles(some, [0.05, 0.5, 0.95], some["id"]))
    low, middle, high = found.to_numpy().T
    assert high - middle == pytest.approx(middle - low)
    assert np.mean(high - low) == pytest.approx(2 * norm.ppf(0.95), rel=0.15)  # The noise is 1.


@pytest.mark.slow
def test_a_space_counts_as_the_algorithms_that_it_names(module_db, tables):
    model = train(tables[0], "visits", None, space="poisson")
    theirs = sm.GLM(ROWS.visits, DESIGN, sm.families.Poisson()).fit(scale="X2", use_t=True)
    require_same_tests(model, theirs)
    assert train(tables[0], "visits", None, space=["squash", "loess"]).task == "regression"
    model = train(tables[0], "bought", None, space="glm")
    require_same_tests(model, sm.Logit(ROWS.bought, DESIGN).fit(disp=False))
    with pytest.raises(oml.Error, match="no step before it"):
        _ = train(tables[0], "amount", "glm", space=["squash", "glm"]).coefficients
    with pytest.raises(oml.Error, match=r"^poisson needs a target of 0 or more"):
        train(tables[0], "b", None, ["a"], space={"vote": ["poisson", "glm"]})
    with pytest.warns(UserWarning, match="no order of their own"):
        train(tables[0], "grade", None, space=["squash", "ordinal"])


def test_the_coefficients_give_the_probabilities_of_a_model_that_would_be_calibrated(module_db):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(300, 40))).add_prefix("x")
    frame = oml.push(x.assign(id=range(300), y=x.x0 + random.logistic(size=300) > 0))
    ridge = train(frame, "y", None, x.columns, space={"glm_ridge": {"penalty": 0.001}})
    assert ridge._version.summary.details["calibrated"]
    model = train(frame, "y", "glm", x.columns)
    found = in_id_order(model.predict_proba(frame, frame["id"])).iloc[:, 1]
    expected = expit(sm.add_constant(x).to_numpy() @ model.coefficients["coefficient"])
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.slow
def test_the_forests_quantiles_in_sql_follow_the_arrays_and_the_spread(tables):
    options = {"max_trials": 3, "metric": "neg_mean_squared_log_error"}
    model, new = train(tables[0], "spread", "quantile_forest", NUMBERS, **options), NEW[:600]
    some = tables[1][tables[1]["id"] < 600]
    low, high = in_id_order(model.predict_quantiles(some, [0.05, 0.95], some["id"])).to_numpy().T
    graph = model._scorer.predictor.graph
    for level, found in [(0.05, low), (0.95, high)]:
        assert found == pytest.approx(evaluate(at_level(graph, level), new[NUMBERS].values)[:, 0])
    assert 0.86 < np.mean((low <= new.spread) & (new.spread <= high)) < 0.96
    assert np.log(high / low)[new.b > 0].mean() > 1.5 * np.log(high / low)[new.b < 0].mean()


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
def test_knn_without_focus_is_scikit_learns(weighting):
    x, new = ROWS[NUMBERS].to_numpy(), NEW[NUMBERS].to_numpy()[:100]
    scaled, scaled_new = ((rows - x.mean(axis=0)) / x.std(axis=0) for rows in (x, new))
    settings = {"neighbours": 7, "weighting": weighting, "focus": 0}
    theirs = KNeighborsRegressor(7, weights=weighting).fit(scaled, ROWS.amount)
    found = evaluate(fit_arrays("knn", x, ROWS.amount, **settings).graph, new)
    assert found[:, 0] == pytest.approx(theirs.predict(scaled_new))
    theirs = KNeighborsClassifier(7, weights=weighting).fit(scaled, ROWS.stars)
    found = evaluate(fit_arrays("knn", x, ROWS.stars - 8, 4, **settings).graph, new)
    # The votes are mixed with the classes' shares, by one factor for all rows.
    shares = np.bincount(ROWS.stars - 8) / len(ROWS)
    ours, votes = found - shares, theirs.predict_proba(scaled_new) - shares
    trust = (ours * votes).sum() / (votes**2).sum()
    assert 0.4 < trust < 1
    np.testing.assert_allclose(ours, trust * votes, atol=1e-5)


def test_knn_counts_every_tied_row_and_keeps_to_its_caps(monkeypatch):
    x, y = (np.arange(600) % 2)[:, None], np.arange(600.0)
    done = fit_arrays("knn", x, y, neighbours=3)
    assert evaluate(done.graph, np.array([[0], [1], [0.5]]))[:, 0] == pytest.approx(
        [299, 300, 299.5]
    )
    assert 50 < fit_arrays("knn", x, y, limits=Limits(60, 1)).microseconds <= 60
    monkeypatch.setattr(knn, "MAX_KEPT_ROWS", 100)
    assert len(operator_of(fit_arrays("knn", x, y), Neighbours).points) == 100


def test_loess_is_statsmodels_lowess_at_the_training_rows():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 300)
    y = np.sin(x) + 0.2 * random.normal(size=300)
    graph = fit_arrays("loess", x[:, None], y, span=0.2, penalty=1e-9).graph
    theirs = sm.nonparametric.lowess(y, x, frac=0.2, it=0, return_sorted=False)
    np.testing.assert_allclose(evaluate(graph, x[:, None])[:, 0], theirs, atol=1e-5)
    between = np.linspace(0.2, 9.8, 200)
    theirs = sm.nonparametric.lowess(y, x, frac=0.2, it=0, xvals=between)
    np.testing.assert_allclose(evaluate(graph, between[:, None])[:, 0], theirs, atol=0.02)


def test_mars_finds_friedmans_function_and_ignores_the_noise():
    random = np.random.default_rng(0)
    x = random.random((3000, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    noisy = y[:1000] + random.normal(size=1000)
    done, additive = (fit_arrays("mars", x[:1000], noisy, degree=degree) for degree in (2, 1))
    errors = [
        np.mean((evaluate(one.graph, x[1000:])[:, 0] - y[1000:]) ** 2) for one in (done, additive)
    ]
    assert errors[0] < 0.3 < 1.5 < errors[1]
    hinges = operator_of(done, Hinges)
    assert np.mean(hinges.columns[hinges.signs != 0] < 5) > 0.8


def test_kept_rows_stand_in_no_function_body(module_db, tables):
    for algorithm in ("knn", "loess", "quantile_forest"):
        model = train(tables[0], "amount", algorithm, ["b"])
        bodies = module_db.column(
            "SELECT prosrc FROM pg_proc WHERE proname = %s", [model._version.names.bare("score")]
        )
        n_checked = 0
        for node in model._scorer.predictor.graph.nodes():
            for name in ("points", "targets", "values"):
                kept = np.ravel(getattr(node.operator, name, [])).tolist()
                texts = [repr(value) for value in kept if len(repr(value)) > 10]
                assert bodies and not any(text in body for text in texts for body in bodies)
                n_checked += len(texts)
        assert n_checked, algorithm
