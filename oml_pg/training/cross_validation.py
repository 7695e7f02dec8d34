"""Cross-validation of the whole of training: each fold gets a search that never sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.errors import DataError, OptionError
from oml_pg.executor import LocalPool
from oml_pg.features.expressions import feature_sql
from oml_pg.features.relational.definitions import TypedColumn
from oml_pg.features.relational.tables import with_related
from oml_pg.features.target import Target
from oml_pg.frame.canonical import as_number
from oml_pg.frame.dataframe import DataFrame, find_column
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import TIMESTAMPTZ
from oml_pg.metrics.table import METRICS, score_all
from oml_pg.options import TrainOptions, count_workers
from oml_pg.outcomes.labels import AS_OF
from oml_pg.sampling.folds import outer_folds
from oml_pg.sampling.reading import read_matrix
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.scoring.predictor import Predictor
from oml_pg.training.outcome import OutcomeCases, outcome_cases
from oml_pg.training.pipeline import search
from oml_pg.training.progress import Listener
from oml_pg.training.run import training_run
from oml_pg.versions.promotion.incumbent import answers_for, costs_for

MAX_FOLDS = 100


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The scores by fold: `oml.cross_validate(customers, "churned", algorithms="nb").folds`."""

    metric: str
    """The one by which each fold's search chose."""
    folds: pd.DataFrame
    """A row a fold: `algorithm`, `training_rows`, `scored_rows` and every metric."""

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean over the folds that define it."""
        return {name: float(self.folds[name].mean()) for name in METRICS if name in self.folds}

    def __repr__(self) -> str:
        scores = self.folds[self.metric]
        shown = self.folds[["algorithm", "training_rows", "scored_rows", self.metric]]
        return f"{shown}\nMean {self.metric} {scores.mean():.6g}, deviation {scores.std():.2g}"


def cross_validate_frame(
    frame: Proxy, options: TrainOptions, n_folds: int, listener: Listener, executor: object = None
) -> CrossValidation:
    if not isinstance(n_folds, Integral) or not 2 <= int(n_folds) <= MAX_FOLDS:
        raise OptionError(f"folds must be a whole number from 2 to {MAX_FOLDS}, not {n_folds!r}.")
    if options.name is not None or options.deploy is not None:
        raise OptionError("cross_validate saves no model. Leave out name and deploy.")
    with outcome_cases(frame, options) as cases:
        if cases:
            frame, options = cases.frame, cases.options
        return _by_folds(frame, options, n_folds, listener, executor, cases)


def _by_folds(
    frame: Proxy,
    options: TrainOptions,
    n_folds: int,
    listener: Listener,
    executor: object,
    cases: OutcomeCases | None,
) -> CrossValidation:
    # The whole table settles what all folds must agree on: the question, and what a case is.
    unhurried = replace(options, time_budget=None)
    run = partial(training_run, kind="cross_validate", executor=executor, part_of=cases)
    with run(frame, unhurried, lambda line: None) as whole:
        plan, target = whole.prepared.plan, whole.prepared.stats.target
        metric, findings = whole.prepared.metric, whole.prepared.findings
    for finding in findings:
        if finding.kind == "target":
            listener(f"Note: {finding.message}.")
    options = replace(options, task=target.task.name, metric=metric.name, positive=target.positive)

    rows, columns = plan_of(frame)
    column = find_column(columns, target.column)
    rows, weight = rows.where(target.is_labelled(column)), "1::float8"
    if options.weight:
        weight = as_number(*find_column([*columns, *rows.source_columns], options.weight).value)
        rows = rows.where(raw(f"{weight} > 0"))
    class_sql = target.sql(column) if target.task.has_classes else None
    folds = outer_folds(plan, rows, columns, class_sql, int(n_folds), options.seed)
    results = []
    for number, (learned, scored) in enumerate(folds, 1):
        listener(f"Fold {number} of {n_folds}.")
        try:
            with run(DataFrame(learned, columns), options, listener) as training:
                found = search(training, lambda new: new)
        except (DataError, OptionError) as error:
            raise error.after(f"In the training rows of fold {number}:") from error
        rows.session.query("DELETE FROM oml.jobs WHERE id = %s", [training.run.job_id])
        facts = {
            "algorithm": found.summary.algorithm,
            "training_rows": found.summary.details["rows"]["fitted"],
        }
        parallel = options.parallel if executor is None else 1
        model = found.final
        if cases and model.related:  # Each case as of its own date.
            time = TypedColumn(AS_OF, TIMESTAMPTZ)
            model = replace(model, related=replace(model.related, time=time))
        results.append(facts | _score(model, scored, columns, target, weight, parallel))
    numbers = pd.RangeIndex(1, len(results) + 1, name="fold")
    return CrossValidation(metric.name, pd.DataFrame(results, numbers))


def _score(
    model: Predictor,
    rows: Rows,
    columns: Sequence[Column],
    target: Target,
    weight_sql: str,
    parallel: int | None,
) -> dict[str, Any]:
    """`target` is the whole table's, which may have classes that this fold's model lacks."""
    facts = [target.sql(find_column(columns, target.column)), weight_sql]
    if model.related:
        rows, columns = with_related(model.related, rows, columns)
    with LocalPool(count_workers(parallel)) as pool:
        with open_snapshot(rows) as snapshot:
            expressions = [*facts, *feature_sql(model.features, columns)]
            table = read_matrix(snapshot, pool, rows, expressions)[0].mapped()
        y, weight = np.array(table[:, :2].T)
        outputs, threshold = answers_for(target, model, table[:, 2:])
    scores = score_all(
        len(target.classes), y, outputs, weight / weight.mean(), threshold, costs_for(target, model)
    )
    return {"scored_rows": len(y), **scores}
