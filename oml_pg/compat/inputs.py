"""OML4Py's way of giving features and target apart."""

from dataclasses import replace

from oml_pg.errors import OptionError
from oml_pg.frame.dataframe import DataFrame, find_column
from oml_pg.frame.proxy import Proxy, plan_of


def with_target(x: Proxy, y: Proxy | str) -> tuple[DataFrame, str]:
    """One frame with the columns of both, and the target's name.

    `y` is a series or a one-column frame over the rows of `x`, or the name of a column of `x`.
    """
    rows, columns = plan_of(x)
    if isinstance(y, str):
        return DataFrame(rows, columns), find_column(columns, y).name
    their_rows, targets = plan_of(y)
    if len(targets) != 1:
        raise OptionError(f"y must have one column, not {len(targets)}.")
    rows = rows.serving(their_rows, "y")
    target = targets[0]
    # The target among the features would give itself away.
    features = [column for column in columns if column.sql != target.sql]
    while any(column.name == target.name for column in features):
        target = replace(target, name=f"{target.name}_y")
    return DataFrame(rows, [*features, target]), target.name
