"""The command that scores into a table."""

from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli import jobs
from oml_pg.cli.parameters import (
    CaseId,
    ModelName,
    ModelSchema,
    Parallel,
    Source,
    SourceSchema,
    Submit,
    connected,
    option,
)


@connected
def apply(
    name: ModelName,
    source: Source,
    table: Annotated[str, typer.Argument(help="The table for the scores.")],
    version: Annotated[int | None, option("Default: the deployed one.")] = None,
    case_id: CaseId = None,
    replace: Annotated[bool, option("Refill this model's table.", "--replace")] = False,
    append: Annotated[bool, option("Add to this model's table.", "--append")] = False,
    parallel: Parallel = None,
    submit: Submit = False,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
    table_schema: Annotated[str | None, option("That table's schema.")] = None,
) -> None:
    """Score every row of a table or view into a table."""
    frame = oml.sync(schema, table=source)
    options: dict[str, Any] = {
        "schema": table_schema,
        "case_id": case_id,
        "replace": replace,
        "append": append,
        "parallel": parallel,
    }
    if submit:
        job = oml.submit_apply(
            name, frame, table, version=version, model_schema=model_schema, **options
        )
        jobs.print_queued(job)
        return
    model = oml.load(name, version, schema=model_schema)
    scores = model.apply(frame, table, **options)
    n_rows = len(frame if append else scores)
    print(f"Scored {n_rows:,} rows into {table} with {name} version {model.version}.")
