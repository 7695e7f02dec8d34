"""The commands that train a model, and score a table with it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli import jobs
from oml_pg.cli.display import print_model
from oml_pg.cli.parameters import (
    Append,
    CaseId,
    Costs,
    Features,
    FlagRate,
    ModelName,
    ModelSchema,
    Parallel,
    Replace,
    Source,
    SourceSchema,
    Submit,
    Version,
    option,
    read_costs,
)
from oml_pg.cli.results import Result, about, trained
from oml_pg.outcomes.definition import Outcome
from oml_pg.task import ANOMALY

_NOT_TRAINING_OPTIONS = ("source", "target", "submit", "model_schema", "dsn", "local")
_OF_AN_OUTCOME = [
    "outcome",
    "within",
    "measure",
    "column",
    "on",
    "event_time",
    "entities",
    "created_column",
]


def train(
    context: typer.Context,
    name: ModelName,
    source: Source,
    target: Annotated[str | None, option("The column to predict.")] = None,
    outcome: Annotated[str | None, option("Or predict coming events of this table.")] = None,
    within: Annotated[str | None, option("How far ahead, as '60 days'.")] = None,
    measure: Annotated[str | None, option("any (the default), none, count or sum.")] = None,
    column: Annotated[str | None, option("The events' column to add up.")] = None,
    on: Annotated[list[str] | None, option("EVENT_COLUMN=COLUMN, without a foreign key.")] = None,
    event_time: Annotated[str | None, option("The events' time column.")] = None,
    entities: Annotated[str | None, option("active (the default) or all.")] = None,
    created_column: Annotated[str | None, option("From when an entity exists.")] = None,
    case_id: CaseId = None,
    features: Features = None,
    keep: Annotated[list[str] | None, option("A column, or the target, to use as it is.")] = None,
    roles: Annotated[
        list[str] | None, typer.Option("--role", help="COLUMN=ROLE, such as zip=category.")
    ] = None,
    monotone: Annotated[
        list[str] | None, option("COLUMN=1 or COLUMN=-1: the output only rises or falls with it.")
    ] = None,
    task: Annotated[
        str | None, option("classification, regression, or anomaly with no target.")
    ] = None,
    metric: Annotated[str | None, option("What to maximise.")] = None,
    positive: Annotated[str | None, option("The positive one of two classes.")] = None,
    threshold: Annotated[str | None, option("Predict it above this probability, or auto.")] = None,
    costs: Costs = None,
    flag_rate: FlagRate = None,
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
    related: Annotated[bool | None, option("Also learn from tables that keys lead to.")] = None,
    related_table: Annotated[
        list[str] | None, option("Only from this one, or a join as JSON. Repeat it.")
    ] = None,
    random_split: Annotated[
        bool, option("Look for no time and no entities.", "--random-split")
    ] = False,
    deploy: Annotated[bool | None, option("Decide instead of the promotion gate.")] = None,
    submit: Submit = False,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
) -> Result:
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
        "monotone": monotone or None,
        "order": order or None,
        "threshold": _number_or_word(threshold),
        "costs": read_costs(costs),
    }
    if tables := options.pop("related_table"):
        options["related"] = [_table_or_join(table) for table in tables]
    if options.pop("random_split"):
        options |= {"time_column": time_column or False, "group_column": group_column or False}
    asked = _target(target, task, {name: options.pop(name) for name in _OF_AN_OUTCOME})
    if submit:
        return jobs.print_queued(oml.submit(frame, asked, **options))
    print_model(model := oml.train(frame, asked, progress=True, **options))
    return trained(model, deploy)


def _target(column: str | None, task: str | None, given: dict[str, Any]) -> str | Outcome | None:
    if (column is not None or task == ANOMALY.name) and not any(given.values()):
        return column
    if column is not None or not (given["outcome"] and given["within"]):
        raise typer.BadParameter(
            "Give either --target, or --outcome with --within, or --task anomaly."
        )
    pairs = [pair.partition("=") for pair in given.pop("on") or ()]
    on = {left: right or left for left, _, right in pairs} or None
    named = {"table": given.pop("outcome"), "time_column": given.pop("event_time"), "on": on}
    return oml.outcome(**given | named)


def _number_or_word(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _listed(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",")]


def _table_or_join(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith("{") else text
    except ValueError as error:
        raise typer.BadParameter(f"{text} is not JSON: {error}") from None


def apply(
    context: typer.Context,
    name: ModelName,
    source: Source,
    table: Annotated[str, typer.Argument(help="The table for the scores.")],
    version: Version = None,
    case_id: CaseId = None,
    replace: Replace = False,
    append: Append = False,
    at: Annotated[str | None, option("For an outcome: as of this time. Default: now.")] = None,
    parallel: Parallel = None,
    submit: Submit = False,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
    table_schema: Annotated[str | None, option("That table's schema.")] = None,
) -> Result:
    """Score every row of a table or view into a table."""
    frame = oml.sync(schema, table=source)
    given = {key: context.params[key] for key in ("replace", "append", "at", "parallel")}
    options: dict[str, Any] = given | {"schema": table_schema, "case_id": case_id}
    if submit:
        job = oml.submit_apply(
            name, frame, table, version=version, model_schema=model_schema, **options
        )
        return jobs.print_queued(job)
    model = oml.load(name, version, schema=model_schema)
    scores = model.apply(frame, table, **options)
    n_rows = len(frame if append else scores)
    print(f"Scored {n_rows:,} rows into {table} with {name} version {model.version}.")
    return Result(about(model, table=table, n_rows=n_rows))
