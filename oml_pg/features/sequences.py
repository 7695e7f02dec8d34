"""A free text's words in their order, as the features that TF-IDF is computed from."""

import math
from collections.abc import Sequence

from oml_pg.dataset import Text
from oml_pg.db.connection import Connection
from oml_pg.features.contents import MAX_TEXT_CHARACTERS, Container, Content, ValueKind
from oml_pg.features.cost import parsing_cost, reading_cost
from oml_pg.features.expressions import Feature, by_column, positions_by_column
from oml_pg.features.profiling import aggregate
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Rows
from oml_pg.model.cost import terms_cost

MAX_WORDS = 2000
WORDS_BESIDE_A_SEQUENCE = 64
"""The frequent words that stay features of their own: for drift, and for other algorithms."""
_WHOLE_SHARE = 0.99  # Of the texts are read to their end.
_CELLS_OF_ALL_TEXTS = 2000
_LEAST_WORDS = 4


def is_term(feature: Feature) -> bool:
    """Whether it tells of a word or a pair, which the text's sequence holds too."""
    if not (content := feature.content):
        return False
    is_short = len(content.token) <= 2 or content.token.isascii()
    is_piece = content.container is Container.UNSPACED and is_short
    return is_piece or content.container is Container.WORDS


def texts_in(features: Sequence[Feature]) -> tuple[Text, ...]:
    return tuple(
        Text(sequence, tuple(place for place in places if is_term(features[place])))
        for places in positions_by_column(features).values()
        if (sequence := tuple(place for place in places if features[place].is_sequence))
    )


def sequences_for(
    connection: Connection,
    sample: Rows,
    columns: Sequence[Column],
    features: Sequence[Feature],
    microseconds: float,
    n_outputs: int,
) -> list[Feature]:
    """For each free text among the features. Together they may cost `microseconds` a row."""
    of_text = (Container.WORDS, Container.UNSPACED)
    texts = by_column([f for f in features if f.content and f.content.container in of_text])
    found: list[Feature] = []
    for number, (name, own) in enumerate(texts.items()):
        assert own[0].content
        size = own[0].content.size

        def cell(
            place: int, share: float = 1.0, like: Feature = own[0], size: float = size
        ) -> Feature:
            reach = MAX_TEXT_CHARACTERS if share == 1 else math.ceil(share * size)
            path = (str(place),)
            content = Content(Container.SEQUENCE, ValueKind.NUMBER, path, "", share * size, reach)
            return Feature(like.column, like.type, content.label, None, content, like.stored_as)

        piece = cell(1).input_sql(*find_column(columns, name).value)
        n_cells = f"cardinality({piece.whole})"  # type: ignore[attr-defined]
        calls = [f"percentile_disc({_WHOLE_SHARE}) WITHIN GROUP (ORDER BY {n_cells})"]
        longest, usual = aggregate(connection, sample, [*calls, f"avg({n_cells})::float8"])
        fixed = reading_cost([cell(1, 0)]) + terms_cost(0, n_outputs)
        whole = parsing_cost([cell(1)]) + terms_cost(2 * usual, n_outputs)
        room = microseconds / (len(texts) - number)
        share = 1.0 if whole <= room else (room - fixed) / max(whole - fixed, 1e-9)
        if share < 1:  # Only the start of each text is read.
            longest = math.ceil(1.3 * share * usual) * (2 * share * usual >= _LEAST_WORDS)
        longest = min(longest, MAX_WORDS // 2, _CELLS_OF_ALL_TEXTS // len(texts))
        found += [cell(place, share) for place in range(1, longest + 1)]
        microseconds -= min(whole, room) * (longest > 0)
    return found
