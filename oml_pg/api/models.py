"""The Python API for one version of a model."""

import math
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, cast, overload

import pandas as pd

from oml_pg.catalog import origins, runs, versions
from oml_pg.db.session import Session
from oml_pg.errors import OptionError
from oml_pg.explain.effect_tables import as_table, effect_table
from oml_pg.explain.frames import intervals
from oml_pg.explain.one_row import Answer, Input, answer_for, inputs_of
from oml_pg.explain.reasons import explained
from oml_pg.features.drift import without_passing_time
from oml_pg.features.selection import describe_left_out
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.proxy import Proxy
from oml_pg.metrics.table import METRICS
from oml_pg.outcomes.definition import Outcome
from oml_pg.scoring.evaluation import Evaluation
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.related import Time
from oml_pg.scoring.score_tables import Place
from oml_pg.scoring.sql.reasons import DEFAULT_TOP
from oml_pg.task import TASKS
from oml_pg.training.coefficients import stored_coefficients
from oml_pg.training.decision import describe_decision
from oml_pg.training.outcome import labelled
from oml_pg.training.progress import baseline_name, describe_finding, describe_score
from oml_pg.versions.related_sql import describe_related, features_sql
from oml_pg.worker.apply import apply_version


class Model:
    """One version of a model, whichever is deployed later: `oml.load("churn").metrics`."""

    def __init__(self, session: Session, version: versions.Version) -> None:
        self._session, self._version = session, version
        summary = version.summary
        self.name, self.schema, self.version = version.model, version.schema, version.number
        self.task, self.target = summary.task, summary.target
        self.algorithm, self.predict_ms = summary.algorithm, summary.predict_ms
        self.metric, self.score_source = summary.metric, summary.score_source
        self.metrics: dict[str, float] = {
            name: math.nan if (value := summary.metrics[name]) is None else value
            for name in (*METRICS, *summary.metrics)
            if name in summary.metrics
        }
        self.pipeline: str = summary.details["pipeline"]
        self.left_out: dict[str, str] = dict(summary.details["left_out"])
        self.rows = cast(dict[str, int], summary.details["rows"])
        self.kernel_probabilities = summary.details.get("kernel_probabilities")
        self.findings = cast(list[dict[str, Any]], summary.details["findings"])
        self.chart_data = cast(dict[str, Any], summary.details.get("holdout", {}))
        if self.chart_data and (counts := summary.details.get("decision", {}).get("counts")):
            self.chart_data = self.chart_data | {"by_threshold": counts}
        self.cluster_sizes: list[int] = summary.details.get("cluster_sizes", [])
        low, high, self.baseline_score = (
            math.nan if value is None else float(value)
            for value in (*summary.details["score_interval"], summary.details["baseline_score"])
        )
        self.score_interval = low, high
        self.baseline = baseline_name(summary.details)
        is_doubted = any(finding["kind"] == "baseline" for finding in self.findings)
        is_above = summary.details.get("beats_baseline", low > self.baseline_score)
        self.beats_baseline = is_above and not is_doubted
        labels = summary.details.get("outcome")
        self.outcome = Outcome.parse(labels["definition"]) if labels else None
        self.monotone: dict[str, int] = dict(summary.details.get("monotone", {}))
        choice = summary.details.get("split_choice")
        self.validated_by: list[str] = choice["columns"] if choice else []

    @cached_property
    def _scorer(self) -> Scorer:
        return versions.load_scorer(self._session, self._version)

    @property
    def deployed(self) -> bool:
        """Whether the model's SQL functions call this version now."""
        return versions.is_deployed(self._session, self._version)

    @property
    def held_back(self) -> str | None:
        """Why this version was not deployed. None if it was, then or later."""
        return versions.hold_reason(self._session, self._version)

    @property
    def created_at(self) -> datetime:
        """When this version was saved."""
        return origins.version_info(self._session, self._version).created_at

    @property
    def source(self) -> str | None:
        """The table or view that it was trained on. None for a query, and if that is not known."""
        return origins.source_name(self._session, self._version)

    @property
    def scoring_sql(self) -> str:
        """A query that scores with this version, and runs as it stands."""
        return origins.version_info(self._session, self._version).scoring_sql

    @property
    def features(self) -> list[str]:
        """The columns that scoring needs."""
        return list(dict.fromkeys(feature.column for feature in self._scorer.predictor.inputs))

    @property
    def inputs(self) -> list[Input]:
        """The columns that scoring needs, with their types and known levels."""
        return inputs_of(self._scorer.predictor)

    @property
    def related(self) -> pd.DataFrame:
        """The features from related tables, by importance: feature, description, path and sql."""
        return describe_related(self._session, self._version, self._scorer.predictor)

    @property
    def features_sql(self) -> str:
        """One SELECT of the source's columns and the features from related tables."""
        return features_sql(self._session, self._version, self._scorer.predictor)

    @property
    def classes(self) -> list[Any]:
        """The target's labels in sorted order. A regression has none."""
        return self._scorer.predictor.target.labels

    @property
    def positive(self) -> Any:
        """The positive one of two classes, else None."""
        target = self._scorer.predictor.target
        return None if target.positive is None else target.label(target.positive)

    @property
    def threshold(self) -> float | None:
        """The probability above which the positive class is predicted, if there is one."""
        return None if self.positive is None else self._scorer.predictor.threshold

    @property
    def decision_rule(self) -> dict[str, Any]:
        """The threshold, costs or flag_rate that was asked for. Empty if training chose."""
        return dict(self._version.summary.details.get("decision", {}).get("rule", {}))

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """Every trial, best first. `weight` is its share in this model."""
        trials = runs.leaderboard(self._session, self._version.job_id, self._version.owner)
        weights = dict(self._version.summary.details["weights"])
        return trials.assign(weight=trials["trial"].map(weights).fillna(0.0))

    @property
    def score_history(self) -> pd.DataFrame:
        """The scored trials as they ended: seconds `elapsed`, `score`, and `best_score` so far."""
        return origins.score_history(self._session, self._version)

    def predict(
        self,
        x: Proxy,
        supplemental_cols: Proxy | None = None,
        proba: bool = False,
        *,
        at: Time = None,
    ) -> DataFrame:
        """A lazy frame with PREDICTION, and PROBABILITY if `proba`. An anomaly model adds SCORE.

        An outcome's model scores as of `at`, and by default as of now. A time that has no zone is
        in UTC. The other methods that score take `at` too.

        Examples:
            >>> model.predict(customers)
        """
        return self._scorer.as_of(at).predict(x, supplemental_cols, proba)

    def predict_proba(
        self, x: Proxy, supplemental_cols: Proxy | None = None, *, at: Time = None
    ) -> DataFrame:
        """A lazy frame with PROBABILITY_OF_<class> columns: `model.predict_proba(customers)`."""
        return self._scorer.as_of(at).predict_proba(x, supplemental_cols)

    def predict_row(self, values: Mapping[str, object], *, at: Time = None) -> Answer:
        """Predict and explain one row. Text is read as its column's type.

        The answer's `notes` name the values that are unknown to the model, or out of its range.

        Examples:
            >>> model.predict_row({"age": 41, "income": 52000, "plan": "basic"})
        """
        return answer_for(self._scorer.as_of(at), values, self._version.summary.details["profile"])

    def predict_interval(
        self,
        x: Proxy,
        level: float = 0.9,
        supplemental_cols: Proxy | None = None,
        *,
        at: Time = None,
    ) -> DataFrame:
        """Prediction intervals as LOWER and UPPER: `regressor.predict_interval(customers)`."""
        return intervals(self._scorer.as_of(at), x, level, supplemental_cols)

    def explain(
        self,
        x: Proxy,
        supplemental_cols: Proxy | None = None,
        top: int = DEFAULT_TOP,
        *,
        label: object = None,
        at: Time = None,
    ) -> DataFrame:
        """Predict each row and give the reasons, which are Shapley values, as a lazy frame.

        NAME_i, VALUE_i and WEIGHT_i describe the `top` columns that weigh most. BASE_VALUE and the
        weights of all columns add up to OUTPUT. For a classifier that is the probability of LABEL:
        `label`, or else the positive class of two, or the predicted one of more.

        Examples:
            >>> model.explain(customers, top=3)
        """
        return explained(self._scorer.as_of(at), x, supplemental_cols, top, label)

    @property
    def importance(self) -> pd.DataFrame:
        """The feature importance: each column's mean absolute Shapley value."""
        return pd.DataFrame(self._scorer.predictor.ranking, columns=["variable", "importance"])

    def effects(self, column: str, x: Proxy | None = None, *, label: object = None) -> pd.DataFrame:
        """Partial dependence: the `mean_output` if all rows had one `value` of the column.

        The rows are a sample of `x`, and by default of the training rows. A classifier's output is
        the probability of `label`: by default the positive class, or of many each in turn.

        Examples:
            >>> model.effects("age")
        """
        return effect_table(self._scorer, self._version, column, x, label)

    @property
    def leading_effects(self) -> dict[str, pd.DataFrame]:
        """The `effects` that were stored with the version, the most important column first."""
        stored = self._version.summary.details.get("effects", ())
        return {effect["column"]: as_table(self._scorer.predictor, effect) for effect in stored}

    def predict_quantiles(
        self,
        x: Proxy,
        quantiles: float | Sequence[float],
        supplemental_cols: Proxy | None = None,
        *,
        at: Time = None,
    ) -> DataFrame:
        """A lazy frame with QUANTILE_<q>: `regressor.predict_quantiles(customers, [0.1, 0.9])`."""
        return self._scorer.as_of(at).quantiles(x, supplemental_cols, quantiles)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Of glm, stepwise or poisson: each term's coefficient, standard error and p value."""
        return stored_coefficients(self._version.summary.details)

    def evaluate(
        self, x: Proxy, *, by: str | Sequence[str] | None = None, at: Time = None
    ) -> Evaluation:
        """Compare predictions with the target, in SQL.

        `by` names one or more columns, whose values divide the rows into up to 1,000 `segments`.
        An outcome's labels are made as of `at`, by default the latest date whose window has closed.

        Examples:
            >>> model.evaluate(customers).metrics["roc_auc"]
        """
        if not TASKS[self.task].has_target:
            raise OptionError(f"The model is for {self.task}, and has no target to evaluate.")
        if self.outcome:
            x, at = labelled(x, self.outcome, at)
            at = at if self._scorer.predictor.takes_time else None
        return Evaluation(self._scorer.as_of(at), x, by)

    def drift(self, x: Proxy, max_rows: int | None = 100_000, *, at: Time = None) -> pd.DataFrame:
        """Measure how far the features and predictions have moved: `model.drift(customers)`."""
        return self._scorer.as_of(at).drift(x, max_rows)

    def drifted(self, drift: pd.DataFrame, min_drift: float = 0.25) -> list[str]:
        """Those in the result of `drift` that reach `min_drift`, but no date that only moved on.

        Examples:
            >>> model.drifted(model.drift(customers))
        """
        psi = without_passing_time(drift, self._scorer.predictor.features)
        return list(psi.index[psi >= min_drift])

    def apply(
        self,
        x: Proxy,
        table: str,
        *,
        schema: str | None = None,
        case_id: str | Sequence[str] | None = None,
        replace: bool = False,
        append: bool = False,
        at: Time = None,
        parallel: int | None = None,
        executor: object = None,
    ) -> DataFrame:
        """Score every row into a table.

        Its columns are the case id, prediction, probability_<positive class> for two classes,
        confidence for any classifier, model_version and scored_at. `replace` refills, and `append`
        adds to, a table that this model has written before. No other table is ever written.

        Examples:
            >>> model.apply(customers, "scores")
        """
        place = Place(schema, table, replace, append)
        scorer = self._scorer.as_of(at)
        return apply_version(scorer, self._version, x, place, case_id, parallel, executor)

    @overload
    def report(self, path: None = None) -> str: ...
    @overload
    def report(self, path: str | os.PathLike[str]) -> Path: ...
    def report(self, path: str | os.PathLike[str] | None = None) -> str | Path:
        """Write an HTML page, or without a path return its text: `model.report("churn.html")`."""
        from oml_pg.report import page  # Matplotlib is slow to import.

        return page.render(self) if path is None else page.write(self, path)

    def _repr_html_(self) -> str:
        from oml_pg.report import page

        return page.framed(self)

    def __repr__(self) -> str:
        state = "deployed" if self.deployed else "no longer deployed"
        if reason := self.held_back:
            state = f"not deployed. {reason}"
        task = TASKS[self.task]
        goal = "anomaly detection" if task.gives_score else f"{self.task} of {self.target!r}"
        lines = [
            f"Model {self.name!r}, version {self.version}: {goal}",
            f"  {state}",
            f"  {self.pipeline}",
            f"  {describe_score(self._version.summary)}",
            *(f"  left out {line}" for line in describe_left_out(self.left_out)),
            *(f"  note: {describe_finding(one)}" for one in self.findings if not one["left_out"]),
        ]
        if self._scorer.predictor.explains_positive:
            decision = self._version.summary.details.get("decision")
            outcome = self._version.summary.details.get("outcome")
            above = describe_decision(decision, outcome) if decision else f"{self.threshold:.3g}"
            flagged = "flags scores" if task.gives_score else f"positive class {self.positive!r},"
            lines.append(f"  {flagged} above {above}")
        elif self.decision_rule and self.classes[2:]:
            lines.append("  predicts the class of least expected cost")
        if self.monotone:
            signs = (f"{name!r} {sign:+}" for name, sign in self.monotone.items())
            lines.append(f"  monotone in {', '.join(signs)}")
        if self.rows["null_target"]:
            lines.append(f"  left out {self.rows['null_target']:,} rows with a NULL target")
        return "\n".join(lines)
