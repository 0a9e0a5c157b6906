"""The data in the user's own type, for `Dataset.get_data`. Training never needs these copies."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nnboost._data.sources import as_table, is_path
from nnboost._data.tables import Batches


def take_rows(data: Any, rows: list[int]) -> Any:
    if is_path(data):
        return data
    if isinstance(data, pd.DataFrame | pa.Table):
        return data.take(rows)
    if sparse.issparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if isinstance(table := as_table(data), Batches):
        return table.numbers(np.array(rows), np.arange(table.n_columns))
    return [data[row] for row in rows] if isinstance(data, list | tuple) else data[rows]


def side_by_side(left: Any, right: Any) -> Any:
    """The columns of both in the type of `left`, or None for types that do not join."""
    if not all(
        isinstance(side, np.ndarray | pd.DataFrame) or sparse.issparse(side)
        for side in (left, right)
    ):
        return None
    if sparse.issparse(left):
        return sparse.hstack([left, type(left)(right)], format=left.format)
    right = right.toarray() if sparse.issparse(right) else right
    if isinstance(left, np.ndarray):
        return np.hstack([left, right])
    return pd.concat([left, pd.DataFrame(right).set_axis(left.index)], axis=1)
