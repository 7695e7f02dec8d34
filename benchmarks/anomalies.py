"""How well `task="anomaly"` ranks known anomalies, beside PyOD's IsolationForest, and its speed.

    python benchmarks/anomalies.py FOLDER [--rows 5000] [--only auc|speed]

FOLDER has `anomalies/NAME.csv.gz`, each with the column `is_anomaly`, and `datasets/NAME.csv.gz`,
in which the rarest class is thinned to make anomalies. Both sides learn from all rows, without the
labels, and rank those same rows. It needs `pip install pyod`.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import make_table, median_seconds, scratch_server, sql
from pyod.models.iforest import IForest
from sklearn.metrics import roc_auc_score

import oml_pg as oml
from oml_pg.db.session import current_session

# Each table with its class column. The ensemble was chosen on the first ones and on scikit-learn's
# small tables. The others took no part in any choice.
CHOSEN_ON = {
    "anomalies/cardio": "is_anomaly",
    "datasets/adult": "income",
    "datasets/bike_sharing": "weathersit",
    "datasets/diamonds": "cut",
    "datasets/hr_attrition": "left",
    "datasets/lending_club": "Class",
    "datasets/letter": "letter",
    "datasets/spambase": "type",
}
HELD_OUT = {
    "anomalies/satellite": "is_anomaly",
    "anomalies/shuttle": "is_anomaly",
    "datasets/bank_marketing": "y",
    "datasets/california_housing": "ocean_proximity",
    "datasets/hotel_bookings": "is_canceled",
    "datasets/kc_house_sales": "waterfront",
    "datasets/musk1": "class",
    "datasets/nmes_visits": "health",
    "datasets/satimage": "classes",
    "datasets/telco_churn": "Churn",
    "datasets/wine_quality": "type",
    "datasets/wvs_poverty": "poverty",
}
THINNED_TO, LEAST_ANOMALIES, LEAST_CLASS = 0.03, 20, 100
PEER_SEEDS, MOST_LEVELS = 3, 50
TIMED_ROWS, TIMED_COLUMNS, TIMED_CALLS = 50_000, 20, 300


def labelled(folder, name, column, n_rows):
    """Shuffled rows without that column, and whether each is an anomaly."""
    rows = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    if column == "is_anomaly":
        rows = rows.sample(frac=1, random_state=0)
        return rows.drop(columns=column), rows[column].to_numpy(bool)
    sizes = rows[column].value_counts()
    rare = sizes[sizes >= LEAST_CLASS].idxmin()
    usual, odd = (rows[(rows[column] == rare) == is_odd] for is_odd in (False, True))
    usual = usual.sample(min(n_rows, len(usual)), random_state=0)
    n_odd = min(len(odd), max(LEAST_ANOMALIES, round(THINNED_TO * len(usual))))
    rows = pd.concat([usual, odd.sample(n_odd, random_state=0)]).sample(frac=1, random_state=0)
    return rows.drop(columns=column), (rows[column] == rare).to_numpy()


def peer_auc(rows, is_odd):
    """Medians fill the gaps, categories are one-hot, and ids and dates in text are left out."""
    numbers = rows.select_dtypes("number").drop(columns="id", errors="ignore")
    texts = rows.select_dtypes(exclude="number")
    parts = [numbers.fillna(numbers.median())]
    parts += [pd.get_dummies(texts[c]) for c in texts if texts[c].nunique() <= MOST_LEVELS]
    x = np.hstack(parts).astype(float)
    fits = (IForest(random_state=seed).fit(x) for seed in range(PEER_SEEDS))
    return statistics.mean(roc_auc_score(is_odd, fit.decision_scores_) for fit in fits)


def own_auc(name, rows, is_odd):
    frame = oml.create(rows.copy().assign(case_number=range(len(rows))), name)
    model = oml.train(frame, task="anomaly", case_id="case_number", progress=False)
    scores = model.apply(frame, f"{name}_scores").pull().sort_values("case_number")["score"]
    return roc_auc_score(is_odd, scores)


def compare(folder, title, tables, n_rows):
    print(f"\n{title:<22}{'rows':>7}{'oml_pg':>8}{'IForest':>9}")
    found = []
    for path, column in tables.items():
        name, (rows, is_odd) = Path(path).name, labelled(folder, path, column, n_rows)
        found.append((own_auc(name, rows, is_odd), peer_auc(rows, is_odd)))
        print(f"{name:<22}{len(rows):>7}{found[-1][0]:>8.3f}{found[-1][1]:>9.3f}", flush=True)
    own, peer = np.mean(found, axis=0)
    print(f"{'mean AUC':<29}{own:>8.3f}{peer:>9.3f}   lead {own - peer:+.3f} (target: +0.02)")


def speed():
    frame = make_table("timed", TIMED_ROWS, TIMED_COLUMNS)
    started = time.perf_counter()
    oml.train(frame, task="anomaly", name="odd", progress=False)
    seconds = time.perf_counter() - started
    print(f"\n{TIMED_ROWS:,} rows of {TIMED_COLUMNS} columns train in {seconds:.2f} s (target: 5)")
    sql("CREATE INDEX ON timed (id)")
    with current_session().connection() as connection:

        def score_one():
            connection.execute("SELECT odd_score(t) FROM timed t WHERE id = %s", [7], prepare=True)

        milliseconds = 1000 * median_seconds(score_one, TIMED_CALLS)
    print(f"One row in a statement of its own takes {milliseconds:.2f} ms (target: 1)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=5000, help="usual rows of a thinned table")
    parser.add_argument("--only", choices=("auc", "speed"))
    given = parser.parse_args()
    with scratch_server():
        # First, so that the time includes the imports.
        if given.only != "auc":
            speed()
        if given.only != "speed":
            compare(given.folder, "Held out", HELD_OUT, given.rows)
            compare(given.folder, "Chosen on", CHOSEN_ON, given.rows)


if __name__ == "__main__":
    main()
