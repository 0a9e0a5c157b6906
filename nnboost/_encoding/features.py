"""The features of all the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns, RowIndex
from nnboost._encoding.block import FeatureBlock, SupervisedBlock
from nnboost._encoding.cells import CHUNK_ROWS, TableCells
from nnboost._encoding.encoder import read_features
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers


@dataclass(frozen=True, eq=False)
class MappedFeatures:
    """Stands in for the array of a memory map's features, which would be a copy of it."""

    table: Columns
    #: These are read anew each time. The features after theirs are kept.
    blocks: Sequence[FeatureBlock]
    kept: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, rows: RowIndex) -> NDArray[np.float32]:
        return np.hstack(
            [read_features(self.blocks, TableCells(self.table, rows)), self.kept[rows]]
        )


BaseFeatures = NDArray[np.float32] | MappedFeatures


def read_all(
    blocks: Sequence[FeatureBlock],
    table: Columns,
    target: EncodingTarget | None = None,
    peers: Peers | None = None,
) -> tuple[tuple[FeatureBlock, ...], BaseFeatures]:
    """The blocks and every row's features. With a target, supervised blocks are cross-fitted."""
    streamed = [b for b in blocks if table.is_mapped and not isinstance(b, SupervisedBlock)]
    kept = list(blocks[len(streamed) :])
    starts = np.cumsum([0, *(len(block.origins()) for block in kept)])
    features, plain = np.empty((table.n_rows, starts[-1]), np.float32), []
    for i, block in enumerate(kept):
        if target and peers and isinstance(block, SupervisedBlock):
            kept[i], features[:, starts[i] : starts[i + 1]] = block.cross_fit(table, target, peers)
        else:
            plain.append(block)
    for rows in chunks(table.n_rows if plain else 0, CHUNK_ROWS):
        features[rows, : starts[len(plain)]] = read_features(plain, TableCells(table, rows))
    return (*streamed, *kept), MappedFeatures(table, streamed, features) if streamed else features
