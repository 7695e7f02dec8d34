"""Scores one row whose values were typed in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oml_pg.db.quoting import identifier, literal
from oml_pg.errors import DatabaseError, DataError, OptionError, suggest
from oml_pg.explain.frames import intervals
from oml_pg.explain.input_notes import notes_on, unmatched_keys
from oml_pg.explain.reasons import explained
from oml_pg.features.target import label_key
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.fetch import python_values
from oml_pg.frame.serialization import frame_from
from oml_pg.frame.types import NUMBERS, WORDS, ColumnType
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.sql.reasons import DEFAULT_TOP

_INTERVAL_LEVEL = 0.9


@dataclass(frozen=True)
class Input:
    """A column that a model reads."""

    name: str
    type: str
    kind: str
    levels: tuple[str, ...]
    """The values that the model knows of a category, the most frequent first."""

    def spelled(self, typed: str) -> str | None:
        """As the level that it names but for case and outer spaces. None if it is blank."""
        if typed and typed in self.levels:
            return typed
        alike = [level for level in self.levels if label_key(level) == label_key(typed)]
        return alike[0] if len(alike) == 1 and typed.strip() else typed.strip() or None


@dataclass(frozen=True)
class Answer:
    notes: dict[str, str]
    """By column, for values that training did not meet, and keys that match no related row."""
    prediction: Any
    probabilities: dict[Any, float]
    """By class, the likeliest first. Empty for regression."""
    interval: tuple[float, float] | None
    """For regression, the 90% interval."""
    reasons: list[tuple[str, str | None, float]]
    """Column, value and Shapley value, the strongest first."""
    base_value: float | None
    """The output from which the reasons count."""
    label: Any
    """The class whose probability the reasons explain, or None."""
    score: float | None
    """Of an anomaly model: the share of its training rows that are less unusual."""


def inputs_of(predictor: Predictor) -> list[Input]:
    # The levels of a key, a tag or a time are no values of the column itself.
    levels = {
        f.column: f.levels
        for f in predictor.features
        if f.levels and not f.part and f.type.kind in NUMBERS | WORDS
    }
    return [
        Input(name, its_type.shown, its_type.kind.value, levels.get(name, ()))
        for name, its_type in _types(predictor).items()
    ]


def answer_for(scorer: Scorer, values: Mapping[str, object], profiles: Mapping[str, Any]) -> Answer:
    scorer = scorer.at_one_time()
    predictor, row = scorer.predictor, _row(scorer, values)
    reasons, found = [], {}
    if predictor.background:
        frame = explained(scorer, row, None, DEFAULT_TOP)
        found = dict(zip(frame.columns, _cells(frame), strict=True))
        ranks = range(1, min(DEFAULT_TOP, len(predictor.columns)) + 1)
        reasons = [(found[f"NAME_{n}"], found[f"VALUE_{n}"], found[f"WEIGHT_{n}"]) for n in ranks]
    prediction = found["PREDICTION"] if found else _cells(scorer.predict(row, None, False))[0]
    probabilities, interval = {}, None
    if "probability" in predictor.target.task.sql_functions:
        pairs = zip(predictor.target.labels, _cells(scorer.predict_proba(row, None)), strict=True)
        probabilities = dict(sorted(pairs, key=lambda pair: -pair[1]))
    elif predictor.calibration and predictor.calibration.levels[-1] > _INTERVAL_LEVEL:
        lower, upper = _cells(intervals(scorer, row, _INTERVAL_LEVEL, None))
        interval = lower, upper
    more = map(found.get, ("BASE_VALUE", "LABEL", "SCORE"))
    notes = dict(notes_on(predictor, profiles, values))
    if predictor.related:
        notes |= unmatched_keys(scorer.session, predictor.related, _casts(predictor, values))
    return Answer(notes, prediction, probabilities, interval, reasons, *more)


def _types(predictor: Predictor) -> dict[str, ColumnType]:
    return {feature.column: feature.type for feature in predictor.inputs}


def _casts(predictor: Predictor, values: Mapping[str, object]) -> dict[str, str]:
    types = _types(predictor).items()
    return {name: f"({literal(values.get(name))})::{t.portable_sql}" for name, t in types}


def _row(scorer: Scorer, values: Mapping[str, object]) -> DataFrame:
    types = _types(scorer.predictor)
    for name in values.keys() - types.keys():
        raise OptionError(f"The model reads no column {name!r}. {suggest(name, types)}")
    casts = _casts(scorer.predictor, values)
    listed = ", ".join(f"{cast} AS {identifier(name)}" for name, cast in casts.items())
    try:
        spec = {"query": f"SELECT {listed} OFFSET 0", "columns": list(types), "key": []}
        return frame_from(scorer.session, spec)
    except DatabaseError:
        for name in values:
            try:
                scorer.session.query(f"SELECT {casts[name]} IS NULL")
            except DatabaseError as error:
                if str(getattr(error.__cause__, "sqlstate", "")).startswith(("22", "42")):
                    raise DataError(
                        f"The column {name!r} has the type {types[name].shown}, "
                        f"which cannot hold {values[name]!r}."
                    ) from None
        raise


def _cells(frame: DataFrame) -> list[Any]:
    return [python_values(column)[0] for _, column in frame.pull().items()]
