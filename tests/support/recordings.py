"""Restores what a release stored."""

import gzip
import json
from pathlib import Path

RELEASED = Path(__file__).parents[1] / "released"


def restore(db, release):
    with db.connect("postgres") as admin:
        admin.execute(gzip.decompress((RELEASED / release / "database.sql.gz").read_bytes()))
    return json.loads((RELEASED / release / "expected.json").read_text(), object_hook=renamed)


def renamed(recorded):
    """What 0.1.0 called probability is confidence. A regression had only NULLs there."""
    if "probability" in recorded.get("apply", ()):
        values = recorded["apply"].pop("probability")
        if recorded["task"] == "regression":
            assert set(values) == {"NaN"}
        else:
            recorded["apply"]["confidence"] = values
    return recorded
