"""What each release stored still opens, whole. `released/record.py` makes the recordings."""

import subprocess

import pytest
from databases import Database
from recordings import RELEASED, compress_exported, exported_files, restore
from released.answers import answers, in_sql
from released.kinds import every_kind, kinds_in
from released.over_time import answers_over_time
from released.specimens import (
    create_tables,
    make_anomaly_specimen,
    make_curves_specimen,
    make_related_specimen,
    make_text_specimen,
    make_written_specimen,
)
from workers import OML_PG

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.session import current_session

RELEASES = sorted(path.parent.name for path in RELEASED.glob("*/database.sql.gz"))


def assert_kept(now, then, place="it"):
    """A later release may add keys, and sum in another order."""
    if isinstance(then, dict):
        # Release 0.1.0 recorded the weights of another method. test_old_functions.py follows them.
        then = {key: value for key, value in then.items() if key != "explain"}
        assert then.keys() <= now.keys(), place
        for key in then:
            assert_kept(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for number, pair in enumerate(zip(now, then, strict=True)):
            assert_kept(*pair, f"{place}[{number}]")
    else:
        assert now == (pytest.approx(then, 1e-9, 1e-9) if isinstance(then, float) else then), place


def history(db):
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'oml' AND rowsecurity"
    return {
        table: db.column(f"SELECT to_jsonb(t) FROM oml.{table} t ORDER BY t")
        for table in db.column(tables)
    }


def definitions(db):
    command = [db.cluster.programs / "pg_dump", "--schema=oml", "--schema-only", db.dsn()]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [line for line in lines if not line.startswith("\\")]


@pytest.fixture(scope="module")
def fresh_definitions(cluster):
    database = Database(cluster)
    with database.connection:
        database(install.install_script(grant=["bob"]))
    return definitions(database)


def test_this_version_is_recorded_and_has_its_changes_listed():
    assert oml.__version__ in RELEASES, "Run: python tests/released/record.py"
    assert f"## {oml.__version__}\n" in (RELEASED.parents[1] / "CHANGELOG.md").read_text()


def test_every_kind_of_operator_and_feature_has_a_specimen(db, tmp_path):
    """A kind that no release has recorded yet must be in a specimen of the next."""
    create_tables()
    oml.export_model(make_written_specimen(), tmp_path / "written.oml")
    oml.export_model(make_related_specimen(), tmp_path / "related.oml")
    oml.export_model(make_anomaly_specimen(), tmp_path / "anomaly.oml")
    oml.export_model(make_text_specimen(), tmp_path / "texts.oml")
    oml.export_model(make_curves_specimen(), tmp_path / "curves.oml")
    compress_exported(tmp_path)
    absent = every_kind() - kinds_in(RELEASED) - kinds_in(tmp_path)
    assert absent == set(), "Add to released/specimens.py."


@pytest.mark.parametrize("release", RELEASES)
def test_an_upgrade_keeps_the_history_and_gives_a_new_catalog_s_schema(
    fresh_definitions, db, release
):
    restore(db, release)
    before = history(db)
    for table in ("jobs", "job_messages", "trials", "model_blobs", "deployments", "schedules"):
        assert before[table]
    if install.installed_revision(db.connection) == install.head_revision():
        # Or nothing would tell users of that release to upgrade.
        assert definitions(db) == fresh_definitions, "A changed catalog needs a new revision."
    install.upgrade(current_session())
    assert_kept(history(db), before)
    assert definitions(db) == fresh_definitions


@pytest.mark.parametrize("release", RELEASES)
def test_stored_models_answer_as_they_did_and_life_goes_on(db, release):
    stored = restore(db, release)["stored"]
    first, second = (one["answers"] for one in stored if one["name"] == "churn")
    assert_kept(in_sql("churn"), second["sql"])
    install.upgrade(current_session())
    for one in stored:
        assert_kept(answers(oml.load(one["name"], one["version"])), one["answers"], one["name"])

    oml.rollback("churn")
    with db.connect("bob") as grantee:
        assert_kept(in_sql("churn", grantee), [[one] * 3 for one in first["predict"]["PREDICTION"]])
        chances = grantee.execute("SELECT churn_probability(p, 'yes') FROM probes p ORDER BY id")
        assert_kept([row[0] for row in chances], first["predict_proba"]["PROBABILITY_OF_yes"])
    oml.deploy("churn", 2)

    # A worker takes the job that was left queued, and retrains on the schedule.
    db("UPDATE oml.schedules SET next_run_at = now()")
    subprocess.run(
        [OML_PG, "worker", "--drain", "--parallel", "1"], env=db.environment(), check=True
    )
    assert db("SELECT id, error FROM oml.jobs WHERE status <> 'succeeded'") == []
    for table in ("queued_scores", "scheduled_scores"):
        assert db(f"SELECT count(prediction) FROM {table}") == db("SELECT count(*) FROM shop")
    retrained = oml.deploy("churn", 3)
    assert retrained.algorithm == second["algorithm"]
    assert retrained.metrics["roc_auc"] > 0.8
    with db.connect("bob") as grantee:
        assert in_sql("churn", grantee) == in_sql("churn")

    for name in set(oml.models()["model"]):
        oml.drop_model(name)
    assert [name for name in db.objects() if name.startswith(("oml_v", "churn", "spend"))] == []


@pytest.mark.parametrize("release", [one for one in RELEASES if one != "0.1.0"])
def test_forecasters_and_outcomes_answer_as_they_did(db, release):
    recorded = restore(db, release)["over_time"]
    install.upgrade(current_session())
    assert_kept(answers_over_time(RELEASED / release), recorded)


@pytest.mark.parametrize("release", RELEASES)
def test_exported_models_answer_as_they_did(db, release):
    exported = restore(db, release)["exported"]
    install.upgrade(current_session())
    assert exported.keys() == {path.stem for path in exported_files(RELEASED / release)}
    for path in exported_files(RELEASED / release):
        assert_kept(answers(oml.import_model(path)), exported[path.stem], path.stem)
    assert len(oml.km(model_name="clusters").cluster_centers) == 2
    assert oml.glm(model_name="powers").get_params()["GLMS_FTR_GENERATION"].endswith("ENABLE")
    assert len(oml.nn(model_name="mixed").topology.pull()) == 2
