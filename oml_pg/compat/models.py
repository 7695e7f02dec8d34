"""OML4Py's model classes, with its names and the order of its arguments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from oml_pg.algorithms.registry import find_algorithm
from oml_pg.compat.anomalies import Detecting
from oml_pg.compat.details import counts, trees, weights
from oml_pg.compat.details.tables import Tables, Trained
from oml_pg.compat.inputs import costs_by_class
from oml_pg.compat.predicting import Predicting, refuse, with_target_named
from oml_pg.compat.settings import VARIANTS, read_settings
from oml_pg.compat.stored import CaseId, Stored, detail
from oml_pg.compat.values import word
from oml_pg.errors import OptionError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.scoring.predictor import Predictor


def _statistic(name: str, kind: type) -> Any:
    def read(model: Stored) -> Any:
        return kind(model._table("fit_details").set_index("name")["value"][name])

    return property(read, doc=f"{name} from `fit_details`.")


def _words(params: Mapping[str, Any]) -> dict[str, str]:
    latest = {word(name): value for name, value in params.items()}
    return {name: word(value) for name, value in latest.items() if value is not None}


class _NameFirst(Predicting):
    """Oracle has these for classification only, so their first argument is the name."""

    def __init__(
        self,
        model_name: str | None = None,
        model_owner: str | None = None,
        *,
        mining_function: str = "CLASSIFICATION",
        **params: Any,
    ) -> None:
        super().__init__(mining_function, model_name, model_owner, **params)


class _Trees(_NameFirst):
    importance = detail("importance")
    _measure = staticmethod(trees.importance)

    def fit(  # type: ignore[override]
        self,
        x: Proxy,
        y: Proxy | str,
        model_name: str | None = None,
        cost_matrix: object = None,
        case_id: CaseId = None,
        *,
        parallel: int | None = None,
        metric: str | None = None,
    ) -> Self:
        """Fit on all rows: `oml.dt().fit(customers, "churned")`."""
        costs = None if cost_matrix is None else costs_by_class(cost_matrix)
        return self._fit(x, y, model_name, case_id, parallel, metric, costs=costs)


class dt(_Trees):
    """A decision tree: `oml.dt(tree_term_max_depth=4).fit(customers, "churned")`."""

    title = "Decision Tree"
    nodes, distributions = detail("nodes"), detail("distributions")

    def _measure(self, trained: Trained) -> Tables:
        return trees.nodes(trained) | trees.importance(trained)


class rf(_Trees):
    """A random forest: `oml.rf(rfor_num_trees=20).fit(customers, "churned")`."""

    title = "Random Forest"


class extra_trees(_Trees):
    title = "Extremely Randomised Trees"


class gbm(Predicting):
    """Gradient-boosted trees: `oml.gbm("regression", num_trees=50).fit(customers, "age")`."""

    title = "Gradient-Boosted Trees"
    importance = detail("importance")
    _measure = staticmethod(trees.importance)


class nb(_NameFirst):
    """A naive Bayes classifier: `oml.nb().fit(customers, "churned").priors`."""

    title = "Naive Bayes"
    priors, conditionals = detail("priors"), detail("conditionals")
    _measure = staticmethod(counts.bayes_tables)

    def fit(  # type: ignore[override]
        self,
        x: Proxy,
        y: Proxy | str,
        model_name: str | None = None,
        priors: object = None,
        case_id: CaseId = None,
        *,
        parallel: int | None = None,
        metric: str | None = None,
    ) -> Self:
        """Fit on all rows: `oml.nb().fit(customers, "churned", priors={"yes": 0.5, "no": 0.5})`."""
        return self._fit(x, y, model_name, case_id, parallel, metric, priors, as_priors=True)


class nn(Predicting):
    """A neural network: `oml.nn(nnet_nodes_per_layer=8).fit(customers, "churned")`."""

    title = "Neural Network"
    topology, weights = detail("topology"), detail("weights")

    def fit(
        self,
        x: Proxy,
        y: Proxy | str,
        model_name: str | None = None,
        case_id: CaseId = None,
        class_weight: object = None,
        *,
        parallel: int | None = None,
        metric: str | None = None,
    ) -> Self:
        """Fit on all rows: `oml.nn().fit(customers, "churned", class_weight={"yes": 2})`."""
        return self._fit(x, y, model_name, case_id, parallel, metric, class_weight)

    def _derive(self, predictor: Predictor) -> Tables:
        return weights.network_tables(predictor)


class svm(Detecting):
    """A support vector machine, linear or Gaussian: `oml.svm().fit(customers, "churned").coef`."""

    title = "Support Vector Machine"
    coef = detail("coef")

    def _algorithm(self, params: Mapping[str, Any]) -> str:
        is_gaussian = _words(params).get("SVMS_KERNEL_FUNCTION", "").endswith("GAUSSIAN")
        return "svm_gaussian" if is_gaussian else "svm_linear"

    def _derive(self, predictor: Predictor) -> Tables:
        is_linear = self._fitted.version.summary.algorithm == "svm_linear"
        return weights.margin_tables(predictor) if is_linear else {}


class random_machines(Predicting):
    """Bagged SVMs with random kernels: `oml.random_machines().fit(customers, "churned")`."""

    title = "Random Machines"

    @property
    def kernel_probabilities(self) -> dict[str, float]:
        """The chance with which a member drew each kernel."""
        return dict(self._fitted.version.summary.details["kernel_probabilities"] or {})


class glm(Predicting):
    """Logistic or linear regression: `oml.glm("regression").fit(customers, "age").coef`."""

    title = "Generalized Linear Model"
    # Standard errors hold only at the optimum, which the search's quicker solver stops short of.
    defaults: ClassVar = {"GLMS_SOLVER": "GLMS_SOLVER_CHOL"}
    coef, fit_details = detail("coef"), detail("fit_details")
    deviance, null_deviance = _statistic("DEVIANCE", float), _statistic("NULL_DEVIANCE", float)
    aic, rank = _statistic("AIC", float), _statistic("RANK", int)
    converged = _statistic("CONVERGED", bool)
    _measure = staticmethod(weights.glm_tables)

    def _algorithm(self, params: Mapping[str, Any]) -> str:
        given = _words(params)
        has_penalty = given.keys() & {"GLMS_RIDGE_VALUE", "PENALTY"}
        switch = given.get("GLMS_RIDGE_REGRESSION", "ENABLE" if has_penalty else "")
        return "glm_ridge" if switch.endswith(("ENABLE", "TRUE")) else "glm"

    def predict(  # type: ignore[override]
        self,
        x: Proxy,
        supplemental_cols: Proxy | None = None,
        confint: None = None,
        level: None = None,
        proba: bool = False,
        topN_attrs: bool | int = False,
    ) -> DataFrame:
        """A lazy frame with PREDICTION, and what the options add: `fitted.predict(customers)`."""
        refuse(confint=confint, level=level)
        return super().predict(x, supplemental_cols, proba, topN_attrs)

    def residuals(self, x: Proxy, y: Proxy | str) -> DataFrame:
        """The target less the prediction, as RESIDUAL: `linear.residuals(customers, "age")`."""
        target = self._scorer.predictor.target
        if target.task.has_classes:
            raise OptionError("Only a regression has residuals. Use predict_proba(x).")
        frame = with_target_named(x, y, target.column)
        rows, (predicted,) = plan_of(self.predict(frame))
        residual = raw(f"{target.sql(plan_of(frame)[1][-1])} - {predicted.sql}")
        return DataFrame(rows, [replace(predicted, name="RESIDUAL", expression=residual)])


class ai(Stored):
    """Ranks columns, each on its own, for a target: `oml.ai().fit(customers, "age").importance`."""

    title = "Attribute Importance"
    # Only a model can be named and loaded, so the ranking is kept with a tree of one split.
    defaults: ClassVar = {"TREE_TERM_MAX_DEPTH": 2}
    importance = detail("importance")
    _measure = staticmethod(counts.associations)

    def __init__(
        self, model_name: str | None = None, model_owner: str | None = None, **params: Any
    ) -> None:
        super().__init__(None, model_name, model_owner, params)

    def set_params(self, **params: Any) -> Self:
        """Accept the few settings that OML4Py has here: `oml.ai().set_params(prep_auto="ON")`."""
        for name in _words(params).keys() - {"ODMS_DETAILS", "ODMS_SAMPLING", "PREP_AUTO"}:
            raise OptionError(f"oml.ai does not support the setting {name!r}. Leave it out.")
        return super().set_params(**params)

    def fit(
        self,
        x: Proxy,
        y: Proxy | str,
        model_name: str | None = None,
        case_id: CaseId = None,
        *,
        parallel: int | None = None,
    ) -> Self:
        """Rank the columns, for classes or for a number: `oml.ai().fit(customers, "churned")`."""
        return self._fit(x, y, model_name, case_id, parallel, None)

    def _algorithm(self, params: Mapping[str, Any]) -> str:
        return "dt"


_CLASSES = (dt, rf, extra_trees, gbm, nb, nn, svm, glm, random_machines)


def model_for(algorithm: str, mining_function: str, settings: Mapping[str, Any]) -> Predicting:
    """An unfitted model that fits as the search does with these settings."""
    name = find_algorithm(algorithm).name
    kind: Any = next(kind for kind in _CLASSES if f"{name}_".startswith(f"{kind.__name__}_"))
    model: Predicting = kind(mining_function=mining_function, **VARIANTS.get(name, {}))
    if kind is glm:
        model.set_params(GLMS_SOLVER="GLMS_SOLVER_LBFGS_ADMM")
    read_settings(name, settings)
    return model.set_params(**settings)
