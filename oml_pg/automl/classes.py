"""The four classes. `docs/reference/automl.md` explains the arguments that they share."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from oml_pg.algorithms.registry import find_algorithm
from oml_pg.automl.request import Request
from oml_pg.automl.tuned import Tuned, tune_algorithm, tune_leaders
from oml_pg.compat.models import model_for
from oml_pg.compat.predicting import Predicting
from oml_pg.compat.stored import DEFAULT_METRICS, read_task
from oml_pg.errors import OptionError
from oml_pg.frame.proxy import Proxy
from oml_pg.metrics.table import find_metric
from oml_pg.options import count_workers, require_count
from oml_pg.search.algorithm_selection import rank_algorithms
from oml_pg.search.feature_selection import SubsetSearch
from oml_pg.search.meta import expected_regrets
from oml_pg.training.feature_selection import columns_of
from oml_pg.training.run import Training

Ranking = list[tuple[str, np.float64]]

# The shares of the budget that a stage leaves to those after it.
_AFTER_RANKING, _AFTER_TUNING = 0.75, 0.35
_EFFORT_A_TUNED_ALGORITHM = 0.3


class Selected(NamedTuple):
    model: Predicting
    algorithm: str

    def __getattr__(self, name: str) -> Any:
        """Scripts for OML4Py 1 take the result for the model itself."""
        return getattr(self.model, name)


class _AutoML:
    def __init__(
        self,
        mining_function: str = "classification",
        score_metric: str | None = None,
        parallel: int | None = None,
        *,
        seed: int = 0,
        positive: str | float | bool | None = None,
    ) -> None:
        self.mining_function = read_task(mining_function)
        self.score_metric = self._checked(score_metric or DEFAULT_METRICS[self.mining_function])
        self.parallel, self.seed, self.positive = count_workers(parallel), seed, positive

    def _checked(self, metric: str) -> str:
        if find_metric(metric).task.name != self.mining_function:
            raise OptionError(f"The metric {metric!r} does not fit {self.mining_function}.")
        return metric

    def _run(self, request: Request, **options: Any) -> AbstractContextManager[Training]:
        shared: dict[str, Any] = {"task": self.mining_function, "metric": self.score_metric}
        shared |= {"seed": self.seed, "parallel": self.parallel, "positive": self.positive}
        return request.run(type(self).__name__, **(shared | options))

    def _fit(self, request: Request, tuned: Tuned, metric: str) -> Predicting:
        _, best_settings = tuned.evaluations[0]
        model = model_for(tuned.algorithm, self.mining_function, best_settings)
        more = {"seed": self.seed, "positive": self.positive, "time_budget": request.seconds_left}
        return model._fit(
            request.X, request.y, None, request.case_id, self.parallel, metric, None, False, **more
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(mining_function={self.mining_function!r}, "
            f"score_metric={self.score_metric!r}, parallel={self.parallel})"
        )


class AlgorithmSelection(_AutoML):
    """Ranks algorithms: `oml.automl.AlgorithmSelection("classification", "f1")`."""

    def select(
        self,
        X: Proxy,
        y: Proxy | str,
        case_id: str | Sequence[str] | None = None,
        k: int = 3,
        cv: int | str | None = "auto",
        adaptive_sampling: bool = True,
        X_valid: Proxy | None = None,
        y_valid: Proxy | str | None = None,
        time_budget: float | None = None,
        *,
        algorithms: Sequence[str] | None = None,
        confirm: bool = True,
    ) -> Ranking:
        """The `k` most promising algorithms with their validation scores, best first.

        With `confirm=False` nothing is fitted, and a score is the meta-model's expectation: about
        1 for the best algorithm, and about 0 for one far behind.

        Examples:
            >>> oml.automl.AlgorithmSelection().select(customers, "churned", k=2, time_budget=10)
        """
        require_count("k", k)
        request = Request(X, y, case_id, cv, X_valid, y_valid, adaptive_sampling, time_budget)
        with self._run(request, algorithms=algorithms) as training:
            if confirm:
                trials = rank_algorithms(training.context, k)
                return [(trial.algorithm.name, np.float64(trial.score)) for trial in trials[:k]]
            known = training.prepared.meta_features.values
            regrets = expected_regrets(training.context.algorithms, known)
            return [(algorithm.name, np.float64(1 - regret)) for algorithm, regret in regrets[:k]]


class FeatureSelection(_AutoML):
    """Finds the columns that matter: `oml.automl.FeatureSelection("classification", "f1")`."""

    def reduce(
        self,
        algo_name: str,
        X: Proxy,
        y: Proxy | str,
        case_id: str | Sequence[str] | None = None,
        cv: int | str | None = "auto",
        adaptive_sampling: bool = True,
        X_valid: Proxy | None = None,
        y_valid: Proxy | str | None = None,
        time_budget: float | None = None,
    ) -> list[str]:
        """The fewest columns with which the algorithm does as well, in the table's order.

        Examples:
            >>> oml.automl.FeatureSelection().reduce("glm", customers, "churned")
        """
        request = Request(X, y, case_id, cv, X_valid, y_valid, adaptive_sampling, time_budget)
        with self._run(request, algorithms=algo_name) as training:
            columns = columns_of(training.prepared)
            names = training.prepared.selection.features_by_column
            kept = SubsetSearch(training.context, find_algorithm(algo_name), columns).run()
            return [name for position, name in enumerate(names) if position in kept]


class ModelTuning(_AutoML):
    """Tunes the settings of one algorithm: `oml.automl.ModelTuning("regression", "r2")`."""

    def tune(
        self,
        algo_name: str,
        X: Proxy,
        y: Proxy | str,
        case_id: str | Sequence[str] | None = None,
        cv: int | str | None = "auto",
        adaptive_sampling: bool = True,
        X_valid: Proxy | None = None,
        y_valid: Proxy | str | None = None,
        time_budget: float | None = None,
        *,
        param_space: Mapping[str, Any] | None = None,
        score_metric: str | None = None,
        max_trials: int | None = None,
    ) -> dict[str, Any]:
        """Return the fitted `best_model`, and `all_evals` with each trial's score and settings.

        Examples:
            >>> oml.automl.ModelTuning().tune("dt", customers, "churned", max_trials=5)
        """
        metric = self._checked(score_metric or self.score_metric)
        request = Request(X, y, case_id, cv, X_valid, y_valid, adaptive_sampling, time_budget)
        with self._run(
            request, algorithms=algo_name, metric=metric, max_trials=max_trials
        ) as training:
            context = training.context
            reserve = _AFTER_TUNING * context.budget.total if time_budget else 0.0
            tuned = tune_algorithm(context, find_algorithm(algo_name), param_space, reserve)
        return {"best_model": self._fit(request, tuned, metric), "all_evals": tuned.evaluations}


class ModelSelection(_AutoML):
    """Ranks algorithms and tunes the best: `oml.automl.ModelSelection("regression", "r2")`."""

    def select(
        self,
        X: Proxy,
        y: Proxy | str,
        case_id: str | Sequence[str] | None = None,
        k: int = 3,
        cv: int | str | None = "auto",
        adaptive_sampling: bool = True,
        X_valid: Proxy | None = None,
        y_valid: Proxy | str | None = None,
        time_budget: float | None = None,
        *,
        tune: bool = True,
        solver: str = "fast",
        algorithms: Sequence[str] | None = None,
    ) -> Selected | Ranking:
        """The best fitted model and its algorithm's name, after tuning the top `k` algorithms.

        `solver="exhaustive"` tunes every algorithm. `tune=False` gives only the ranking.

        Examples:
            >>> best = oml.automl.ModelSelection().select(customers, "churned", time_budget=10)
        """
        require_count("k", k)
        if solver not in ("fast", "exhaustive"):
            raise OptionError(f"solver must be 'fast' or 'exhaustive', not {solver!r}.")
        request = Request(X, y, case_id, cv, X_valid, y_valid, adaptive_sampling, time_budget)
        effort = _EFFORT_A_TUNED_ALGORITHM * k if tune and solver == "fast" else 1.0
        with self._run(request, algorithms=algorithms, effort=effort) as training:
            context = training.context
            if solver == "exhaustive" and tune:
                k = len(context.algorithms)
            leaders = rank_algorithms(
                context, k, _AFTER_RANKING * context.budget.total if tune else 0
            )[:k]
            if not tune:
                return [(trial.algorithm.name, np.float64(trial.score)) for trial in leaders]
            best = tune_leaders(context, leaders, _AFTER_TUNING * context.budget.total)
        return Selected(self._fit(request, best, self.score_metric), best.algorithm)
