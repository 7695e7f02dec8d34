"""Permutation importance, as OML4Py's `mlx` gives it."""

from collections.abc import Sequence
from typing import NamedTuple

from oml_pg.api.models import Model
from oml_pg.compat.predicting import Predicting, with_target_named
from oml_pg.compat.stored import DEFAULT_METRICS, read_task
from oml_pg.errors import OptionError
from oml_pg.explain.permutation import read_sample, score_drops
from oml_pg.frame.proxy import Proxy
from oml_pg.metrics.table import metric_for
from oml_pg.options import TrainOptions, count_workers, require_count
from oml_pg.task import supervised_task


class Importance(NamedTuple):
    name: str
    value: float
    """The mean fall of the score."""
    error: float
    """Its standard deviation over the shuffles."""


class Explanation:
    def __init__(self, importances: list[Importance]) -> None:
        # Scripts read the result under this name.
        self._explanation = sorted(importances, key=lambda importance: -importance.value)

    def __repr__(self) -> str:
        lines = [
            f"[{rank}] {name}: Value: {value:.4f}, Error: {error:.4f}"
            for rank, (name, value, error) in enumerate(self._explanation)
        ]
        return "\n".join(["Global Feature Importance:", *lines])


class GlobalFeatureImportance:
    """Permutation importance: `oml.mlx.GlobalFeatureImportance("classification", "f1")`."""

    def __init__(
        self,
        mining_function: str = "classification",
        score_metric: str | None = None,
        random_state: int | None = None,
        parallel: int | None = None,
    ) -> None:
        self.mining_function = read_task(mining_function)
        is_default = score_metric in (None, "auto")
        self.score_metric = DEFAULT_METRICS[self.mining_function] if is_default else score_metric
        self.random_state, self.parallel = random_state, parallel

    def explain(
        self,
        model: Predicting | Model,
        X: Proxy,
        y: Proxy | str,
        case_id: str | Sequence[str] | None = None,
        n_iter: int = 10,
    ) -> Explanation:
        """Rank the model's columns by how much its score falls when each is shuffled.

        Examples:
            >>> oml.mlx.GlobalFeatureImportance().explain(model, customers, "churned")
        """
        if not isinstance(model, Predicting | Model):
            raise OptionError(f"explain takes a fitted oml model, not {type(model).__name__}.")
        predictor = model._scorer.predictor
        target = predictor.target
        # With cluster numbers in y, a clustering is explained like a classifier of them.
        if (task := supervised_task(len(target.classes)).name) != self.mining_function:
            raise OptionError(f"The model does {task}. Give that as mining_function.")
        require_count("n_iter", n_iter)
        metric = metric_for(self.score_metric, len(target.classes))
        options = TrainOptions.parse(
            {"target": target.column, "case_id": case_id, "seed": self.random_state}
        )
        frame = with_target_named(X, y, target.column)
        rows = read_sample(predictor, frame, options.case_id, options.seed)
        n_threads = count_workers(self.parallel)
        drops = score_drops(predictor, rows, metric, n_iter, options.seed, n_threads)
        return Explanation(
            [Importance(n, float(d.mean()), float(d.std())) for n, d in drops.items()]
        )
