"""A pandas frame as a table, whatever its columns' types."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from nnboost._data.columns import RowIndex
from nnboost._data.conventions import Conventions
from nnboost._data.labels import Label, to_labels
from nnboost._data.notation import Notation
from nnboost._data.tables import Kind, Levels, Positions, Table, levels_of
from nnboost.errors import NNBoostError

#: The key in a frame's `attrs` under which a file's reader says how each column was written.
NOTATIONS = "nnboost.notations"

# pandas charges for each column that it hands out. A frame this small is cheaper converted whole.
_SMALL_FRAME_CELLS = 1 << 18
_FEW_COLUMNS = 40

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DATE_OBJECTS = {"date", "datetime", "datetime64", "period"}
_DURATION_OBJECTS = {"timedelta", "timedelta64"}
_NUMBER_OBJECTS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}


class Frame(Table):
    """A table over a pandas frame. With `named=False` its columns' names are disregarded."""

    def __init__(self, frame: pd.DataFrame, named: bool = True) -> None:
        self._frame = frame
        self._dtypes = frame.dtypes.tolist()
        self._is_plain = np.array(
            [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in self._dtypes], bool
        )
        self._arrays: dict[int, Any] = {}
        self.n_rows = len(frame)
        self.names = [str(name) for name in frame.columns.tolist()] if named else None
        self.kinds = [
            Kind.NUMBER if is_plain else self._kind(position)
            for position, is_plain in enumerate(self._is_plain.tolist())
        ]
        if written := frame.attrs.get(NOTATIONS):
            found = {i: written[name] for i, name in enumerate(frame.columns) if name in written}
            self.conventions = Conventions(notations={i: Notation(**found[i]) for i in found})

    def numbers(self, rows: RowIndex, positions: Positions) -> NDArray[np.float64]:
        block = np.empty((self.count(rows), len(positions)))
        singly = np.ones(len(positions), bool)
        if self._small_block is not None:
            singly = ~self._is_plain[positions]
            among_plain = np.cumsum(self._is_plain)[positions[~singly]] - 1
            if not singly.any():
                return self._small_block[rows].take(among_plain, axis=1)
            block[:, ~singly] = self._small_block[rows].take(among_plain, axis=1)
        for i in np.flatnonzero(singly).tolist():
            block[:, i] = self._column_numbers(rows, int(positions[i]))
        return block

    def levels(self, rows: RowIndex, position: int) -> Levels:
        values = self._array(position)
        if isinstance(values, pd.Categorical):
            index, used = pd.factorize(values.codes[rows])
            labels = to_labels(values.categories.array.take(used[used >= 0]))
            return np.where(used < 0, -1, np.cumsum(used >= 0) - 1)[index], labels
        try:
            return levels_of(values[rows])
        except (TypeError, pa.ArrowException) as why:
            name = self._frame.columns[position]
            raise NNBoostError(f"Column {name!r} must hold one value in each cell: {why}") from why

    def declared(self, position: int) -> list[Label]:
        return to_labels(self._array(position).categories)

    def vectors(self, rows: RowIndex, position: int) -> NDArray[np.float64]:
        column, name = self._array(position), self._frame.columns[position]
        cells, length = column[rows], np.size(_first_present(column))
        block = np.full((len(cells), length), np.nan)
        for i in np.flatnonzero(~pd.isna(cells)).tolist():
            try:
                if np.shape(cells[i]) != (length,) or not length:
                    raise ValueError(f"its shape is {np.shape(cells[i])}, not ({length or 'n'},)")
                block[i] = cells[i]
            except (TypeError, ValueError) as why:
                raise NNBoostError(
                    f"Column {name!r} must hold one value in each cell, or vectors of numbers of "
                    f"one length, but row {np.arange(self.n_rows)[rows][i]} does not: {why}"
                ) from why
        return block

    @cached_property
    def _small_block(self) -> NDArray[np.float64] | None:
        plain = np.flatnonzero(self._is_plain)
        if self.n_rows * len(plain) > _SMALL_FRAME_CELLS:
            return None
        if len(plain) == self.n_columns:
            return self._frame.to_numpy(np.float64)
        if len(plain) <= _FEW_COLUMNS:
            return None
        return self._frame.take(plain, axis=1).to_numpy(np.float64)

    def _array(self, position: int) -> Any:
        if position not in self._arrays:
            array = column_array(self._frame, position)
            if isinstance(array.dtype, pd.ArrowDtype):
                array = column_array(pa.array(array).to_pandas(date_as_object=False).to_frame(), 0)
            self._arrays[position] = array
        return self._arrays[position]

    def _kind(self, position: int) -> Kind:
        dtype = self._dtypes[position]
        if isinstance(dtype, pd.ArrowDtype):
            dtype = self._array(position).dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return Kind.ORDERED if dtype.ordered else Kind.CATEGORY
        if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
            return Kind.DATE
        if dtype.kind in "biufmc":
            return Kind.NUMBER
        if isinstance(dtype, np.dtype):
            content = _content(self._array(position))
            if content in _DATE_OBJECTS:
                return Kind.DATE
            if content in _NUMBER_OBJECTS | _DURATION_OBJECTS:
                return Kind.NUMBER
            if isinstance(_first_present(self._array(position)), list | np.ndarray):
                return Kind.VECTOR
        return Kind.TEXT

    def _column_numbers(self, rows: RowIndex, position: int) -> NDArray[Any]:
        values = self._array(position)[rows]
        if self._is_plain[position]:
            return values
        if values.dtype.kind == "c":
            name = self._frame.columns[position]
            raise NNBoostError(f"Complex data not supported, in column {name!r}")
        if self.kinds[position] is Kind.DATE:
            return seconds_since_1970(values)
        if values.dtype.kind == "m":
            return _seconds(np.asarray(values))
        if isinstance(values, np.ndarray):
            if _content(values) in _DURATION_OBJECTS:
                return _seconds(pd.to_timedelta(values).to_numpy())
            return np.where(pd.isna(values), np.nan, values).astype(np.float64)
        if isinstance(values, pd.arrays.SparseArray):
            return np.asarray(values, np.float64)
        return values.to_numpy(np.float64, na_value=np.nan)


