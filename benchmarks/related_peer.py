"""featuretools, then AutoGluon. It imports nothing of ours, so that it runs in any environment.

python related_peer.py FOLDER TASK METRIC SECONDS

FOLDER has a Parquet file for each table, `cases.parquet`, and the keys and times in `schema.json`.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import featuretools
import pandas as pd
from peer import autogluon

# Its default ones know nothing of what is recent, and give a far weaker peer.
AGGREGATES = ["count", "sum", "mean", "max", "min", "std", "last", "time_since_last"]


def entity_set(folder, schema):
    entities = featuretools.EntitySet()
    for name, table in schema["tables"].items():
        rows = pd.read_parquet(folder / f"{name}.parquet")
        # featuretools refuses a missing integer key, so it gets one that no parent has.
        keys = [column for child, column, _ in schema["references"] if child == name]
        for column in rows[keys].select_dtypes("number"):
            rows[column] = rows[column].fillna(-1).astype("int64")
        key, is_keyless = table["key"] or "row number", not table["key"]
        entities.add_dataframe(rows, name, key, make_index=is_keyless, time_index=table["time"])
    for child, column, parent in schema["references"]:
        entities.add_relationship(parent, schema["tables"][parent]["key"], child, column)
    return entities


def make_features(folder, schema, cases):
    """A row for each case, in their order."""
    key = schema["tables"][schema["entity"]]["key"]
    cutoffs = cases.rename(columns={"at": "time"}).assign(case=range(len(cases)))
    made, _ = featuretools.dfs(
        entityset=entity_set(folder, schema),
        target_dataframe_name=schema["entity"],
        cutoff_time=cutoffs[[key, "time", "case", "is_test", "label"]],
        include_cutoff_time=False,
        max_depth=2,
        agg_primitives=AGGREGATES,
        trans_primitives=[],
    )
    made = made.sort_values("case").drop(columns="case").reset_index(drop=True)
    # AutoGluon ignores columns of pandas' nullable types.
    nullable = made.drop(columns=["is_test", "label"]).select_dtypes(
        ["Int64", "Float64", "boolean"]
    )
    return made.astype(dict.fromkeys(nullable, float))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="woodwork|featuretools")
    folder, task, metric, seconds = Path(sys.argv[1]), *sys.argv[2:]
    schema, cases = (
        json.loads((folder / "schema.json").read_text()),
        pd.read_parquet(folder / "cases.parquet"),
    )
    started = time.perf_counter()
    made = make_features(folder, schema, cases)
    used = time.perf_counter() - started
    is_test = made.pop("is_test").astype(bool)
    train, test = made[~is_test], made[is_test].drop(columns="label")
    _, outputs = autogluon(train, test, "label", task, float(seconds), folder, metric)
    outputs.iloc[:, -1].to_csv(folder / "outputs.csv", index=False)
    print(used)
