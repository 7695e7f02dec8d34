"""How `max_predict_ms` is shared between reading a row's features and the model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oml_pg.dataset import HELD_OUT
from oml_pg.executor import Executor
from oml_pg.features.cost import reader_of, reading_cost
from oml_pg.features.expressions import Feature
from oml_pg.model.cost import CALL, terms_cost
from oml_pg.options import DEFAULT_PREDICT_MS, TrainOptions
from oml_pg.search.importance import column_importance
from oml_pg.training.data import Prepared

_READING_SHARE = 0.4  # Of what the texts' sequences leave.
_SHARE_TRIED_AGAIN = 0.4
_ROWS_FOR_LENGTHS = 2000


def room_for_model(options: TrainOptions, features: Sequence[Feature]) -> float:
    """In microseconds. Only a limit that the user gave also covers what is read inside values."""
    if options.max_predict_ms is None:
        return 1000 * DEFAULT_PREDICT_MS - reading_cost([f for f in features if not f.content])
    return 1000 * options.max_predict_ms - reading_cost(features)


def within_limit(prepared: Prepared, options: TrainOptions, pool: Executor) -> Prepared:
    """With only the most useful features, if reading all would leave a model too little."""
    features, dataset = prepared.selection.features, prepared.dataset
    sequences = [place for text in dataset.shape.texts for place in text.sequence]
    room = room_for_model(options, [features[place] for place in sequences])
    for_others = room - room_for_model(options, features)
    for text in dataset.shape.texts:
        cells = dataset.with_features(text.sequence).take(slice(_ROWS_FOR_LENGTHS)).x
        room -= terms_cost(2 * (cells > 0).sum() / len(cells), dataset.shape.n_outputs)
    if for_others <= (spare := _READING_SHARE * (room - CALL)):
        return prepared
    return _most_useful(prepared, options, pool, sequences, spare)


def cheaper(prepared: Prepared, options: TrainOptions, pool: Executor) -> Prepared | None:
    """For when no model has kept to the limit. None if fewer features cannot help."""
    features = prepared.selection.features
    if (room := room_for_model(options, [])) <= CALL:
        return None
    plain = [feature for feature in features if not feature.is_sequence]
    spare = _SHARE_TRIED_AGAIN * (room - room_for_model(options, plain))
    fewer = _most_useful(prepared, options, pool, [], spare)
    return fewer if len(fewer.selection.features) < len(features) else None


def _most_useful(
    prepared: Prepared, options: TrainOptions, pool: Executor, needed: Sequence[int], spare: float
) -> Prepared:
    """Beside `needed`, features that take `spare` microseconds to read, and at least one."""
    features, dataset = prepared.selection.features, prepared.dataset
    places, kept = (
        dataset.shape.plain_features,
        {*needed, *np.flatnonzero(dataset.shape.monotone).tolist()},
    )

    def room(*chosen: int) -> float:
        return room_for_model(options, [features[place] for place in chosen])

    asked = dataset.with_features(places), [[n] for n in range(len(places))], options.seed, False
    gains = pool.submit(column_importance, *asked).result()
    ranked = [places[n] for n in np.argsort(-gains, kind="stable")]
    first: dict[object, int] = {}
    for place in ranked[: np.count_nonzero(gains)]:
        reader = reader_of(features[place])
        beside = [first[reader]] if reader in first else []
        if (price := room(*beside) - room(*beside, place)) <= spare:
            kept.add(place)
            spare, first[reader] = spare - price, place
    if kept.isdisjoint(places):
        kept.add(max(ranked, key=room))
    fewer = prepared.keeping(sorted(kept), "max_predict_ms leaves no time to read it")
    if len(dataset.rows_in(HELD_OUT)):
        return fewer
    # The features were chosen on the rows of the other folds, so only the first can score.
    return replace(fewer, dataset=replace(fewer.dataset, n_folds=1))
