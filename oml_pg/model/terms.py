"""TF-IDF of a text's words and pairs of words, with a linear model on top.

A text arrives as a sequence: the hashes of its words in their order, two to a column, and then
zeros. A term's key is a word's hash, or the hashes of two neighbours packed as a column's are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from oml_pg.dataset import Floats, Integers
from oml_pg.model.operators import Operator, require

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HASHES = 2**26
"""A word's hash is above 0 and below this, so that float8 holds two of them exactly."""
_CHUNK_CELLS = 250_000


def terms_in(sequences: Floats) -> tuple[Integers, Floats]:
    """The row and the key of each occurrence of a term."""
    is_packed = (sequences >= 1) & (sequences < HASHES**2)
    packed = np.where(is_packed, sequences, 0).astype(np.int64)
    words = np.zeros((len(packed), 2 * packed.shape[1] + 1), np.int32)
    words[:, :-1:2], words[:, 1::2] = packed // HASHES, packed % HASHES
    rows, places = np.nonzero(words)
    first, second = words[rows, places].astype(np.float64), words[rows, places + 1]
    is_pair = second > 0
    return np.r_[rows, rows[is_pair]], np.r_[first, (first * HASHES + second)[is_pair]]


def term_counts(sequences: Floats, keys: Floats) -> "csr_array":
    """How often each row has each of the rising `keys`."""
    from scipy.sparse import csr_array, vstack

    def parts() -> Iterator["csr_array"]:
        step = max(1, _CHUNK_CELLS // sequences.shape[1])
        for start in range(0, max(1, len(sequences)), step):
            rows, found = terms_in(chunk := sequences[start : start + step])
            places = np.searchsorted(keys, found).clip(max=len(keys) - 1)
            known = keys[places] == found
            cells = rows[known].astype(np.int32), places[known].astype(np.int32)
            yield csr_array(
                (np.ones(known.sum(), np.float32), cells), shape=(len(chunk), len(keys))
            )

    counts = vstack(list(parts()), format="csr")
    counts.data = counts.data.astype(np.float64)
    return counts


def tf_idf(counts: "csr_array", idf: Floats) -> "csr_array":
    """In place: 1 + the logarithm of each count, times its idf, with rows of length 1."""
    step = max(1, _CHUNK_CELLS * counts.shape[0] // max(1, counts.nnz))
    for start in range(0, counts.shape[0], step):
        ends = counts.indptr[start : start + step + 1]
        own, rows = slice(ends[0], ends[-1]), np.repeat(np.arange(len(ends) - 1), np.diff(ends))
        sizes = (1 + np.log(counts.data[own])) * idf[counts.indices[own]]
        counts.data[own] = sizes / np.sqrt(np.bincount(rows, sizes**2))[rows]
    return counts


@dataclass(frozen=True, eq=False)
class Terms(Operator):
    """`tf_idf(counts of keys) @ weights`, for the sequence in its input's columns."""

    keys: Floats
    idf: Floats
    weights: Floats
    usual_words: float
    """How many words a text has on average, which is what its SQL costs."""

    def width(self, n_inputs: int) -> int:
        fits = self.keys.ndim == 1 and self.keys.shape == self.idf.shape == self.weights.shape[:-1]
        require(fits and n_inputs and self.weights.size, "a vocabulary does not fit")
        are_keys = (np.diff(self.keys, prepend=0) > 0).all() and (self.keys % HASHES >= 1).all()
        are_sizes = ((self.idf >= 1) & (self.idf < 1e3)).all() and self.usual_words >= 0
        require(are_keys and are_sizes, "a vocabulary is inconsistent")
        return int(self.weights.shape[1])

    def apply(self, x: Floats) -> Floats:
        return np.asarray(tf_idf(term_counts(x, self.keys), self.idf) @ self.weights)
