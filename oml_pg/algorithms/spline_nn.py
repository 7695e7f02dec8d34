"""A network made for tables: it learns curves of its numbers and a factor for each input."""

from oml_pg.algorithms.base import Portfolio, define_algorithm
from oml_pg.algorithms.nn import fit_network
from oml_pg.algorithms.preprocessing.encoders import SQUASH
from oml_pg.algorithms.space import Continuous, Discrete, Space
from oml_pg.dataset import Shape

SPACE: Space = {
    "layers": Discrete(1, 3),
    "width": Discrete(32, 256, log=True),
    "pieces": Discrete(0, 40),
    "learning_rate": Continuous(2e-3, 2e-2, log=True),
    "weight_decay": Continuous(0.01, 1.0, log=True),
    "dropout": Continuous(0.0, 0.4),
    "noise": Continuous(0.0, 0.3),
    "smoothing": Continuous(0.0, 0.1),
    "scaling_rate": Continuous(0.0, 8.0),
}


def _portfolio(shape: Shape) -> Portfolio:
    rows = [
        (1, 112, 16, 4e-3, 0.3, 0.0, 0.0, 0.02, 1.0),
        (2, 64, 16, 6e-3, 0.02, 0.0, 0.02, 0.04, 3.0),
        (2, 144, 0, 4e-3, 0.05, 0.0, 0.2, 0.02, 2.0),
        (2, 160, 8, 6e-3, 0.1, 0.1, 0.03, 0.02, 2.0),
        (1, 256, 0, 0.015, 0.02, 0.1, 0.25, 0.02, 6.0),
        (2, 48, 24, 0.012, 0.02, 0.0, 0.0, 0.02, 6.0),
    ]
    if shape.n_classes > 2 and not any(shape.n_codes):
        # Measurements of many classes are mostly smooth, and noise helps them more than curves.
        rows[1], rows[2] = rows[2], rows[1]
    return rows


SPLINE_NN = define_algorithm("spline_nn", SQUASH, SPACE, _portfolio, fit_network, variant_of="nn")
