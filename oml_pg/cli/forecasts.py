"""The commands that train a forecaster, show its forecasts and refresh them."""

import sys
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli import jobs
from oml_pg.cli.display import print_model, print_table
from oml_pg.cli.parameters import (
    ModelName,
    ModelSchema,
    Parallel,
    Source,
    SourceSchema,
    Submit,
    Version,
    option,
)
from oml_pg.errors import OptionError

_NOT_OPTIONS = ("source", "submit", "model_schema", "dsn", "local")
_LISTS = ("series", "known", "static", "algorithms")


def forecast(
    context: typer.Context,
    name: ModelName,
    source: Source,
    target: Annotated[str, option("The column to forecast.")],
    time_column: Annotated[str, option("When each row happened.")],
    horizon: Annotated[int, option("How many periods to forecast.")],
    series: Annotated[list[str] | None, option("Tells the series apart. May repeat.")] = None,
    known: Annotated[list[str] | None, option("A column known ahead. May repeat.")] = None,
    static: Annotated[list[str] | None, option("Has one value a series. May repeat.")] = None,
    frequency: Annotated[str | None, option("Such as hour, day, week or month.")] = None,
    aggregate: Annotated[str | None, option("sum or mean of a period's rows.")] = None,
    gaps: Annotated[str | None, option("A period without a row is zero or missing.")] = None,
    time_zone: Annotated[str | None, option("Where days begin. Default: the session's.")] = None,
    seasons: Annotated[list[int] | None, option("A season's periods. May repeat.")] = None,
    metric: Annotated[str | None, option("mase for medians, rmsse for means.")] = None,
    algorithms: Annotated[list[str] | None, option("Try only these, separated by commas.")] = None,
    trend: Annotated[str | None, option("For ets: none, damped or linear.")] = None,
    seasonality: Annotated[str | None, option("For ets: none, additive or multiplicative.")] = None,
    time_budget: Annotated[float | None, option("Seconds until the model is saved.")] = None,
    seed: Annotated[int | None, option("Default: 0.")] = None,
    parallel: Parallel = None,
    deploy: Annotated[bool | None, option("Decide instead of the promotion gate.")] = None,
    submit: Submit = False,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
) -> None:
    """Search for the best way to forecast a column, and store its forecasts."""
    frame = oml.sync(schema, table=source)
    options: dict[str, Any] = {k: v for k, v in context.params.items() if k not in _NOT_OPTIONS}
    options |= {"schema": model_schema, "seasons": seasons or None}
    for key in _LISTS:
        names = ([one] if one in frame.columns else one.split(",") for one in options[key] or ())
        options[key] = [name for some in names for name in some] or None
    if submit:
        jobs.print_queued(oml.submit_forecast(frame, **options))
    else:
        print_model(oml.forecast(frame, progress=True, **options))


def forecasts(
    name: ModelName,
    level: Annotated[float, typer.Option(help="The share that an interval should cover.")] = 0.9,
    vs_actual: Annotated[bool, option("Earlier ones, beside what came.", "--vs-actual")] = False,
    csv: Annotated[bool, option("Print all rows as CSV.", "--csv")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many rows a table shows.")] = 100,
    version: Version = None,
    model_schema: ModelSchema = None,
) -> None:
    """Print a model's forecasts."""
    model = _forecaster(name, version, model_schema)
    frame = (model.vs_actual if vs_actual else model.forecasts)(level)
    if csv:
        frame.pull().to_csv(sys.stdout, index=False)
        return
    print_table(frame.head(limit).pull())
    if (n_rows := len(frame)) > limit:
        print(f"These are {limit:,} of {n_rows:,} rows. --csv prints all.")


def refresh(
    name: ModelName,
    source: Annotated[str | None, option("Read this table. Default: the same as before.")] = None,
    parallel: Parallel = None,
    submit: Submit = False,
    model_schema: ModelSchema = None,
) -> None:
    """Forecast from the latest rows, with no new search."""
    if submit:
        jobs.print_queued(oml.submit_refresh(name, source=source, schema=model_schema))
        return
    frame = None if source is None else oml.sync(table=source)
    model = _forecaster(name, None, model_schema).refresh(frame, parallel=parallel, progress=True)
    print(f"{name} now forecasts the periods after {model.chart_data['latest']['after']}.")


def _forecaster(name: str, version: int | None, schema: str | None) -> "oml.ForecastModel":
    model = oml.load(name, version, schema=schema)
    if not isinstance(model, oml.ForecastModel):
        raise OptionError(f"The model {name!r} has no forecasts: its task is {model.task}.")
    return model
