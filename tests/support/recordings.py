"""Restores what a release stored."""

import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASED = Path(__file__).parents[1] / "released"


def restore(db, release):
    with db.connect("postgres") as admin:
        admin.execute(gzip.decompress((RELEASED / release / "database.sql.gz").read_bytes()))
    (path,) = (RELEASED / release).glob("expected.json*")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return json.load(file, object_hook=renamed)


def renamed(recorded):
    """What 0.1.0 called probability is confidence. A regression had only NULLs there."""
    if "probability" in recorded.get("apply", ()):
        values = recorded["apply"].pop("probability")
        if recorded["task"] == "regression":
            assert set(values) == {"NaN"}
        else:
            recorded["apply"]["confidence"] = values
    return recorded


def compress_exported(folder):
    for path in list(folder.glob("*.oml")):
        path.with_suffix(".oml.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


def exported_files(folder):
    """The models in a folder or below it. One that is compressed is there for its turn only."""
    yield from folder.rglob("*.oml")
    for packed in folder.rglob("*.oml.gz"):
        with TemporaryDirectory() as scratch:
            (path := Path(scratch, packed.stem)).write_bytes(gzip.decompress(packed.read_bytes()))
            yield path
