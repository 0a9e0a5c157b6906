"""The types that users pass as data: wrapping them as tables, and cutting and joining them."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nnboost._data.categories import to_category
from nnboost._data.conventions import Bins, Conventions
from nnboost._data.frames import frame_table, is_arrow, to_pandas
from nnboost._data.tables import Kind, Sequence, StreamedTable, Table, matrix_table
from nnboost.errors import NNBoostError
from nnboost_adapters import lightgbm, xgboost
from nnboost_adapters.rows import CodedMatrix, ForeignDataset, is_instance

# Where absent means missing, a matrix is dense to a network. One this wide and thin stays sparse,
# at the price of not telling missing from zero.
_WIDE_COLUMNS = 1000
_THIN_DENSITY = 0.1


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def as_table(data: Any) -> Table:
    """Wrap data that is in memory, or mapped into it."""
    if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind == "f":  # spared the rest
        return matrix_table(data)
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        dtypes = data.dtypes.tolist()
        if dtypes and all(isinstance(t, pd.SparseDtype) and t.fill_value == 0 for t in dtypes):
            return matrix_table(data.sparse.to_coo(), [str(name) for name in data.columns])
        return frame_table(data)
    if isinstance(data, np.ndarray) or sparse.issparse(data):
        return _from_array(data)
    if _is_sequence(data):
        return StreamedTable([data])
    if isinstance(data, list | tuple):
        return _from_list(data)
    if isinstance(data, Mapping):
        try:
            return frame_table(
                pd.DataFrame({name: _as_column(cells) for name, cells in data.items()})
            )
        except ValueError as error:
            raise NNBoostError(f"A dict must hold columns of one length: {error}") from error
    if isinstance(data, CodedMatrix):
        return _from_coded(data)
    if is_arrow(data):
        return frame_table(to_pandas(data))
    if xgboost.is_dmatrix(data) and (foreign := read_foreign(data)):
        return _from_coded(foreign.data)
    if hasattr(data, "__array__"):
        return _from_array(np.asarray(data))
    raise TypeError(f"Cannot initialize Dataset from {type(data).__name__}: it is not a table")


def read_foreign(data: Any) -> ForeignDataset | None:
    """Return the contents of a lightgbm.Dataset or a DMatrix. Anything else gives None."""
    try:
        if lightgbm.is_dataset(data):
            return lightgbm.read_dataset(data)
        return xgboost.read_dmatrix(data) if xgboost.is_dmatrix(data) else None
    except ValueError as error:
        raise NNBoostError(f"Cannot read this {type(data).__name__}: {error}") from error


def base_margin(data: Any) -> Any:
    """Return a DMatrix's starting raw scores, or None if it has none or is something else."""
    if xgboost.is_dmatrix(data) and (margin := data.get_base_margin()).size:
        return margin.reshape(data.num_row(), -1)
    return None


def from_libsvm(matrix: sparse.csr_array) -> Table:
    table = matrix_table(matrix)
    table.is_open_ended = True
    return table


def peek_shape(data: Any) -> tuple[int, ...]:
    """Return the numbers of rows and columns, as far as they show without reading any data."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple | dict):
        return len(data), len(data[0])
    return (len(data),) if _is_sequence(data) else getattr(data, "shape", ())


def take_rows(data: Any, rows: list[int]) -> Any:
    """Copy some rows in the user's own type, for `Dataset.get_data`."""
    if is_path(data):
        return data
    if isinstance(data, pd.DataFrame | pa.Table):
        return data.take(rows)
    if sparse.issparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if isinstance(table := as_table(data), StreamedTable):
        return table.numbers(np.array(rows), np.arange(table.n_columns))
    return [data[row] for row in rows] if isinstance(data, list | tuple) else data[rows]


