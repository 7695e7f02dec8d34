"""Every public call shows its keywords, and has a docstring with an example that runs."""

import doctest
import inspect
import re
from dataclasses import fields
from functools import cached_property

import griffe
import pandas as pd
import pytest
from manual import ROOT, on_test_database
from series import demand, sales
from sklearn.linear_model import LogisticRegression
from tables import QUICK, customers
from typer.main import get_command

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.files.options import FileOptions
from oml_pg.frame.groupby import GroupBy
from oml_pg.options import TrainOptions
from oml_pg.scoring.evaluation import Comparison, Evaluation
from oml_pg.training.cross_validation import CrossValidation

OPTIONS = {field.name for field in fields(TrainOptions)}
FILE_OPTIONS = {field.name for field in fields(FileOptions)}
# In these, the caller, matplotlib or OML4Py's settings choose the names.
OPEN_KEYWORDS = ("connect", "Step", "assign", "agg", "aggregate", "set_params")
NOT_OFFERED = "Not offered."


def public():
    """By name, each function, class, method and property once."""
    modules = (oml, oml.automl, oml.browse, oml.mlx, oml.space)
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    results = (GroupBy, Comparison, Evaluation, CrossValidation)
    more = (*results, oml.plugin.declare, oml.plugin.from_estimator, oml.space.Choice.to_json)
    found |= {one.__qualname__: one for one in more}
    for name, one in list(found.items()):
        if inspect.isclass(one) and not issubclass(one, Exception) and ".space." not in name:
            members = inspect.getmembers_static(one)
            found |= {f"{name}.{key}": member for key, member in members if key[0] != "_"}
    kinds = (type, type(public), property, cached_property)
    names = {one: name for name, one in reversed(found.items()) if isinstance(one, kinds)}
    return {name: one for one, name in names.items() if one is not oml.Error}


PUBLIC = public()
CALLS = {name: one for name, one in PUBLIC.items() if callable(one)}


def example_of(call):
    """The lines after `>>>`, or else the code that ends the first sentence with a colon."""
    text = inspect.cleandoc(call.__doc__ or "")
    lines = [example.source for example in doctest.DocTestParser().get_examples(text)]
    return "".join(lines or re.findall(r": `([^`]+)`\.$", text.partition("\n")[0]))


def keywords_of(call):
    return inspect.signature(call).parameters


def test_everything_public_has_a_docstring_and_each_call_an_example():
    assert {oml.train, oml.Model.apply, oml.Boolean.mean} <= set(CALLS.values())
    assert [name for name, one in PUBLIC.items() if not one.__doc__] == []
    offered = {name: one for name, one in CALLS.items() if NOT_OFFERED not in one.__doc__}
    assert [name for name, one in offered.items() if not example_of(one)] == []


def test_no_call_hides_its_keywords():
    hiding = {
        name.rpartition(".")[2]
        for name, one in CALLS.items()
        if any(keyword.kind is keyword.VAR_KEYWORD for keyword in keywords_of(one).values())
    }
    assert hiding <= {*OPEN_KEYWORDS, *oml.algo.__all__, *oml.graphics.__all__}


def test_each_option_reaches_every_interface():
    """`tests/sql/test_jobs.py` does the same for SQL."""
    commands = get_command(app).commands
    assert set(keywords_of(oml.train)) == OPTIONS | {"data", "progress", "executor"}
    assert set(keywords_of(oml.submit)) == OPTIONS | {"data"}
    assert OPTIONS - set(keywords_of(oml.retrain)) == {"target"}
    assert OPTIONS - set(keywords_of(oml.schedule)) == {"target"}
    unsaved = {"name", "schema", "deploy", "start_from"}
    assert OPTIONS - set(keywords_of(oml.cross_validate)) == unsaved
    assert OPTIONS - set(re.findall(r"^ +(\w+): ", oml.train.__doc__, re.M)) == {"target"}
    assert OPTIONS - {one.name for one in commands["train"].params} == set()
    assert FILE_OPTIONS - set(keywords_of(oml.create)) == set()
    assert FILE_OPTIONS - set(keywords_of(oml.push)) == set()
    assert FILE_OPTIONS - {one.name for one in commands["load"].params} == set()


