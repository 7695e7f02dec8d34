"""The Python API for a model's accuracy in production."""

from collections.abc import Sequence

import pandas as pd

from oml_pg.catalog.jobs import key_argument
from oml_pg.catalog.performance import measure_performance
from oml_pg.catalog.versions import find_version
from oml_pg.db.session import current_session
from oml_pg.errors import OptionError


def performance(
    name: str,
    scores: str,
    labels: str | None = None,
    *,
    period: str = "week",
    time_zone: str = "UTC",
    target: str | None = None,
    case_id: str | Sequence[str] | None = None,
    label_case_id: str | Sequence[str] | None = None,
    label_time: str | None = None,
    version: int | None = None,
    schema: str | None = None,
) -> pd.DataFrame:
    """Compare stored scores with labels that came later, by period and version.

    The columns are period, version, metric, value, n_rows, and what training `promised`. Tables are
    named as in SQL. An outcome's model needs no `labels`.

    Args:
        period: hour, day, week, month, quarter, year or all.
        target: The labels' column, if it is not called as in training.
        case_id: What identifies a case in the scores.
        label_case_id: The same in the labels.
        label_time: When a label became known. Each score then meets its case's next label.

    Examples:
        >>> oml.performance("churn", scores="history", labels="outcomes")
    """
    if not isinstance(scores, str) or not isinstance(labels, str | None):
        raise OptionError("Give the scores and the labels by name. create_view gives a frame one.")
    terms = {"scores": scores, "labels": labels, "period": period, "time_zone": time_zone}
    terms |= {"case_id": key_argument(case_id), "label_case_id": key_argument(label_case_id)}
    terms |= {"target": target, "label_time": label_time}
    session = current_session()
    chosen = find_version(session, name, version, schema)
    only = None if version is None else chosen.number
    return measure_performance(session, chosen, {**terms, "version": only})
