"""A matplotlib chart as inline SVG, with no use of pyplot and no change to its settings.

A chart holds only our own words and numbers. Users' text stays in the HTML around it.
"""

# mypy: allow-untyped-calls

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

ACCENT, MUTED, RULE = "#2457a6", "#5b6675", "#dde2e9"
_FONT: dict[str, Any] = {"size": 10, "family": "DejaVu Sans", "usetex": False}
_POINTS_PER_INCH = 72
_ANCHORS = {"left": "start", "center": "middle", "right": "end"}
_SCALES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


class _Renderer(RendererSVG):
    """Writes text in the page's font, which otherwise takes the global `svg.fonttype`."""

    def draw_text(
        self,
        gc: object,
        x: float,
        y: float,
        s: str,
        prop: object,
        angle: float,
        ismath: object = False,
        mtext: Any = None,
    ) -> None:
        # The page's font has other widths, so a label is placed by its anchor.
        anchor = "middle" if angle else _ANCHORS[mtext.get_horizontalalignment()]
        across, up = mtext.get_transform().transform(mtext.get_unitless_position())
        x, y = (x, self.height - up) if angle else (across, y)
        place = f"translate({x:.1f} {y:.1f}) rotate({-angle:z.0f})"
        self.writer.element("text", s, attrib={"transform": place, "text-anchor": anchor})

    def open_group(self, s: str, gid: str | None = None) -> None:
        """The groups' ids would repeat from chart to chart."""

    def close_group(self, s: str) -> None:
        pass


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    svg: Markup


class Chart:
    def __init__(self, name: str, width: int = 330, height: int = 235, left: int = 58) -> None:
        self._name, self._size = name, (width, height)
        inches = width / _POINTS_PER_INCH, height / _POINTS_PER_INCH
        self._figure = Figure(inches, _POINTS_PER_INCH, frameon=False)
        self._figure.set_layout_engine("none")
        box = left / width, 40 / height, 1 - (left + 18) / width, 1 - 48 / height
        self._axes = self._figure.add_axes(box, frameon=False, axisbelow=True)
        self._axes.tick_params(bottom=False, left=False, top=False, right=False, length=0, pad=7)
        self._axes.minorticks_off()
        self._axes.grid(color=RULE, linewidth=0.7, linestyle="-", alpha=1, clip_on=False)

    def axis(self, which: str, label: str, values: Sequence[float], shares: bool = False) -> None:
        """Spans the `values`, from one round number to another."""
        locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10])
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=1e-6):
            low, high = low - (abs(low) or 1) / 20, high + (abs(high) or 1) / 20
        ticks = [float(tick) for tick in locator.tick_values(low, high)]
        self.mark(which, ticks, [f"{100 * t:.4g}%" for t in ticks] if shares else _labels(ticks))
        self._axes.set(**{f"{which}lim": (ticks[0], ticks[-1])})
        getattr(self._axes, f"set_{which}label")(label, labelpad=5, **_FONT)

    def mark(self, which: str, ticks: Sequence[float], labels: Sequence[str]) -> None:
        getattr(self._axes, f"set_{which}ticks")(ticks, labels, **_FONT)
        self._axes.set(**{f"{which}lim": (ticks[0] - 0.6, ticks[-1] + 0.6)})

    def ends(self, values: Sequence[float], labels: Sequence[str]) -> None:
        """A horizontal axis that names only its two ends, as times are too long for more."""
        self.mark("x", values, labels)
        for label, side in zip(self._axes.get_xticklabels(), ("left", "right"), strict=True):
            label.set(horizontalalignment=side)

    def line(self, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        usual: dict[str, Any] = {"color": ACCENT, "linewidth": 1.8, "linestyle": "-", "marker": ""}
        self._axes.plot(x, y, clip_on=False, **usual | style)

    def band(self, x: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> None:
        self._axes.fill_between(
            x, lower, upper, color=ACCENT, alpha=0.2, linewidth=0, clip_on=False
        )

    def guide(self, x: ArrayLike, y: ArrayLike) -> None:
        self.line(x, y, color=MUTED, linewidth=1, linestyle=(0, (4, 3)))

    def dots(self, x: ArrayLike, y: ArrayLike, size: float = 4, **style: Any) -> None:
        self.line(x, y, linestyle="", marker="o", markersize=size, markeredgewidth=0, **style)

    def finished(self, title: str, caption: str) -> Plot:
        text = io.StringIO()
        renderer = _Renderer(*self._size, text)
        self._figure.draw(renderer)
        renderer.finalize()
        # The head has metadata, and a style sheet that would reach the whole page.
        body = text.getvalue().partition("</defs>")[2]
        # Random ids would make two reports of one model differ.
        for place, found in enumerate(re.findall(r' id="(\w+)"', body)):
            body = body.replace(found, f"{self._name}-{place}")
        body = re.sub(r"\s+", " ", re.sub(r"(?<=\.\d\d)\d{4}(?=[ \"])", "", body))
        start = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">')
        return Plot(title, caption, start.format(*self._size, title) + Markup(body))


def _labels(ticks: Sequence[float]) -> list[str]:
    largest, step = max(map(abs, ticks)), ticks[1] - ticks[0]
    is_round = largest < 1e13 and step >= largest / 100
    size, unit = next((s for s in _SCALES if is_round and largest >= 5 * s[0]), (1, ""))
    rounded = (round(tick / step) * step / size for tick in ticks)
    return [f"{tick:,.8g}{unit}" if tick else "0" for tick in rounded]