def column_array(frame: pd.DataFrame, position: int) -> Any:
    """A column as a numpy array, or as a pandas array where numpy has no such type."""
    if hasattr(frame, "_get_column_array"):  # private, but ten times as quick as a Series
        return frame._get_column_array(position)
    series = frame.iloc[:, position]
    is_numpy = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.to_numpy() if is_numpy else series.array


def seconds_since_1970(dates: Any) -> NDArray[np.float64]:
    """Return dates as seconds, whatever their unit or zone. With no zone, they are in UTC."""
    if isinstance(dates, np.ndarray) and _content(dates) == "period":
        dates = pd.PeriodIndex(dates).array
    if isinstance(dates, pd.arrays.PeriodArray):
        dates = dates.to_timestamp()
    if not isinstance(dates, pd.arrays.DatetimeArray):
        dates = pd.to_datetime(dates, utc=True).array
    return _seconds(np.asarray(dates.tz_convert(None) if dates.tz else dates))


def _seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    per_second = _TICKS_PER_SECOND[np.datetime_data(times.dtype)[0]]
    whole, rest = np.divmod(times.view(np.int64), per_second)
    return np.where(np.isnat(times), np.nan, whole + rest / per_second)


def _first_present(objects: NDArray[Any]) -> Any:
    return next((value for value in objects if pd.isna(value) is not True), None)


def _content(objects: NDArray[Any]) -> str:
    """What an array of objects holds, apart from its gaps."""
    content = infer_dtype(objects)
    if content not in ("mixed", "mixed-integer"):
        return content
    present = objects[~pd.isna(objects)]
    if all(isinstance(value, int | float | np.number | np.bool_) for value in present):
        return "floating"
    return infer_dtype(present)
