"""An exported model whose description was edited is refused, or else serves without a fault."""

import json
import math
import re
import subprocess
import sys
from copy import deepcopy

import pandas as pd
import pytest
from exported_files import altered
from recordings import RELEASED, restore
from sklearn.ensemble import HistGradientBoostingRegressor
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.session import current_session
from oml_pg.errors import FormatError
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.export import import_version, unpack
from oml_pg.versions.import_checks import check_contents

GONE = object()
VALUES = (GONE, None, "x", "\0", [], {}, True, -1, 0, 7, 0.5, 1e140, 10**30, math.nan)
# Options that only a retraining can judge, by its source and its installed algorithms.
JUDGED_LATER = (
    "algorithms",
    "exclude",
    "space",
    "features",
    "keep",
    "roles",
    "positive",
    "order",
    "related",
    "time_gap",
)
DETAILS_OF_CLASSES = {
    "km": ("n_clusters", "cluster_centers", "leaf_cluster_counts"),
    "glm": ("deviance", "aic", "rank", "converged"),
}


def recorded(name):
    return RELEASED / "0.1.0" / f"{name}.oml"


def places(value, path=()):
    """Every key, and the first element of every list."""
    if isinstance(value, dict | list):
        is_record = isinstance(value, list) and len({type(one) for one in value}) > 1
        keys = list(value) if isinstance(value, dict) else range(len(value) if is_record else 1)
        for key in keys if value else ():
            yield (*path, key)
            yield from places(value[key], (*path, key))


def changed(document, edits):
    document = deepcopy(document)
    # From the end, so that a deletion moves no other place.
    for path, new in reversed(edits):
        parent = document
        for key in path[:-1]:
            parent = parent[key]
        if new is GONE:
            del parent[path[-1]]
        else:
            parent[path[-1]] = deepcopy(new)
    return document


def write(source, edits, file):
    def edit(document):
        new = changed(document, edits)
        document.clear()
        document.update(new)

    return altered(source, file, edit)


def assert_refused(name, edits, reason, folder):
    """With no session, so before anything reaches a database."""
    with pytest.raises(FormatError, match=f"is damaged: {reason}"):
        import_version(None, write(recorded(name), edits, folder / "file"), None, None, None)


def path_of(place):
    return tuple(int(key) if key.isdigit() else key for key in place.split("."))


@pytest.mark.parametrize(
    ("name", "place", "new", "part"),
    [
        ("bayes", "score", 7, "score"),
        ("bayes", "score", 0.99, "score"),
        ("bayes", "metrics.accuracy", 7, "metrics.accuracy"),
        ("bayes", "metrics.r2", 0.5, "metrics.r2"),
        ("counts", "metrics.neg_mean_squared_error", 3, "metrics.neg_mean_squared_error"),
        ("bayes", "score_source", "given_rows", "score_source"),
        ("bayes", "version", "1", "version"),
        ("bayes", "details.score_interval", [0.9, 0.1], "details.score_interval"),
        ("bayes", "details.baseline_score", 7, "details.baseline_score"),
        ("bayes", "details.seen", {"x": 1}, "details.seen.x"),
        ("bayes", "details.seen", {"latest": 1}, "details.seen"),
        ("bayes", "details.seen.hashes", "x", "details.seen.hashes"),
        ("bayes", "details.cases", {"seed": 0, "below": 1, "hashes": [0] * 5001}, "details.cases"),
        ("bayes", "details.holdout.lift", GONE, "details.holdout"),
        ("bayes", "details.holdout.roc.true_positive_rate.0", GONE, "details.holdout.roc"),
        ("bayes", "details.holdout.confusion.rows", [[0, 0], [0, 0]], "details.holdout.confusion"),
        ("counts", "details.holdout.pairs.actual.0", "1", "details.holdout.pairs.actual.0"),
        ("counts", "details.holdout", [], "details.holdout"),
        ("bayes", "details.rows.fitted", GONE, "details.rows.fitted"),
        ("bayes", "details.share_scanned", 0, "details.share_scanned"),
        ("bayes", "details.bins.0.edges.0", 1000, "details.bins.0"),
        ("bayes", "details.bins.0.null_rate", 0.5, "details.bins.0"),
        ("bayes", "details.bins.2.levels.pro", 7, "details.bins.2"),
        ("bayes", "details.split.time", "plan", "details.split.time"),
        ("bayes", "details.split.group", "churned", "details.split"),
        ("bayes", "details.split.common", ["x"], "details.split.common"),
        ("bayes", "details.winners.0.point", GONE, "details.winners.0.point"),
        ("bayes", "details.winners.0.point.bins", math.nan, "details.winners.0.point.bins"),
        ("bayes", "details.winners", [], "details.winners"),
        ("bayes", "details.profile.age.min", 1000, "details.profile.age"),
        ("bayes", "details.importance.0.1", 7, "details.importance"),
        ("bayes", "details.pipeline", "\0", "details.pipeline"),
        ("machines", "details.kernel_probabilities.linear", 1, "details.kernel_probabilities"),
        ("counts", "details.coefficients.data.0.2", "x", "details.coefficients"),
        ("clusters", "details.cluster_sizes", [100], "details.cluster_sizes"),
        ("clusters", "details.model_class.tables", [], "details.model_class.tables.clusters"),
        ("powers", "details.model_class.class", "nn", "details.model_class.class"),
        ("bayes", "options.seed", -1, "options: seed"),
        ("bayes", "options.start_from", 1, "options.start_from"),
        ("bayes", "options.weight", "age", "options.weight"),
    ],
)
def test_a_refusal_names_the_part(tmp_path, name, place, new, part):
    assert_refused(name, [(path_of(place), new)], f"{re.escape(part)}[ .:]", tmp_path)


