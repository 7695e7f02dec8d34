"""Arguments and options that several commands take."""

from typing import Annotated

import typer


def option(text: str, *flags: str) -> typer.models.OptionInfo:
    info: typer.models.OptionInfo = typer.Option(*flags, help=text, show_default=False)
    return info


Dsn = Annotated[str | None, option("The database. Default: OML_PG_DSN, then the PG* variables.")]
Local = Annotated[bool, typer.Option("--local", help="Use the private cluster.")]
ModelName = Annotated[str, typer.Argument(help="The model's name.")]
Source = Annotated[str, typer.Argument(help="A table or view.")]
SourceSchema = Annotated[str | None, option("The source's schema. Default: the search path.")]
ModelSchema = Annotated[str | None, option("The model's schema. Default: the search path.")]
CaseId = Annotated[list[str] | None, option("The column that identifies a row. May repeat.")]
Features = Annotated[list[str] | None, option("Use only this column. May repeat.", "--feature")]
Parallel = Annotated[int | None, option("Worker processes. Default: one a core, up to 8.")]
Submit = Annotated[bool, typer.Option("--submit", help="Queue it for a worker, and return.")]
Version = Annotated[int | None, option("Default: the deployed one.")]
Replace = Annotated[bool, option("Refill this model's table.", "--replace")]
Append = Annotated[bool, option("Add to this model's table.", "--append")]
TimeZone = Annotated[str, typer.Option(help="Such as Europe/Berlin.")]
