"""The commands for stored models: reports, versions, metrics, sharing, export and import."""

import re
from pathlib import Path
from typing import Annotated

import typer

import oml_pg as oml
from oml_pg.cli.display import print_segments, print_table
from oml_pg.cli.parameters import (
    Costs,
    FlagRate,
    ModelName,
    ModelSchema,
    Source,
    SourceSchema,
    Version,
    option,
    read_costs,
)
from oml_pg.cli.results import Result, about
from oml_pg.errors import OptionError

Reason = Annotated[str | None, typer.Option(help="Why, for oml.deployments.")]
Role = Annotated[str, typer.Argument(help="A role, or public.")]
File = Annotated[Path, typer.Argument(help="The model's file.")]


def models() -> Result:
    """List the models and their versions."""
    listed = oml.models()
    if listed.empty:
        print("There are no models yet. Make one with: oml-pg train NAME TABLE --target COLUMN")
    else:
        print_table(listed.drop(columns="created_at").rename(columns={"schema_name": "schema"}))
    return Result({"models": listed})


def report(
    name: ModelName,
    file: Annotated[Path | None, typer.Argument(help="Default: NAME.html.")] = None,
    output: Annotated[Path | None, option("The same as FILE.", "--output", "-o")] = None,
    version: Version = None,
    model_schema: ModelSchema = None,
) -> None:
    """Write a model's report as one HTML page. A FILE of - prints it."""
    if file and output and file != output:
        raise OptionError(f"Give one file, not both {file} and --output {output}.")
    model = oml.load(name, version, schema=model_schema)
    path = file or output or Path(re.sub(r"[^\w-]+|^-", "_", name) + ".html")
    if path == Path("-"):
        typer.echo(model.report().encode())
    else:
        print(f"Wrote the report on {name} version {model.version} to {model.report(path)}.")


def deploy(
    name: ModelName,
    version: Annotated[int, typer.Argument(help="The version's number.")],
    reason: Reason = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Make a version the one that SQL calls."""
    model = oml.deploy(name, version, reason, schema=model_schema)
    print(f"Deployed {name} version {version}.")
    return Result(about(model))


def rollback(name: ModelName, reason: Reason = None, model_schema: ModelSchema = None) -> Result:
    """Return to the version that was deployed before."""
    model = oml.rollback(name, reason, schema=model_schema)
    print(f"Deployed {name} version {model.version}.")
    return Result(about(model))


def set_threshold(
    name: ModelName,
    value: Annotated[float | None, typer.Argument(help="The same as --threshold.")] = None,
    threshold: Annotated[float | None, option("Predict positive above this probability.")] = None,
    costs: Costs = None,
    flag_rate: FlagRate = None,
    reason: Reason = None,
    version: Version = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Deploy a copy of a version with another decision rule. Nothing is fitted."""
    if value is not None and threshold not in (None, value):
        raise OptionError(f"Give one threshold, not both {value} and --threshold {threshold}.")
    model = oml.set_threshold(
        name,
        threshold if value is None else value,
        costs=read_costs(costs),
        flag_rate=flag_rate,
        reason=reason,
        version=version,
        schema=model_schema,
    )
    print(model)
    return Result(about(model, threshold=model.threshold))


def prune(
    name: ModelName,
    keep: Annotated[int | None, typer.Option(help="Spare this many newest. Default: 5.")] = None,
    older_than: Annotated[
        str | None, typer.Option(help="Spare those in use since then. Default: '30 days'.")
    ] = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Remove old versions, but never the deployed one or the one before it."""
    pruned = oml.prune(name, keep, older_than, schema=model_schema)
    print(f"Removed versions: {', '.join(map(str, pruned)) or 'none'}.")
    return Result({"model": name, "removed": pruned})


def drop(name: ModelName, model_schema: ModelSchema = None) -> None:
    """Remove a model with all its versions."""
    oml.drop_model(name, schema=model_schema)
    print(f"Dropped {name}.")


def grant(name: ModelName, role: Role, model_schema: ModelSchema = None) -> None:
    """Let a role score with a model."""
    oml.grant_model(name, role, schema=model_schema)
    print(f"Granted {name} to {role}.")


def revoke(name: ModelName, role: Role, model_schema: ModelSchema = None) -> None:
    """Stop a role from scoring with a model."""
    oml.revoke_model(name, role, schema=model_schema)
    print(f"Revoked {name} from {role}.")


def evaluate(
    name: ModelName,
    source: Source,
    by: Annotated[
        list[str] | None, option("A row for each value of this column. Repeat it.")
    ] = None,
    at: Annotated[str | None, option("For an outcome. Default: the latest closed date.")] = None,
    version: Version = None,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Print a model's metrics on a table or view."""
    model = oml.load(name, version, schema=model_schema)
    evaluation = model.evaluate(oml.sync(schema, table=source), by=by or None, at=at)
    if evaluation.segments is not None:
        print_segments(evaluation.segments, list(evaluation.metrics))
    else:
        for metric, value in evaluation.metrics.items():
            print(f"{metric:30}{value:12.6g}")
    return Result(about(model, metrics=evaluation.metrics, segments=evaluation.segments))


def effects(
    name: ModelName,
    column: Annotated[str, typer.Argument(help="One of the model's columns.")],
    source: Annotated[str | None, option("Over this table. Default: the training rows.")] = None,
    label: Annotated[str | None, option("The class. Default: the positive one, or each.")] = None,
    version: Version = None,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Print a model's mean output for several values of a column."""
    rows = None if source is None else oml.sync(schema, table=source)
    model = oml.load(name, version, schema=model_schema)
    print_table(found := model.effects(column, rows, label=label))
    return Result(about(model, effects=found))


def export(
    name: ModelName,
    file: File,
    version: Version = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an existing file.")] = False,
    model_schema: ModelSchema = None,
) -> Result:
    """Write one version of a model to a file."""
    model = oml.export_model(name, file, version, schema=model_schema, replace=replace)
    print(f"Wrote {name} version {model.version} to {file}.")
    return Result(about(model, file=file))


def import_(
    file: File,
    name: Annotated[str | None, typer.Option(help="Default: the name in the file.")] = None,
    deploy: Annotated[
        bool | None, typer.Option(help="Default: only if no other version is deployed.")
    ] = None,
    model_schema: ModelSchema = None,
    related_schema: Annotated[
        list[str] | None, typer.Option(help="OLD=NEW: where the related tables are. Repeat it.")
    ] = None,
) -> Result:
    """Add the model in a file to this database."""
    moves = dict(pair.partition("=")[::2] for pair in related_schema or ())
    model = oml.import_model(file, name, schema=model_schema, deploy=deploy, related_schemas=moves)
    state = "deployed" if model.deployed else "not deployed"
    print(f"Imported {model.name} as version {model.version}, {state}.")
    return Result(about(model, deployed=model.deployed))
