"""How one model or several do on a frame, computed in the database."""

import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from oml_pg.db.quoting import literal
from oml_pg.errors import OptionError
from oml_pg.features.placeholders import describe_placeholders
from oml_pg.frame.dataframe import find_column
from oml_pg.frame.plan import raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.segments import segment_columns, segment_metrics

_MOST_NAMED = 10


class Evaluation:
    """How a model does on some rows: `model.evaluate(customers).confusion_matrix`."""

    def __init__(self, scorer: Scorer, x: Proxy, by: str | Sequence[str] | None = None) -> None:
        self._scorer, self._x = scorer.at_one_time(), x
        columns = None if by is None else segment_columns(scorer, x, by)
        self.metrics = self._scorer.metrics(x)
        """By name. NaN where the rows leave a metric undefined."""
        self.segments = (
            segment_metrics(self._scorer, x, columns, [*self.metrics]) if columns else None
        )
        """A row a segment: the columns of `by`, `n_rows` and every metric. None without `by`."""
        self.unknown_labels = self._count_unknown_labels()
        """The rows of each label that the model does not know. They count as its errors."""
        self.n_placeholders = self._count_placeholders()
        """The rows that were left out, as in training, because their target is a placeholder."""
        for note in self._notes():
            warnings.warn(note, stacklevel=3)

    @cached_property
    def confusion_matrix(self) -> pd.DataFrame | None:
        """Counts, with a row for each actual class and a column for each predicted one.

        None for regression. The first look runs a query.
        """
        scorer, target = self._scorer, self._scorer.predictor.target
        if not target.task.has_classes:
            return None
        actual = find_column(plan_of(self._x)[1], target.column)
        rows, (predicted,) = plan_of(scorer.predict(self._x, None, with_probability=False))
        labels = raw(target.class_sql(actual)), raw(target.class_sql(predicted))
        query = rows.where(target.is_labelled(actual)).select(*labels, raw("count(*)"))
        cells = scorer.session.query(f"{render(query)} GROUP BY 1, 2")
        classes = sorted({*target.classes, *(text for text, _, _ in cells)}, key=target.label)
        counts = {(text, guess): n for text, guess, n in cells}
        shown = pd.Index(map(target.label, classes))
        return pd.DataFrame(
            [[counts.get((text, guess), 0) for guess in classes] for text in classes],
            index=shown.rename("actual"),
            columns=shown.rename("predicted"),
        )

    def _count_unknown_labels(self) -> dict[Any, int]:
        target, (rows, columns) = self._scorer.predictor.target, plan_of(self._x)
        if not target.task.has_classes:
            return {}
        actual = find_column(columns, target.column)
        label = target.class_sql(actual)
        is_unknown = f"{label} <> ALL ({literal(list(target.classes))}::text[])"
        unknown = rows.where(target.is_labelled(actual)).where(raw(is_unknown))
        query = render(unknown.select(raw(label), raw("count(*)")))
        found = self._scorer.session.query(f"{query} GROUP BY 1 ORDER BY 2 DESC, 1")
        return {target.label(text): n_rows for text, n_rows in found}

    def _count_placeholders(self) -> int:
        target, (rows, columns) = self._scorer.predictor.target, plan_of(self._x)
        if not target.placeholders:
            return 0
        rows = rows.where(raw(target.is_placeholder(find_column(columns, target.column))))
        return int(self._scorer.session.query(render(rows.select(raw("count(*)"))))[0][0])

    def _notes(self) -> list[str]:
        """`oml.warn_of_target` says the same in SQL."""
        target, unknown, notes = self._scorer.predictor.target, self.unknown_labels, []
        if unknown:
            named = [f"{label!r} ({n_rows:,})" for label, n_rows in unknown.items()]
            notes.append(
                "Rows with labels that the model does not know count as errors: "
                f"{', '.join(named[:_MOST_NAMED])}{' and more' * (len(named) > _MOST_NAMED)}."
            )
        if self.n_placeholders:
            notes.append(f"{describe_placeholders(target.placeholders, self.n_placeholders)}.")
        return notes

    def __repr__(self) -> str:
        return "\n".join([f"Evaluation(metrics={self.metrics})", *self._notes()])


class Comparison:
    """Several models side by side: `oml.compare([model, fitted], customers).metrics`."""

    def __init__(self, scorers: Sequence[tuple[str, Scorer]], x: Proxy) -> None:
        """`scorers` come with their labels."""
        _require_comparable(scorers)
        evaluations = {label: Evaluation(scorer, x) for label, scorer in scorers}
        self.metrics = pd.DataFrame(
            [evaluation.metrics for evaluation in evaluations.values()],
            pd.Index(evaluations, name="model"),
        )
        """A row a model, and a column a metric."""
        self.confusion_matrices = {
            label: matrix
            for label, evaluation in evaluations.items()
            if (matrix := evaluation.confusion_matrix) is not None
        }
        """By model. Empty for regression."""

    def __repr__(self) -> str:
        matrices = (f"{label}\n{matrix}" for label, matrix in self.confusion_matrices.items())
        return "\n\n".join([self.metrics.T.to_string(float_format="{:.4g}".format), *matrices])


def _require_comparable(scorers: Sequence[tuple[str, Scorer]]) -> None:
    if not scorers:
        raise OptionError("There is no model to compare. Give at least one.")
    ((label, count),) = Counter(label for label, _ in scorers).most_common(1)
    if count > 1:
        raise OptionError(f"{count} models are called {label!r}. Give a dict from label to model.")
    targets = {label: scorer.predictor.target for label, scorer in scorers}
    if len({(target.column, target.task, target.positive) for target in targets.values()}) > 1:
        listed = "".join(
            f"\n  {label}: {target.task.name} of {target.column!r}"
            + ("" if target.positive is None else f", positive class {target.positive!r}")
            for label, target in targets.items()
        )
        raise OptionError(
            f"The models must share their target, task and positive class to be compared.{listed}"
        )
