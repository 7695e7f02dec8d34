"""The dbt guide's own files, run by real dbt."""

import json
import os
import subprocess
import sys

import pytest
from manual import examples
from psycopg.conninfo import conninfo_to_dict
from shops import create_shop, shop
from workers import Workers

import oml_pg as oml

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
# dbt-core 1.12 has a dependency whose build downloads a program from outside the package index.
PACKAGES = ["dbt-postgres", "dbt-core<1.12"]
CALLS_NO_HOST = {"send_anonymous_usage_stats": False, "version_check": False}
TRAIN = "CALL oml.train('{}', '{{{{ {} }}}}', 'churned', options => '{{\\\"max_trials\\\": 1}}')"
MORE = {
    "models/orders.sql": "{{ config(materialized='table') }} select * from public.orders",
    "models/as_table.sql": (
        "{{ config(materialized='table', post_hook=\"CALL oml.apply('churn',"
        " '{{ ref('customers') }}', '{{ this.schema }}.applied', append => true)\") }}"
        " with c as (select * from {{ ref('customers') }})"
        " select id, analytics.churn_probability(c, 'yes') as risk from c"
    ),
}
LATER = {
    "models/lapse_scores.sql": (
        "-- depends_on: {{ ref('orders') }}\n"
        "select id, analytics.lapse_probability(c, 'true', '2022-01-01')"
        " from {{ ref('customers') }} c"
    ),
    "models/before.sql": (
        '{{ config(materialized="table", pre_hook=before_begin("'
        + TRAIN.format("early", "ref('customers')")
        + "\")) }} select early_predict(c) from {{ ref('customers') }} c"
    ),
    "models/too_soon.sql": (
        '{{ config(materialized="table", post_hook="'
        + TRAIN.format("soon", "this")
        + "\") }} select * from {{ ref('customers') }}"
    ),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if given := os.environ.get("OML_PG_DBT"):
        return given
    folder = tmp_path_factory.mktemp("dbt")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *PACKAGES], check=True)
    return folder / "bin/dbt"


def test_the_guide_s_project_builds_twice(program, db, tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace("time_budget => 60", "time_budget => 4"))

    def dbt(*arguments, status=0):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DO_NOT_TRACK": "1"}
        done = subprocess.run([program, *arguments], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == status, done.stdout.decode()
        return done.stdout.decode()

    create_shop(db, *shop(200, 400))
    db("""ALTER TABLE customers RENAME TO people; CREATE VIEW raw_customers AS
          SELECT *, CASE WHEN age + id % 20 > 60 THEN 'yes' ELSE 'no' END AS churned FROM people""")
    server = conninfo_to_dict(db.dsn())
    server |= {"type": "postgres", "port": int(server["port"]), "password": ""}
    profile = {"target": "dev", "outputs": {"dev": server | {"schema": "analytics"}}}
    project = {"name": "shop", "profile": "shop", "flags": CALLS_NO_HOST}
    write({"profiles.yml": json.dumps({"shop": profile}), "dbt_project.yml": json.dumps(project)})
    snippets = examples("docs/guides/dbt.md", "jinja")
    write({text.splitlines()[0].removeprefix("-- "): text for text in snippets} | MORE)

    with Workers(db, tmp_path) as workers:
        workers.start()
        dbt("build")
        dbt("run-operation", "train_lapse")
        write(LATER)
        said = dbt("build", status=1)
        assert "ERROR=1 " in said and "after_commit" in said.split("Failure in model too_soon")[1]
        lapse = db("TABLE analytics.lapse_scores ORDER BY id")
        dbt("run", "--select", "orders+", "--full-refresh")
    assert db("TABLE analytics.lapse_scores ORDER BY id") == lapse and len(set(lapse)) == 200
    assert oml.load("lapse").related["feature"].str.contains("orders").any()
    assert db("SELECT error FROM oml.jobs WHERE status <> 'succeeded'") == []
    assert oml.model_versions("churn", schema="analytics")["version"].tolist() == [2, 1]

    risks = db("SELECT id, analytics.churn_probability(c, 'yes') FROM raw_customers c ORDER BY id")
    for table in ("churn_scores", "as_table"):
        assert db(f"TABLE analytics.{table} ORDER BY id") == risks
    runs = "SELECT count(*), count(DISTINCT scored_at) FROM analytics.{}"
    assert db(runs.format("churn_history")) == db(runs.format("applied")) == [(400, 2)]
    measured = "SELECT value FROM oml.performance('churn', %s, 'raw_customers', 'all')"
    measured += " WHERE metric = 'roc_auc'"
    own, applied = (db.column(measured, [f"analytics.{t}"]) for t in ("churn_history", "applied"))
    assert own == applied and min(own) > 0.8
    assert db.value("SELECT count(early_predict) FROM analytics.before") == 200
