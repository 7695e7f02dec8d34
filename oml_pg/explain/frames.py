"""Reasons and intervals as lazy frames."""

import warnings
from numbers import Integral, Real

from oml_pg.db.quoting import float_literal, literal
from oml_pg.errors import OptionError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8, TEXT
from oml_pg.frame.values import as_label
from oml_pg.scoring.queries import Scorer, beside
from oml_pg.scoring.sql.functions import score_call
from oml_pg.scoring.sql.intervals import LEVEL_ROUNDING

MAX_TOP = 500
"""Each reason takes three of the 1,664 columns that a query may have."""


def with_reasons(scorer: Scorer, predicted: DataFrame, x: Proxy, top: int) -> DataFrame:
    """The predictions for `x`, then NAME_i, VALUE_i and WEIGHT_i by falling size of the weight."""
    predictor, features = scorer.predictor, scorer.predictor.features
    if not predictor.baseline:
        raise OptionError("This model has no reasons: it was saved without rows for a baseline.")
    if not isinstance(top, Integral) or top < 1 or min(top, len(predictor.columns)) > MAX_TOP:
        raise OptionError(f"Ask for a whole number of reasons from 1 to {MAX_TOP}, not {top!r}.")
    top = min(int(top), len(predictor.columns))
    pairs = list(zip(features, scorer.inputs(x)[1], strict=True))
    call = score_call(scorer.names, features, [f.input_sql(*column.value) for f, column in pairs])
    arrays = call.removeprefix(scorer.names("score"))[1:-1]
    rows, found = plan_of(predicted)[0].with_lateral(f"{scorer.names('reasons')}({arrays}, {top})")
    read = {feature.column: column for feature, column in pairs}.values()
    # coalesce makes a function call of an expression, so that it is computed once a row.
    rows, names = rows.with_lateral(f"coalesce({literal([c.name for c in read])}::text[])")
    rows, values = rows.with_lateral(f"coalesce(ARRAY[{', '.join(map(as_label, read))}])")
    reasons = [
        column
        for rank in range(1, top + 1)
        for column in (
            Column(f"NAME_{rank}", raw(f"{names}[{found}[{2 * rank - 1}]]"), TEXT),
            Column(f"VALUE_{rank}", raw(f"{values}[{found}[{2 * rank - 1}]]"), TEXT),
            Column(f"WEIGHT_{rank}", raw(f"{found}[{2 * rank}]"), FLOAT8),
        )
    ]
    return beside(predicted, rows, reasons)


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
