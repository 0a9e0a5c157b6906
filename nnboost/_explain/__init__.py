"""Contributions and importances by original column, for any model that can score rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnboost._data.columns import Columns
from nnboost._data.patched_rows import PatchedRows
from nnboost._explain.shapley import Score, shapley_values
from nnboost._model.summary import Summary
from nnboost.errors import NNBoostError

__all__ = ["Score", "contributions", "importance"]

#: "split" importances are whole numbers that add up to about this.
_SPLIT_TOTAL = 10_000


def contributions(score: Score, columns: Columns, summary: Summary, like: Any = None) -> Any:
    """Each column's part in each raw score, then the baseline row's score, as LightGBM lays them.

    That is (rows, outputs × (columns + 1)), or, if `like` is sparse, a matrix for each output.
    """
    rows = PatchedRows.read(columns, summary.baseline)
    shares, bias = shapley_values(score, rows, summary.varies)
    patches = rows.patches
    if not sparse.issparse(like):
        table = np.zeros((rows.n_rows, len(bias), len(summary.baseline) + 1))
        table[rows.row_of_patch(), :, patches.indices] = shares
        table[:, :, -1] = bias
        return table.reshape(rows.n_rows, table.shape[1] * table.shape[2])
    matrix_type = sparse.csc_matrix if like.format == "csc" else sparse.csr_matrix
    matrices = []
    for values, constant in zip(shares.T, bias, strict=True):
        body = sparse.csr_array((values, patches.indices, patches.indptr), shape=patches.shape)
        last = sparse.csr_array(np.full((rows.n_rows, 1), constant))
        matrices.append(matrix_type(sparse.hstack([body, last])))
    return matrices[0] if len(matrices) == 1 else matrices


def importance(score: Score, summary: Summary, importance_type: str) -> NDArray[Any]:
    """Sum up each column's contributions over rows made up from the summary.

    "split" is the column's share of all absolute contributions, in ten-thousandths, as int32.
    "gain" is the variance of its contribution, summed over the outputs, as float64.
    """
    if importance_type not in ("split", "gain"):
        raise NNBoostError(f"importance_type must be 'split' or 'gain', not {importance_type!r}")
    rows = summary.made_up_rows()
    shares, _ = shapley_values(score, rows, summary.varies)

    def mean_by_column(values: NDArray[np.float64]) -> NDArray[np.float64]:
        totals = np.zeros((len(summary.baseline), values.shape[1]))
        np.add.at(totals, rows.patches.indices, values)
        return totals / max(rows.n_rows, 1)

    if importance_type == "gain":
        return (mean_by_column(shares**2) - mean_by_column(shares) ** 2).sum(axis=1).clip(min=0)
    sizes = mean_by_column(np.abs(shares)).sum(axis=1)
    return np.rint(_SPLIT_TOTAL * sizes / (sizes.sum() or 1)).astype(np.int32)
