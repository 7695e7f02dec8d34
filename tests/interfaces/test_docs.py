"""The manual's examples run, and it names every call, option and command."""

import re
import subprocess
from dataclasses import fields
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, examples, on_test_database, run_command
from tables import QUICK, customers
from typer.main import get_command
from workers import OML_PG

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.metrics.table import METRICS
from oml_pg.options import TrainOptions

LANGUAGES, NOT_CODE = ("python", "sql", "sh", "jinja"), ("text", "json", "toml")
# These need a setting of their own: the test that runs them, and how many blocks it runs.
RUN_ELSEWHERE = {
    ("docs/guides/compare.md", "python"): ("training/test_comparing.py", 2),
    ("docs/guides/dbt.md", "jinja"): ("system/test_dbt.py", 5),
    ("docs/guides/deploy.md", "sql"): ("sql/test_sql_scoring.py", 3),
    ("docs/guides/explain.md", "sql"): ("training/test_comparing.py", 1),
    ("docs/guides/forecast.md", "python"): ("forecasting/test_forecast_manual.py", 3),
    ("docs/guides/forecast.md", "sh"): ("forecasting/test_forecast_manual.py", 1),
    ("docs/guides/forecast.md", "sql"): ("forecasting/test_forecast_manual.py", 3),
    ("docs/guides/inspect.md", "sql"): ("scoring/test_segments.py", 2),
    ("docs/guides/monitor.md", "sql"): ("sql/test_sql_scoring.py", 4),
    ("docs/guides/operations.md", "sql"): ("sql/test_job_settings.py", 2),
    ("docs/guides/orchestrate.md", "sh"): ("interfaces/test_exit_codes.py", 1),
    ("docs/guides/own-algorithm.md", "python"): ("training/test_plugins.py", 2),
    ("docs/guides/pipelines.md", "python"): ("training/test_plugins.py", 4),
    ("docs/guides/prediction-intervals.md", "sql"): ("training/test_comparing.py", 1),
    ("docs/guides/privileges.md", "sql"): ("sql/test_sql_scoring.py", 1),
    ("docs/guides/related-tables.md", "python"): ("training/test_outcome.py", 4),
    ("docs/guides/related-tables.md", "sh"): ("training/test_outcome.py", 1),
    ("docs/guides/related-tables.md", "sql"): ("training/test_outcome.py", 3),
    ("docs/guides/report.md", "python"): ("interfaces/test_report.py", 1),
    ("docs/guides/retrain.md", "sql"): ("sql/test_job_settings.py", 3),
    ("docs/guides/score.md", "sql"): ("sql/test_sql_scoring.py", 2),
    ("docs/reference/algorithms.md", "python"): ("scoring/test_agreement.py", 1),
    ("docs/reference/spaces.md", "python"): ("training/test_plugins.py", 1),
    ("docs/reference/web-interface.md", "python"): ("frame/test_browsing.py", 1),
    ("docs/tutorial.md", "python"): ("training/test_comparing.py", 4),
    ("docs/tutorial.md", "sql"): ("training/test_comparing.py", 3),
}
NOT_RUN = {("docs/benchmarks.md", "sh"): "They measure for minutes, on a quiet machine."}
SLOW_PAGES = {
    "python": (
        "docs/design/random-machines.md",
        "docs/guides/anomalies.md",
        "docs/guides/cluster.md",
        "docs/guides/columns.md",
        "docs/guides/explain.md",
        "docs/guides/inspect.md",
        "docs/guides/train.md",
        "docs/guides/validate.md",
        "docs/reference/model-classes.md",
    ),
    "sh": (
        "README.md",
        "docs/guides/operations.md",
        "docs/guides/retrain.md",
        "docs/guides/web-interface.md",
    ),
}
# What a data scientist or a DBA would search for, by the page that has to answer.
SEARCH_TERMS = {
    "guides/anomalies": "anomaly detection, outliers, fraud, trigger, IsolationForest",
    "guides/cluster": "k-means, segmentation, unsupervised",
    "guides/columns": "missing values, imputation, categorical, one-hot, target encoding, "
    "scaling, preprocessing, feature engineering",
    "guides/compare": "cross-validation, k-fold, confusion matrix",
    "guides/deploy": "rollback, champion, challenger, export, ONNX",
    "guides/explain": "feature importance, permutation importance, SHAP, LIME, reason code, "
    "partial dependence, interpretable, coefficients",
    "guides/forecast": "time series, demand, holiday, seasonal, backtest, exponential smoothing",
    "guides/inspect": "monotone, constraint, segment, partial dependence",
    "guides/load-data": "CSV, Excel, Parquet",
    "guides/monitor": "monitoring, data drift, concept drift, alert",
    "guides/operations": "backup, restore, pg_dump, upgrade, PgBouncer, replica, Docker, uninstall",
    "guides/pipelines": "hyperparameter, grid search, ensemble, stacking, bagging, warm start",
    "guides/prediction-intervals": "prediction interval, uncertainty, conformal, quantile",
    "guides/privileges": "privilege, permission, grant, superuser, row-level security",
    "guides/register": "scikit-learn, XGBoost, pickle",
    "guides/related-tables": "churn, lifetime value, foreign key, point-in-time, as-of join, "
    "feature engineering, Featuretools, multi-table",
    "guides/retrain": "cron, pg_cron, schedule, queue",
    "guides/score": "inference, batch scoring, real-time, dbt, Airflow",
    "guides/train": "imbalance, SMOTE, threshold, calibration, sample weights, reproducible, "
    "gradient boosting, random forest",
    "guides/validate": "leakage, overfitting, train/test split, holdout, confidence interval",
    "troubleshooting": "troubleshoot, permission denied, OpenMP, libgomp1, libomp, out of memory",
}


