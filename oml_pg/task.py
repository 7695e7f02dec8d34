"""The kinds of problem that a model can solve, and what each kind has.

Code asks a task what it has, and does not compare names. `db/built_ins.py` hands the same facts to
the catalog's SQL. Each metric names its task, in `metrics/table.py`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    name: str
    has_target: bool
    """Whether it learns from a column of right answers, and can be evaluated against one."""
    has_classes: bool
    """Whether its outputs are the probabilities of labels. Otherwise it gives one number."""
    default_metric: str
    sql_functions: tuple[str, ...]
    """What a model may have beside NAME_predict and NAME_explain."""
    result_columns: tuple[str, ...]
    """What a score table holds of a row. `positive` is left out unless there are two classes."""
    prediction_name: str = "prediction"
    refused_options: tuple[str, ...] = ()
    """Those of `oml.train` that mean nothing for it."""

    @property
    def gives_score(self) -> bool:
        """Whether its one output is a score from 0 to 1 that is no probability."""
        return "score" in self.sql_functions

    @property
    def scores_rows(self) -> bool:
        """A forecaster does not. Its versions store their forecasts."""
        return bool(self.result_columns)

    def n_outputs(self, n_classes: int) -> int:
        """Two classes need only the second one's probability."""
        return n_classes if self.has_classes and n_classes > 2 else 1


CLASSIFICATION = Task(
    "classification",
    has_target=True,
    has_classes=True,
    default_metric="neg_log_loss",
    sql_functions=("probability",),
    result_columns=("prediction", "positive", "confidence"),
)
REGRESSION = Task(
    "regression",
    has_target=True,
    has_classes=False,
    default_metric="neg_root_mean_squared_error",
    sql_functions=("interval",),
    result_columns=("prediction",),
)
CLUSTERING = Task(
    "clustering",
    has_target=False,
    has_classes=True,
    default_metric="silhouette",
    sql_functions=("probability",),
    result_columns=("prediction", "confidence"),
    prediction_name="cluster",
)
ANOMALY = Task(
    "anomaly",
    has_target=False,
    has_classes=True,
    default_metric="detector_agreement",
    sql_functions=("score",),
    result_columns=("prediction", "score"),
    prediction_name="is_anomaly",
    refused_options=(
        *("target", "outcome", "metric", "positive", "order", "costs", "monotone", "related"),
        *("algorithms", "exclude", "space", "weight", "time_column", "time_gap", "group_column"),
    ),
)
FORECAST = Task(
    "forecast",
    has_target=True,
    has_classes=False,
    default_metric="neg_mase",
    sql_functions=("forecast", "vs_actual"),
    result_columns=(),
)

TASKS = {task.name: task for task in (CLASSIFICATION, REGRESSION, CLUSTERING, ANOMALY, FORECAST)}
SEARCHED_TASKS = {task.name: task for task in (CLASSIFICATION, REGRESSION)}
TRAINED_TASKS = SEARCHED_TASKS | {ANOMALY.name: ANOMALY}
"""Those that `oml.train` takes as `task=`."""


def supervised_task(n_classes: int) -> Task:
    """The task of learning a target column that has so many classes."""
    return CLASSIFICATION if n_classes else REGRESSION
