"""How a model does on a frame, computed in the database."""

from functools import cached_property

import pandas as pd

from oml_pg.features.target import is_labelled
from oml_pg.frame.dataframe import find_column
from oml_pg.frame.plan import raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.scoring.queries import Scorer


class Evaluation:
    """How a model does on some rows: `model.evaluate(customers).confusion_matrix`."""

    def __init__(self, scorer: Scorer, x: Proxy) -> None:
        self._scorer, self._x = scorer, x
        self.metrics = scorer.metrics(x)
        """By name. NaN where the rows leave a metric undefined."""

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
        query = rows.where(is_labelled(actual)).select(*labels, raw("count(*)"))
        cells = scorer.session.query(f"{render(query)} GROUP BY 1, 2")
        classes = sorted({*target.classes, *(text for text, _, _ in cells)}, key=target.label)
        counts = {(text, guess): n for text, guess, n in cells}
        shown = pd.Index(map(target.label, classes))
        return pd.DataFrame(
            [[counts.get((text, guess), 0) for guess in classes] for text in classes],
            index=shown.rename("actual"),
            columns=shown.rename("predicted"),
        )

    def __repr__(self) -> str:
        return f"Evaluation(metrics={self.metrics})"
