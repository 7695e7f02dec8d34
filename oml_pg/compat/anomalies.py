"""OML4Py's one-class SVM, answered by an anomaly model: 1 is a usual row, and 0 an anomaly."""

from collections.abc import Mapping
from typing import Any, Self

from oml_pg.compat.predicting import Predicting, refuse
from oml_pg.compat.settings import read_settings
from oml_pg.compat.stored import ANOMALY_DETECTION, CaseId, Stored
from oml_pg.db import leases
from oml_pg.db.quoting import float_literal
from oml_pg.errors import OptionError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8, INT4
from oml_pg.options import TrainOptions
from oml_pg.scoring.queries import beside
from oml_pg.task import ANOMALY
from oml_pg.training.anomalies import DEFAULT_FLAG_RATE, train_anomalies
from oml_pg.training.progress import listener_for


class Detecting(Predicting):
    """A class that also takes the mining function ANOMALY_DETECTION."""

    def __init__(
        self,
        mining_function: str = "CLASSIFICATION",
        model_name: str | None = None,
        model_owner: str | None = None,
        **params: Any,
    ) -> None:
        if str(mining_function).lower() == ANOMALY_DETECTION:
            Stored.__init__(self, ANOMALY_DETECTION, model_name, model_owner, params)
        else:
            super().__init__(mining_function, model_name, model_owner, **params)

    @property
    def _detects(self) -> bool:
        return self.mining_function == ANOMALY_DETECTION

    def fit(
        self,
        x: Proxy,
        y: Proxy | str | None = None,
        model_name: str | None = None,
        case_id: CaseId = None,
        ctx_settings: None = None,
        *,
        parallel: int | None = None,
        metric: str | None = None,
    ) -> Self:
        """Fit on all rows. Anomalies have no `y`: `oml.svm("anomaly_detection").fit(customers)`."""
        refuse(ctx_settings=ctx_settings)
        if self._detects != (y is None):
            raise OptionError("Give None as y for ANOMALY_DETECTION, and otherwise the target.")
        if y is not None:
            return self._fit(x, y, model_name, case_id, parallel, metric)
        session, read = plan_of(x)[0].session, read_settings("svm_linear", _shared(self._params))
        given = {name: value for name, (_, value) in read.items()}
        rate = given.get("SVMS_OUTLIER_RATE", DEFAULT_FLAG_RATE)
        named = {"name": model_name, "schema": leases.creation_schema(session, self._schema)}
        more = {"case_id": case_id, "metric": metric, "weight": given.get("weight")}
        more |= {"task": ANOMALY.name, "flag_rate": rate, "seed": given.get("seed")}
        options, lease = self._named(session, TrainOptions.parse(named | more))
        record = {"class": type(self).__name__, "given": self._params, "tables": []}
        record["computed"] = {"SVMS_OUTLIER_RATE": str(rate)}
        saved = train_anomalies(x, options, listener_for(False), model_class=record)
        return self._keep(session, *saved, lease)

    def predict(
        self,
        x: Proxy,
        supplemental_cols: Proxy | None = None,
        proba: bool = False,
        topN_attrs: bool | int = False,
    ) -> DataFrame:
        """A lazy frame with PREDICTION, and what the options add: `fitted.predict(customers)`."""
        if not self._detects:
            return super().predict(x, supplemental_cols, proba, topN_attrs)
        rows, (is_odd, score, *reasons) = plan_of(super().predict(x, None, False, topN_attrs))
        columns = [Column("PREDICTION", raw(f"(NOT {is_odd.sql})::integer"), INT4)]
        if proba:
            odd = self._chance_of_an_anomaly(score)
            columns.append(Column("PROBABILITY", raw(f"greatest({odd}, 1 - {odd})"), FLOAT8))
        return beside(supplemental_cols, rows, [*columns, *reasons])

    def predict_proba(
        self, x: Proxy, supplemental_cols: Proxy | None = None, topN: int | None = None
    ) -> DataFrame:
        """The probability of each class, or of the `topN`: `fitted.predict_proba(customers)`."""
        if not self._detects:
            return super().predict_proba(x, supplemental_cols, topN)
        if topN is not None:
            raise OptionError("ANOMALY_DETECTION has only the classes 0 and 1. Leave out topN.")
        rows, (_, score) = plan_of(self._scorer.predict(x, None, False))
        odd = self._chance_of_an_anomaly(score)
        chances = {"PROBABILITY_OF_0": odd, "PROBABILITY_OF_1": f"(1 - {odd})"}
        return beside(
            supplemental_cols, rows, [Column(n, raw(s), FLOAT8) for n, s in chances.items()]
        )

    def _chance_of_an_anomaly(self, score: Column) -> str:
        """The score on another scale, which has 0.5 at the threshold."""
        rate = float_literal(1 - self._scorer.predictor.threshold)
        return f"({rate} / ({rate} + 1 - {score.sql}))"


def _shared(params: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have an effect here. `set_params` has checked the others."""
    used = ("SVMS_OUTLIER_RATE", "ODMS_RANDOM_SEED", "ODMS_ROW_WEIGHT_COLUMN_NAME")
    return {name: value for name, value in params.items() if name in used}
