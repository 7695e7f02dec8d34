"""A tour from a shop's tables to predictions in SQL."""

from importlib.resources import files

import oml_pg as oml
from oml_pg.cli.display import print_model, print_table
from oml_pg.db.session import current_session

SCHEMA = "oml_demo"
QUERY = f"""SELECT id, plan, {SCHEMA}.churn_probability(c, 'true') AS p_churn
FROM {SCHEMA}.customers c WHERE id % 125 = 0 ORDER BY id"""


def create_shop() -> None:
    """Anew each time, so that its history ends today."""
    with current_session().transaction() as connection:
        connection.execute(files("oml_pg.cli").joinpath("demo_shop.sql").read_text())


def run_demo() -> None:
    create_shop()
    tables = {name: oml.sync(SCHEMA, table=name) for name in ("customers", "orders", "tickets")}
    sizes = ", ".join(f"{len(table):,} {name}" for name, table in tables.items())
    print(f"The schema {SCHEMA} now has a made-up shop: {sizes}.")
    print("Who will order nothing in the next 60 days?", flush=True)
    gone = oml.outcome("orders", within="60 days", measure="none")
    customers = tables["customers"]
    model = oml.train(
        customers, gone, name="churn", schema=SCHEMA, max_trials=6, deploy=True, progress=True
    )
    print_model(model)
    print("\nWhat matters most:")
    print_table(model.importance.head(5))
    print(
        f"\nScore on untouched test rows: roc_auc {model.metrics['roc_auc']:.4f}. "
        f"{model.baseline.capitalize()} gives {model.baseline_score:.4f}."
    )
    print(f"\nThe model is now a SQL function, and needs no Python:\n\n{QUERY};")
    print_table(oml.sync(query=QUERY).pull())
    print("Next, with --local or your --dsn: `oml-pg ui` for a browser, `oml-pg psql` for SQL.")
