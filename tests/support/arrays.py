"""Fits an algorithm on arrays as a search would, and installs a graph in a database."""

import itertools
import math
import tempfile
from pathlib import Path

import numpy as np

from oml_pg.algorithms.base import Limits
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.dataset import ROW_FACTS, Dataset, Matrix, Shape
from oml_pg.features.expressions import Feature
from oml_pg.features.target import Target
from oml_pg.frame.types import FLOAT8, TEXT
from oml_pg.metrics.table import Loss
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.functions import create_version_objects
from oml_pg.scoring.sql.program import Names
from oml_pg.search.candidate import Candidate
from oml_pg.search.fitting import FitTask, fit_candidate

_versions = itertools.count(10_000)


def fit_arrays(
    name, x, y, n_classes=0, n_codes=None, weight=1.0, limits=None, fold=None, loss=None, **settings
):
    """With `fold=0` a fifth of the rows are for validation. Classes are ranks."""
    facts = np.zeros(len(y), ROW_FACTS)
    facts["row"], facts["y"], facts["weight"] = np.arange(len(y)), y, weight
    facts["fold"] = np.arange(len(y)) % 5
    shape = Shape(len(y), n_codes or (0,) * x.shape[1], n_classes, has_ordered_classes=True)
    algorithm = ALGORITHMS[name]
    candidate = Candidate.of(algorithm, {**algorithm.portfolio(shape)[0], **settings})
    loss = loss or (Loss.LOG if n_classes else Loss.SQUARED)
    with tempfile.TemporaryDirectory() as folder:
        matrix, facts_path = Matrix(Path(folder) / "x", x.shape[1]), Path(folder) / "facts.npy"
        x.astype(np.float64).tofile(matrix.path)
        np.save(facts_path, facts)
        dataset = Dataset(matrix, tuple(range(x.shape[1])), facts_path, shape, 5, False)
        limits = limits or Limits(math.inf, 1.0)
        return fit_candidate(FitTask(dataset, candidate, loss, 0, limits, len(y), fold))


def predictor_of(graph, n_codes, n_classes=0):
    features = tuple(
        Feature(f"x{n}", TEXT, None, tuple(f"level {code}" for code in range(1, size)))
        if size
        else Feature(f"x{n}", FLOAT8)
        for n, size in enumerate(n_codes)
    )
    return Predictor(features, Target("y", TEXT, tuple(map(str, range(n_classes)))), graph, 0.5)


def install(db, predictor):
    names = Names("public", next(_versions))
    with db.connection.transaction():
        create_version_objects(db.connection, names, predictor)
    return names
