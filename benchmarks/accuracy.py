"""Loss and scoring cost on public tables, beside AutoGluon and TF-IDF with a linear model.

    python benchmarks/accuracy.py measuring --peers PYTHON
    python benchmarks/accuracy.py choosing --folder FOLDER --systems "15 s" --kinds "free text"

PYTHON is the interpreter of the peers' own environment, which `make peers` builds. Without it only
oml_pg runs. Each result is kept as it arrives, so a stopped run resumes, and a peer runs only once
for its version and this machine. Ours are kept until the product's code changes.
"""

import argparse
import hashlib
import json
import os
import platform
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from accuracy_summary import BEST, CHEAP, DEFAULT, TFIDF, summarize
from accuracy_tables import CHOOSING, MEASURING
from common import median_seconds, microseconds_in_sql, scratch_server, sql
from sklearn.metrics import roc_auc_score

import oml_pg as oml

OURS = {
    "default": {},
    **{f"{seconds} s": {"time_budget": seconds} for seconds in (6, 15, 60)},
    CHEAP: {"time_budget": 15, "max_predict_ms": 0.05},
}
# The function of peer.py, its seconds, and the package whose version counts.
PEERS = {
    DEFAULT: ("autogluon", 60, "autogluon.tabular"),
    BEST: ("autogluon_best", 240, "autogluon.tabular"),
    TFIDF: ("tfidf", 0, "scikit-learn"),
}
_ON_THE_FIRST_SPLIT = ("60 s", BEST)  # They take their time even on a small table.
_RESAMPLES, _SCANNED_ROWS = 40, 2000
_PRINT_VERSION = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"


def losses(split, outputs):
    """1 - AUC, log loss or RMSE of the test rows, and of resamples of them."""
    actual = split.test[split.table.target].to_numpy()
    if split.task == "regression":
        errors = (outputs.iloc[:, 0].to_numpy() - actual) ** 2
    elif split.task == "multiclass":
        chances = outputs.div(outputs.sum(axis=1), axis=0).to_numpy()
        of_actual = (chances * (actual[:, None] == outputs.columns.to_numpy())).sum(axis=1)
        errors = -np.log(of_actual.clip(1e-15))

    def loss(weight):
        if split.task == "binary":
            label = min(outputs.columns)
            return 1 - roc_auc_score(actual == label, outputs[label], sample_weight=weight)
        return np.average(errors, weights=weight) ** (0.5 if split.task == "regression" else 1)

    # Weights in place of draws, which could leave out every row of a rare class.
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(actual)))
    return {"loss": loss(None), "resampled": [float(f"{loss(one):.6g}") for one in weights]}


def ours(split, options):
    """The time covers reading, refitting, checking and deploying."""
    sql("DROP TABLE IF EXISTS train, test")
    stored = oml.create(split.train, "train")
    oml.create(split.test.assign(test_row=range(len(split.test))), "test")
    sql("ALTER TABLE test ADD PRIMARY KEY (test_row)")
    task = "classification" if split.table.has_classes else "regression"
    fixed = {"time_column": False, "group_column": False, "progress": False}
    started = time.perf_counter()
    model = oml.train(stored, split.table.target, name="measured", task=task, **fixed, **options)
    seconds = time.perf_counter() - started
    answer = "oml.predict('measured', to_jsonb(t)) -> 'probabilities'"
    answer = answer if split.table.has_classes else "measured_predict(t)"
    outputs = pd.DataFrame(
        [row[0] for row in sql(f"SELECT {answer} FROM test t ORDER BY test_row")]
    )
    by_key = partial(sql, "SELECT measured_predict(t) FROM test t WHERE test_row = 7")
    result = {
        **losses(split, outputs),
        "seconds": seconds,
        "share_used": seconds / options["time_budget"] if "time_budget" in options else None,
        "scan_us": microseconds_in_sql(model, "test", min(_SCANNED_ROWS, len(split.test))),
        "key_ms": 1000 * median_seconds(by_key, 101),
        "bare_ms": 1000 * median_seconds(partial(sql, "SELECT FROM test WHERE test_row = 7"), 101),
        "estimated_us": 1000 * model.predict_ms,
        "pipeline": model.pipeline,
    }
    oml.drop(model="measured")
    return result


