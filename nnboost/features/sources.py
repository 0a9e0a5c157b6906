"""From whatever a user passes as data to a table."""

import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nnboost.errors import NNBoostError
from nnboost.features.frames import Frame
from nnboost.features.tables import Batches, Matrix, Sequence, Table


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_table(data: Any) -> Table:
    """Wrap data that is in memory, or mapped into it."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return _from_pandas(data)
    if isinstance(data, np.ndarray) or sparse.issparse(data):
        return _from_array(data)
    if _is_sequence(data):
        return Batches([data])
    if isinstance(data, list | tuple):
        return _from_list(data)
    if _library(data) == "polars" and hasattr(data, "columns"):
        return Frame(_from_polars(data))
    if hasattr(data, "__arrow_c_stream__") and len(getattr(data, "shape", (0, 0))) == 2:
        if not isinstance(data, pa.ChunkedArray):
            return Frame(pa.table(data).to_pandas(split_blocks=True, date_as_object=False))
    if hasattr(data, "__array__"):
        return _from_array(np.asarray(data))
    raise TypeError(f"Cannot initialize Dataset from {type(data).__name__}: it is not a table")


def _library(data: object) -> str:
    return type(data).__module__.partition(".")[0]


def _is_sequence(data: object) -> bool:
    """Ours, or LightGBM's, which is known by name so that LightGBM need not be imported."""
    return isinstance(data, Sequence) or any(
        base.__name__ == "Sequence" and base.__module__.startswith("lightgbm.")
        for base in type(data).__mro__
    )


def _from_pandas(frame: pd.DataFrame) -> Table:
    table = Frame(frame)
    if table.is_all_sparse:
        return Matrix(frame.sparse.to_coo(), table.names)
    return table


def _from_polars(data: Any) -> pd.DataFrame:
    frame = data.to_pandas()
    # An Enum arrives as ordered, but it is only polars' way to fix a set of categories.
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.as_unordered()
    return frame


def _from_array(array: Any) -> Table:
    if array.dtype.names:
        return Frame(pd.DataFrame(array))
    if array.ndim != 2:
        raise NNBoostError(
            f"The data must be 2 dimensional, not of shape {array.shape}. Reshape your data: "
            "reshape(1, -1) makes one row, and reshape(-1, 1) one column"
        )
    if array.dtype.kind == "c":
        raise NNBoostError("Complex data not supported")
    if array.dtype.kind in "biuf":
        return Matrix(np.asarray(array) if isinstance(array, np.matrix) else array)
    if array.dtype.kind in "mM":
        return Frame(pd.DataFrame(array), named=False)
    return Frame(pd.DataFrame(array.astype(object, copy=False), dtype=object), named=False)


def _from_list(items: list[Any] | tuple[Any, ...]) -> Table:
    if items and all(_is_sequence(item) or getattr(item, "ndim", 0) == 2 for item in items):
        return Batches(list(items))
    if items and all(isinstance(item, dict) for item in items):
        return Frame(pd.DataFrame(list(items)))
    try:
        array = np.asarray(items)
    except ValueError as error:
        raise NNBoostError("The rows of the data differ in length") from error
    # One string would make text of every number.
    return _from_array(np.array(items, object) if array.dtype.kind in "SU" else array)
