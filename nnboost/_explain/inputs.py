"""A network's inputs, and the columns behind each."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Self

import numpy as np

from nnboost._data.patched_rows import DenseRows
from nnboost._encoding.block import FeatureBlock
from nnboost._encoding.blocks.crosses import Crosses
from nnboost._encoding.cells import TableCells
from nnboost._encoding.expansion import Expansion
from nnboost._explain.walks import Bools, padded_scores
from nnboost._model.periodic import PeriodicEmbedding
from nnboost._utils.arrays import Array


@dataclass(frozen=True)
class Inputs:
    """Each feature must be a cross, or read one column."""

    blocks: tuple[FeatureBlock, ...]
    expansion: Expansion
    embedding: PeriodicEmbedding | None

    def __call__(self, rows: DenseRows) -> Array:
        return padded_scores(self._of, rows)

    def reads(self, n_columns: int) -> Bools:
        """(inputs, columns). One that mixes features, such as a wave, is said to read them all."""
        every, features = np.arange(n_columns), []
        for block in self.blocks:
            ends = np.array(block.pairs if isinstance(block, Crosses) else [block.origins()])
            features.append((ends[..., None] == every).any(axis=0))
        reads = np.vstack([*features, every >= 0])[self.expansion.sources()]
        reads[self.expansion.n_raw :] = False
        if (embedding := self.embedding) is None:
            return reads
        return np.vstack([reads, reads[embedding.places].repeat(embedding.mixing.shape[2], 0)])

    def only(self, is_kept: Bools) -> Self:
        """Some inputs, which must be all of those that read one set of columns."""
        expansion, embedding, blocks, end = self.expansion, None, [], 0
        for block in expansion.blocks:
            own = is_kept[end : (end := end + len(block.sources))]
            if own.any():  # a block whose inputs have sources has an entry for each in every array
                blocks.append(block if own.all() else block.map(itemgetter(own)))
        if self.embedding and (own := is_kept[self.embedding.places]).any():
            embedding = self.embedding.map(itemgetter(own))
            embedding = replace(embedding, places=is_kept.cumsum()[embedding.places] - 1)
        kept = np.flatnonzero(is_kept[: len(expansion.gain)])
        expansion = Expansion(tuple(blocks), expansion.gain[kept], expansion.shift[kept])
        return type(self)(self.blocks, expansion, embedding)

    def _of(self, rows: DenseRows) -> Array:
        cells = TableCells(rows, slice(0, rows.n_rows))
        features = np.zeros((rows.n_rows, self._places[-1][0].stop), np.float32)
        for block, (own, is_needed) in zip(self.blocks, self._places, strict=True):
            if is_needed:
                features[:, own] = block.transform(cells)
        inputs = self.expansion.transform(features)
        return self.embedding(inputs) if self.embedding else inputs

    @cached_property
    def _places(self) -> list[tuple[slice, bool]]:
        """Each block's features, and whether any input may read them."""
        ends = np.cumsum([0, *(len(block.origins()) for block in self.blocks)])
        sources = self.expansion.sources()[: self.expansion.n_raw]
        used = ends.searchsorted(sources, "right") - 1
        return [(slice(*ends[i : i + 2]), i in used or -1 in used) for i in range(len(self.blocks))]