def theirs(split, python, peer, seconds):
    """The time is that of fitting alone, without imports."""
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in (("train", split.train), ("test", split.test)):
            duckdb.from_df(rows).write_parquet(f"{folder}/{part}.parquet")
        asked = [peer, folder, split.table.target, split.task, str(seconds), *split.table.texts]
        command = [python, Path(__file__).with_name("peer.py"), *asked]
        used = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1]
        return {**losses(split, pd.read_csv(f"{folder}/outputs.csv")), "seconds": float(used)}


def runs(split, given):
    """Each system that suits the split, with its settings and a way to run it."""
    for system in given.systems:
        if split.seed and system in _ON_THE_FIRST_SPLIT:
            continue
        if system in OURS:
            options = dict(OURS[system])
            if "time_budget" in options:
                options["time_budget"] /= given.shrink
            yield system, options, partial(ours, split, options)
        elif given.peers:
            peer, seconds, _ = PEERS[system]
            if split.table.texts or system != TFIDF:
                seconds /= given.shrink
                yield system, seconds, partial(theirs, split, given.peers, peer, seconds)


def version_of(system, python):
    if system in PEERS:
        command = [python, "-c", _PRINT_VERSION, PEERS[system][2]]
        return python and subprocess.check_output(command, text=True).strip()
    root = Path(oml.__file__).parent
    files = [*root.rglob("*.py"), *root.rglob("*.json"), *root.parent.glob("sql/*.sql")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()[:12]


def measure(tables, given):
    given.results.parent.mkdir(parents=True, exist_ok=True)
    given.results.touch()
    kept = {run["key"]: run for run in map(json.loads, given.results.read_text().splitlines())}
    versions = {system: version_of(system, given.peers) for system in given.systems}
    max_rows = 20_000 // given.shrink if given.shrink > 1 else None
    for split in (split for table in tables for split in table.splits(given.folder, max_rows)):
        rows = hashlib.sha256(split.train.to_csv().encode()).hexdigest()[:12]
        for system, settings, run in runs(split, given):
            known = {"table": split.table.name, "split": split.seed, "system": system}
            key = json.dumps([*known.values(), rows, settings, versions[system], given.machine])
            if key not in kept:
                try:
                    kept[key] = {"key": key, **known, **run()}
                except (oml.Error, subprocess.CalledProcessError) as error:
                    yield {**known, "loss": np.nan, "error": str(error)}
                    continue
                with given.results.open("a") as file:
                    print(json.dumps(kept[key]), file=file)
            line = "{table:20}{split:<3}{system:22}{loss:<12.5g}{seconds:6.1f} s"
            print(line.format_map(kept[key]), flush=True)
            yield kept[key]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("half", choices=["measuring", "choosing"])
    parser.add_argument("--peers")
    parser.add_argument("--folder", type=Path, help="more tables to choose on, as NAME.csv.gz")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--kinds", nargs="+", choices=sorted({table.kind for table in CHOOSING}))
    parser.add_argument("--systems", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument(
        "--results", type=Path, default=Path.home() / ".cache/oml_pg/accuracy.jsonl"
    )
    parser.add_argument("--machine", default=f"{platform.node()}, {os.cpu_count()} cores")
    parser.add_argument("--shrink", type=int, default=1, help="divide rows and seconds, to try it")
    given = parser.parse_args()
    half = MEASURING if given.half == "measuring" else CHOOSING
    tables = [table for table in half if table.read or given.folder]
    if unknown := set(given.tables or ()) - {table.name for table in tables}:
        parser.error(f"this half has no {', '.join(unknown)}, or it needs --folder")
    tables = [table for table in tables if table.name in (given.tables or [table.name])]
    tables = [table for table in tables if table.kind in (given.kinds or [table.kind])]
    with scratch_server():
        results = pd.DataFrame(measure(tables, given))
    if results.empty:
        parser.error("nothing is left to run. Peers need --peers")
    summarize(results)


if __name__ == "__main__":
    main()
