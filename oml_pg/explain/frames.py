"""Prediction intervals as lazy frames."""

import warnings
from numbers import Real

from oml_pg.db.quoting import float_literal
from oml_pg.errors import OptionError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8
from oml_pg.scoring.queries import Scorer, beside
from oml_pg.scoring.sql.intervals import LEVEL_ROUNDING


def intervals(scorer: Scorer, x: Proxy, level: float, supplemental: Proxy | None) -> DataFrame:
    if "interval" not in scorer.predictor.target.task.sql_functions:
        raise OptionError("Only a regression model has intervals. Use predict_proba(x).")
    if (calibration := scorer.predictor.calibration) is None:
        raise OptionError(
            "This model has no intervals. They need errors on rows that it did not learn from, and "
            "for a registered model those are not known. Use oml.train to get them."
        )
    if not isinstance(level, Real) or not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, such as 0.9, not {level!r}.")
    if level - LEVEL_ROUNDING >= (highest := calibration.levels[-1]):
        warnings.warn(
            f"The model's unseen rows support levels up to {int(highest * 1e5) / 1e5:g}, so these "
            "intervals are infinite. Lower the level, or train on more rows.",
            stacklevel=3,
        )
    rows, (prediction,) = plan_of(scorer.predict(x, None, with_probability=False))
    rows, bounds = rows.with_lateral(
        f"{scorer.names('bounds')}({prediction.sql}, {float_literal(level)})"
    )
    ends = [Column(end, raw(f"{bounds}[{n}]"), FLOAT8) for n, end in ((1, "LOWER"), (2, "UPPER"))]
    return beside(supplemental, rows, ends)