def pages_with(language):
    """Whatever is not accounted for above, so that a new page or block cannot go untested."""
    return [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW_PAGES.get(language, ())))
        for page in PAGES
        if examples(page, language) and (page, language) not in RUN_ELSEWHERE | NOT_RUN
    ]


@pytest.fixture
def rows(db, monkeypatch, tmp_path, public_tmp):
    """Those of `customers`. Whichever way an example connects, it stays among the tests' own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    monkeypatch.setenv("OML_PG_HOME", str(public_tmp / db.name))
    return customers(600).drop(columns=["tier", "spend"])


def create_churn(rows):
    oml.train(oml.create(rows, "customers"), "churned", name="churn", case_id="id", **QUICK)


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_python_examples_run(page, rows, db):
    oml.create(rows, "customers")
    rows.head().to_csv("export.csv", index=False, encoding="cp1252")
    rows[["id", "age"]].head().to_excel("sales.xlsx", sheet_name="2024", index=False)
    few = rows[["age", "churned"]].head(150)
    orders = few.assign(zip=rows["age"] // 10, note=rows["plan"], clerk="x")
    visits = few.assign(day=rows["joined"], customer=rows["id"] // 2)
    oml.create(orders.rename(columns={"churned": "returned"}), "orders")
    oml.create(visits, "visits")
    names = {"oml": oml, "pandas_frame": rows}
    scripts = examples(page, "python")
    if scripts[0].startswith('model = oml.load("churn")'):
        oml.train(oml.sync(table="customers"), "churned", name="churn", **QUICK)
    for script in scripts:
        exec(on_test_database(script, db).replace("local=True", ""), names)
    if page == "README.md":
        assert db.value("SELECT count(*) FROM scores") == len(rows)


@pytest.mark.parametrize("page", pages_with("sql"))
def test_the_sql_examples_run(page, rows, db):
    create_churn(rows)
    for query in examples(page, "sql"):
        cursor = db.connection.execute(query)
        while cursor.nextset():  # To the block's last statement.
            pass
        assert len(cursor.fetchall()) > 100


@pytest.mark.parametrize("page", pages_with("sh"))
def test_the_shell_examples_run(page, rows, db):
    script = "".join(examples(page, "sh")).replace("analyst", "bob")
    rows.to_csv("customers.csv", index=False)
    if "oml-pg load" not in script:
        create_churn(rows)
    if "--version 2" in script:
        oml.train(oml.sync(table="customers"), "churned", name="churn", **QUICK)
    printed = [run_command(line, db) for line in script.splitlines()]
    assert all(printed)
    if page == "README.md":
        assert "(5 rows)" in printed[2] and "churn_predict" in Path("churn.html").read_text()


@pytest.mark.slow
def test_psql_gets_its_password_unseen_and_gives_its_status(db):
    command = [OML_PG, "psql", "--dsn", f"{db.dsn()} password=secret", "-XAt"]
    shown = ["-c", r"\! echo $PGPASSWORD; tr '\0' ' ' < /proc/$PPID/cmdline", "-c", "SELECT 1 / 0"]
    done = subprocess.run([*command, *shown], capture_output=True, text=True)
    password, command_line = done.stdout.splitlines()
    assert password == "secret" and db.name in command_line and "secret" not in command_line
    assert done.returncode == 1 and "division by zero" in done.stderr


def test_every_block_is_run_or_marked():
    assert {one.language for page in PAGES for one in blocks(page)} <= {*LANGUAGES, *NOT_CODE}
    for page in PAGES:
        assert (ROOT / page).read_text().count("```") == 2 * len(blocks(page)), page
    for (page, language), (test, n_blocks) in RUN_ELSEWHERE.items():
        assert page in (ROOT / "tests" / test).read_text()
        assert len(examples(page, language)) == n_blocks, f"Check that {test} runs all of {page}."


def test_the_reference_is_complete():
    reference, sql, python = (
        (ROOT / f"docs/reference/{page}.md").read_text() for page in ("options", "sql", "python")
    )
    options = [f"`{field.name}`" for field in fields(TrainOptions) if field.name != "target"]
    listed = sql[sql.index("## Command line") :]
    commands = get_command(app).commands
    assert [name for name in commands if not re.search(f"`(oml-pg )?{name}[` ]", listed)] == []
    metrics = [re.sub("_(macro|micro|weighted)$", "", name) for name in METRICS]
    assert [name for name in oml.__all__ if f"`{name}`" not in python] == []
    assert [name for name in options + metrics if name not in reference] == []


def test_every_page_is_listed_and_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    python = (ROOT / "docs/reference/python.md").read_text()
    listed = (ROOT / "README.md").read_text() + python.replace("(api/", "(docs/reference/api/")
    assert [page for page in PAGES if f"({page})" not in listed] == ["README.md"]
    broken = []
    for page in (ROOT / name for name in [*PAGES, "CHANGELOG.md"]):
        for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_pages_that_the_source_names_exist():
    files = [*ROOT.glob("oml_pg/**/*.py"), *ROOT.glob("sql/*.sql")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and named - set(PAGES) == set()


@pytest.mark.parametrize("page", SEARCH_TERMS)
def test_a_search_in_the_field_s_words_finds_its_page(page):
    text = (ROOT / f"docs/{page}.md").read_text()
    shown = " ".join(re.sub(r"\]\(.*?\)", "", text).split())
    terms = SEARCH_TERMS[page].split(", ")
    # An abbreviation keeps its case, or "shape" would answer for SHAP.
    assert [
        term for term in terms if term not in (shown.lower() if term.islower() else shown)
    ] == []
