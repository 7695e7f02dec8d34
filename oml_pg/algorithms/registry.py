"""The algorithms by name."""

from collections.abc import Sequence

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.forest import EXTRA_TREES, RF
from oml_pg.algorithms.gbm import GBM
from oml_pg.algorithms.glm import GLM, GLM_RIDGE
from oml_pg.algorithms.nn import NN
from oml_pg.errors import OptionError, suggest

# In the order in which the search first tries them.
ALGORITHMS = {a.name: a for a in (GBM, GLM_RIDGE, NN, EXTRA_TREES, GLM, RF)}


def choose_algorithms(wanted: Sequence[str] | None, excluded: Sequence[str]) -> list[Algorithm]:
    for name in (*(wanted or ()), *excluded):
        if name not in ALGORITHMS:
            raise OptionError(f"There is no algorithm {name!r}. {suggest(name, ALGORITHMS)}")
    names = set(ALGORITHMS if wanted is None else wanted) - set(excluded)
    if not names:
        raise OptionError(f"No algorithm is left to try. Allow one of: {', '.join(ALGORITHMS)}.")
    return [algorithm for name, algorithm in ALGORITHMS.items() if name in names]
