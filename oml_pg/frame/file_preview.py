"""What loading a file would give, without a table."""

import csv
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from oml_pg.files.staging import staged
from oml_pg.frame.upload import PerColumn, declared_types, given_options

_SHOWN_ROWS = 5


@dataclass(frozen=True)
class Preview:
    types: dict[str, str]
    """By column, from all of the file's values."""
    rows: pd.DataFrame
    """The first few, as text."""
    notes: list[str]
    """Where the table would differ from what the file says."""


def preview_file(
    path: str | os.PathLike[str], dbtypes: PerColumn | None, keywords: Mapping[str, Any]
) -> Preview:
    options = given_options(path, keywords) | {"dbtypes": dbtypes}
    with staged(Path(path).expanduser(), options, declared_types) as file:
        block, is_cut = next(file.blocks, b""), next(file.blocks, None) is not None
    lines = csv.reader(io.StringIO(block.decode(errors="replace"), newline=""))
    rows = list(islice(lines, _SHOWN_ROWS + 1))
    whole = (rows[:-1] if is_cut else rows)[:_SHOWN_ROWS]
    return Preview(file.types, pd.DataFrame(whole, columns=list(file.types)), file.notes)
