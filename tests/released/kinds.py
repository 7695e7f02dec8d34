"""The kinds of operator and feature that a stored model can hold."""

from typing import get_args

from recordings import exported_files

from oml_pg.features.contents import Container, ValueKind
from oml_pg.features.expressions import DATE_PARTS, LENGTH
from oml_pg.features.formats import Format
from oml_pg.features.relational.definitions import Aggregate
from oml_pg.frame.types import Kind
from oml_pg.model.blob import _NAMES
from oml_pg.model.operators import _LINKS, Link
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.export import unpack


def every_kind():
    names = {
        "operator": _NAMES.values(),
        "link": _LINKS,
        "column": Kind,
        "part": [LENGTH, *(part for parts in DATE_PARTS.values() for part in parts)],
        "container": Container,
        "reading": ValueKind,
        "format": Format,
        "aggregate": get_args(Aggregate),
    }
    return {f"{sort} {name}" for sort in names for name in names[sort]}


def kinds_in(folder):
    """Those of the models that were exported into a folder, or below it."""
    found = set()
    for path in exported_files(folder):
        predictor = Predictor.from_blob(unpack(path)[1]["final"])
        for node in predictor.graph.nodes():
            found.add(f"operator {_NAMES[type(node.operator)]}")
            if isinstance(node.operator, Link):
                found.add(f"link {node.operator.function}")
        if predictor.related:
            found |= {f"aggregate {one.aggregate}" for one in predictor.related.features}
        for feature in predictor.features:
            found.add(f"column {feature.type.kind}")
            if feature.format:
                found.add(f"format {feature.format}")
            if content := feature.content:
                found |= {f"container {content.container}", f"reading {content.reading}"}
            elif feature.part:
                found.add(f"part {feature.part}")
    return found
