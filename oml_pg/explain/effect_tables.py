"""A column's partial dependence as a table: as it was stored, or else over some rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from oml_pg.catalog.origins import source_of
from oml_pg.catalog.versions import Version
from oml_pg.db.binary_rows import pack, unpack
from oml_pg.errors import DataError, NotFoundError, OptionError, suggest
from oml_pg.explain.effects import effect_of, shown_feature
from oml_pg.frame.canonical import key_text, seeded_hash
from oml_pg.frame.plan import raw, render
from oml_pg.frame.proxy import Proxy
from oml_pg.frame.serialization import frame_from
from oml_pg.frame.types import NUMBERS
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.queries import Scorer

if TYPE_CHECKING:
    from oml_pg.catalog.details import Effect

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2000, 100, 200_000


def effect_table(
    scorer: Scorer, version: Version, column: str, x: Proxy | None, label: object
) -> pd.DataFrame:
    predictor, details = scorer.predictor, version.summary.details
    if not isinstance(column, str) or column not in predictor.columns:
        reason = dict(details["left_out"]).get(str(column))
        remedy = f"It was left out: {reason}." if reason else suggest(column, predictor.columns)
        raise NotFoundError(f"The model reads no column {column!r}.", remedy)
    if shown_feature(predictor, column) is None:
        raise OptionError(f"{column!r} is free text or a collection, with no one value to vary.")
    stored = [effect for effect in details.get("effects", ()) if effect["column"] == column]
    if stored and x is None:
        return as_table(predictor, stored[0], label)
    if x is None:
        if (source := source_of(scorer.session, version)) is None:
            raise OptionError(
                f"This version has no stored effect of {column!r}, and no training table here.",
                "Give rows to measure it on, as in effects(column, customers).",
            )
        x = frame_from(scorer.session, source)
    return as_table(predictor, _measured(scorer, column, x), label)


def _measured(scorer: Scorer, column: str, x: Proxy) -> "Effect":
    (rows, columns), features = scorer.inputs(x), scorer.predictor.features
    values = [feature.sql(own) for feature, own in zip(features, columns, strict=True)]
    # Equal rows are numbered, or a common pattern would be drawn whole or not at all.
    key = key_text([own.value for own in dict.fromkeys(columns)])
    order = seeded_hash(f"({key} || ' ' || row_number() OVER (PARTITION BY {key}))", "effects")
    n_rows = int(np.clip(_MOST_CELLS // len(features), _LEAST_ROWS, _MOST_ROWS))
    query = rows.select(raw(pack(values))).order_by(raw(order)).limit(n_rows)
    if not (found := scorer.session.query(render(query))):
        raise DataError("There are no rows to measure the effect on.")
    return effect_of(scorer.predictor, column, unpack([row for (row,) in found], len(features)))


def as_table(predictor: Predictor, effect: "Effect", label: object = None) -> pd.DataFrame:
    """Of one class. Without `label`, a model of many has rows for each."""
    target, place = predictor.target, shown_feature(predictor, effect["column"])
    feature = predictor.features[place or 0]
    values: pd.Series[Any] = pd.Series(effect["values"])
    if feature.is_moment:
        values = pd.Series(np.array([str(v).removesuffix("+00:00") for v in values], "M8[us]"))
        if feature.type.name == "timestamptz":
            values = values.dt.tz_localize("UTC")
    elif feature.kind in NUMBERS:
        values = pd.to_numeric(values, errors="coerce")
    outputs = np.array(effect["outputs"], float).reshape(len(values), target.n_outputs)
    if label is not None:
        if (name := target.find_class(label) if target.classes else None) is None:
            remedy = suggest(label, target.classes) if target.classes else "Leave out label."
            raise OptionError(f"The model has no class {label!r}.", remedy, "label")
        chances = np.hstack([1 - outputs, outputs]) if target.n_outputs == 1 else outputs
        outputs = chances[:, [target.classes.index(name)]]
    tables = [pd.DataFrame({"value": values, "mean_output": own}) for own in outputs.T]
    if len(tables) == 1:
        return tables[0]
    labelled = zip(tables, map(target.label, target.classes), strict=True)
    return pd.concat([table.assign(label=name) for table, name in labelled], ignore_index=True)
