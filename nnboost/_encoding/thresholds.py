"""Which columns matter, and where along them the label changes, from boosted stumps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from nnboost._encoding.target import EncodingTarget
from nnboost._utils.privacy import without_rare_values

Values = NDArray[np.float32]

N_BINS = 128
#: A value that fills this share of a column gets bins of its own on both sides.
_COMMON_SHARE = 0.3
_N_PASSES, _STUMPS_PER_PASS = 24, 3
_SHRINKAGE, _PRIOR_ROWS = 0.7, 3.0


@dataclass(frozen=True, eq=False)
class Distribution:
    """One column's distinct values, and how often each occurs."""

    values: Values
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, column: Values) -> Self:
        """Knots and thresholds are stored in the model, so they must not be a row's own value."""
        values = without_rare_values(np.sort(column)[None])[0].astype(np.float32)
        return cls(*np.unique(values, return_counts=True))

    @cached_property
    def _filled(self) -> NDArray[np.float64]:
        return self.counts.cumsum(dtype=float)

    def knots(self, n_bins: int) -> NDArray[np.int64]:
        """Positions of values that cut the column into about `n_bins` equally filled bins."""
        if len(self.values) <= n_bins + 1:
            return np.arange(len(self.values))
        counts, filled, most = self.counts, self._filled, self.counts.max()
        if most > filled[-1] / n_bins:  # a very common value must not use up the others' bins
            for _ in range(3):
                counts = np.minimum(counts, counts.sum() / n_bins)
            filled = counts.cumsum()
        inner = np.searchsorted(filled, np.arange(1, n_bins) * (filled[-1] / n_bins))
        # Such a value, like a count of zero, also differs in kind from its nearest neighbours.
        common = np.flatnonzero(self.counts > int(_COMMON_SHARE * self._filled[-1]))
        knots = np.concatenate([[0, len(filled) - 1], inner, common - 1, common, common + 1])
        return np.unique(knots.clip(0, len(filled) - 1))


@dataclass(frozen=True, eq=False)
class Stumps:
    """What stumps find in the rows that one member sees."""

    #: Each column's share of the loss that stumps remove.
    relevance: NDArray[np.float64]
    #: The best first: a column, and the position of the value just below the threshold.
    thresholds: list[tuple[int, int]]


def search(
    values: Values, distributions: list[Distribution], target: EncodingTarget
) -> list[Stumps]:
    """Boost stumps on (rows, columns) for all members at once, each without its holdout."""
    (n_rows, n_columns), n_members = values.shape, len(target.is_held)
    if n_columns == 0:
        return [Stumps(np.zeros(0), [])] * n_members
    cuts = [each.knots(N_BINS - 16)[:-1] for each in distributions]
    edges = (each.values[cut] for each, cut in zip(distributions, cuts, strict=True))
    bins = np.array([*map(np.searchsorted, edges, values.T)], np.uint8)
    cells = (bins.T + np.arange(n_columns, dtype=np.int32) * N_BINS).ravel()
    starts = np.arange(n_rows + 1, dtype=np.int32) * n_columns
    tally = csc_array(
        (np.ones(len(cells), np.float32), cells, starts), (n_columns * N_BINS, n_rows)
    )

    def sums_up_to_each_cut(amounts: Values) -> Values:
        """From (members, k, rows) to (columns, bins, members, k)."""
        each = amounts.reshape(-1, n_rows)  # Two products are quicker than one of two columns.
        sums = tally @ each.T if len(each) > 2 else np.stack([tally @ own for own in each], 1)
        return sums.reshape(n_columns, N_BINS, *amounts.shape[:2]).cumsum(1)

    is_used = ~target.is_held[:, None]
    weight = (target.weight * is_used).astype(np.float32)
    residual = (target.weighted.T * is_used).astype(np.float32, order="C")
    below = sums_up_to_each_cut(weight)
    share = below / np.maximum(below[:, -1:], 1e-9)
    curvature = below * (1 - share) + _PRIOR_ROWS
    is_cut = np.arange(N_BINS) < np.array([len(cut) for cut in cuts])[:, None]

    credit, members = np.zeros((n_members, n_columns, N_BINS)), np.arange(n_members)
    for _ in range(_N_PASSES):
        sums = sums_up_to_each_cut(residual)
        sums -= share * sums[:, -1:]
        gains = (sums**2 / curvature).sum(3).transpose(2, 0, 1).copy() * is_cut
        best_cuts = gains.argmax(2).astype(np.uint8)
        for columns in np.argsort(-gains.max(2), kind="stable").T[:_STUMPS_PER_PASS]:
            # Measured anew, since the last stump may have taken what this one would.
            place = (columns, cut := best_cuts[members, columns], members)
            side = (bins[columns] <= cut[:, None]).astype(np.float32) - share[place]
            own_sum = np.einsum("mr,mcr->mc", side, residual)
            step = _SHRINKAGE * own_sum / curvature[place]
            residual -= side[:, None] * weight * step[:, :, None]
            credit[members, columns, cut] += np.vecdot(own_sum, step) * is_cut[columns, cut]
    return [_stumps(each, cuts) for each in credit]


def _stumps(credit: NDArray[np.float64], cuts: list[NDArray[np.int64]]) -> Stumps:
    best = np.argsort(-credit, axis=None, kind="stable")[: np.count_nonzero(credit)]
    places = zip(*np.unravel_index(best, credit.shape), strict=True)
    thresholds = [(int(column), int(cuts[column][cut])) for column, cut in places]
    return Stumps(credit.sum(1) / max(credit.sum(), 1e-30), thresholds)