def join_columns(left: Any, right: Any) -> Any:
    """Return the columns of both in the type of `left`, or None for types that do not join."""
    if not (isinstance(right, np.ndarray | pd.DataFrame) or sparse.issparse(right)):
        return None
    if sparse.issparse(left):
        return sparse.hstack([left, type(left)(right)], format=left.format)
    right = right.toarray() if sparse.issparse(right) else right
    if isinstance(left, pd.DataFrame):
        return pd.concat([left, pd.DataFrame(right).set_axis(left.index)], axis=1)
    return np.hstack([left, right]) if isinstance(left, np.ndarray) else None


def _is_sequence(data: object) -> bool:
    return isinstance(data, Sequence) or is_instance(data, "lightgbm", "Sequence")


def _as_column(cells: Any) -> Any:
    if getattr(cells, "ndim", 0) == 2:  # a column of vectors
        return list(cells)
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return to_pandas(pa.table({"": cells})).iloc[:, 0].array
    if is_instance(cells, "polars", "Series"):
        return to_pandas(cells.to_frame()).iloc[:, 0].array
    return _exactly(partial(pd.Series, cells)).array if isinstance(cells, list | tuple) else cells


def _exactly(convert: Any) -> Any:
    """Call a converter of Python's values, again for objects if it may have rounded long ids."""
    values = convert()
    floats = values.select_dtypes("float") if isinstance(values, pd.DataFrame) else values
    floats = np.asarray(floats)
    is_rounded = floats.dtype.kind == "f" and (np.abs(floats) >= 2**53).any()
    return convert(dtype=object) if is_rounded else values


def _from_coded(coded: CodedMatrix) -> Table:
    n_rows, n_columns = coded.values.shape
    kinds = [Kind.NUMBER] * n_columns
    for i in coded.categories:
        kinds[i] = Kind.ORDERED if i in coded.bins else Kind.CATEGORY
    categories = {
        i: [to_category(each) for each in column] for i, column in coded.categories.items()
    }
    stays_sparse = (
        coded.absent_is_missing
        and not (coded.categories or coded.bins)
        and n_columns > _WIDE_COLUMNS
        and coded.values.nnz < _THIN_DENSITY * n_rows * n_columns
    )
    table = matrix_table(coded.values, coded.names, kinds, categories)
    if absent_is_missing := coded.absent_is_missing and not stays_sparse:
        table = table.with_absent_as_missing()
    bins = {i: Bins(*column) for i, column in sorted(coded.bins.items())}
    table.conventions = Conventions(coded.missing, absent_is_missing, stays_sparse, bins)
    return table


def _from_array(array: Any) -> Table:
    if array.dtype.names:
        return frame_table(pd.DataFrame(array))
    if array.ndim != 2:
        raise NNBoostError(
            f"The data must be 2 dimensional, not of shape {array.shape}. Reshape your data: "
            "reshape(1, -1) makes one row, and reshape(-1, 1) one column"
        )
    if array.dtype.kind == "c":
        raise NNBoostError("Complex data not supported")
    if array.dtype.kind in "biuf":
        return matrix_table(np.asarray(array) if isinstance(array, np.matrix) else array)
    if array.dtype.kind in "mM":
        return frame_table(pd.DataFrame(array), named=False)
    return frame_table(pd.DataFrame(array.astype(object, copy=False), dtype=object), named=False)


def _from_list(items: list[Any] | tuple[Any, ...]) -> Table:
    if items and all(_is_sequence(item) or getattr(item, "ndim", 0) == 2 for item in items):
        return StreamedTable(list(items))
    if items and all(isinstance(item, dict) for item in items):
        return frame_table(_exactly(partial(pd.DataFrame, list(items))))
    try:
        array = _exactly(partial(np.asarray, items))
    except (ValueError, TypeError, RuntimeError):
        array = None  # Some cells may be vectors or tensors.
    # One string would make a string of every number.
    if array is not None and (array.ndim < 2 or (array.ndim == 2 and array.dtype.kind not in "SU")):
        return _from_array(array)
    if not all(map(pd.api.types.is_list_like, items)) or len(set(map(len, items))) > 1:
        raise NNBoostError("The rows of the data differ in length")
    return frame_table(pd.DataFrame([list(row) for row in items], dtype=object), named=False)
