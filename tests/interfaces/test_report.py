"""A model's report: what it says, that users' text stays text, and that its SQL runs."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from manual import examples
from sklearn.linear_model import LogisticRegression
from tables import QUICK, create_customers, customers
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.cli.commands import app
from oml_pg.db import install
from oml_pg.db.quoting import identifier
from oml_pg.db.session import current_session
from oml_pg.errors import NotFoundError, OptionError
from oml_pg.metrics.table import METRICS
from oml_pg.report.formatting import Measure, algorithm
from oml_pg.report.page import render
from oml_pg.report.subject import Subject

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

FAST = {**QUICK, "parallel": 1}
HOSTILE = "<img src=x>\"'\\ $x^$ %s 客😀"
CHARTS = ["Lift", "ROC curve", "Precision and recall", "Calibration"]
CHARTS += ["Precision and recall by threshold", "Cost by threshold"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self.pieces = html, [], []
        self.feed(html.replace("\r", "\n"))  # As a browser does.
        self.text = " ".join("".join(self.pieces).split())
        drawn = [found["aria-label"] for tag, found in self.elements if tag == "svg"]
        self.charts = [name for name in drawn if name != "Partial dependence"]
        self.n_effects = len(drawn) - len(self.charts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.pieces.append(" " * (tag in ("td", "th", "dd", "text")))

    def handle_data(self, data):
        self.pieces.append(data)

    @property
    def sql(self):
        return "".join(Page(re.search("<pre>(.*)</pre>", self.html, re.DOTALL)[1]).pieces)


def read(model):
    """Every page that a test reads must also be self-contained, with no number missing."""
    page = Page(render(model))
    assert not {"script", "img", "iframe"} & {tag for tag, _ in page.elements}
    assert not re.search(r"https?:|url\(|@import|\b(nan|inf)\b", page.html)
    ids = [f"#{found['id']}" for _, found in page.elements if "id" in found]
    links = {v for _, found in page.elements for k, v in found.items() if k.endswith("href")}
    assert len(set(ids)) == len(ids) and links <= {*ids, "data:,"}
    return page


def changed(model, **changes):
    names = [*Subject.__annotations__, *(name for name in vars(Subject) if name[0] != "_")]
    return SimpleNamespace(**{name: getattr(model, name) for name in names} | changes)


@pytest.fixture(scope="module")
def trained(module_db):
    rows = customers().drop(columns=["tier", "spend"])
    frame = oml.create(rows.assign(closed=rows["churned"].map({"yes": "left"})), "customers")
    options = {"algorithms": ["glm_ridge", "dt"], "max_trials": 4, "parallel": 1}
    oml.train(frame, "churned", name="churn", case_id="id", **options)
    oml.train(create_customers("spend", "spending"), "spend", name="spend", **FAST)


@pytest.fixture
def churn(trained):
    """Loaded anew, because a command replaces the connection."""
    return oml.load("churn")


@pytest.fixture
def spend(trained):
    return oml.load("spend")


@pytest.mark.slow
def test_a_report_on_two_classes(churn, module_db):
    page, (low, high) = read(churn), churn.score_interval
    assert page.charts == ["The score against the baseline", *CHARTS, "Best score over time"]
    (no, false_alarms), (missed, yes) = np.int64(churn.chart_data["confusion"]["rows"])
    for said in (
        "The model is better than the baseline.",
        f"scored on {churn.rows['scored']} rows that it had not seen",
        f"ROC AUC {churn.metrics['roc_auc']:.3f} 95% interval {low:.3f} to {high:.3f}",
        "Baseline 0.500",
        "Trained on public.customers. Version 1",
        f"the model is right on {churn.metrics['accuracy']:.1%} of these rows",
        f"answer, “no”, would be right on {(no + false_alarms) / churn.rows['scored']:.1%}.",
        f"Actual no yes no {no} {false_alarms} yes {missed} {yes}",
        f"Feature importance {churn.importance['variable'][0]}",
        "closed a leak: whether it is NULL gives the target away",
        "id the case id",
        "The search tried 4 candidates",
        f"about {churn.predict_ms:.2g} ms a row",
    ):
        assert said in page.text
    assert "secret-city" not in page.html
    assert page.sql == churn.scoring_sql
    scored = module_db(page.sql)
    assert len(scored) == 100
    assert all((label == "yes") == (chance > churn.threshold) for label, chance, *_ in scored)


def test_the_leading_effects_and_the_constraints_are_shown(churn):
    page, plans = read(changed(churn, monotone={"age": 1, "income": -1})), churn.effects("plan")
    assert page.n_effects == 4  # Two numbers and two dates. The cities are too many to name.
    for level, output in plans.itertuples(index=False):
        assert f"{level} {output:.1%}" in page.text
    assert "A higher age never lowers the probability of “yes”" in page.text
    assert "A higher income never raises" in page.text
    assert "Monotone" not in read(churn).text


def test_the_history_follows_the_trials(churn):
    history = churn.score_history
    assert sorted(history["score"]) == sorted(churn.leaderboard["score"])
    assert history["best_score"].tolist() == history["score"].cummax().tolist()
    assert history["elapsed"].is_monotonic_increasing and history["elapsed"][0] > 0


def test_a_regression_shows_its_error_as_a_positive_number(spend, module_db):
    page, (low, high) = read(spend), spend.score_interval
    assert page.charts[1:] == ["Predicted against actual", "Residuals"]
    assert f"{-spend.metrics[spend.metric]:.4g} 95% interval {-high:.4g} to {-low:.4g}" in page.text
    assert "Lower is better" in page.text
    assert np.mean(module_db.column(page.sql)) == pytest.approx(1000, abs=100)


def test_a_tiny_table_of_several_classes(module_db):
    frame = create_customers("tier", "tiny", n_rows=40)
    with pytest.warns(UserWarning, match="no better than the baseline"):
        model = oml.train(frame, "tier", task="classification", **FAST)
    page = read(model)
    assert "(4 classes)" in page.text and "40 rows by cross-validation" in page.text
    assert page.charts[1:] == ["Calibration"]
    assert min(chance for _, chance, *_ in module_db(page.sql)) >= 1 / 4


@pytest.mark.parametrize(
    ("score", "interval", "verdict"),
    [
        (0.6, (0.51, 0.7), "is better than"),
        (0.6, (0.5, 0.7), "is not clearly better"),
        (0.6, (math.nan, math.nan), "is not clearly better"),
        (0.5, (0.5, 0.5), "is no better"),
        (0.4, (0.3, 0.6), "is no better"),
        (math.nan, (math.nan, math.nan), "cannot show how good"),
    ],
)
def test_the_verdict_claims_no_more_than_the_interval_allows(churn, score, interval, verdict):
    model = changed(churn, metrics={"roc_auc": score}, score_interval=interval, chart_data={})
    assert verdict in read(model).text


def test_a_doubt_stands_before_the_score(churn):
    finding = {"column": "age", "message": "it decides the target", "left_out": False}
    text = read(changed(churn, findings=[finding], chart_data={})).text
    assert text.index("age: it decides the target.") < text.index("95% interval")


def test_every_metric_is_explained():
    assert [name for name in METRICS if not Measure.of(name).meaning] == []
    assert [Measure.of("f1").text(score) for score in (0.9999, 1)] == ["0.999", "1.000"]


def test_the_lift_sentence_counts_the_top_tenth(churn):
    # The first 5% of the rows hold 20% of the positive ones, and the first 15% hold 42%.
    data = churn.chart_data | {"lift": {"share": [0.05, 0.15, 1], "lift": [4, 2.8, 1]}}
    assert "hold 31% of all “yes” rows: 3.1 times" in read(changed(churn, chart_data=data)).text


def test_a_class_that_is_never_predicted_is_pointed_out(churn):
    data = {"confusion": {"classes": ["no", "yes"], "rows": [[999, 0], [1, 0]]}}
    text = read(changed(churn, chart_data=data)).text
    assert "over 99% of all" in text and "which none of these rows reached" in text


def test_users_text_stays_text_and_the_sql_runs(module_db, tmp_path, monkeypatch):
    rows, name, table = customers(600), f"../{HOSTILE}\n", f"{HOSTILE}\r\x07"
    positive, target = f"</pre>{HOSTILE}\r\n\u202e" + "long" * 100, f"y{HOSTILE}"
    rows = rows.assign(y=np.where(rows["churned"] == "yes", positive, "{{ 7 * 7 }}"), same=1)
    names = {"age": HOSTILE, "income": "t", "active": "given", "y": target, "same": "<script>"}
    module_db('CREATE SCHEMA "Odd <b>"')
    frame = oml.create(rows[list(names)].rename(columns=names), table)
    model = oml.train(frame, target, name=name, schema="Odd <b>", positive=positive, **FAST)
    page = read(model)
    for said in (f"Predicts {target}", f"importance {HOSTILE}", "{{ 7 * 7 }}", "<script> "):
        assert said in page.text
    assert (
        not re.search("[\r\x07\u202e]", page.html) and "long" * 20 not in page.text.split("SQL")[0]
    )
    scored = module_db(page.sql)
    assert {(label == positive, chance > 0.5) for label, chance, *_ in scored} == {
        (True, True),
        (False, False),
    }
    module_db(f"DROP TABLE {identifier(table)}")
    ((_, chance),) = module_db(read(model).sql)
    assert 0 < chance < 1

    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, ["report", name, "--dsn", module_db.dsn()]).exit_code == 0
    assert [file.name for file in tmp_path.iterdir()] == ["_img_src_x_x_s_客_.html"]


def test_an_old_version_reports_and_scores_as_itself(module_db):
    frame = create_customers("spend", "again", n_rows=600)
    oml.train(frame, "spend", name="again", **FAST)
    before = module_db.column(oml.load("again").scoring_sql)
    oml.train(frame[["age", "spend"]], "spend", name="again", deploy=True, **FAST)
    page = read(oml.load("again", 1))
    assert "not deployed" in page.text and module_db.column(page.sql) == before
    module_db("REVOKE SELECT ON again FROM CURRENT_USER")
    assert len(module_db(oml.load("again", 1).scoring_sql)) == 1
    newest = oml.load("again")
    assert len(module_db(read(newest).sql)) == 1
    oml.drop(model="again")
    with pytest.raises(NotFoundError, match="dropped"):
        newest.report()


@pytest.mark.slow
def test_models_that_no_search_made(churn, module_db, tmp_path):
    frame, rows = oml.sync(table="customers"), customers()
    fitted = LogisticRegression().fit(rows[["age"]], rows["churned"])
    oml.export_model("churn", tmp_path / "churn.oml")
    oml.km(n_clusters=2).fit(frame[["age", "income"]], model_name="groups")
    oml.dt().fit(frame[["age", "plan"]], frame["churned"], model_name="tree")
    for model, said, n_charts in [
        (oml.register(fitted, frame, "unscored"), "has not been scored", 0),
        (oml.register(fitted, frame, "given", target="churned"), "score may be too good", 0),
        (oml.import_model(tmp_path / "churn.oml", "copy"), "there is no leaderboard", 7),
        (oml.load("groups"), "sorts the rows into 2 clusters", 0),
        (oml.load("tree"), "Decision tree (dt)", 7),
    ]:
        page = read(model)
        assert said in page.text and len(page.charts) == n_charts
        assert module_db.value(page.sql) in model.classes
        (hinted,) = re.findall("SELECT .* your_table AS t;", page.sql)
        assert len(module_db(hinted.replace("your_table", "customers"))) == 1200


def test_a_grantee_gets_no_report(churn, module_db):
    oml.grant_model("churn", "bob")
    install.install(current_session(), ["bob"])
    asked = CliRunner().invoke(app, ["report", "churn", "-", "--dsn", module_db.dsn("bob")])
    oml.connect(module_db.dsn())
    assert isinstance(asked.exception, NotFoundError) and not asked.output


@pytest.mark.parametrize("n_classes", [30, 50, 100])
def test_a_large_model_gives_a_small_page(churn, n_classes):
    random, classes = np.random.default_rng(0), [f"class number {n}" for n in range(n_classes)]
    cells = random.integers(0, 9, (n_classes, n_classes)) + 900 * np.eye(n_classes)
    cells[3, 7] = 300
    data = {"calibration": churn.chart_data["calibration"]}
    if n_classes <= 50:
        data["confusion"] = {"classes": classes, "rows": cells.tolist()}
    names, scores = [f"column {n}" for n in range(1500)], pd.Series(random.random(500))
    page = read(
        changed(
            churn,
            classes=classes,
            chart_data=data,
            importance=pd.DataFrame({"variable": names, "importance": 1.0}),
            left_out={name: f"reason {n % 100}" for n, name in enumerate(names)},
            findings=[{"column": f"{n}!", "message": n, "left_out": False} for n in names],
            leaderboard=churn.leaderboard.assign(weight=0.0).sample(500, replace=True),
            score_history=pd.DataFrame(
                {"elapsed": scores.index, "score": scores, "best_score": scores.cummax()}
            ),
        )
    )
    assert len(page.html) < 150_000 and sum(tag in ("tr", "li") for tag, _ in page.elements) < 130
    assert "1,485 of 1,500, account for 99%" in page.text and "and 1,192 more" in page.text
    assert ("class number 3 class number 7 300" in page.text) == (n_classes <= 50)
    assert ("too many for a confusion matrix" in page.text) == (n_classes > 50)


@pytest.mark.parametrize("values", [[0, 0], [5, 5], [1e-9, 3e-9], [1e9, 1e9 + 1], [-1e30, 1e30]])
def test_targets_of_any_size_are_drawn(spend, values):
    data = {"pairs": {"actual": values, "predicted": values}}
    assert "Residuals" in read(changed(spend, chart_data=data)).charts


def test_threads_and_plot_settings_do_not_change_the_page(spend):
    expected = spend.report()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "figure.autolayout": True}):
        before = dict(matplotlib.rcParams.copy())
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: spend.report(), range(4))) == {expected}
        assert dict(matplotlib.rcParams.copy()) == before


def test_a_notebook_gets_the_page_in_a_sandbox(spend):
    ((tag, attributes),) = Page(spend._repr_html_()).elements
    assert (tag, attributes["sandbox"], attributes["srcdoc"]) == ("iframe", None, spend.report())


@pytest.mark.slow
def test_files_from_python_and_the_command_line(churn, module_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OML_PG_DSN", module_db.dsn())
    (script,) = examples("docs/guides/report.md", "python")
    exec(script, found := {"oml": oml})
    model, expected = found["model"], found["page"].encode()
    assert model.report("a.html") == Path("a.html")
    for wrong, message in [("no/a.html", "No such file"), (".", "directory"), (3, "no file name")]:
        with pytest.raises(OptionError, match=message):
            model.report(wrong)

    def run(*arguments):
        return CliRunner().invoke(app, ["report", "churn", *arguments])

    run("b.html", "--version", "1")
    run("--output", "c.html")
    written = {file.stem: file.read_bytes() for file in tmp_path.iterdir()}
    assert written == dict.fromkeys(["churn", "a", "b", "c"], expected)
    assert run("-").stdout_bytes.strip() == expected
    assert "not both" in str(run("d.html", "-o", "e.html").exception)
    assert "no version 9" in str(run("--version", "9").exception)


def test_every_algorithm_has_a_plain_name():
    assert [name for name in ALGORITHMS if algorithm(name) == name] == []


def test_a_model_class_reports_and_a_clustering_shows_its_sizes(churn):
    frame, model = oml.sync(table="customers")[["age", "income"]], oml.km(n_clusters=3)
    assert model._repr_html_() is None
    page = Page(model.fit(frame).report())
    assert len(model.predict(frame)) == 1200
    for number, size in model.predict(frame).pull()["CLUSTER_ID"].value_counts().items():
        assert f"Cluster {number}: {size:,} rows {size / 1200:.0%}" in page.text
    assert "Unnamed model" in page.text and "oml_scratch" not in page.text
    model.model_name = "<b>kept"
    assert model.report() == oml.load("<b>kept").report()
    shown = Page(model._repr_html_())
    assert [tag for tag, _ in shown.elements] == ["iframe", "pre"] and "Centroids" in shown.text
