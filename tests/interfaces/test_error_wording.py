"""One error, as Python, SQL, the command line and the pages each word it."""

import json
import pickle
import signal
import sys
from unittest.mock import patch

import psycopg
import pytest
from tables import QUICK
from typer.testing import CliRunner
from web import Browser

import oml_pg as oml
from oml_pg.catalog.jobs import claim_job
from oml_pg.cli.commands import app, main
from oml_pg.cli.spelling import on_the_command_line
from oml_pg.db.connection import error_from
from oml_pg.db.session import current_session
from oml_pg.errors import DataError, Message, Term, in_python, in_sql, setting
from oml_pg.web.formatting import on_a_page
from oml_pg.worker.tasks import run_claim


@pytest.fixture(scope="module")
def shop(module_db):
    module_db(
        "CREATE TABLE t AS SELECT n / 7.0 AS amount,"
        " n AS id, n % 50 AS shop, n * 37 % 60 AS age, 'c' || n AS code,"
        " n * 37 % 60 + hashint4(n) % 20 > 30 AS y FROM generate_series(1, 300) n"
    )
    oml.train(oml.sync(table="t"), "y", name="m", features=["age"], parallel=1, **QUICK)
    return module_db


@pytest.fixture
def refusal_of(shop, capsys):
    """What a command prints, here on the connection that the other interfaces share."""

    def run(*arguments):
        with (
            patch.object(sys, "argv", ["oml-pg", *map(str, arguments)]),
            patch.object(oml, "connect"),
            patch.object(signal, "signal"),
            pytest.raises(SystemExit, match="6" if arguments[0] == "wait" else "1"),
        ):
            main()
        return capsys.readouterr().err

    return run


def failed_job(target, **options):
    job = oml.submit(oml.sync(table="t"), target, name="fails", **options)
    claim = claim_job(current_session(), "test", 600)
    with pytest.raises(oml.Error) as refusal:
        run_claim(claim, 1, None)
    claim.run.fail(refusal.value)
    return job


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (
            setting("time_budget", 10),
            "time_budget=10 | time_budget => 10 | --time-budget 10"
            " | “Time limit in seconds” set to 10",
        ),
        (
            setting("max_trials", 1),
            'max_trials=1 | "max_trials": 1 in options | --max-trials 1 | “Most trials” set to 1',
        ),
        (
            setting("target", "it's"),
            """target="it's" | target => 'it''s' | --target 'it'"'"'s'"""
            " | “Column to predict” set to it's",
        ),
        (setting("model_schema", None), "schema= | schema_name => ... | --model-schema | schema="),
        (Term("call", "train"), "oml.train | oml.train | oml-pg train | “New experiment”"),
        (Term("metric", "roc_auc"), "roc_auc | roc_auc | roc_auc | ROC AUC"),
    ],
)
def test_each_interface_has_its_spelling(term, expected):
    spellings = in_python, in_sql, on_the_command_line, on_a_page
    assert " | ".join(spell(term) for spell in spellings) == expected


def test_an_error_keeps_its_data_through_a_pickle_and_json():
    error = DataError("The column '{seed}' is odd.", Message("Give {seed=3} for {!r}.", "{}"))
    stored = json.loads(json.dumps(error.as_data()))
    for copy in (pickle.loads(pickle.dumps(error)), DataError.from_data(stored)):
        assert (type(copy), copy.option) == (DataError, "seed")
        assert str(copy) == "The column '{seed}' is odd. Give seed=3 for '{}'."
        assert copy.worded(on_the_command_line).endswith("is odd. Give --seed 3 for '{}'.")


def test_a_job_s_failure_reads_rightly_everywhere(shop, refusal_of):
    job = failed_job("y", case_id="shop")
    with pytest.raises(oml.Error, match=r"failed: The case_id 'shop' .*use group_column\.") as own:
        job.wait()
    assert own.value.option == "case_id"
    with pytest.raises(psycopg.Error, match=r"The case_id 'shop' .*use group_column\.") as in_psql:
        shop(f"CALL oml.wait({job.id})")
    assert in_psql.value.diag.column_name == "case_id"
    assert "or leave --case-id out" in refusal_of("wait", job.id)
    for page in (Browser().read("/job", id=job.id), Browser().read("/jobs")):
        assert "or leave “Case id” out" in page and "use “Group column”." in page