def test_a_score_is_refused_although_its_metric_agrees(tmp_path):
    edits = [(("score",), 7), (("metrics", "roc_auc"), 7)]
    assert_refused("bayes", edits, "metrics.roc_auc: roc_auc lies from 0 to 1", tmp_path)


def test_a_model_of_an_absent_plug_in_and_one_with_an_empty_column_are_imported(db, tmp_path):
    edits = [(("options", "algorithms"), ["mine"]), (("options", "space"), "mine")]
    assert oml.import_model(write(recorded("bayes"), edits, tmp_path / "file")).deployed
    rows = pd.DataFrame({"a": range(50), "b": 1.0}, dtype=float)
    fitted = HistGradientBoostingRegressor(max_iter=2).fit(rows.assign(b=-rows["a"]), rows["a"])
    oml.register(fitted, oml.create(rows.assign(b=math.nan), "t"), "m")
    oml.export_model("m", tmp_path / "m")
    assert oml.import_model(tmp_path / "m", "copy").features == ["a", "b"]


def test_every_version_of_a_released_catalog_can_be_moved(db, tmp_path):
    stored = restore(db, "0.1.0")["stored"]
    install.upgrade(current_session())
    assert stored
    for number, one in enumerate(stored):
        model = oml.export_model(one["name"], tmp_path / str(number), version=one["version"])
        assert oml.import_model(tmp_path / str(number), "moved").pipeline == model.pipeline


def test_training_does_not_import_pydantic():
    code = "import sys, oml_pg as oml; oml.train, oml.load; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def admitted_edits(source):
    """Every single edit that passes, packed into few files that pass too."""
    document, blobs = unpack(source)
    model = Predictor.from_blob(blobs["final"])

    def passes(edits):
        try:
            check_contents(changed(document, edits), model, model)
        except ValueError:
            return False
        return True

    def fits(path, other):
        """No edit may hide another: by its place, or by having the stored options refused."""
        return path[: len(other)] != other and not {path, other} <= refusable

    edits = [(path, new) for path in places(document) for new in VALUES if passes([(path, new)])]
    refusable = {
        path for path, _ in edits if path[:2] in [("options", name) for name in JUDGED_LATER]
    }
    packs = []
    for edit in edits:
        roomy = (pack for pack in packs if all(fits(edit[0], other) for other, _ in pack))
        if (pack := next((pack for pack in roomy if passes([*pack, edit])), None)) is None:
            packs.append(pack := [])
        pack.append(edit)
    return packs


