"""The Python API for making a model."""

import warnings
from collections.abc import Sequence
from typing import Any

from oml_pg.api.models import Model
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.options import TrainOptions
from oml_pg.training.pipeline import train_version
from oml_pg.training.progress import Listener, listener_for
from oml_pg.training.register import register_version


def train(
    data: Proxy,
    target: str,
    *,
    progress: bool | Listener | None = None,
    executor: object = None,
    **options: Any,
) -> Model:
    """Search for the best model of `target`, and save it as a SQL function.

        model = oml.train(customers, target="churned", name="churn", case_id="id", time_budget=60)

    `docs/reference.md` lists the options.
    """
    parsed = TrainOptions.parse({"target": target, **options})
    version = train_version(data, parsed, listener_for(progress), executor=executor)
    model = Model(plan_of(data)[0].session, version)
    if parsed.deploy is None and progress is None and (reason := model.held_back):
        message = f"Version {model.version} of {model.name!r} was held back. {reason}"
        warnings.warn(message, stacklevel=2)
    return model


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
    """Save a fitted LightGBM or scikit-learn model as a SQL function, checked on `data`."""
    options = {"name": name, "schema": schema, "case_id": case_id, "deploy": deploy}
    version = register_version(estimator, data, target, features, classes, options)
    return Model(plan_of(data)[0].session, version)
