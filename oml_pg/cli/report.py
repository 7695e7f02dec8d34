"""The command that writes a model's report."""

import re
from pathlib import Path
from typing import Annotated

import typer

import oml_pg as oml
from oml_pg.cli.models import Version
from oml_pg.cli.parameters import Dsn, Local, ModelName, ModelSchema, option
from oml_pg.errors import OptionError


def report(
    name: ModelName,
    file: Annotated[Path | None, typer.Argument(help="Default: NAME.html.")] = None,
    output: Annotated[Path | None, option("The same as FILE.", "--output", "-o")] = None,
    version: Version = None,
    model_schema: ModelSchema = None,
    dsn: Dsn = None,
    local: Local = False,
) -> None:
    """Write a model's report as one HTML page. A FILE of - prints it."""
    if file and output and file != output:
        raise OptionError(f"Give one file, not both {file} and --output {output}.")
    oml.connect(dsn, local=local)
    model = oml.load(name, version, schema=model_schema)
    path = file or output or Path(re.sub(r"[^\w-]+|^-", "_", name) + ".html")
    if path == Path("-"):
        typer.echo(model.report().encode())
    else:
        print(f"Wrote the report on {name} version {model.version} to {model.report(path)}.")
