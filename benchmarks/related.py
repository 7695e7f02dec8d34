"""Learning from related tables, beside featuretools with AutoGluon, on later rows that nobody saw.

    python benchmarks/related.py FOLDER [--peers PYTHON] [--cache FILE] [TASK ...]

FOLDER has a folder for each data set: `schema.sql`, a TABLE.csv.gz for each table, and perhaps
`tasks.sql`. A task is a table task_NAME(<key>, at, is_test, label). PYTHON is the interpreter that
`make peers` builds. The peer's results are kept in FILE; delete it to run the peer again.
"""

import argparse
import gzip
import json
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from common import scratch_server, sql
from sklearn.metrics import mean_absolute_error, roc_auc_score, root_mean_squared_error

import oml_pg as oml

LOSSES = {
    "roc_auc": lambda actual, outputs: 1 - roc_auc_score(actual, outputs),
    "mean_absolute_error": mean_absolute_error,
    "root_mean_squared_error": root_mean_squared_error,
}
PEERS_TIMES = ("date", "invoice_date", "known_at", "first_seen")


@dataclass(frozen=True)
class Task:
    schema: str
    entity: str
    key: str
    window: str
    metric: str = "roc_auc"
    events: str | None = None
    """For the plain baseline: key, time and value. By default the labels, once they are known."""
    published: float = np.nan
    """KumoRFM-2's loss."""


def formula_1(window, metric, value, table, published):
    events = f"SELECT driver_id, date, {value} FROM f1.{table}"
    return Task("f1", "drivers", "driver_id", window, metric, events, published)


CUSTOMERS = "customers", "customer_id"
TASKS = {
    "f1_dnf": formula_1("30 days", "roc_auc", "(status_id <> 1)::int", "results", 0.154),
    "f1_top3": formula_1("30 days", "roc_auc", "-position", "qualifying", 0.078),
    "f1_position": formula_1("60 days", "mean_absolute_error", "position_order", "results", 2.85),
    "retail_churn": Task("online_retail", *CUSTOMERS, "60 days"),
    "retail_spend": Task("online_retail", *CUSTOMERS, "60 days", "root_mean_squared_error"),
    "cdnow_repeat": Task("cdnow", *CUSTOMERS, "90 days"),
    "lahman_allstar": Task("lahman", "people", "player_id", "360 days"),
}


def load(folder):
    definitions, cursor = (folder / "schema.sql").read_text(), oml.cursor()
    cursor.execute(f"CREATE SCHEMA {folder.name}; SET search_path = {folder.name}; {definitions}")
    for table in re.findall(r"^CREATE TABLE (\w+)", definitions, re.MULTILINE):
        with cursor.copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(gzip.decompress((folder / f"{table}.csv.gz").read_bytes()))
    cursor.execute("ANALYZE")
    if (folder / "tasks.sql").exists():
        # Making the labels takes minutes without these indexes. The timed runs do without.
        keys = sql(
            "SELECT conrelid::regclass::text, attname::text FROM pg_constraint JOIN pg_attribute"
            " ON (attrelid, attnum) = (conrelid, conkey[1])"
            f" WHERE contype = 'f' AND connamespace = '{folder.name}'::regnamespace"
        )
        for number, (table, column) in enumerate(keys):
            cursor.execute(f"CREATE INDEX key_{number} ON {table} ({column})")
        cursor.execute((folder / "tasks.sql").read_text())
        cursor.execute(f"DROP INDEX {', '.join(f'key_{n}' for n in range(len(keys)))}")
    cursor.execute("RESET search_path; ANALYZE")


def pull(query):
    cursor = oml.cursor().execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


def plain_baseline(name, task):
    """The mean of the entity's last ten values."""
    cases = f"{task.schema}.task_{name}"
    label = "label::int" if task.metric == "roc_auc" else "label"
    events = task.events or f"SELECT {task.key}, at + '{task.window}', {label} FROM {cases}"
    sql(f"CREATE TABLE events (entity, time, value) AS {events}")
    sql("CREATE INDEX ON events (entity, time)")
    found = pull(
        "SELECT label, coalesce(avg(value), (SELECT avg(value) FROM events))::float8 AS output"
        f" FROM {cases} c LEFT JOIN LATERAL (SELECT value FROM events WHERE entity = {task.key}"
        " AND time < at ORDER BY time DESC LIMIT 10) AS latest ON true"
        " WHERE is_test GROUP BY c.ctid, label"
    )
    sql("DROP TABLE events")
    return LOSSES[task.metric](found["label"], found["output"])


