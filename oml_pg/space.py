"""Search spaces for `oml.train(space=...)`. `docs/reference/spaces.md` explains them.

from oml_pg.space import Choice, Discrete, Pipeline, Step

space = Pipeline("standardize", Choice(None, Step("pca", components=Discrete(2, 8))), "glm")
"""

from oml_pg.algorithms.space import Categorical, Continuous, Discrete
from oml_pg.search.parts import (
    Bag,
    Branches,
    Chain,
    Choice,
    Pipeline,
    Stack,
    Step,
    Vote,
    read_space as from_json,
)
from oml_pg.search.subspaces import sample

__all__ = [
    "Bag",
    "Branches",
    "Categorical",
    "Chain",
    "Choice",
    "Continuous",
    "Discrete",
    "Pipeline",
    "Stack",
    "Step",
    "Vote",
    "from_json",
    "sample",
]
