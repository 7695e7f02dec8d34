"""Tables and summaries for a terminal."""

from datetime import datetime
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

    from oml_pg.api.models import Model

_SHOWN_TRIALS = 10
_PIPED_WIDTH = 1000
_METRICS_A_TABLE = 3


def print_table(frame: "pd.DataFrame") -> None:
    # Text, because Rich would read brackets in a user's names as markup.
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name, values in frame.items():
        justify = "right" if values.dtype.kind in "if" else "left"
        table.add_column(Text(str(name)), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(table)


def print_segments(segments: "pd.DataFrame", metrics: list[str]) -> None:
    """A few metrics at a time, since a terminal is too narrow for all."""
    shared = list(segments.columns.drop(metrics))
    step = _METRICS_A_TABLE if Console().is_terminal else len(metrics)
    for start in range(0, len(metrics), step):
        print_table(segments[[*shared, *metrics[start : start + step]]])


def _cell(value: object) -> str:
    if value is None or (str(value) in ("nan", "NaT", "<NA>") and not isinstance(value, str)):
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def print_model(model: "Model") -> None:
    trials = model.leaderboard
    shown = trials[(trials.index < _SHOWN_TRIALS) | (trials["weight"] > 0)]
    if len(trials):
        print(f"\nLeaderboard: {len(shown)} of {len(trials)} trials, by {model.metric}")
        columns = ["trial", "algorithm", "score", "seconds", "predict_ms", "weight", "status"]
        print_table(shown[columns])
    print(model)
