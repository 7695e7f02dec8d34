"""The commands. Each parses its arguments, calls the Python API and prints."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli import jobs
from oml_pg.cli.apply import apply
from oml_pg.cli.catalog import init, upgrade
from oml_pg.cli.display import print_model, print_table
from oml_pg.cli.loading import load
from oml_pg.cli.models import app as model_commands
from oml_pg.cli.parameters import (
    CaseId,
    Features,
    ModelName,
    ModelSchema,
    Parallel,
    Source,
    SourceSchema,
    Submit,
    connected,
    option,
)
from oml_pg.cli.psql import psql
from oml_pg.cli.report import report
from oml_pg.cli.spelling import on_the_command_line
from oml_pg.cli.ui import ui

app = typer.Typer(
    help="AutoML for PostgreSQL: from a table to a model that scores in SQL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, passwords among them.
)


_NOT_TRAINING_OPTIONS = ("source", "target", "submit", "model_schema", "dsn", "local")


@app.command()
def demo(dsn: Annotated[str | None, option("Default: the private cluster.")] = None) -> None:
    """Load a sample table, train on it and score it in SQL."""
    from oml_pg.cli.demo import run_demo

    oml.connect(dsn, local=dsn is None)
    run_demo()


app.command()(init)
app.command()(upgrade)
app.command()(load)


@app.command()
@connected
def train(
    context: typer.Context,
    name: ModelName,
    source: Source,
    target: Annotated[str, option("The column to predict.")],
    case_id: CaseId = None,
    features: Features = None,
    keep: Annotated[list[str] | None, option("A column that only looks like an id.")] = None,
    roles: Annotated[
        list[str] | None, typer.Option("--role", help="COLUMN=ROLE, such as zip=category.")
    ] = None,
    task: Annotated[str | None, option("classification or regression.")] = None,
    metric: Annotated[str | None, option("What to maximise.")] = None,
    positive: Annotated[str | None, option("The positive one of two classes.")] = None,
    algorithms: Annotated[str | None, option("Try only these, separated by commas.")] = None,
    exclude: Annotated[str | None, option("Do not try these, separated by commas.")] = None,
    order: Annotated[list[str] | None, option("The classes, lowest first. Repeat it.")] = None,
    space: Annotated[Path | None, option("A JSON file with the space to search.")] = None,
    start_from: Annotated[int | None, option("Try this version's winners first.")] = None,
    max_trials: Annotated[int | None, option("How many candidates to try.")] = None,
    time_budget: Annotated[float | None, option("Seconds until the model is saved.")] = None,
    max_predict_ms: Annotated[float | None, option("SQL scoring time a row. Default: 1.")] = None,
    seed: Annotated[int | None, option("Default: 0.")] = None,
    parallel: Parallel = None,
    weight: Annotated[str | None, option("A column of row weights.")] = None,
    time_column: Annotated[str | None, option("Validate on the latest rows.")] = None,
    time_gap: Annotated[str | None, option("Time to skip before those, as '7 days'.")] = None,
    group_duplicates: Annotated[bool | None, option("Keep equal rows in one fold.")] = None,
    group_column: Annotated[str | None, option("Keep each group in one fold.")] = None,
    deploy: Annotated[bool | None, option("Decide instead of the promotion gate.")] = None,
    submit: Submit = False,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
) -> None:
    """Search for the best model of a column, and save it as a SQL function."""
    frame = oml.sync(schema, table=source)
    given = {k: v for k, v in context.params.items() if k not in _NOT_TRAINING_OPTIONS}
    options: dict[str, Any] = given | {
        "schema": model_schema,
        "space": space,
        "algorithms": _listed(algorithms),
        "exclude": _listed(exclude),
        "features": features or None,
        "roles": roles or None,
        "order": order or None,
    }
    if submit:
        jobs.print_queued(oml.submit(frame, target, **options))
    else:
        print_model(oml.train(frame, target, progress=True, **options))


app.command()(apply)


@app.command()
@connected
def models() -> None:
    """List the models and their versions."""
    listed = oml.models()
    if listed.empty:
        print("There are no models yet. Make one with: oml-pg train NAME TABLE --target COLUMN")
    else:
        print_table(listed.drop(columns="created_at").rename(columns={"schema_name": "schema"}))


app.command()(report)
app.add_typer(model_commands)
app.add_typer(jobs.app)
app.command()(ui)
app.command(context_settings={"ignore_unknown_options": True})(psql)


def _listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",")]


def main() -> None:
    # Let a plain `kill` clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except oml.Error as error:
        spelling = partial(on_the_command_line, command="".join(sys.argv[1:2]))
        print(f"Error: {error.worded(spelling)}", file=sys.stderr)
        sys.exit(1)
