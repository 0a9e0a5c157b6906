"""A text column, read by its words and letter groups."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from nnboost._encoding.block import TrainingTable
from nnboost._encoding.projection import Projection, principal_components, sample_cells
from nnboost._encoding.terms import SPELLED_CHARACTERS, Integers, batches, terms
from nnboost._utils.arrays import Array, Floats, Indices, floats
from nnboost._utils.privacy import MIN_ROWS

MAX_TERMS = 1 << 15
_SAMPLE_CHARACTERS = 1 << 26
_N_COMPONENTS, _COMPONENT_SIZE = 16, 0.5


class Text(Projection):
    """The design is TF-IDF over the commonest terms that `MIN_ROWS` training rows share."""

    #: In rising order, with each one's inverse document frequency.
    hashes: Indices
    idf: Floats
    #: Prose has words enough. Names and other short texts are also read by their spelling.
    has_letter_groups: bool

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        blocks = []
        for column in data.table.layout.text:
            index, strings = sample_cells(data).texts(column)
            own = [strings[i] for i in index[index >= 0].tolist()]
            own = own[:: 1 + sum(map(len, own)) * data.peers.size // _SAMPLE_CHARACTERS]
            texts = [text for part in data.peers.gather(own) for text in part]
            if block := cls._fit_to(column, texts, data.target.n_components):
                blocks.append(data.peers.first(block))
        return blocks

    @classmethod
    def _fit_to(cls, column: int, texts: list[str], n_scores: int) -> Self | None:
        is_short = sum(map(len, texts)) < SPELLED_CHARACTERS * len(texts)
        parts = [(part.start, *terms(texts[part], is_short)) for part in batches(texts)]
        owners = np.concatenate([start + own for start, own, _ in parts])
        found = np.concatenate([hashes for *_, hashes in parts])
        places, hashes = pd.factorize(found, sort=True)
        counts = _counts(owners, places, (len(texts), len(hashes)))
        n_texts = np.bincount(counts.indices, minlength=len(hashes))
        commonest = np.argsort(-n_texts, kind="stable")[:MAX_TERMS]
        kept = np.sort(commonest[n_texts[commonest] >= MIN_ROWS])
        if len(kept) == 0:
            return None
        idf = floats(1 + np.log(len(texts) / n_texts[kept]))
        design = _tf_idf(counts[:, kept], idf)
        components = principal_components(design, _N_COMPONENTS, _COMPONENT_SIZE)
        coefficients = np.zeros((len(kept), n_scores), np.float32)
        return cls(np.array([column]), coefficients, components, hashes[kept], idf, is_short)

    def design(self, cells: Any) -> csr_array:
        index, strings = cells.texts(int(self.columns[0]))
        return self._design([*strings, ""])[index]

    def transform(self, cells: Any) -> Array:
        index, strings = cells.texts(int(self.columns[0]))
        return self._features([*strings, ""])[index]

    def is_sound(self) -> bool:
        return len(self.hashes) == len(self.idf) > 0 and bool((self.idf > 0).all())

    def _unused(self) -> Self:
        """It keeps none of its terms."""
        zeros = replace(self, coefficients=self.coefficients[:1], components=self.components[:1])
        one_term = replace(zeros, hashes=np.zeros(1, np.int64), idf=np.ones(1, np.float32))
        return Projection._unused(one_term)

    def _features(self, texts: Sequence[str]) -> Array:
        return self._design(texts) @ self._kept_matrix

    @cached_property
    def _kept_matrix(self) -> Array:
        return self._matrix()

    def _design(self, texts: Sequence[str]) -> csr_array:
        parts = [self._design_of_batch(texts[part]) for part in batches(texts)]
        return parts[0] if len(parts) == 1 else vstack(parts, format="csr")

    def _design_of_batch(self, texts: Sequence[str]) -> csr_array:
        owners, found = terms(texts, self.has_letter_groups)
        if len(found) > len(self.hashes):  # A hash table is then worth building.
            places = pd.Index(self.hashes).get_indexer(found)
        else:
            places = self.hashes.searchsorted(found).clip(max=len(self.hashes) - 1)
        is_known = self.hashes[places] == found
        shape = (len(texts), len(self.hashes))
        return _tf_idf(_counts(owners[is_known], places[is_known], shape), self.idf)


def _counts(owners: Integers, places: Integers, shape: tuple[int, int]) -> csr_array:
    """One sort of all the pairs is quicker than scipy's of each row."""
    pairs, counts = np.unique(owners << 32 | places, return_counts=True)
    starts = pairs.searchsorted(np.arange(shape[0] + 1) << 32)
    return csr_array((floats(counts), pairs & (1 << 32) - 1, starts), shape)


def _tf_idf(counts: csr_array, idf: Floats) -> csr_array:
    """Rows of length 1. The counts are overwritten."""
    values = (1 + np.log(counts.data)) * idf[counts.indices]
    rows = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
    counts.data = floats(values / np.sqrt(np.bincount(rows, values**2))[rows])
    return counts
