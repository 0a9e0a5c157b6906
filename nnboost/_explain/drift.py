"""How far a table's columns have moved from those of training."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.columns import RowIndex
from nnboost._data.patched_rows import BLOCK_CELLS, lacks_vector
from nnboost._data.views import TableColumns
from nnboost._explain.shapley import Floats, Integers
from nnboost._model.summary import Summary
from nnboost._utils.arrays import chunks
from nnboost.errors import NNBoostError

#: `predict` looks at this many rows of a batch. In a smaller one it only looks for empty columns.
_SIZEABLE = 100
#: Fewer rows may all lack a cell by chance, as those of one customer do.
FEWEST_CHECKED = 10
#: An empty bin counts as this share, as is usual, so that its logarithm is finite.
_LEAST_SHARE = 1e-4
_N_CATEGORY_BINS, _FEWEST_OF_A_CATEGORY = 20, 10
_MISSING, _UNSEEN, _OUT_OF_RANGE = range(3)


def drift(summary: Summary, columns: TableColumns) -> pd.DataFrame:
    """Each column's `psi` and shares of odd cells. NaN where training did not measure it."""
    if columns.n_rows == 0:
        raise NNBoostError("The data has no rows")
    bins = [_Bins(summary, index) for index in range(len(summary.measured))]
    odd, counts = np.zeros((len(bins), 3)), [np.zeros(len(each.expected)) for each in bins]
    for rows in chunks(columns.n_rows, BLOCK_CELLS // (len(bins) + 1) + 1):
        cells, flags = _read(summary, columns, rows)
        odd += flags.sum(axis=0) / columns.n_rows
        for i, each in enumerate(bins):
            counts[i] += each.count(cells[:, i])
    psi = [
        each.psi(own / columns.n_rows, shares[_MISSING], shares[_UNSEEN])
        for each, own, shares in zip(bins, counts, odd, strict=True)
    ]
    table = np.full((len(summary.baseline), 4), np.nan)
    table[summary.measured] = np.c_[psi, odd.clip(max=1)]
    names = pd.Index(columns.layout.names, name="column")
    return pd.DataFrame(table, names, ["psi", "missing", "unseen", "out_of_range"])


def drifted_columns(summary: Summary, columns: TableColumns) -> dict[int, str]:
    """The columns in which most of a sample is new or missing, each with what is wrong."""
    n_rows = min(columns.n_rows, _SIZEABLE)
    shares = _read(summary, columns, np.arange(n_rows) * columns.n_rows // n_rows)[1].mean(axis=0)
    missing, expected = shares[:, _MISSING], summary.missing_shares
    is_new = shares[:, _UNSEEN] + shares[:, _OUT_OF_RANGE] > 0.5 + summary.novelty
    is_lost = missing > 0.5 + expected
    if n_rows < _SIZEABLE:
        is_new, is_lost = False, (missing == 1) & (expected < 1 / FEWEST_CHECKED)
    found = {}
    for index in np.flatnonzero(is_new | is_lost):
        column, (low, high) = int(summary.measured[index]), summary.ranges[index]
        if is_lost[index]:
            found[column] = f"is missing, as it was in {expected[index]:.0%} of the training rows"
        elif shares[index, _UNSEEN] > shares[index, _OUT_OF_RANGE]:
            found[column] = "has categories unseen in training"
        elif np.isnan(low):
            found[column] = "has values, where training had none"
        else:
            found[column] = f"is outside its training range, {low:.4g} to {high:.4g}"
    return found


def _read(
    summary: Summary, columns: TableColumns, rows: RowIndex
) -> tuple[Floats, NDArray[np.bool_]]:
    """The measured columns' numbers or codes, and flags for the three kinds of odd cell."""
    schema, measured = columns.layout, summary.measured
    is_numeric = ~np.isin(measured, schema.categorical)
    codes = columns.codes(rows)
    cells = np.empty((len(codes), len(measured)))
    which = schema.numeric_positions.searchsorted(measured[is_numeric])
    cells[:, is_numeric] = columns.numbers(rows, which)
    cells[:, ~is_numeric] = np.where(codes < 0, np.nan, codes)
    for column in schema.vectors:
        lacks = lacks_vector(columns, rows, column)
        cells[:, measured.searchsorted(column)] = np.where(lacks, np.nan, 0)
    is_empty, is_unseen = np.isnan(cells), np.zeros(cells.shape, bool)
    for index in np.flatnonzero(is_empty.any(axis=0)):
        column = int(measured[index])
        if column in schema.vocabularies and column not in schema.vectors:
            is_unseen[:, index] = is_empty[:, index] & columns.has_category(rows, column)
    low, high = _widened(*summary.ranges.T)
    is_outside = is_numeric & ~is_empty & ~((low <= cells) & (cells <= high))
    return cells, np.stack([is_empty & ~is_unseen, is_unseen, is_outside], axis=2)


def _widened(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Bounds that still hold a number once it has been rounded to float32."""
    slack = np.finfo(np.float32).eps
    with np.errstate(over="ignore"):
        lower, higher = low * (1 - slack * np.sign(low)), high * (1 + slack * np.sign(high))
        return np.nextafter(lower, -np.inf), higher


class _Bins:
    """The bins of one column's known values, with their shares of the training rows."""

    def __init__(self, summary: Summary, index: int) -> None:
        column, layout = int(summary.measured[index]), summary.layout
        self._missing, self._novelty = summary.missing_shares[index], summary.novelty[index]
        self._of_category: Integers | None = None
        #: A bin that holds no quantile may still have held this share of the rows.
        self._resolution = 0.5 / summary.n_quantiles
        weights: NDArray[Any]
        if column in layout.categorical:
            is_vector = column in layout.vectors
            weights = np.ones(1) if is_vector else summary.shares_of_categories(column)
            self._of_category = _category_bins(weights, summary.n_rows or summary.n_quantiles)
            self._resolution = 0 if summary.n_rows else self._resolution
            weights = np.bincount(self._of_category, weights, _N_CATEGORY_BINS + 1).astype(
                np.float64
            )
            weights[-1] += max(1 - self._missing - weights.sum(), 0)  # those outside the vocabulary
        else:
            self._edges = _edges(quantiles := summary.quantiles(column))
            weights = self.count(quantiles)
        self.expected = weights / (weights.sum() or 1) * (1 - self._missing)

    def count(self, cells: Floats) -> Integers:
        known = cells[~np.isnan(cells)]
        if self._of_category is None:
            return np.bincount(self._edges.searchsorted(known), minlength=len(self._edges) + 1)
        return np.bincount(
            self._of_category[known.astype(np.int64)], minlength=_N_CATEGORY_BINS + 1
        )

    def psi(self, shares: Floats, missing: float, unseen: float) -> float:
        # As many new categories as training led us to expect are just more of the rare ones.
        foreseen = min(unseen, self._novelty)
        shares = np.r_[shares[:-1], shares[-1] + foreseen]
        known = np.maximum(self.expected, shares.clip(max=self._resolution))
        actual = np.r_[shares, missing, unseen - foreseen].clip(_LEAST_SHARE)
        expected = np.r_[known, self._missing, 0].clip(_LEAST_SHARE)
        return float((actual - expected) @ np.log(actual / expected))


def _edges(quantiles: Floats) -> Floats:
    """The deciles. A value that fills a twentieth of the rows is a bin by itself."""
    present = quantiles[~np.isnan(quantiles)]
    if len(present) == 0:
        return present
    values, counts = np.unique(present, return_counts=True)
    common = values[(counts > 1) & (counts >= len(present) / 20)]
    deciles = present[np.arange(1, 10) * len(present) // 10]
    return np.unique(np.r_[_widened(deciles, deciles)[1], *_widened(common, common)])


def _category_bins(shares: Floats, n_rows: int) -> Integers:
    """Each category's bin: its own if it is common, else one with its like. The rarest are last."""
    order = np.argsort(-shares, kind="stable")
    bins = np.empty(len(shares), np.int64)
    bins[order] = (shares[order].cumsum() - shares[order]) * _N_CATEGORY_BINS
    is_rare = (shares * n_rows < _FEWEST_OF_A_CATEGORY) & (shares < 1 / _N_CATEGORY_BINS)
    return np.where(is_rare, _N_CATEGORY_BINS, bins)
