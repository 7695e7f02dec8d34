"""The meta-model: what public tables with like characteristics say will work on this one.

It is a set of linear models, which `benchmarks/meta_model.py` rebuilds.
"""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from oml_pg.algorithms.base import Algorithm

_UNKNOWN_REGRET = 0.5
_MAX_DEVIATIONS = 2.5


@cache
def _meta_model() -> Any:
    return json.loads(files("oml_pg.search").joinpath("meta_model.json").read_text())


def standardize(values: Mapping[str, float], scales: Mapping[str, Sequence[float]]) -> list[float]:
    """Clipped, so that a table unlike any seen is treated as the nearest that was."""
    return [
        max(-_MAX_DEVIATIONS, min(_MAX_DEVIATIONS, (values[name] - mean) / deviation))
        for name, (mean, deviation) in scales.items()
    ]


def _predict(part: str, values: Mapping[str, float]) -> dict[str, float]:
    fitted = _meta_model()[part]
    inputs = [1.0, *standardize(values, fitted["scales"])]
    return {
        name: sum(weight * value for weight, value in zip(weights, inputs, strict=True))
        for name, weights in fitted["weights"].items()
    }


def expected_regrets(
    algorithms: Sequence[Algorithm], values: Mapping[str, float]
) -> list[tuple[Algorithm, float]]:
    """Best first. A regret runs from 0 for the best tuned algorithm to 1 for one far behind."""
    regrets = _predict("algorithms", values)
    pairs = [(algorithm, regrets.get(algorithm.name, _UNKNOWN_REGRET)) for algorithm in algorithms]
    return sorted(pairs, key=lambda pair: pair[1])


def promising_rankings(values: Mapping[str, float]) -> list[str]:
    """The ways of ranking columns, best first."""
    regrets = _predict("rankings", values)
    return sorted(regrets, key=regrets.__getitem__)


def likely_subset_size(values: Mapping[str, float]) -> float:
    return math.exp(_predict("subset", values)["log_size"])
