"""Finds entities that have several rows each: by an id, or by attributes that repeat together."""

import re
from collections.abc import Sequence

import numpy as np

from oml_pg.dataset import Floats, Integers, Mask
from oml_pg.features.selection import Selection, is_named_like_an_id
from oml_pg.frame.plan import Column
from oml_pg.frame.types import WORDS, Kind

_ENTITY_NAME = re.compile(
    r"(?i)(^|[\W_])(customer|client|user|account|member|patient|subject|participant|person|player"
    r"|student|employee|household|device|machine|speaker|series|name|e?mail|uuid)"
    r"([\W_]?(id|no|nr|num|number|code|ref|name|#))?$"
    r"|^(nr|[a-z]{3,}(?<!pa|al|ac|lu|qu|br|ap|um|ol|ov)id)$"  # Not unpaid, valid or liquid.
)
_MOST_CANDIDATES, _LEAST_ENTITIES, _LEAST_HIDDEN = 3, 15, 30
_LARGEST_SHARE, _LEAST_REPEATED = 0.15, 0.3
FEW_ROWS, _CHANGING = 30, 0.02
_MOST_COLUMNS, _MOST_STARTS = 40, 6
_NEARLY_ALWAYS, _MOST_SPREAD, _MOSTLY_REPEATED = 0.97, 2.5, 0.6


def candidate_ids(columns: Sequence[Column], key: Sequence[str]) -> list[Column]:
    """By names, types and keys alone. `key` is what identifies a row."""
    return [
        column
        for column in columns
        if [column.name] != list(key)
        and column.type.kind in {*WORDS, Kind.INTEGER, Kind.DECIMAL}
        and (
            column.refers
            or column.name in key
            or column.type.name == "uuid"
            or is_named_like_an_id(column.name)
            or _ENTITY_NAME.search(column.name)
        )
    ][:_MOST_CANDIDATES]


def candidate_codes(selection: Selection) -> list[str]:
    """Categories of any name that have many values with a few rows each."""
    found = []
    for feature in selection.features:
        sizes = [n for _, n in selection.profiles[feature.name].get("levels", ())]
        is_even = len(sizes) >= _LEAST_HIDDEN and max(sizes) <= 3 * np.mean(sizes)
        if is_even and not feature.content and np.mean(sizes) < FEW_ROWS:
            found.append(feature.column)
    return found[:1]


def recur_in_time(groups: Integers, is_late: Mask, y: Floats) -> bool:
    """Whether late rows are of known entities whose labels change: then those will be scored."""
    means = np.bincount(groups, y) / np.bincount(groups)
    do_change = np.var(y - means[groups]) > _CHANGING * np.var(y)
    return bool(do_change and np.isin(groups[is_late], groups[~is_late]).mean() >= _MOSTLY_REPEATED)


def are_entities(groups: Floats | Integers) -> bool:
    """Whether these are many, none of them large, and many rows share one."""
    sizes = np.unique(groups, return_counts=True)[1]
    is_repeated = sizes[sizes > 1].sum() >= _LEAST_REPEATED * len(groups)
    return bool(
        is_repeated
        and len(sizes) >= _LEAST_ENTITIES
        and sizes.max() <= _LARGEST_SHARE * len(groups)
    )


def attribute_places(selection: Selection) -> dict[str, int]:
    """The feature that stands for each plain column."""
    firsts = {name: places[0] for name, places in selection.features_by_column.items()}
    plain = [(n, at) for n, at in firsts.items() if not selection.features[at].content]
    return dict(plain[:_MOST_COLUMNS])


def hidden_entities(x: Floats) -> list[int]:
    """Columns that are constant within each of many small groups of rows. Empty if none are.

    From a column with many values, it adds the one that rows which agree so far share most often
    beyond chance. They mark entities once some further column follows from them.
    """
    codes = [np.unique(values, return_inverse=True)[1] for values in x.T]
    pairs = np.array([_equal_pairs(code) for code in codes], float)
    chance = pairs / (len(x) * (len(x) - 1))
    usable = [n for n in np.argsort(pairs, kind="stable").tolist() if pairs[n] >= len(x) / 4]
    usable = [n for n in usable if chance[n] < 0.7]
    found: list[int] = []
    for start in usable[:_MOST_STARTS]:
        chosen, groups = [start], codes[start]
        while others := [n for n in usable if n not in chosen]:
            n_pairs = _equal_pairs(groups)
            agree = np.array([_equal_pairs(_joined(groups, codes[n])) for n in others]) / n_pairs
            beyond = (agree - chance[others]) / (1 - chance[others])
            implied = [n for n, share in zip(others, beyond, strict=True) if share > _NEARLY_ALWAYS]
            if implied and _are_alike_in_size(groups):
                found = max(found, chosen + implied, key=len)
                break
            best = int(np.argmax(beyond))
            if beyond[best] < 0.01 or agree[best] * n_pairs < len(x) / 4:
                break
            chosen.append(others[best])
            groups = _joined(groups, codes[others[best]])
    return sorted(found)


def groups_of(x: Floats) -> Integers:
    groups: Integers = np.zeros(len(x), np.intp)
    for values in x.T:
        groups = _joined(groups, np.unique(values, return_inverse=True)[1])
    return groups


def _are_alike_in_size(groups: Integers) -> bool:
    """Rows that agree by chance, or by a rule, form some large groups and many of one row."""
    sizes = np.bincount(groups)
    is_even = np.mean(sizes**2) <= _MOST_SPREAD * sizes.mean() ** 2
    is_repeated = sizes[sizes > 1].sum() >= _MOSTLY_REPEATED * len(groups)
    return bool(is_even and is_repeated and len(sizes) >= _LEAST_HIDDEN)


def _joined(a: Integers, b: Integers) -> Integers:
    return np.unique(a * (b.max() + 1) + b, return_inverse=True)[1]


def _equal_pairs(codes: Integers) -> int:
    sizes = np.bincount(codes)
    return int(sizes @ (sizes - 1))