def ours(name, task, **limits):
    """The loss, the seconds until the features were made, and how many were kept."""
    cases = f"{task.schema}.task_{name}"
    sql(f"CREATE TABLE labels AS SELECT {task.key}, at, label FROM {cases} WHERE NOT is_test")
    sql(f"ALTER TABLE labels ADD FOREIGN KEY ({task.key}) REFERENCES {task.schema}.{task.entity}")
    sql("ANALYZE labels")
    is_binary, lines = task.metric == "roc_auc", []
    model = oml.train(
        oml.sync(table="labels"),
        "label",
        time_column="at",
        time_gap=task.window,
        related=True,
        metric=task.metric if is_binary else f"neg_{task.metric}",
        progress=lines.append,
        **limits,
    )
    unseen = oml.sync(query=f"SELECT {task.key}, at, label FROM {cases} WHERE is_test")
    found = (model.predict_proba if is_binary else model.predict)(unseen, unseen["label"]).pull()
    result = {
        "loss": LOSSES[task.metric](found["label"], found.iloc[:, -1]),
        "feature_seconds": float(re.search(r"related features in ([\d.]+) s", "".join(lines))[1]),
        "kept": len(model.related),
    }
    oml.drop(model=model.name)
    sql("DROP TABLE labels")
    return result


def describe_schema(task):
    """The single-column keys, which are all that featuretools follows."""
    keys = sql(
        "SELECT contype::text, child.relname::text, attname::text, parent.relname::text"
        " FROM pg_constraint JOIN pg_class child ON child.oid = conrelid"
        " JOIN pg_attribute ON attrelid = conrelid AND ARRAY[attnum] = conkey"
        " LEFT JOIN pg_class parent ON parent.oid = confrelid"
        f" WHERE connamespace = '{task.schema}'::regnamespace"
    )
    columns = sql(
        "SELECT table_name::text, array_agg(column_name::text) FROM information_schema.columns"
        f" WHERE table_schema = '{task.schema}' AND table_name !~ '^task_' GROUP BY 1 ORDER BY 1"
    )
    primary = {table: column for kind, table, column, _ in keys if kind == "p"}
    tables = {
        table: {"key": primary.get(table), "time": min({*names} & {*PEERS_TIMES}, default=None)}
        for table, names in columns
    }
    references = [key[1:] for key in keys if key[0] == "f"]
    return {"entity": task.entity, "tables": tables, "references": references}


def theirs(python, name, task, seconds):
    schema, cases = describe_schema(task), pull(f"TABLE {task.schema}.task_{name}")
    cases["label"] = cases["label"].astype(int if task.metric == "roc_auc" else float)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema.json").write_text(json.dumps(schema))
        tables = {table: pull(f"TABLE {task.schema}.{table}") for table in schema["tables"]}
        for table, rows in (tables | {"cases": cases}).items():
            duckdb.from_df(rows).write_parquet(f"{folder}/{table}.parquet")
        kind = "binary" if task.metric == "roc_auc" else "regression"
        script = Path(__file__).with_name("related_peer.py")
        command = [python, script, folder, kind, task.metric, str(seconds)]
        used = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1]
        outputs = pd.read_csv(f"{folder}/outputs.csv").iloc[:, 0]
    loss = LOSSES[task.metric](cases["label"][cases["is_test"]], outputs)
    return {"peer_loss": float(loss), "peer_feature_seconds": float(used)}


def summarize(results):
    print(results.to_string(float_format="{:.4g}".format, na_rep=""))
    if results["published"].notna().any():
        print(f"Against KumoRFM-2: worst {(results['loss'] / results['published']).max():.3f}")
    if "peer_loss" in results and results["peer_loss"].notna().all():
        ratios = results["loss"] / results["peer_loss"]
        mean = np.exp(np.log(ratios).mean())
        print(f"Against the peer: geometric mean {mean:.3f}, worst {ratios.max():.3f}")
        speeds = results["peer_feature_seconds"] / results["feature_seconds"]
        mean = np.exp(np.log(speeds).mean())
        print(f"Speed of making features: geometric mean {mean:.1f}x, least {speeds.min():.1f}x")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--peers", help="Without it, only the peer's kept results are shown.")
    parser.add_argument("--cache", type=Path, default=Path("build/related-peer.json"))
    parser.add_argument("--budget", type=float, default=30)
    parser.add_argument("--trials", type=int, help="In place of the budget, on a busy machine.")
    parser.add_argument("--peer-budget", type=float, default=45)
    given = parser.parse_intermixed_args()
    limits = {"max_trials": given.trials} if given.trials else {"time_budget": given.budget}
    cached = json.loads(given.cache.read_text()) if given.cache.exists() else {}
    tasks, results = {name: TASKS[name] for name in given.tasks or TASKS}, {}
    with scratch_server():
        for schema in {task.schema for task in tasks.values()}:
            load(given.folder / schema)
        for name, task in tasks.items():
            key = f"{name} at {given.peer_budget:g} s"
            if given.peers and key not in cached:
                cached[key] = theirs(given.peers, name, task, given.peer_budget)
                given.cache.parent.mkdir(exist_ok=True)
                given.cache.write_text(json.dumps(cached, indent=1))
            started, own = time.perf_counter(), ours(name, task, **limits)
            print(f"{name}: {own['loss']:.4g} in {time.perf_counter() - started:.0f} s", flush=True)
            others = {"last_ten": plain_baseline(name, task), "published": task.published}
            results[name] = own | others | cached.get(key, {})
    summarize(pd.DataFrame.from_dict(results, orient="index"))


if __name__ == "__main__":
    main()
