"""Several models side by side, on one frame."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from oml_pg.errors import OptionError
from oml_pg.frame.proxy import Proxy
from oml_pg.scoring.evaluation import Evaluation
from oml_pg.scoring.queries import Scorer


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
