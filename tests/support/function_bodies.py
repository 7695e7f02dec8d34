"""What any role can read of a model's functions."""

import re

from oml_pg.dataset import LARGEST_INPUT
from oml_pg.features.relational.sql import _LAST_MICROSECOND, DAY
from oml_pg.model.operators import GELU_RATE, LARGEST_BASE
from oml_pg.model.pivots import NEAR
from oml_pg.model.quantiles import SLACK
from oml_pg.model.transforms import LARGEST_FACTOR, LEAST_FACTOR
from oml_pg.scoring.sql.intervals import LEVEL_ROUNDING

# Limits and roundings of the methods themselves, whatever the rows.
FIXED = {
    *(1e300, 1e37, 4e-324, 9e-46, 9e12, 1e-200, 1e-100, 1e100),
    *(GELU_RATE, DAY, _LAST_MICROSECOND),
    *(LARGEST_INPUT, LARGEST_BASE, LARGEST_FACTOR, LEAST_FACTOR, NEAR, SLACK, LEVEL_ROUNDING),
    0.9,  # The example in a message.
}


def numbers_in_functions(db):
    """Other than whole numbers, which count and subscript, unless they are written as floats."""
    text = db.value(
        "SELECT string_agg(p::text, ' ') FROM pg_proc p WHERE pronamespace = 'public'::regnamespace"
    )
    found = re.findall(r"(?<![\w.])(?:\d+\.\d+(?:e[-+]?\d+)?|\d+e[-+]?\d+)", text)
    return set(map(float, found)) - FIXED
