"""Where a batch of training rows lay, and synthetic rows that lie there. It holds no rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.patched_rows import Floats
from nnboost._encoding.block import Positions
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.encoder import Encoder
from nnboost._model.summary import Summary
from nnboost._utils.arrays import Doubles, Indices
from nnboost._utils.records import Record

#: The least share of missing cells among categories. They stand for those that are yet to come.
_UNSEEN_SHARE = 0.01
#: In varied rows: the deviation of a cell's level, and the greatest share of cells drawn anew.
_JITTER, _MOST_REDRAWN = 0.05, 0.3


class Marginals(Record):
    """Each column's cells in rising order, with their shares of the rows. The rest are missing."""

    columns: Indices
    #: A number, or a category's code.
    cells: Doubles
    shares: Doubles

    @classmethod
    def of(cls, summary: Summary, encoder: Encoder | None = None) -> Self:
        """The quantiles miss most of the numbers that an encoder reads as ids, so those join."""
        ids = {
            column: each.values
            for block in (encoder.blocks if encoder else ())
            if isinstance(block, Codes)
            for column, each in zip(
                block.columns[block.n_declared :], block.identifiers, strict=True
            )
        }
        (rare_columns, rare_cells, rare_shares), parts = summary.rare_cells(), []
        for column in range(len(summary.layout)):
            if column in summary.layout.categorical:
                shares = summary.shares_of_categories(column) * (1 - _UNSEEN_SHARE)
                cells = np.arange(len(shares), dtype=np.float64)
            else:
                cells = np.r_[summary.quantiles(column), ids.get(column, [])]
                cells, counts = np.unique(cells, return_counts=True)
                is_own = rare_columns == column
                shares = counts / counts.sum() * (1 - rare_shares[is_own].sum())
                cells, shares = np.r_[cells, rare_cells[is_own]], np.r_[shares, rare_shares[is_own]]
                cells = _with_rounded_ends(cells, np.r_[counts > 1, np.zeros(is_own.sum(), bool)])
            kept = np.flatnonzero((shares > 0) & ~np.isnan(cells))
            kept = kept[cells[kept].argsort()]
            parts.append((np.full(len(kept), column), np.nan_to_num(cells[kept]), shares[kept]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def quantiles(self, column: int, levels: Floats) -> Floats:
        """The column's cells at these levels from 0 to 1. Missing ones come last."""
        is_own = self.columns == column
        places = self.shares[is_own].cumsum().searchsorted(levels)
        return np.append(self.cells[is_own], np.nan)[places]

    def is_sound(self) -> bool:
        return self.columns.shape == self.cells.shape == self.shares.shape == (self.cells.size,)


def _with_rounded_ends(cells: Floats, is_repeated: NDArray[np.bool_]) -> Floats:
    """The least and greatest may be one row's, so they move in to a round number. Flags stay."""
    finite, rounded = np.unique(cells[np.isfinite(cells)]), cells.copy()
    for end, inwards in [(0, np.ceil), (-1, np.floor)] if len(finite) > 1 else []:
        # A power of two, from an eighth to a quarter of the way to the middle.
        middle = finite[(len(finite) + end) // 2]
        step = np.ldexp(1.0, np.frexp(middle / 2 - finite[end] / 2)[1] - 2)
        rounded[(cells == finite[end]) & ~is_repeated] = inwards(finite[end] / step) * step
    return rounded


def transported(
    real: Floats,
    parents: Positions,
    batches: Sequence[Marginals],
    sources: Positions,
    is_varied: bool,
    rng: np.random.Generator,
) -> Floats:
    """Row i takes each rank of `real[parents[i]]` to that quantile of `batches[sources[i]]`.

    So it lies where that batch did, and its columns go together as those of the real rows do.
    """
    n_rows, matrix = len(parents), np.empty((len(parents), real.shape[1]))
    redrawn_share = _MOST_REDRAWN * rng.random(n_rows) * is_varied
    for column, cells in enumerate(real.T):
        ordered = np.sort(cells)
        low, high = ordered.searchsorted(cells), ordered.searchsorted(cells, "right")
        levels = rng.uniform(low[parents], high[parents]) / len(real)
        levels = 1 - abs(1 - abs(rng.normal(levels, _JITTER * is_varied)))  # reflected at the ends
        is_redrawn = rng.random(n_rows) < redrawn_share
        levels = np.where(is_redrawn, rng.random(n_rows), levels)
        own = np.where(is_redrawn, rng.permutation(sources), sources)
        for i, batch in enumerate(batches):
            matrix[own == i, column] = batch.quantiles(column, levels[own == i])
    return matrix


def extrapolated(numbers: Floats, rng: np.random.Generator) -> Floats:
    """Each row, moved away from another by up to their distance. Whole numbers stay whole."""
    with np.errstate(all="ignore"):
        moved = numbers + rng.random((len(numbers), 1)) * (numbers - rng.permutation(numbers))
        return np.where(np.isfinite(moved), np.where(numbers % 1, moved, moved.round()), numbers)
