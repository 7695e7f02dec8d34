"""Records what this release stores, for `test_released.py` to open in every later one.

    python tests/released/record.py [--replace]

It writes the folder of `oml_pg.__version__`: `database.sql.gz`, a plain dump of a catalog in use,
with its tables; `*.oml.gz` and `forecaster.gz`, exported models; and `expected.json.gz`, their
answers for the dump's tables. All rows are made up. Never replace a published version's folder.
"""

import argparse
import gzip
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from recordings import compress_exported
from released.answers import answers
from released.kinds import every_kind, kinds_in
from released.over_time import answers_over_time, train_over_time
from released.specimens import create_tables, make_specimens
from workers import OML_PG

import oml_pg as oml
from oml_pg.db.local import LocalCluster

MAX_BYTES = 500_000
# A key that differs each time, a setting that older servers lack, and the recording server's build.
_NOT_PORTABLE = re.compile(r"^(\\(un)?restrict |SET transaction_timeout |-- Dumped ).*\n", re.M)
_HEADINGS = re.compile(r"^--\n-- (Data for )?Name: .*\n--\n\n", re.M)


def use_catalog(dsn):
    """Leaves `churn` with two versions and all that can go with them. Gives the worker's name."""
    subprocess.run([OML_PG, "init", "--grant", "bob", "--dsn", dsn], check=True)
    shop, options = oml.sync(table="shop"), {"max_trials": 2, "parallel": 1, "deploy": True}
    oml.train(shop.drop("spend"), "churned", name="churn", algorithms=["glm_ridge"], **options)
    space = {"gbm": {"num_trees": 4, "num_leaves": 4}}
    oml.submit(shop.drop("spend"), "churned", name="churn", space=space, **options)
    subprocess.run([OML_PG, "worker", "--drain", "--dsn", dsn], check=True)
    oml.grant_model("churn", "bob")
    oml.schedule("churn", "@yearly", score_table="scheduled_scores")
    oml.submit_apply("churn", shop, "queued_scores")
    cursor = oml.cursor()
    (worker,) = cursor.execute("SELECT max(worker) FROM oml.jobs").fetchone()
    cursor.execute("UPDATE oml.jobs SET worker = 'a worker' WHERE worker IS NOT NULL")
    return worker


def dump(cluster, dsn):
    command = [cluster.programs / "pg_dump", "--rows-per-insert=1000", dsn]
    text = subprocess.check_output(command, encoding="utf-8")
    return _HEADINGS.sub("", _NOT_PORTABLE.sub("", text))


def record(folder, cluster):
    """Gives the name of the worker that it ran, which tells of this host."""
    with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
        admin.execute('CREATE ROLE "Ann" LOGIN; CREATE ROLE bob LOGIN')
        for database in ("workshop", "used"):
            admin.execute(f'CREATE DATABASE {database} OWNER "Ann"')

    oml.connect(cluster.dsn("Ann", "workshop"))
    create_tables()
    exported = {}
    for name in make_specimens():
        exported[name] = answers(oml.export_model(name, folder / f"{name}.oml"))

    oml.connect(dsn := cluster.dsn("Ann", "used"))
    create_tables()
    oml.drop(table="things")
    oml.drop(table="writings")
    worker = use_catalog(dsn)
    oml.import_model(folder / "every_column.oml", "spend")
    train_over_time(folder)
    compress_exported(folder)
    (folder / "database.sql.gz").write_bytes(gzip.compress(dump(cluster, dsn).encode(), mtime=0))
    stored = [
        {"name": model.name, "version": model.version, "answers": answers(model)}
        for model in (oml.load("churn", 1), oml.load("churn", 2), oml.load("spend"))
    ]
    expected = {"exported": exported, "stored": stored, "over_time": answers_over_time(folder)}
    (folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
    return worker


def objections(folder, scratch, worker):
    if absent := every_kind() - kinds_in(folder):
        yield f"No model holds {', '.join(sorted(absent))}. Add one in specimens.py."
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    if (size := sum(map(len, files.values()))) > MAX_BYTES:
        yield f"The files take {size:,} bytes: { {name: len(files[name]) for name in files} }"
    files |= {name: gzip.decompress(files[name]) for name in files if name.endswith(".gz")}
    for private in (scratch, Path(__file__).parents[2], sys.prefix, worker):
        text = str(private).encode()
        for name, content in files.items():
            if text in content or text.hex().encode() in content:
                yield f"{name} holds {private}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true")
    destination = Path(__file__).with_name(oml.__version__)
    if not parser.parse_args().replace and destination.exists():
        sys.exit(f"{oml.__version__} is recorded. Unless it has been published, pass --replace.")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o711)
        folder, cluster = Path(scratch, "recorded"), LocalCluster(Path(scratch, "cluster"))
        folder.mkdir()
        with cluster.running():
            try:
                worker = record(folder, cluster)
            finally:
                oml.disconnect()
        if found := list(objections(folder, scratch, worker)):
            sys.exit("\n".join(["Nothing was recorded.", *found]))
        shutil.rmtree(destination, ignore_errors=True)
        shutil.copytree(folder, destination, copy_function=shutil.copyfile)
    print(f"Recorded {destination}.")


if __name__ == "__main__":
    main()
