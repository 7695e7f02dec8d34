"""The API for cross-validation and for comparing models."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from oml_pg.api.models import Model
from oml_pg.compat.predicting import Predicting
from oml_pg.errors import OptionError
from oml_pg.frame.proxy import Proxy
from oml_pg.options import ModelKeywords, TrainOptions
from oml_pg.outcomes.definition import Outcome
from oml_pg.scoring.evaluation import Comparison
from oml_pg.signatures import show_keywords
from oml_pg.training.cross_validation import CrossValidation, cross_validate_frame
from oml_pg.training.outcome import labelled
from oml_pg.training.progress import Listener, listener_for

AnyModel = Model | Predicting


@show_keywords(TrainOptions)
def cross_validate(
    data: Proxy,
    target: str | Outcome | None = None,
    folds: int = 5,
    *,
    parallel: int | None = None,
    progress: bool | Listener | None = None,
    executor: object = None,
    **options: Unpack[ModelKeywords],
) -> CrossValidation:
    """Measure how well `oml.train` does with these options on unseen rows. No model is saved.

    Examples:
        >>> oml.cross_validate(customers, "churned", folds=3, algorithms="glm").metrics["roc_auc"]
    """
    parsed = TrainOptions.parse({"target": target, "parallel": parallel, **options})
    return cross_validate_frame(data, parsed, folds, listener_for(progress), executor)


def compare(models: Sequence[AnyModel] | Mapping[str, AnyModel], data: Proxy) -> Comparison:
    """Compute metrics and confusion matrices in SQL: `oml.compare([model, fitted], customers)`."""
    listed = list(models.values()) if isinstance(models, Mapping) else models
    if not isinstance(listed, list | tuple) or not all(isinstance(m, AnyModel) for m in listed):
        raise OptionError("compare takes a list or a dict of fitted oml models, and then a frame.")
    labels = models if isinstance(models, Mapping) else map(_label, listed)
    scorers = [model._scorer for model in listed]
    if listed and isinstance(listed[0], Model) and (outcome := listed[0].outcome):
        data, at = labelled(data, outcome, None)
        scorers = [one.as_of(at if one.predictor.takes_time else None) for one in scorers]
    return Comparison(list(zip(labels, scorers, strict=True)), data)


def _label(model: AnyModel) -> str:
    if isinstance(model, Model):
        return f"{model.name} v{model.version}"
    return model.model_name or type(model).__name__