def test_a_keyword_shows_its_type_and_default():
    seed = keywords_of(oml.train)["seed"]
    assert (seed.annotation, seed.default, seed.kind) == (int | None, 0, seed.KEYWORD_ONLY)


@pytest.mark.slow
def test_the_manual_shows_the_same_keywords():
    extensions = griffe.load_extensions(str(ROOT / "docs/keywords.py"))
    package = griffe.load("oml_pg", search_paths=[ROOT], extensions=extensions)
    for name in ("train", "submit", "retrain", "schedule", "cross_validate", "create", "push"):
        shown = package[name].parameters
        assert [one.name for one in shown] == list(keywords_of(getattr(oml, name)))
    seed = package["train"].parameters["seed"]
    assert (str(seed.annotation), seed.default) == ("int | None", "0")


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: oml.train(frame, "y", time_budgte=5),
        lambda frame: oml.submit(frame, "y", time_budgte=5),
        lambda frame: oml.cross_validate(frame, "y", time_budgte=5),
        lambda frame: oml.retrain("m", time_budgte=5),
        lambda frame: oml.schedule("m", "0 3 * * 1", time_budgte=5),
        lambda frame: oml.create("rows.csv", "rows", delimitre=";"),
        lambda frame: oml.push("rows.csv", delimitre=";"),
        lambda frame: oml.plugin.declare("mine", print, forbiden=()),
    ],
)
def test_a_misspelt_option_is_named(call, module_db):
    with pytest.raises(oml.Error, match=r"Did you mean '(time_budget|delimiter|forbidden)'"):
        call(oml.sync(query="SELECT 1 AS x, 2 AS y"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_examples_run(module_db, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    rows = customers(600)[["id", "age", "income", "plan", "active", "joined", "churned"]]
    table = oml.create(rows, "customers")
    oml.create(rows.assign(photo=b"png", tenure=pd.Timedelta(days=3)), "people")
    oml.create(rows.head(), "old")
    rows[["id", "age"]].assign(day="31/01/2024").to_csv("orders.csv", index=False)
    for name in ("churn", "churn", "old_churn"):
        oml.train(table, "churned", name=name, case_id="id", deploy=True, **QUICK)
    oml.train(table, "age", name="ages", algorithms="bayesian_linear", max_trials=1)
    oml.load("churn").apply(table, "history", append=True)
    oml.create(rows[["id", "churned"]], "outcomes")
    oml.create(sales(), "sales")
    demand()
    oml.export_model("churn", "m.oml")
    oml.glm().fit(table, "churned", model_name="fitted")
    oml.km(3).fit(table, model_name="clusters")
    oml.glm("regression").fit(table, "age", model_name="linear")
    estimator = LogisticRegression().fit(rows[["age"]], rows["churned"])

    for name, call in sorted(CALLS.items()):
        # Some examples change the connection, which ends the objects that came from it.
        oml.connect(module_db.dsn())
        names = {
            **vars(oml.space),
            "oml": oml,
            "customers": oml.sync(table="customers"),
            "frame": oml.sync(table="people"),
            "model": oml.load("churn", 1),
            "regressor": oml.load("ages"),
            "fitted": oml.glm(model_name="fitted"),
            "clusters": oml.km(model_name="clusters"),
            "linear": oml.glm(model_name="linear"),
            "sales": oml.sync(table="sales"),
            "forecaster": oml.load("demand"),
            "job": oml.Job(1),
            "estimator": estimator,
            "LogisticRegression": LogisticRegression,
            "fit_lda": print,
        }
        code = on_test_database(example_of(call), module_db).replace("analyst", "bob")
        with pytest.MonkeyPatch.context() as patch:
            # An example's value is shown, so that a lazy frame's query runs too.
            patch.setattr("sys.displayhook", repr)
            patch.setattr("oml_pg.algorithms.registry._registered", {})
            if code:
                exec(compile(f"{code}\n", name, "single"), names)
