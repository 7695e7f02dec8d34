"""Spaces without a table: what they propose, what they refuse, and their JSON."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import oml_pg as oml
from oml_pg.algorithms.points import in_order, valid_point
from oml_pg.dataset import Shape
from oml_pg.search.subspaces import split_space
from oml_pg.search.tuning import GradientTuner
from oml_pg.space import (
    Bag,
    Branches,
    Categorical,
    Chain,
    Choice,
    Continuous,
    Discrete,
    Pipeline,
    Stack,
    Step,
    Vote,
    from_json,
    sample,
)

NARROWED = Step(
    "gbm",
    num_leaves=Discrete(4, 16, log=True),
    extra_trees=Categorical([True, False], probabilities=[0.8, 0.2]),
    max_depth=Discrete(2, 5, when={"num_leaves": Discrete(8, 16)}),
    lambda_l1=Continuous(0, 1, when={"max_depth": [2, 3]}),
    learning_rate=0.1,
    forbidden=[{"extra_trees": False, "feature_fraction": Continuous(0, 0.9)}],
)
WIDE = Pipeline(
    Chain("impute", "one_hot", "scale", "min_max", "bin", "select_chi2", "pca", max_length=4),
    Choice("glm", NARROWED, Stack("rf", None), Vote("dt", "nb", weights=[1, Continuous(1, 2)])),
)


def tuned(space, n_trials):
    (subspace,), shape = split_space(space), Shape(1000, (0,) * 5, 2)
    tuner = GradientTuner(
        subspace.space, subspace.portfolio(shape, 0), 0, lambda p, r: subspace.complete(p, r, shape)
    )
    while n_trials and (proposal := tuner.ask()):
        tuner.tell(proposal, -len(proposal.settings))
        n_trials -= 1
        yield subspace.candidate(proposal.settings, None, shape)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("by_tuner", [False, True])
def test_conditions_bans_and_probabilities_hold(by_tuner):
    points = [c.settings for c in tuned(NARROWED, 80)] if by_tuner else sample(NARROWED, 200)
    for point in points:
        assert 4 <= point["num_leaves"] <= 16
        assert point["learning_rate"] == 0.1
        assert ("max_depth" in point) == (point["num_leaves"] >= 8)
        assert ("lambda_l1" in point) == (point.get("max_depth") in (2, 3))
        assert point["extra_trees"] or point["feature_fraction"] > 0.9
    assert any("lambda_l1" in point for point in points)
    assert np.mean([point["extra_trees"] for point in points]) == pytest.approx(0.8, abs=0.12)


def test_ranges_are_even_or_even_in_the_logarithm():
    def drawn(parameter):
        random = np.random.default_rng(0)
        return [parameter.draw(random) for _ in range(3000)]

    assert np.median(drawn(Continuous(1, 100))) == pytest.approx(50, rel=0.1)
    assert np.median(drawn(Continuous(1, 100, log=True))) == pytest.approx(10, rel=0.1)
    assert np.median(drawn(Discrete(10, 1000, log=True))) == pytest.approx(100, rel=0.15)
    assert np.bincount(drawn(Discrete(0, 2))) == pytest.approx(1000, rel=0.1)


def test_the_one_point_that_is_left_is_found():
    space = {"b": Discrete(0, 10**6, when={"a": "y"}), "a": Categorical(["x", "y"])}
    banned = [{"a": ("x",)}, {"b": Discrete(0, 776)}, {"b": Discrete(778, 10**6)}]
    point = valid_point("it", in_order("it", space), banned, {"a": "x"}, np.random.default_rng(0))
    assert point == {"a": "y", "b": 777}


def test_a_choice_of_models_follows_its_probabilities():
    space = Choice("glm", "dt", "rf", probabilities=[0.75, 0.25, 0])
    counts = Counter(point["pipeline"].partition("(")[0] for point in sample(space, 400))
    assert counts == pytest.approx({"glm": 300, "dt": 100}, abs=30)


@pytest.mark.filterwarnings("error")
def test_only_valid_pipelines_are_proposed():
    space = Pipeline(Chain("impute", "one_hot", "min_max", "select_chi2", max_length=4), "glm")
    chains = [[part.step.name for part in c.parts()] for c in tuned(space, 60)]
    chains += [point["pipeline"].split("(")[-2::-1] for point in sample(space, 200)]
    assert {len(chain) for chain in chains} == {3, 4, 5}
    assert any("select_chi2" in chain for chain in chains)
    for chain in chains:
        assert {"impute", "one_hot"} <= set(chain)
        assert len(set(chain)) == len(chain)
        if "min_max" in chain:
            assert chain.index("impute") < chain.index("min_max")
        if "select_chi2" in chain:
            assert {"min_max", "one_hot"} <= set(chain[: chain.index("select_chi2")])


def test_json_holds_all_of_a_space_in_any_order_of_keys(tmp_path):
    space = Choice(WIDE, Bag(["standardize", Branches("pca", None), "glm"], members=Discrete(2, 3)))
    text = json.dumps(space.to_json(), sort_keys=True)
    (path := tmp_path / "space.json").write_text(text, "utf-8-sig")
    for again in (json.loads(text), text, path):
        assert from_json(again).to_json() == space.to_json()
        assert sample(again, 20) == sample(space, 20)
    assert eval(repr(space)).to_json() == space.to_json()
    assert repr(from_json({"rf": {}, "dt": None})) == "Choice('dt', 'rf')"


def cycle():
    return Step(
        "dt",
        max_depth=Discrete(2, 5, when={"min_samples_leaf": 1}),
        min_samples_leaf=Discrete(1, 5, when={"max_depth": 2}),
    )


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (cycle, "cycle: max_depth -> min_samples_leaf -> max_depth"),
        (lambda: Continuous(2, 1), "is empty"),
        (lambda: Discrete(0, 5, log=True), "must start above 0"),
        (lambda: Discrete(1, 2.5), "whole numbers"),
        (lambda: Continuous(0, float("nan")), "finite"),
        (lambda: Categorical([]), "list of choices"),
        (lambda: Categorical([1, 2], [0.5, 0.2]), "add up to 1"),
        (lambda: Step("dt", forbidden={"max_depth": Discrete(0, 99)}), "no valid point"),
        (lambda: Step("dt", forbidden={"depth": 3}), "'depth', which dt does not search"),
        (lambda: Step("impute", forbidden={"strategy": "men"}), "one of"),
        (lambda: Chain("pca", min_length=3, max_length=2), "min_length <= max_length"),
        (lambda: Vote("glm", "rf", weights=[1]), "as many weights"),
        (lambda: Bag("dt", members=10**6), "from 2 to 100"),
        ("gmb", "no step 'gmb'"),
        ({"stak": ["glm"]}, "Did you mean 'stack'"),
        ({"gbm": {"num_leafs": 3}}, "Did you mean 'num_leaves'"),
        ({"gbm": {"num_leaves": 2.5}}, "num_leaves of gbm: It takes a whole number"),
        ({"gbm": {"num_leaves": {"range": [2, 4]}}}, "needs a 'type'"),
        ({"gbm": {"num_leaves": {"type": "discrete", "range": [9, 4]}}}, "num_leaves .* is empty"),
        ({"gbm": {"extra_trees": "yes"}}, "one of"),
        ({"gbm": 3}, "object of settings"),
        ({"chain": ["pca"], "length": 2}, "no option 'length'"),
        ({"choice": []}, "is empty"),
        ([], "does not end in one model"),
        (7, "not 7"),
        ('{"gbm": ', "cannot be read as JSON"),
        (Path("/nowhere/space.json"), "No such file"),
        (["pca", "glm"], "pca cannot take missing values and categories"),
        (["one_hot", "glm"], "glm cannot take missing values.* Put impute before it"),
        (["standardize", "select_chi2", "glm"], "select_chi2 cannot take negative numbers"),
        (["standardize", "pca"], "does not end in one model"),
        ({"branches": ["glm", "rf"]}, "does not end in one model"),
        ({"vote": ["glm", "impute"]}, "'impute' does not end in one model"),
        ({"choice": ["rf", ["impute", "glm"]]}, "glm cannot take categories"),
    ],
)
def test_a_bad_space_is_refused_before_the_table_is_touched(space, message):
    with pytest.raises(oml.Error, match=message):
        oml.train(None, "y", space=space() if callable(space) else space)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithms": "nb", "task": "regression"}, "nb does only classification"),
        ({"space": "nb", "task": "regression"}, "nb does only classification"),
        ({"space": "rf", "exclude": "rf"}, "leaves rf out"),
        ({"space": "rf", "algorithms": ["rf", "gbm"]}, "algorithms names 'gbm'"),
        ({"start_from": 1}, "name"),
        ({"start_from": "last", "name": "m"}, "whole number"),
    ],
)
def test_options_that_contradict_each_other(options, message):
    with pytest.raises(oml.Error, match=message):
        oml.train(None, "y", **options)


@pytest.mark.parametrize("by_tuner", [False, True])
def test_conditions_reach_back_to_earlier_steps(by_tuner):
    few = {"pca.components": Discrete(2, 7)}
    forest = Step(
        "rf",
        max_depth=Discrete(2, 4, when=few),
        min_samples_leaf=Discrete(1, 4),
        forbidden=[{**few, "min_samples_leaf": [1, 2]}, {"pca.components": Discrete(12, 64)}],
    )
    space = Pipeline("standardize", Choice(None, "pca"), forest).to_json()
    points = [c.shown_settings for c in tuned(space, 40)] if by_tuner else sample(space, 100)
    kinds = set()
    for point in (point for point in points if "pipeline" in point):
        components = point.get("pca.components", 0)
        assert components < 12
        assert ("rf.max_depth" in point) == (0 < components <= 7)
        assert point["rf.min_samples_leaf"] > 2 or "rf.max_depth" not in point
        kinds.add((components > 0, "rf.max_depth" in point))
    assert kinds == {(False, False), (True, False), (True, True)}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (["squash", "pca", {"dt": {"forbidden": {"pca.parts": 2}}}], "no step before it searches"),
        (["squash", {"pca": {"forbidden": {"dt.max_depth": 2}}}, "dt"], "on the later step"),
        (["impute", {"nb": {"forbidden": {"impute.strategy": "men"}}}], "one of"),
        ([{"bin": {"bins": 4}}, {"nb": {"forbidden": {"bin.bins": 4}}}], "no valid point"),
    ],
)
def test_a_bad_condition_on_another_step(space, message):
    with pytest.raises(oml.Error, match=message):
        sample(space)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (["impute", Choice("glm", "nb")], "'glm' never fits.*cannot take categories"),
        ([Choice("pca", "squash"), "glm"], "'pca' never fits.*pca cannot take"),
        (["one_hot", Choice(None, "impute"), "glm"], "None never fits"),
        ([Branches("squash", Choice("bin", "unit_range")), "glm"], "'bin' never fits"),
        ([Chain("squash", "select_chi2"), "glm"], "'select_chi2' never fits"),
    ],
)
def test_an_option_that_never_fits_is_named(space, message):
    with pytest.warns(UserWarning, match=message) as caught:
        sample(space)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_options_that_fit_in_some_order_get_no_warning():
    assert sample(WIDE)
    assert sample([Chain("impute", "one_hot", "pca", min_length=0), Choice("glm", "rf")])
