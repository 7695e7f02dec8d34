"""How `max_predict_ms` is shared between reading a row's features and the model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oml_pg.dataset import HELD_OUT
from oml_pg.executor import Executor
from oml_pg.features.cost import reader_of, reading_cost
from oml_pg.features.expressions import Feature
from oml_pg.model.cost import terms_cost
from oml_pg.options import DEFAULT_PREDICT_MS, TrainOptions
from oml_pg.search.importance import column_importance
from oml_pg.training.data import Prepared

_READING_SHARE = 0.4  # Of what the texts' sequences leave.
_ROWS_FOR_LENGTHS = 2000


def room_for_model(options: TrainOptions, features: Sequence[Feature]) -> float:
    """In microseconds. Only a limit that the user gave also covers what is read inside values."""
    if options.max_predict_ms is None:
        return 1000 * DEFAULT_PREDICT_MS - reading_cost([f for f in features if not f.content])
    return 1000 * options.max_predict_ms - reading_cost(features)


def within_limit(prepared: Prepared, options: TrainOptions, pool: Executor) -> Prepared:
    """With only the most useful features, if reading all would leave a model too little."""
    features, dataset = prepared.selection.features, prepared.dataset
    kept = [place for text in dataset.shape.texts for place in text.sequence]
    kept += np.flatnonzero(dataset.shape.monotone).tolist()

    def room(places: Sequence[int]) -> float:
        return room_for_model(options, [features[place] for place in places])

    for_terms = 0.0
    for text in dataset.shape.texts:
        cells = dataset.with_features(text.sequence).take(slice(_ROWS_FOR_LENGTHS)).x
        for_terms += terms_cost(2 * (cells > 0).sum() / len(cells), dataset.shape.n_outputs)
    needed = room(kept) - _READING_SHARE * (room(kept) - for_terms)
    if room(range(len(features))) >= needed:
        return prepared
    places = dataset.shape.plain_features
    asked = dataset.with_features(places), [[n] for n in range(len(places))], options.seed, False
    gains = pool.submit(column_importance, *asked).result()
    spare, first = room(kept) - needed, dict[object, int]()
    for number in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]:
        reader = reader_of(features[place := places[number]])
        beside = [first[reader]] if reader in first else []
        if place not in kept and (price := room(beside) - room([*beside, place])) <= spare:
            kept, spare, first[reader] = [*kept, place], spare - price, place
    if set(kept).isdisjoint(places):
        kept.append(max(places, key=lambda place: room([place])))
    fewer = prepared.keeping(sorted(kept), "max_predict_ms leaves no time to read it")
    if not len(dataset.rows_in(HELD_OUT)):
        # The features were chosen on the rows of the other folds, so only the first can score.
        fewer = replace(fewer, dataset=replace(fewer.dataset, n_folds=1))
    return fewer
