"""OML4Py's two plots. The database computes what they show, and matplotlib draws it."""

from collections.abc import Sequence
from typing import Any

from oml_pg.errors import OptionError
from oml_pg.frame.distributions import Bins, box, histogram
from oml_pg.frame.lookup import listed
from oml_pg.frame.proxy import Proxy, plan_of

__all__ = ["boxplot", "hist"]


def hist(
    x: Proxy,
    bins: Bins | None = None,
    range: tuple[float, float] | None = None,
    density: bool = False,
    weights: Proxy | None = None,
    **style: Any,
) -> tuple[Any, Any, Any]:
    """Draw a histogram on pyplot's current axes: `oml.graphics.hist(frame["age"], bins=20)`.

    It takes the keywords of `matplotlib.pyplot.hist`, and gives the counts, the edges and the bars.
    """
    from matplotlib import pyplot, rcParams  # Slow to import.

    rows, columns = plan_of(x)
    their_rows, weighing = (rows, (None,)) if weights is None else plan_of(weights)
    if len(columns) != 1 or len(weighing) != 1:
        raise OptionError("A histogram takes one column, such as frame['age'].")
    bins = rcParams["hist.bins"] if bins is None else bins
    rows = rows.serving(their_rows, "weights")
    counts, edges = histogram(rows, columns[0], bins, range, weighing[0])
    return pyplot.hist(edges[:-1], edges.tolist(), density=density, weights=counts, **style)


def boxplot(
    x: Proxy | Sequence[Proxy],
    notch: bool | None = None,
    sym: str | None = None,
    vert: bool | None = None,
    whis: float | Sequence[float] | None = None,
    *,
    labels: Sequence[str] | None = None,
    **style: Any,
) -> tuple[Any, dict[str, Any]]:
    """Draw a box for each column on pyplot's current axes: `oml.boxplot(frame[["age"]])`.

    It takes the keywords of matplotlib's `Axes.bxp`, and gives the axes and the parts by name.
    """
    from matplotlib import pyplot

    plans = map(plan_of, listed(x))
    reach = 1.5 if whis is None else whis
    boxes = [box(rows, column, reach) for rows, columns in plans for column in columns]
    if labels is not None:
        if len(labels) != len(boxes):
            raise OptionError(f"There are {len(boxes)} boxes. Give a label for each.")
        boxes = [{**one, "label": label} for one, label in zip(boxes, labels, strict=True)]
    style = {name: value for name, value in style.items() if value is not None}
    if vert is not None and not vert:
        style["orientation"] = "horizontal"
    axes = pyplot.gca()
    parts = axes.bxp(boxes, shownotches=bool(notch), **style)
    if sym is not None:
        # Only plotting reads a format such as "r+".
        (sample,) = axes.plot([], [], sym)
        marker, color = sample.get_marker(), sample.get_color()
        pyplot.setp(parts["fliers"], marker=marker, markeredgecolor=color, markerfacecolor=color)
        sample.remove()
    return axes, parts
