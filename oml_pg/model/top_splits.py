"""A tree's top splits, which most rows pass. SQL masks those, and walks only what is below."""

import numpy as np

from oml_pg.dataset import Floats, Integers
from oml_pg.model.trees import Trees

_ANCESTORS = 8  # Those further up seldom change a split's shares.


def traffic(trees: Trees) -> Floats:
    """The share of rows that reach each node, as the mean of two guesses.

    Either alone fails on some tables. A wrong guess costs time, and changes no answer.
    """
    return (leaf_shares(trees) + _chances(trees)) / 2


def leaf_shares(trees: Trees) -> Floats:
    """For each node, the share of its tree's leaves that are at or below it."""
    counts = np.ones(trees.n_splits + len(trees.values))
    for splits in reversed([*trees.levels()]):
        counts[splits] = counts[trees.children[splits]].sum(axis=1)
    return np.asarray(counts / counts[trees.roots][trees.node_places[0]])


def ranks(trees: Trees, shares: Floats) -> Integers:
    """Each split's place in its tree, by falling traffic. A parent comes before its children."""
    tree = trees.node_places[0][: trees.n_splits]
    order, rank = np.lexsort((-shares[: trees.n_splits], tree)), np.empty_like(tree)
    rank[order] = np.arange(trees.n_splits) - np.searchsorted(tree[order], tree[order])
    return rank


def _chances(trees: Trees) -> Floats:
    """Of reaching each node, if columns are independent and thresholds are their quantiles."""
    share = np.empty(trees.n_splits)
    for column, thresholds in trees.thresholds_by_column.items():
        own = trees.column == column
        share[own] = (np.searchsorted(thresholds, trees.threshold[own]) + 1) / (len(thresholds) + 1)

    n_nodes = trees.n_splits + len(trees.values)
    chance, parent = np.ones(n_nodes), np.full(n_nodes, -1)
    parent[trees.children] = np.arange(trees.n_splits)[:, None]
    low, high = np.zeros_like(share), np.ones_like(share)
    splits = below = np.flatnonzero(parent[: trees.n_splits] >= 0)
    for _ in range(_ANCESTORS):
        above = parent[below]
        same = np.flatnonzero(trees.column[above] == trees.column[splits])
        is_left = trees.children[above[same], 0] == below[same]
        left, right = same[is_left], same[~is_left]
        high[splits[left]] = np.minimum(high[splits[left]], share[above[left]])
        low[splits[right]] = np.maximum(low[splits[right]], share[above[right]])
        has_more = parent[above] >= 0
        splits, below = splits[has_more], above[has_more]
    to_left = ((share - low) / np.maximum(high - low, 1e-9)).clip(0, 1)
    sides = np.column_stack([to_left, 1 - to_left])
    for level in trees.levels():
        chance[trees.children[level]] = chance[level, None] * sides[level]
    return chance


def ends_of(trees: Trees, is_top: Integers) -> Integers:
    """The nodes where the top splits end: leaves, and the first splits to walk."""
    is_end = np.zeros(trees.n_splits + len(trees.values), bool)
    is_end[trees.roots] = is_end[trees.children[is_top]] = True
    is_end[is_top] = False
    return np.flatnonzero(is_end)


def top_splits(trees: Trees, is_top: Integers) -> tuple[Trees, Integers]:
    """Trees of these splits alone, and the node that each of their leaves stands for.

    A leaf that stands for a split has the value 0.
    """
    ends = ends_of(trees, is_top)
    number = np.empty(trees.n_splits + len(trees.values), np.intp)
    number[np.append(is_top, ends)] = np.arange(len(is_top) + len(ends))
    cut = Trees(
        number[trees.roots],
        trees.column[is_top],
        trees.threshold[is_top],
        trees.missing_left[is_top],
        number[trees.children[is_top]],
        np.pad(trees.values[:, :1], [(trees.n_splits, 0), (0, 0)])[ends],
    )
    return cut, ends
