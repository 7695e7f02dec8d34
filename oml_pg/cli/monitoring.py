"""The commands that watch a model in production."""

import warnings
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.cli.display import print_table
from oml_pg.cli.parameters import (
    CaseId,
    LabelCaseId,
    LabelTarget,
    LabelTime,
    ModelName,
    ModelSchema,
    Source,
    SourceSchema,
    TimeZone,
    Version,
    option,
)
from oml_pg.cli.results import Result, Status, about


def drift(
    name: ModelName,
    source: Source,
    min_drift: Annotated[float | None, option("Exit with 4 if a PSI reaches this.")] = None,
    version: Version = None,
    schema: SourceSchema = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Compare the features and predictions of a table or view with the training rows."""
    model = oml.load(name, version, schema=model_schema)
    print_table(measured := model.drift(oml.sync(schema, table=source)))
    if min_drift is None:
        return Result(about(model, drift=measured))
    drifted = model.drifted(measured, min_drift)
    print(f"Drift of {min_drift:g} or more: {', '.join(drifted) or 'none'}.")
    fields = about(model, drift=measured, drifted=drifted)
    return Result(fields, Status.DRIFT if drifted else Status.OK)


def performance(
    context: typer.Context,
    name: ModelName,
    scores: Annotated[str, typer.Argument(help="A table of its scores.")],
    labels: Annotated[str | None, typer.Argument(help="An outcome's model needs none.")] = None,
    period: Annotated[
        str, typer.Option(help="hour, day, week, month, quarter, year or all.")
    ] = "week",
    time_zone: TimeZone = "UTC",
    target: LabelTarget = None,
    case_id: CaseId = None,
    label_case_id: LabelCaseId = None,
    label_time: LabelTime = None,
    min_drop: Annotated[
        float | None, option("Exit with 5 if the latest score is this far below training's.")
    ] = None,
    version: Annotated[int | None, option("Only this one.")] = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Compare stored scores with the labels that came later."""
    from oml_pg.catalog.jobs import key_argument
    from oml_pg.catalog.performance import latest_drop
    from oml_pg.catalog.versions import find_version
    from oml_pg.db.session import current_session

    own = "period", "time_zone", "target", "case_id", "label_case_id", "label_time", "version"
    terms: dict[str, Any] = {key: context.params[key] for key in own}
    measured = oml.performance(name, scores, labels, schema=model_schema, **terms)
    if measured.empty:
        print("No scored case has a label yet.")
    else:
        print_table(measured)
    model = oml.load(name, version, schema=model_schema)
    terms |= {key: key_argument(terms[key]) for key in ("case_id", "label_case_id")}
    chosen = find_version(session := current_session(), name, model.version, model_schema)
    with warnings.catch_warnings(action="ignore"):  # The table has given them.
        found = latest_drop(session, chosen, terms | {"scores": scores, "labels": labels})
    print(f"Version {model.version}: {found}.")
    drop = None if isinstance(found, str) else found
    has_fallen = drop and min_drop is not None and drop.reaches(min_drop)
    fields = about(model, drop=drop and drop.size, latest=drop, performance=measured)
    return Result(fields, Status.PERFORMANCE_DROP if has_fallen else Status.OK)