def retrain_as_stored(db, model, frame):
    """With the options that `oml.retrain` would queue. Some may be refused, with the reason."""
    options = db.value(
        "SELECT (oml.retraining_terms(m, oml.optional_source('customers'), '{}')).options"
        " FROM oml.models m WHERE name = %s",
        [model.name],
    )
    options |= {"time_budget": None}  # So that a busy machine does not fail the test.
    plain = {name: value for name, value in options.items() if name not in JUDGED_LATER}
    try:
        db("SELECT oml.check_options(%s, %s)", [json.dumps(plain), frame.columns])
        return oml.train(frame, **options | {"name": model.name, "max_trials": 2, "parallel": 1})
    except (oml.errors.OptionError, oml.errors.NotFoundError, oml.errors.DataError) as error:
        assert not isinstance(error, oml.errors.DataError) or error.option == "related"
        return oml.train(frame, **plain | QUICK | {"name": model.name, "parallel": 1})


def make(kind, db):
    """A version of the model `m`, and the rows to go on with."""
    target = "spend" if kind in ("regression", "glm", "trend") else "churned"
    everyone = create_customers(target, n_rows=900)[["id", "age", "plan", "joined", target]]
    few, given = everyone[everyone["id"] <= 300], {"name": "m", "case_id": "id", "parallel": 1}
    if kind == "trend":  # Training finds its time axis.
        db("UPDATE customers SET spend = age + sqrt(extract(epoch FROM joined - '2020-01-01'))")
        assert oml.train(everyone, target, **QUICK, **given).validated_by == ["joined"]
    elif kind == "holdout":
        oml.train(everyone, target, algorithms="gbm", max_trials=1, **given)
    elif kind == "small":
        oml.train(few, target, **QUICK, **given)
    elif kind == "regression":
        oml.train(few, target, algorithms="glm", time_column="joined", **given)
    elif kind == "glm":
        oml.glm("regression").fit(few, target, model_name="m", case_id="id", parallel=1)
    else:
        oml.km(2).fit(few, model_name="m", case_id="id")
    return everyone


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore:.*held back")
@pytest.mark.parametrize("kind", ["holdout", "trend", "small", "regression", "glm", "km"])
def test_whatever_is_admitted_can_be_shown(db, tmp_path, kind):
    frame, source, file = make(kind, db), tmp_path / "source", tmp_path / "file"
    oml.export_model("m", source)
    packs = admitted_edits(source)
    assert any((("details", "pipeline"), "x") in pack for pack in packs)
    n_with_class = 0
    for number, edits in enumerate(packs):
        print(number, edits)  # Shown if this file fails.
        try:
            model = oml.import_model(write(source, edits, file), f"m{number}")
        except FormatError:
            # SQL is checked on rows from the profiles' ranges, and may round otherwise at 1e30.
            others = [edit for edit in edits if edit[0][-1] not in ("min", "max")]
            model = oml.import_model(write(source, others, file), f"m{number}")
        assert model.deployed and model.name in repr(model) and model.name in model.report()
        assert model.drift(frame)["psi"].between(0, 20).all()
        oml.export_model(model.name, file, replace=True)
        assert oml.import_model(file, model.name).version == 2
        details = unpack(file)[0]["details"]
        if "coefficients" in details:
            assert model.coefficients["p value"].dtype == float
        if details.get("model_class", {}).get("class") == kind:
            fitted, n_with_class = getattr(oml, kind)(model_name=model.name), n_with_class + 1
            assert model.name in repr(fitted)
            assert all(getattr(fitted, name) is not None for name in DETAILS_OF_CLASSES[kind])
        if kind == "km":
            oml.train(frame, "churned", name=model.name, parallel=1, **QUICK)
        else:
            retrain_as_stored(db, model, frame)
        assert "version 1" in oml.deployments(model.name).query("version == 3")["reason"].item()
    assert bool(n_with_class) == (kind in DETAILS_OF_CLASSES)
