"""What the model classes that predict share. All of it runs in SQL."""

import os
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from oml_pg.api.models import Model
from oml_pg.compat.inputs import with_target
from oml_pg.compat.stored import DEFAULT_METRICS, CaseId, Stored, read_task
from oml_pg.errors import OptionError
from oml_pg.explain.frames import intervals
from oml_pg.explain.reasons import with_prediction_details
from oml_pg.frame.dataframe import DataFrame, find_column
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.options import require_count
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.sql.reasons import DEFAULT_TOP

_ALTERNATIVES = {
    "ctx_settings": "Make columns from the text in a view, for example with to_tsvector.",
    "confint": "Use predict_interval(x, level). The standard errors are in coef.",
    "level": "Use predict_interval(x, level). The standard errors are in coef.",
}


def refuse(**left_out: object) -> None:
    for name, value in left_out.items():
        if value is not None and value is not False:
            raise OptionError(f"{name} is left out. {_ALTERNATIVES[name]}")


def with_target_named(x: Proxy, y: Proxy | str, name: str) -> DataFrame:
    """`x`, with `y` under the name that the target had in training."""
    frame, given = with_target(x, y)
    rows, columns = plan_of(frame)
    target = replace(find_column(columns, given), name=name)
    return DataFrame(rows, [*(column for column in columns if column.name != name), target])


class Predicting(Stored):
    def __init__(
        self,
        mining_function: str = "CLASSIFICATION",
        model_name: str | None = None,
        model_owner: str | None = None,
        **params: Any,
    ) -> None:
        super().__init__(read_task(mining_function), model_name, model_owner, params)

    @property
    def _scorer(self) -> Scorer:
        return self._fitted.scorer

    def fit(
        self,
        x: Proxy,
        y: Proxy | str,
        model_name: str | None = None,
        case_id: CaseId = None,
        ctx_settings: None = None,
        *,
        parallel: int | None = None,
        metric: str | None = None,
    ) -> Self:
        """Fit on all rows. `metric` tunes a threshold: `oml.glm().fit(customers, "churned")`."""
        refuse(ctx_settings=ctx_settings)
        return self._fit(x, y, model_name, case_id, parallel, metric)

    def predict(
        self,
        x: Proxy,
        supplemental_cols: Proxy | None = None,
        proba: bool = False,
        topN_attrs: bool | int = False,
    ) -> DataFrame:
        """A lazy frame with PREDICTION, and what the options add: `fitted.predict(customers)`."""
        proba = proba and self._scorer.predictor.target.task.has_classes  # As OML4Py does.
        predicted = self._scorer.predict(x, supplemental_cols, proba)
        if not topN_attrs:
            return predicted
        top = DEFAULT_TOP if topN_attrs is True else topN_attrs
        require_count("topN_attrs", top)
        return with_prediction_details(self._scorer, predicted, x, top)

    def predict_proba(
        self, x: Proxy, supplemental_cols: Proxy | None = None, topN: int | None = None
    ) -> DataFrame:
        """The probability of each class, or of the `topN`: `fitted.predict_proba(customers)`."""
        if topN is None:
            return self._scorer.predict_proba(x, supplemental_cols)
        require_count("topN", topN)
        return self._scorer.likeliest(x, supplemental_cols, topN)

    def predict_interval(
        self, x: Proxy, level: float = 0.9, supplemental_cols: Proxy | None = None
    ) -> DataFrame:
        """Prediction intervals as LOWER and UPPER: `regressor.predict_interval(customers)`."""
        return intervals(self._scorer, x, level, supplemental_cols)

    def score(self, x: Proxy, y: Proxy | str) -> np.float64:
        """The accuracy, or R2 for regression: `fitted.score(customers, "churned")`."""
        target = self._scorer.predictor.target
        if not target.task.has_target:
            raise OptionError("This model has no target to be scored on. Use predict(x).")
        metrics = self._scorer.metrics(with_target_named(x, y, target.column))
        return np.float64(metrics[DEFAULT_METRICS[target.task.name]])

    def export_sermodel(self, table: str | None = None, partition: str | None = None) -> NoReturn:
        """Not offered. It raises an error that says how to keep a model."""
        remedy = "Name the model, and load it with model_name= or oml.load()."
        raise OptionError(f"export_sermodel is left out. {remedy}")

    @property
    def _model(self) -> Model:
        return Model(self._fitted.scorer.session, self._fitted.version)

    def report(self, path: str | os.PathLike[str] | None = None) -> str | Path:
        """Write an HTML page, or without a path return its text: `fitted.report("model.html")`."""
        return self._model.report(path)

    def _repr_html_(self) -> str | None:
        """With the details that OML4Py shows. None, before a fit, has a notebook show the text."""
        if self._state is None:
            return None
        return f"{self._model._repr_html_()}<pre>{escape(repr(self))}</pre>"
