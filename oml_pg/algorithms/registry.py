"""The algorithms by name."""

from collections.abc import Iterable, Sequence
from pkgutil import resolve_name

from oml_pg.algorithms.base import Algorithm, Transformer
from oml_pg.algorithms.plugins import admit, installed_algorithms
from oml_pg.algorithms.preprocessing.transformers import TRANSFORMERS
from oml_pg.built_in_algorithms import BUILT_IN, WITH_MODEL_CLASS
from oml_pg.errors import OptionError, suggest
from oml_pg.task import Task

ALGORITHMS: dict[str, Algorithm] = {
    name: resolve_name(f"oml_pg.algorithms.{module}:{name.upper()}")
    for name, (module, _) in BUILT_IN.items()
}
ORACLE_ALGORITHMS = tuple(WITH_MODEL_CLASS)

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
    wanted: Sequence[str] | None, excluded: Sequence[str], task: Task | None = None
) -> list[Algorithm]:
    """Those that suit the task. `task` is None while the task is not known."""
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
    if chosen := [algorithm for algorithm in allowed if algorithm.suits(task)]:
        return chosen
    objections = "".join(f"{algorithm.objection} " for algorithm in allowed)
    names = ", ".join(algorithm.name for algorithm in known if algorithm.suits(task))
    raise OptionError(
        f"{objections}No algorithm is left to try for this task. Allow one of: {names}."
    )
