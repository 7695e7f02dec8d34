"""A tour from a table to predictions in SQL."""

from sklearn.datasets import load_breast_cancer

import oml_pg as oml
from oml_pg.cli.display import print_model, print_table
from oml_pg.errors import NotFoundError

TABLE, MODEL = "oml_demo_tumours", "oml_demo"
QUERY = f"""SELECT id, diagnosis, {MODEL}_predict(t) AS predicted,
       {MODEL}_probability(t, 'malignant') AS p_malignant
FROM {TABLE} t WHERE id % 70 = 0 ORDER BY id"""


def run_demo() -> None:
    tumours = _table()
    print(
        f"The table {TABLE} has {len(tumours)} rows: the Wisconsin breast cancer data.", flush=True
    )
    model = oml.train(tumours, "diagnosis", name=MODEL, case_id="id", deploy=True, progress=True)
    print_model(model)
    scores = ", ".join(
        f"{name} {model.metrics[name]:.4f}" for name in ("roc_auc", "accuracy", "f1")
    )
    print(f"\nScore on untouched test rows: {scores}")
    print(f"\nThe model is now a SQL function, and needs no Python:\n\n{QUERY};")
    print_table(oml.sync(query=QUERY).pull())
    print("Next, with --local or your --dsn: `oml-pg ui` for a browser, `oml-pg psql` for SQL.")


def _table() -> oml.DataFrame:
    try:
        return oml.sync(table=TABLE)
    except NotFoundError:
        data = load_breast_cancer(as_frame=True)
    rows = data.data.rename(columns=lambda name: name.replace(" ", "_"))
    rows.insert(0, "id", range(1, len(rows) + 1))
    return oml.create(rows.assign(diagnosis=data.target_names[data.target]), TABLE)
