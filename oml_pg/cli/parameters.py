"""Arguments and options that several commands take."""

import json
from typing import Annotated, Any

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
Json = Annotated[bool, option("Print one JSON object, and all else to standard error.", "--json")]
LabelTarget = Annotated[str | None, option("The labels' column. Default: as in training.")]
LabelCaseId = Annotated[list[str] | None, option("The labels' column with the case id.")]
LabelTime = Annotated[str | None, option("The column that says when a label became known.")]
Costs = Annotated[
    list[str] | None, option("false_positive=1, and again false_negative=5.", "--costs", "--cost")
]
FlagRate = Annotated[float | None, option("Flag this share of rows, such as 0.05.")]


def read_costs(given: list[str] | None) -> Any:
    """From NAME=NUMBER, repeated or separated by commas, or from JSON."""
    if not given:
        return None
    text = ",".join(given)
    try:
        if text.lstrip().startswith("{"):
            return json.loads(text)
        pairs = (pair.split("=") for pair in text.split(","))
        return {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        raise typer.BadParameter("Give --costs false_positive=1,false_negative=5.") from None
