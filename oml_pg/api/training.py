"""The Python API for making a model."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Unpack

from oml_pg.api.models import Model
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.options import RunKeywords, TrainOptions
from oml_pg.outcomes.definition import Outcome
from oml_pg.signatures import show_keywords
from oml_pg.training.pipeline import train_version
from oml_pg.training.progress import Listener, listener_for
from oml_pg.training.register import register_version


@show_keywords(TrainOptions)
def train(
    data: Proxy,
    target: str | Outcome | None = None,
    *,
    name: str | None = None,
    schema: str | None = None,
    progress: bool | Listener | None = None,
    executor: object = None,
    **options: Unpack[RunKeywords],
) -> Model:
    """Search for the best model of the column `target`, and save it as a SQL function.

    In place of a column, `target` may be an `oml.outcome` of the rows' later events.
    Every option may be left out, and None stands for its default.

    Keyword Args:
        name: The model's name. A name in use adds a version. Default: `<table>_<target>`.
        schema: Where the model's functions are created. Default: the first on the search path.
        progress: True, False or a function that takes each line. Default: on in a terminal.
        executor: A Dask client or a scheduler's address. Default: this machine.
        outcome: The same as an `oml.outcome` given as `target`. It may be a dict, as in SQL.
        case_id: The columns that identify a row. Default: the primary key, else all its values.
        features: The only columns that the model may use. Default: all.
        keep: Columns or related features to use although they are the key, or look like ids or
            leakage. The target, to take its spellings, blanks and placeholders as real values.
        roles: Reads a column as "number", "category", "text" or "ignore". Default: by its type.
        monotone: Columns with which the prediction, or the positive class's probability, may only
            rise (1) or only fall (-1), as in {"income": -1, "debt": 1}. Default: none.
        task: "classification" or "regression", by default inferred from the target. Or "anomaly",
            with no target, to score how unusual each row is.
        metric: What the search maximises. Default: ROC AUC, else negated log loss or RMSE.
        positive: The positive one of two classes. Default: 1, true or yes, else the rarer label.
        threshold: Predict the positive class above this probability. Default: the deployed
            version's rule if it has one, else "auto": 0.5, or the best for the metric or for F1.
        costs: Or the threshold of least cost: {"false_positive": 1, "false_negative": 5}.
        flag_rate: Or the threshold that this share of rows is above.
        order: The classes from lowest to highest, for `ordinal`. Default: the type's own order.
        algorithms: Try only these algorithms. Default: the built-in portfolio.
        exclude: Do not try these algorithms.
        space: Pipelines to search in place of the portfolio, built with `oml.space`.
        max_trials: How many candidates to try. Default: a number that grows with the table.
        time_budget: Seconds from the call to the saved model. Default: no limit.
        max_predict_ms: The most milliseconds that scoring a row in SQL may cost. Default: 1,
            beside taking texts and documents apart.
        seed: Sets the sample, the folds and the fits, but never the holdout. Default: 0.
        weight: A column of row weights. Rows with weight 0 are left out.
        time_column: Validate on the latest rows by this column. By default training looks for a
            time axis itself, and False turns that off.
        time_gap: The time to leave out before those rows, such as "7 days".
        group_column: Rows with the same value in this column share a fold. By default training
            looks for repeated entities itself, and False turns that off.
        group_duplicates: Whether equal rows share a fold. Default: if unusually many repeat.
        related: Also learn from other tables: True follows foreign keys, and a list names tables,
            or joins such as {"table": "orders", "on": {"customer_id": "id"}}. Default: no.
        start_from: A version of this model whose best settings are tried first.
        parallel: The number of worker processes. Default: one for each core, up to 8.
        deploy: Whether SQL calls the new version. Default: the promotion gate decides.

    Examples:
        >>> model = oml.train(customers, "churned", name="churn", time_budget=10)
    """
    parsed = TrainOptions.parse({"target": target, "name": name, "schema": schema, **options})
    version = train_version(data, parsed, listener_for(progress), executor=executor)
    model = Model(plan_of(data)[0].session, version)
    if parsed.deploy is None and progress is None and (reason := model.held_back):
        message = f"Version {model.version} of {model.name!r} was held back. {reason}"
        warnings.warn(message, stacklevel=2)
    if progress is None:
        for finding in (one for one in model.findings if one["kind"] == "baseline"):
            warnings.warn(f"{finding['message']}.", stacklevel=2)
    return model


def outcome(
    table: str | Proxy,
    within: str | timedelta,
    measure: str = "any",
    *,
    column: str | None = None,
    on: Mapping[str, str] | None = None,
    time_column: str | None = None,
    entities: str = "active",
    created_column: str | None = None,
) -> Outcome:
    """A question about each row's coming events, as the target of `oml.train`.

    Args:
        table: The events: a table, a view, or a frame such as some rows of a table.
        within: How far to look ahead, such as "60 days".
        measure: Whether there will be "any" event or "none", their "count", or a column's "sum".
        column: The column to add up.
        on: Each linking column of the events, with its equal among the rows that are trained on.
            Default: by a foreign key, also through one more table.
        time_column: When an event happened. Default: the column that marks its creation.
        entities: Learn at each date from those that are "active", which have an earlier event,
            or from "all" that existed.
        created_column: From when an entity exists. Default: a time by its first event, if any.

    Examples:
        >>> gone = oml.outcome("orders", within="60 days", measure="none")
    """
    events = {"table": table, "on": on, "time_column": time_column}
    who = {"entities": entities, "created_column": created_column}
    return Outcome.parse({"within": within, "measure": measure, "column": column} | events | who)


def register(
    estimator: Any,
    data: Proxy,
    name: str,
    *,
    target: str | None = None,
    features: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    schema: str | None = None,
    case_id: str | Sequence[str] | None = None,
    deploy: bool | None = None,
) -> Model:
    """Save a fitted LightGBM or scikit-learn model as a SQL function, checked on `data`.

    Examples:
        >>> oml.register(estimator, customers, "my_churn", target="churned")
    """
    options = {"name": name, "schema": schema, "case_id": case_id, "deploy": deploy}
    version = register_version(estimator, data, target, features, classes, options)
    return Model(plan_of(data)[0].session, version)