def test_a_value_in_a_job_s_remedy(shop, refusal_of):
    job = failed_job("amount", task="classification")
    assert "use task='regression';" in job.error == oml.jobs(1)["error"].item()
    with pytest.raises(psycopg.Error, match='use "task": "regression" in options;'):
        shop(f"CALL oml.wait({job.id})")
    assert "use --task regression;" in refusal_of("wait", job.id)
    assert "use --task regression;" in CliRunner().invoke(app, ["jobs", "--dsn", shop.dsn()]).output
    assert "use “Kind of prediction” set to regression;" in Browser().read("/job", id=job.id)


def test_a_page_names_metrics_by_their_titles(shop):
    job = failed_job("y", metric="r2")
    assert "Set task=, or choose from: roc_auc, " in job.error
    page = Browser().read("/job", id=job.id)
    assert "Set “Kind of prediction”, or" in page and "ROC AUC" in page and "roc_auc" not in page


def test_a_failure_with_only_text_is_shown_as_it_is(shop, refusal_of):
    empty = shop.value("SELECT oml.start_job('train', 'public', 'old', '', '{}')")
    shop("SELECT oml.finish_job(%s, 1, 'failed', '')", [empty])
    assert "The job failed" in Browser().read("/job", id=empty)
    job = shop.value("SELECT oml.start_job('train', 'public', 'old', '', '{}')")
    shop("SELECT oml.finish_job(%s, 1, 'failed', 'Leave {case_id} out.')", [job])
    assert oml.Job(job).error == "Leave {case_id} out."
    assert refusal_of("wait", job) == f"Error: Job {job} failed: Leave {{case_id}} out.\n"
    assert "Leave {case_id} out." in Browser().read("/job", id=job)


def test_a_refusal_by_sql_reads_rightly_everywhere(shop, refusal_of):
    shop("CALL oml.apply('m', 't', 'scores', 'id')")
    with pytest.raises(psycopg.Error, match=r"pass replace => true or append => true\.") as in_psql:
        shop("CALL oml.apply('m', 't', 'scores', 'id')")
    assert in_psql.value.diag.column_name == "replace"
    with pytest.raises(oml.Error, match=r"or pass replace=True .*or append=True"):
        oml.load("m").apply(oml.sync(table="t"), "scores", case_id="id")
    assert "or pass --replace or --append." in refusal_of("apply", "m", "t", "scores")
    fields = {"source": '["public", "t"]', "destination": "scores"}
    page = Browser().submit("/model/apply", fields, 400, model="m")
    assert "or tick “Replace the earlier scores” or “Keep the earlier scores”." in page


@pytest.mark.slow
def test_the_remedies_that_python_knows_are_the_hints_of_sql(shop):
    shop("CREATE TABLE brief AS TABLE t; CREATE SCHEMA a; CREATE SCHEMA b")
    quick = {"features": ["age"], "parallel": 1, **QUICK}
    oml.train(oml.sync(table="brief"), "y", name="twice", schema="a", **quick)
    oml.train(oml.push(oml.sync(table="t").pull()), "y", name="twice", schema="b", **quick)
    shop("DROP TABLE brief; CALL oml.apply('m', 't', 'taken', 'id')")
    for statement, flag in [
        ("SELECT oml.find_model('twice')", "--model-schema"),
        ("CALL oml.apply('m', 't', 'taken', 'id')", "--replace"),
        ("SELECT oml.retrain('twice', schema_name => 'a')", "--source"),
        ("SELECT oml.retrain('twice', schema_name => 'b')", "--source"),
        ("CALL oml.rollback('m')", "oml-pg deploy"),
    ]:
        with pytest.raises(psycopg.Error) as refusal:
            shop(statement)
        remedy = error_from(refusal.value, DataError).remedy
        assert remedy.worded(in_sql).rstrip(".") == refusal.value.diag.message_hint.rstrip(".")
        assert flag in remedy.worded(on_the_command_line)


def test_a_command_names_its_own_option_for_a_schema(refusal_of):
    assert "another with --table-schema." in refusal_of("apply", "m", "t", "s", "--table-schema=no")
    assert "another with --model-schema." in refusal_of(
        "train", "m", "t", "--target=y", "--model-schema=no"
    )
