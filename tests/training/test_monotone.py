"""Monotone constraints hold for the deployed function, and outlast retraining."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import psycopg
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import oml_pg as oml
from oml_pg.algorithms.solvers.signed_linear import fit_signed
from oml_pg.dataset import Batch
from oml_pg.model.graph import Node
from oml_pg.model.monotonicity import is_monotone
from oml_pg.model.operators import Affine, Features, Link
from oml_pg.model.trees import Trees
from oml_pg.space import Step
from oml_pg.versions.export import pack, unpack

SIGNS = {"income": -1, "debt": 1, "grade_code": 1, "price": 1, "opened": -1, "is_new": 1}
FAR = ["'Infinity'", "1e300", "1e38", "1e30", "1e12", "1e6"]
NUMBERS = [*(f"-{n}".replace("-'", "'-") for n in FAR), *np.arange(-9, 9, 0.25), *FAR[::-1]]
DAYS = pd.date_range("2019-12-01", "2021-03-01", freq="9D").strftime("'%Y-%m-%d'")
RISING = {
    "income": [f"({value})::float8" for value in NUMBERS],
    "debt": [f"({value})::numeric" for value in ["-1e400", *NUMBERS[1:-1], "1e400"]],
    "grade_code": [-(2**31), *range(-2, 15), 2**31 - 1],
    "price": [f"'${amount:,}'" for amount in (0, *range(100, 2500, 100), 10**12)],
    "opened": [f"{day}::date" for day in ["'-infinity'", "'0001-01-01'", *DAYS, "'infinity'"]],
    "is_new": ["false", "true"],
}
SMALL = {"parallel": 1, "time_column": False, "group_column": False}


def loans(n_rows, seed):
    """Each constrained column has a trend its own way, and waves that go against it."""
    random = np.random.default_rng(seed)
    income, other = random.normal(0, 2, (2, n_rows))
    debt = 0.6 * income + random.normal(0, 1.5, n_rows)
    grade, price = random.integers(0, 12, n_rows), 100 * random.integers(1, 20, n_rows)
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 400, n_rows), "D")
    is_new = random.random(n_rows) < 0.4
    risk = 0.6 * (debt - income) + 2 * np.sin(2 * income) + np.cos(2 * debt) * other + other
    risk += grade / 6 + grade % 2 + price / 900 + np.sin(price) + (opened.day_of_week > 4) - is_new
    risk = np.asarray(risk) + random.normal(0, 0.5, n_rows)
    return pd.DataFrame(
        {
            "id": range(n_rows),
            "income": np.where(random.random(n_rows) < 0.1, np.nan, income),
            "debt": debt,
            "other": other,
            "grade_code": grade,
            "price": [f"${amount:,}" for amount in price],
            "opened": opened.date,
            "is_new": is_new,
            "region": random.choice(["north", "south", None], n_rows),
            "late": np.where(risk > 3, "yes", "no"),
            "loss": np.exp(risk / 4).round(2) * (risk > 0),
        }
    )


def create_loans(db, target, seed=0, n_rows=700):
    oml.create(loans(n_rows, seed).drop(columns={"late": "loss", "loss": "late"}[target]), "loans")
    db("ALTER TABLE loans ALTER debt TYPE numeric, ADD PRIMARY KEY (id)")
    return oml.sync(table="loans")


def steps(db, column, has_classes=True):
    """How the deployed function changes from each value to the next higher, for 12 rows."""
    call = "m_probability(changed, 'yes')" if has_classes else "m_predict(changed)"
    others = ", ".join(name for name in [*SIGNS, "other", "region"] if name != column)
    found = db.column(
        f"SELECT array_agg({call} ORDER BY place) FROM (SELECT id, place, {column}, {others}"
        f" FROM (SELECT id, {others} FROM loans WHERE id < 12) AS some_rows,"
        f" unnest(ARRAY[{', '.join(map(str, RISING[column]))}])"
        f" WITH ORDINALITY AS v ({column}, place)) AS changed GROUP BY id"
    )
    return np.diff(found)


@pytest.mark.parametrize(
    ("seed", "target", "options"),
    [
        (0, "late", {"max_trials": 3}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (1, "late", {"max_trials": 11, "metric": "neg_log_loss"}),
                (2, "loss", {"max_trials": 11}),
                (3, "loss", {"max_trials": 3, "metric": "neg_mean_absolute_error"}),
                (4, "loss", {"max_trials": 3, "metric": "neg_mean_squared_log_error"}),
                (5, "loss", {"max_trials": 1, "space": "glm_ridge"}),
            ]
        ),
    ],
)
def test_the_deployed_function_is_monotone(db, seed, target, options):
    frame = create_loans(db, target, seed)
    model = oml.train(frame, target, name="m", monotone=SIGNS, seed=seed, **SMALL, **options)
    assert model.monotone == SIGNS
    assert model.beats_baseline
    assert set(model.leaderboard["status"]) == {"succeeded"}
    assert set(model.leaderboard["algorithm"]) <= {"gbm", "hybrid_gbm", "glm_ridge"}
    for column, sign in SIGNS.items():
        changes = sign * steps(db, column, target == "late")
        assert changes.min() >= -1e-12, column
        assert changes.max() > 0.001 or column in ("opened", "is_new"), column


@pytest.mark.slow
def test_the_gate_and_retraining_keep_the_constraints(db, tmp_path):
    frame = create_loans(db, "late", n_rows=4000)
    options = {"name": "m", "algorithms": "gbm", "max_trials": 1, "progress": False, **SMALL}
    oml.train(frame, "late", **options)
    assert (-steps(db, "income")).min() < -0.01

    against = oml.train(
        frame[["id", "income", "debt", "late"]],
        "late",
        monotone={"income": 1, "debt": -1},
        **options,
    )
    assert (
        "SQL still calls version 1, which is not monotone in 'income', 'debt'" in against.held_back
    )
    constrained = oml.train(frame, "late", monotone=SIGNS, **options | {"algorithms": "glm_ridge"})
    assert constrained.deployed
    assert "which outweighs the scores" in oml.deployments("m")["reason"][0]
    free = oml.train(frame, "late", **options)
    assert "lacks the monotone constraint of version 3 on" in free.held_back
    assert (-steps(db, "income")).min() >= -1e-12

    oml.export_model("m", file := tmp_path / "m.oml")
    assert oml.import_model(file, "copy").monotone == SIGNS
    document, blobs = unpack(file)
    document["details"]["monotone"]["income"] = document["options"]["monotone"]["income"] = 1
    file.write_bytes(pack({"format": 1, **document}, blobs))
    with pytest.raises(oml.Error, match="does not keep these constraints"):
        oml.import_model(file, "altered")

    db("ALTER TABLE loans DROP is_new; UPDATE oml.jobs SET options = options - 'monotone'")
    job = oml.retrain("m")
    assert job.record.options["monotone"] == {k: v for k, v in SIGNS.items() if k != "is_new"}


@pytest.mark.slow
def test_a_calibrated_model_is_monotone(db):
    """So strong a penalty leaves the probabilities too timid."""
    space = Step("glm_ridge", penalty=1000.0)
    oml.train(create_loans(db, "late"), "late", name="m", monotone=SIGNS, space=space, **SMALL)
    assert db.value("SELECT details -> 'calibrated' FROM oml.model_versions") is True
    for column, sign in SIGNS.items():
        assert (sign * steps(db, column)).min() >= -1e-12, column


def test_what_cannot_be_constrained_is_refused(db):
    create_loans(db, "late")
    frame = oml.sync(query="SELECT *, 1 AS same, ARRAY[debt] AS debts FROM loans")
    for target, options, message in [
        ("late", {"monotone": {"incom": 1}}, "Did you mean 'income'"),
        ("late", {"monotone": {"income": 2}}, r"1 \(rising\) or -1"),
        ("late", {"monotone": ["income=up"]}, r"1 \(rising\) or -1"),
        ("late", {"monotone": {"late": 1}}, "cannot also stand in monotone"),
        ("late", {"monotone": {"region": 1}}, "'region' is a category"),
        ("late", {"monotone": {"debts": 1}}, "'debts' is text or a collection"),
        ("late", {"monotone": {"same": 1}}, r"left out of the model \(constant\)"),
        ("late", {"monotone": SIGNS, "features": "other"}, "'income', which is left out"),
        ("late", {"monotone": SIGNS, "algorithms": ["gbm", "rf"]}, "'rf' cannot keep"),
        ("late", {"monotone": SIGNS, "space": ["one_hot", "gbm"]}, "with no pipeline"),
        ("late", {"monotone": SIGNS, "exclude": ["gbm", "glm_ridge"]}, "leaves no algorithm"),
        ("grade_code", {"monotone": {"debt": 1}, "task": "classification"}, "has 12 classes"),
    ]:
        with pytest.raises(oml.Error, match=message):
            oml.train(frame, target, **SMALL, **options)
    for options, message in [
        ({"monotone": {"incom": 1}}, "no column 'incom'"),
        ({"monotone": SIGNS, "algorithms": "rf"}, "'rf' cannot keep"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            db("SELECT oml.submit('m', 'loans', 'late', options => %s)", [json.dumps(options)])


def test_the_proof_finds_a_step_the_wrong_way():
    features, ints = Node(Features(2)), lambda *values: np.array(values, np.int32)
    # The first feature splits at the root, and the second on its left.
    splits = ints(0), ints(0, 1), np.zeros(2), np.zeros(2, bool), ints([1, 4], [2, 3])
    tree = Trees(*splits, np.array([[2.0], [1.0], [3.0]]))
    assert is_monotone(features.then(tree, Link("sigmoid")), (1, -1))
    assert not is_monotone(features.then(tree), (1, 1))
    assert not is_monotone(features.then(tree, Link("square")), (1, 0))
    assert not is_monotone(features.then(tree, Link("gelu")), (1, 0))
    assert not is_monotone(features.then(tree, Affine(-np.eye(1), np.zeros(1))), (1, 0))
    overlapping = replace(tree, values=np.array([[4.0], [1.0], [3.0]]))
    assert not is_monotone(features.then(overlapping), (1, 0))


@pytest.mark.parametrize("is_logistic", [False, True])
def test_a_weight_that_meets_its_bound_is_as_a_column_left_out(is_logistic):
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(300, 3)), random.uniform(0.5, 2, 300)
    y = x @ [1, -1, 1] + random.normal(size=300)
    y = (y > 0).astype(float) if is_logistic else y
    found, _ = fit_signed(Batch(x, y, weight), np.array([1, 0, -1]), 3.0, is_logistic, 200)
    peer = LogisticRegression(C=1 / 3, tol=1e-8) if is_logistic else Ridge(alpha=3)
    peer.fit(x[:, :2], y, sample_weight=weight)
    assert found.weights[:, 0] == pytest.approx([*peer.coef_.ravel(), 0], abs=1e-3)
