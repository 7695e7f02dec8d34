"""A rule that was set afterwards: on an outcome, under a schedule, restored, and for 0.1.0."""

import math
import subprocess

import pytest
from databases import Database
from recordings import restore
from shops import create_shop, shop
from tables import QUICK, create_customers
from typer.testing import CliRunner
from workers import Workers, ended, eventually

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.errors import OptionError

pytestmark = pytest.mark.slow


def command(db, *words):
    result = CliRunner().invoke(app, [*words, "--dsn", db.dsn()], catch_exceptions=False)
    oml.connect(db.dsn())
    assert result.exit_code == 0, result.output
    return result.output


def test_an_outcome_follows_it_at_any_time_and_in_bulk(db):
    create_shop(db, *shop(200, 400))
    gone = oml.outcome("orders", within="60 days", measure="none")
    oml.train(oml.sync(table="customers"), gone, name="gone", parallel=1, **QUICK)
    for threshold in (0.4, 0.9, 0.15):
        oml.set_threshold("gone", threshold)
    assert oml.prune("gone", 0, "0") == [1, 2]
    assert not db("SELECT proname FROM pg_proc WHERE prosrc ~ 'oml_v[12]_(?!parameters)'")
    at = db.value("SELECT max(placed_at)::text FROM orders")
    db("CALL oml.apply('gone', 'customers', 'scores', at => %s::timestamptz)", [at])
    rows = db(
        "SELECT gone_probability(c, 'true', %(at)s::text), gone_predict(c, %(at)s::text),"
        " prediction, (oml.predict('gone', c, at => %(at)s::text) ->> 'prediction')::boolean"
        " FROM customers c JOIN scores USING (id)",
        {"at": at},
    )
    assert any(0.15 < chance < 0.4 for chance, *_ in rows)
    assert all(answers == [chance > 0.15] * 3 for chance, *answers in rows)


def test_a_schedule_keeps_it_and_a_dump_restores_it(db, tmp_path):
    create_customers()
    db("ALTER TABLE customers ADD PRIMARY KEY (id)")
    quick = ["--target", "churned", "--algorithms", "nn", "--max-trials", "1", "--parallel", "1"]
    assert "Threshold: 0.7, as given" in command(
        db, "train", "churn", "customers", *quick, "--threshold", "0.7"
    )
    db("SELECT oml.schedule('churn', '0 2 * * *', score_table => 'scores')")
    said = command(db, "set-threshold", "churn", "--costs", "false_positive=1,false_negative=9")
    assert "a miss that costs 9" in said

    flagged = "SELECT sum((churn_predict(c) = 'yes')::int) FROM customers c"
    dump = [db.cluster.programs / "pg_dump", "-f", tmp_path / "dump", db.dsn("postgres")]
    subprocess.run(dump, check=True)
    other = Database(db.cluster)
    load = [db.cluster.programs / "psql", "-qv", "ON_ERROR_STOP=1", "-f", tmp_path / "dump"]
    subprocess.run([*load, other.dsn("postgres")], check=True, capture_output=True)
    assert other.value(flagged) == db.value(flagged)
    other("CALL oml.rollback('churn')")
    assert other.value(flagged) < db.value(flagged)
    other.connection.close()

    db("UPDATE oml.schedules SET next_run_at = now()")
    with Workers(db, tmp_path) as workers:
        workers.start()
        (job,) = eventually(lambda: db.column("SELECT id FROM oml.jobs WHERE kind = 'apply'"), 180)
        assert ended(db, job) == ("succeeded", None)
    model = oml.load("churn")
    assert model.version == 3
    assert model.decision_rule == {"costs": {"false_positive": 1, "false_negative": 9}}
    follows = "SELECT bool_and((prediction = 'yes') = (probability_yes > %s)) FROM scores"
    assert db.value(follows, [model.threshold])


def test_a_version_of_the_first_release_takes_a_threshold(db, tmp_path):
    restore(db, "0.1.0")
    command(db, "upgrade")
    with pytest.raises(OptionError, match="did not keep its scores"):
        oml.set_threshold("churn", flag_rate=0.1)
    model = oml.set_threshold("churn", costs={"false_positive": 1, "false_negative": 19})
    rows = db("SELECT churn_probability(p, %s), churn_predict(p) FROM probes p", [model.positive])
    assert any(0.05 < chance < 0.5 for chance, _ in rows)
    assert all((label == model.positive) == (chance > 0.05) for chance, label in rows)
    assert math.isnan(model.metrics["recall"])
    assert "Confusion matrix" not in model.report()
    oml.export_model("churn", tmp_path / "a.oml")
    assert oml.import_model(tmp_path / "a.oml", "again").threshold == 0.05
