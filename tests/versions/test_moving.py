"""Models in other databases: by export and import, by dump and restore, and on a standby."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from databases import Database
from exported_files import altered
from stored_models import CHANCES
from tables import QUICK, create_customers, probabilities
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.db.local import LocalCluster
from oml_pg.errors import FormatError
from oml_pg.frame.types import ColumnType, Kind
from oml_pg.versions.export import unpack

ATTACK = "x\"'); DROP TABLE customers; --$$"


@pytest.mark.slow
def test_a_model_moves_by_the_command_line(db, cluster, tmp_path):
    def run(database, *arguments):
        result = CliRunner().invoke(
            app, [*arguments, "--dsn", database.dsn()], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.output

    file, other = str(tmp_path / "churn.oml"), Database(cluster)
    trained = oml.train(create_customers(), "churned", name="churn", algorithms="gbm", max_trials=1)
    run(db, "export", "churn", file)
    assert Path(file).stat().st_mode & 0o077 == 0
    assert db.value("SELECT details #> '{cases,hashes}' FROM oml.model_versions")
    assert "cases" not in unpack(Path(file))[0]["details"]
    with pytest.raises(oml.Error, match="exists already"):
        run(db, "export", "churn", file)
    assert "version 1, deployed" in run(other, "import", file)
    create_customers()
    assert other(CHANCES) == db(CHANCES)
    assert (oml.load("churn").metrics, oml.load("churn").leaderboard.empty) == (
        trained.metrics,
        True,
    )
    assert "version 2, not deployed" in run(other, "import", file)
    for arguments, expected in [
        ("deploy churn 2 --reason Because", "version 2"),
        ("rollback churn", "version 1"),
        ("prune churn --keep 0 --older-than 0", "versions: 2"),
        ("grant churn bob", "Granted"),
        ("revoke churn bob", "Revoked"),
        ("evaluate churn customers", "roc_auc"),
        ("drift churn customers", "income"),
        ("drop churn", "Dropped"),
    ]:
        assert expected in run(other, *arguments.split())
    assert other.objects() == ["customers"]


def test_a_damaged_file_is_refused(files, db, tmp_path):
    path, whole = tmp_path / "file", files["wide"].read_bytes()
    for content in (
        b"",
        b"SELECT 1",
        whole[:-9],
        whole.replace(b"secret-city-1", b"secret-city-X"),
    ):
        path.write_bytes(content)
        with pytest.raises(FormatError, match="damaged"):
            oml.import_model(path)

    def first_feature(**changes):
        return lambda m: replace(m, features=(replace(m.features[0], **changes), *m.features[1:]))

    for document, model in [
        ({"format": 2}, {}),
        ({"details": {}}, {}),
        ({"score": "1; --"}, {}),
        ({"algorithm": ["x"]}, {}),
        ({"sql": "SELECT 1"}, {}),
        ({}, lambda m: replace(m, threshold=float("nan"))),
        ({}, lambda m: replace(m, features=m.features[1:], background=(), importance=())),
        ({}, first_feature(column="x" * 64)),
        ({}, first_feature(type=ColumnType("pg_catalog", "regclass", Kind.FLOAT))),
    ]:
        altered(files["wide"], path, lambda d, new=document: d.update(new), model or (lambda m: m))
        with pytest.raises(FormatError):
            oml.import_model(path)
    with pytest.raises(oml.Error, match="Cannot read"):
        oml.import_model(tmp_path / "absent")
    assert (db.objects(), oml.models().empty) == ([], True)


def test_what_a_file_holds_stays_data(files, db, tmp_path):
    create_customers()

    def renamed(model):
        age, city = model.features
        its_type = ColumnType("public", ATTACK, Kind.LABEL)
        target = replace(model.target, type=its_type, classes=("no", ATTACK))
        city = replace(
            city, levels=tuple(ATTACK if n == "secret-city-1" else n for n in city.levels)
        )
        return replace(model, features=(replace(age, column=ATTACK), city), target=target)

    def described(document):
        details = document["details"]
        document.update(model=ATTACK, algorithm=ATTACK)
        details["winners"][0]["algorithm"] = details["bins"][0]["feature"] = ATTACK
        details["split"]["case"] = document["options"]["case_id"] = [ATTACK]
        details["holdout"]["confusion"]["classes"][1] = ATTACK
        details["profile"][ATTACK] = details["profile"]["age"]
        details["importance"] = [[n.replace("age", ATTACK), v] for n, v in details["importance"]]
        for effect in details["effects"]:
            effect["column"] = effect["column"].replace("age", ATTACK)
            effect["values"] = [ATTACK if v == "secret-city-1" else v for v in effect["values"]]
        bins = details["bins"][1]["levels"]
        bins[ATTACK.lower()] = bins.pop("secret-city-1")

    path = altered(files["narrow"], tmp_path / "file", described, renamed)
    with pytest.raises(oml.Error, match="which this database lacks"):
        oml.import_model(path)
    quoted, label = '"' + ATTACK.replace('"', '""') + '"', "'" + ATTACK.replace("'", "''") + "'"
    db(f"CREATE TYPE {quoted} AS ENUM ('no')")
    with pytest.raises(oml.Error, match="invalid input value for enum"):
        oml.import_model(path)
    db(f"ALTER TYPE {quoted} ADD VALUE {label}")
    oml.import_model(path)
    row = json.dumps({ATTACK: 200, "city": None})
    assert db.value("SELECT oml.predict(%s, %s)", [ATTACK, row])["prediction"] == ATTACK
    db(f"CREATE VIEW v AS SELECT age AS {quoted}, city FROM customers")
    db("CALL oml.apply(%s, 'v', 'scores')", [ATTACK])
    assert len(db("SELECT FROM oml.drift(%s, 'v')", [ATTACK])) == 3
    assert db.value("SELECT count(*) FROM customers") == 1200


def restore_and_go_on(add, db, restored):
    add("narrow", "wide")
    oml.grant_model("churn", "bob")
    db(f"CREATE VIEW scored AS {CHANCES}; GRANT SELECT ON scored TO bob")
    # As an ordinary role, for a managed server has no other.
    programs = restored.cluster.programs
    dump = subprocess.run([programs / "pg_dump", "-Fc", db.dsn()], capture_output=True, check=True)
    command = [programs / "pg_restore", "--exit-on-error", "-d", restored.dsn()]
    subprocess.run(command, input=dump.stdout, check=True)
    with restored.connect("bob") as bob:
        assert bob.execute("TABLE scored").fetchall() == db(CHANCES)
    oml.connect(restored.dsn())
    model = oml.train(oml.sync(table="customers"), "churned", name="churn", case_id="id", **QUICK)
    assert (model.version, model.deployed) == (3, True)
    assert [oml.rollback("churn").version for _ in range(2)] == [2, 1]


def test_a_dump_restores_into_a_new_database(add, db, cluster):
    restore_and_go_on(add, db, Database(cluster))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_a_dump_restores_into_a_newer_server(add, db, public_tmp, monkeypatch):
    prefix = public_tmp / "postgresql-18"
    if not prefix.exists():
        command = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "postgresql=18"]
        subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("OML_PG_BIN", str(prefix / "bin"))
    newer = LocalCluster(public_tmp / "newer")
    with newer.running():
        command = [newer.programs / "psql", newer.dsn("postgres", "postgres"), "-c"]
        subprocess.run([*command, 'CREATE ROLE "Ann" LOGIN; CREATE ROLE bob LOGIN'], check=True)
        restored = Database(newer)
        assert restored.connection.info.server_version // 10_000 == 18
        restore_and_go_on(add, db, restored)
        oml.disconnect()


@pytest.mark.slow
def test_a_standby_scores(add, db, cluster, public_tmp, tmp_path):
    model, frame = add("wide"), oml.sync(table="customers")
    expected, metrics = probabilities(model, frame), model.evaluate(frame).metrics
    standby = LocalCluster(public_tmp / "standby")
    standby.folder.mkdir(mode=0o711)
    command = [cluster.programs / "pg_basebackup", "-d", cluster.dsn("postgres", "postgres")]
    subprocess.run([*command, "-D", standby.data, "-R", "-c", "fast", "--no-sync"], check=True)
    (standby.data / ".s.PGSQL.5432.lock").unlink(missing_ok=True)
    owner = cluster.data.stat()
    for path in (standby.data, *standby.data.rglob("*")):
        os.chown(path, owner.st_uid, owner.st_gid)
    with standby.running():
        oml.connect(standby.dsn("Ann", db.name))
        query = oml.cursor().execute
        assert query("SELECT pg_is_in_recovery()").fetchone() == (True,)
        for statement in (
            CHANCES,
            "SELECT oml.predict('churn', c) FROM customers c LIMIT 9",
            "SELECT * FROM oml.evaluate('churn', 'customers')",
            "SELECT * FROM oml.drift('churn', 'customers')",
        ):
            assert query(statement).fetchall() == db(statement)
        model, frame = oml.export_model("churn", tmp_path / "file"), oml.sync(table="customers")
        assert (probabilities(model, frame) == expected).all()
        assert model.evaluate(frame).metrics == metrics
        assert model.drift(frame)["psi"].max() < 1e-9
        with pytest.raises(oml.Error, match="read-only"):
            oml.deploy("churn", 1)
        oml.disconnect()
