"""A pandas, polars or Arrow frame as a dense table, whatever its columns' types."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nnboost._data.column_arrays import (
    DATE_OBJECTS,
    DURATION_OBJECTS,
    are_durations,
    content,
    first_present,
)
from nnboost._data.conventions import Conventions
from nnboost._data.notation import SEVERAL_ZONES, Notation
from nnboost._data.spelling import CLOCK
from nnboost._data.tables import DenseTable, Kind, Table
from nnboost_adapters.rows import is_instance

#: The key in a frame's `attrs` under which a file's reader says how each column was written.
NOTATIONS = "nnboost.notations"

# pandas charges for each column that it hands out. A frame this small is cheaper converted whole.
_SMALL_FRAME_CELLS = 1 << 18
_FEW_COLUMNS = 40
_NUMBER_OBJECTS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
_NULLABLE_INTEGERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def frame_table(frame: pd.DataFrame, named: bool = True) -> Table:
    """Wrap a frame. With `named=False` its columns' names are disregarded."""
    dtypes, is_small = frame.dtypes.tolist(), frame.size <= _SMALL_FRAME_CELLS
    is_plain = np.array(
        [isinstance(each, np.dtype) and each.kind in "iuf" for each in dtypes], bool
    )
    matrix, apart = None, np.arange(len(dtypes))
    if is_small and (is_plain.all() or is_plain.sum() > _FEW_COLUMNS):
        matrix, plain = np.zeros(frame.shape), np.flatnonzero(is_plain)
        matrix[:, plain] = (frame if is_plain.all() else frame.take(plain, axis=1)).to_numpy(float)
        apart = np.flatnonzero(~is_plain | (np.abs(matrix) >= 2**53).any(axis=0))  # long ids
    kinds, columns, notations = [Kind.NUMBER] * len(dtypes), {}, {}
    for i in apart.tolist():
        array = columns[i] = column_array(frame, i)
        if isinstance(array.dtype, pd.ArrowDtype):
            array = columns[i] = column_array(to_pandas(pa.table({"": pa.array(array)})), 0)
        if not is_plain[i]:
            kinds[i] = _kind(array)
            if zone := _time_zone(array, kinds[i]):
                notations[i] = Notation(zone=zone)
            elif kinds[i] is Kind.NUMBER and are_durations(array):
                notations[i] = Notation(unit=CLOCK)
    names = [str(name) for name in frame.columns.tolist()] if named else None
    table = DenseTable(matrix, frame.shape, names, kinds, columns=columns)
    if written := frame.attrs.get(NOTATIONS):
        found = {i: written[name] for i, name in enumerate(frame.columns) if name in written}
        notations |= {i: Notation(**each) for i, each in found.items()}
    if notations:
        table.conventions = Conventions(notations=notations)
    return table


def is_arrow(data: object) -> bool:
    """Whether `to_pandas` takes it."""
    return isinstance(data, pa.Table | pa.RecordBatch) or is_instance(data, "polars", "DataFrame")


def to_pandas(data: Any) -> pd.DataFrame:
    """Convert a polars frame or an Arrow table. A null does not turn long ids into floats."""
    if is_instance(data, "polars", "DataFrame"):
        return _from_polars(data)
    table = pa.table(data)
    has_nulls = any(each.null_count and each.type in _NULLABLE_INTEGERS for each in table.columns)
    types = _NULLABLE_INTEGERS.get if has_nulls else None
    return table.to_pandas(split_blocks=True, date_as_object=False, types_mapper=types)


def column_array(frame: pd.DataFrame, position: int) -> Any:
    """A column as a numpy array, or as a pandas array where numpy has no such type."""
    if hasattr(frame, "_get_column_array"):  # private, but ten times as quick as a Series
        return frame._get_column_array(position)
    series = frame.iloc[:, position]
    is_numpy = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.to_numpy() if is_numpy else series.array


def _from_polars(data: Any) -> pd.DataFrame:
    wide = [name for name, dtype in data.schema.items() if str(dtype) in ("Int128", "UInt128")]
    # Arrow has no such integers.
    frame = to_pandas(data.with_columns(data[name].cast(float) for name in wide).to_arrow())
    for name in wide:
        frame[name] = pd.Series(data[name].to_list(), dtype=object)
    # An Enum arrives as ordered, but it is only polars' way to fix a set of categories.
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.as_unordered()
    return frame


def _kind(array: Any) -> Kind:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Kind.ORDERED if dtype.ordered else Kind.CATEGORY
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return Kind.DATE
    if dtype.kind in "biufmc":
        return Kind.NUMBER
    if not isinstance(dtype, np.dtype):
        return Kind.TEXT
    if (found := content(array)) in DATE_OBJECTS:
        return Kind.DATE
    if found in _NUMBER_OBJECTS | DURATION_OBJECTS:
        return Kind.NUMBER
    cell = first_present(array)
    if isinstance(cell, tuple):  # Others may be keys, which `infer_typings` tells from vectors.
        is_vector = len(cell) > 0 and all(isinstance(each, float | np.floating) for each in cell)
        return Kind.VECTOR if is_vector else Kind.TEXT
    if isinstance(cell, list) or getattr(cell, "ndim", 0) > 0:
        return Kind.VECTOR
    return Kind.NUMBER if hasattr(cell, "detach") else Kind.TEXT


def _time_zone(array: Any, kind: Kind) -> str:
    dtype = array.categories.dtype if isinstance(array, pd.Categorical) else array.dtype
    zones = [getattr(dtype, "tz", None)]
    if kind is Kind.DATE and isinstance(array, np.ndarray):
        zones = list({str(z := getattr(date, "tzinfo", None)): z for date in array}.values())
    try:
        names = {pa.timestamp("s", zone).tz for zone in zones if zone is not None}
    except (pa.ArrowException, TypeError):  # a zone with no name
        return SEVERAL_ZONES
    return SEVERAL_ZONES if len(names) > 1 else min(names, default="")
