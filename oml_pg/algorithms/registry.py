"""The algorithms by name."""

from collections.abc import Iterable, Sequence

from oml_pg.algorithms.base import Algorithm, Transformer
from oml_pg.algorithms.bayesian_linear import BAYESIAN_LINEAR
from oml_pg.algorithms.dt import DT
from oml_pg.algorithms.forest import EXTRA_TREES, RF
from oml_pg.algorithms.gbm import GBM
from oml_pg.algorithms.glm import GLM, GLM_RIDGE
from oml_pg.algorithms.hybrid_gbm import HYBRID_GBM
from oml_pg.algorithms.kernel_ridge import KERNEL_RIDGE
from oml_pg.algorithms.knn import KNN
from oml_pg.algorithms.loess import LOESS
from oml_pg.algorithms.mars import MARS
from oml_pg.algorithms.nb import NB
from oml_pg.algorithms.nn import NN
from oml_pg.algorithms.ordinal import ORDINAL
from oml_pg.algorithms.plugins import admit, installed_algorithms
from oml_pg.algorithms.poisson import POISSON
from oml_pg.algorithms.preprocessing.transformers import TRANSFORMERS
from oml_pg.algorithms.quantile_forest import QUANTILE_FOREST
from oml_pg.algorithms.random_machines import RANDOM_MACHINES
from oml_pg.algorithms.spline_nn import SPLINE_NN
from oml_pg.algorithms.stepwise import STEPWISE
from oml_pg.algorithms.svm_gaussian import SVM_GAUSSIAN
from oml_pg.algorithms.svm_linear import SVM_LINEAR
from oml_pg.errors import OptionError, suggest

ALGORITHMS = {
    a.name: a for a in (GBM, GLM_RIDGE, NN, EXTRA_TREES, GLM, RF, SVM_GAUSSIAN, SVM_LINEAR, NB, DT)
}
ORACLE_ALGORITHMS = tuple(ALGORITHMS)
"""Those with a model class and Oracle-style settings, which the `automl` classes can use."""
ALGORITHMS |= {
    a.name: a
    for a in (KNN, MARS, STEPWISE, ORDINAL, BAYESIAN_LINEAR, POISSON, QUANTILE_FOREST, LOESS)
} | {a.name: a for a in (RANDOM_MACHINES, HYBRID_GBM, SPLINE_NN, KERNEL_RIDGE)}


_registered: dict[str, Algorithm] = {}


def register_algorithm(algorithm: Algorithm) -> None:
    """Let `algorithms=` and `space=` name an algorithm of your own, in this process.

    It takes the place of an earlier one of yours with that name.

    Examples:
        >>> oml.register_algorithm(oml.plugin.from_estimator("logit", LogisticRegression()))
    """
    admitted = admit(algorithm, taken=[*ALGORITHMS, *TRANSFORMERS])
    _registered[admitted.name] = admitted


def find_algorithm(name: str) -> Algorithm:
    if found := _find(name):
        return found
    raise OptionError(f"There is no algorithm {name!r}. {suggest(name, algorithm_names())}")


def find_step(name: str, also: Iterable[str] = ()) -> Algorithm | Transformer:
    """`also` are further words that a wrong name may have meant."""
    if found := (isinstance(name, str) and TRANSFORMERS.get(name)) or _find(name):
        return found
    known = [*also, *TRANSFORMERS, *algorithm_names()]
    raise OptionError(f"There is no step {name!r}. {suggest(name, known)}")


def _find(name: str) -> Algorithm | None:
    if not isinstance(name, str):
        return None
    found = ALGORITHMS.get(name) or _registered.get(name)
    if found is None and (load := installed_algorithms().get(name)):
        register_algorithm(load())
    return found or _registered.get(name)


def algorithm_names() -> list[str]:
    return [*ALGORITHMS, *_registered, *installed_algorithms()]


def choose_algorithms(
    wanted: Sequence[str] | None, excluded: Sequence[str], for_regression: bool | None = None
) -> list[Algorithm]:
    """Those that suit the task. `for_regression` is None while the task is not known."""
    for name in (*(wanted or ()), *excluded):
        find_algorithm(name)
    known = [*ALGORITHMS.values(), *_registered.values()]

    def is_usual(algorithm: Algorithm) -> bool:
        return algorithm.is_default and algorithm.variant_of not in excluded

    allowed = [
        algorithm
        for algorithm in known
        if algorithm.name not in excluded
        and (is_usual(algorithm) if wanted is None else algorithm.name in wanted)
    ]
    if chosen := [algorithm for algorithm in allowed if algorithm.suits(for_regression)]:
        return chosen
    objections = "".join(f"{algorithm.objection} " for algorithm in allowed)
    names = ", ".join(algorithm.name for algorithm in known if algorithm.suits(for_regression))
    raise OptionError(
        f"{objections}No algorithm is left to try for this task. Allow one of: {names}."
    )
