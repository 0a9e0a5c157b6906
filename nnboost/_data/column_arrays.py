"""Reads one column, held as a numpy or pandas array, as numbers, categories or vectors."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from nnboost._data.categories import Category, to_categories

#: Each row's index into the distinct values, or −1 if it is missing, and those values.
Factorized = tuple[NDArray[np.int64], list[Category]]

#: What `content` calls arrays of these objects.
DATE_OBJECTS = {"date", "datetime", "datetime64", "period"}
DURATION_OBJECTS = {"timedelta", "timedelta64"}

#: Converting so many categories is quicker than having pandas pick those that occur.
_FEW_CATEGORIES = 32
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def to_numbers(values: Any, are_dates: bool) -> NDArray[Any]:
    """Dates are seconds since 1970, in UTC if they have a zone, and durations are seconds."""
    if values.dtype.kind == "c":
        raise TypeError("Complex data not supported")
    if are_dates:
        return _seconds_since_1970(values)
    if values.dtype.kind == "m":
        return _seconds(np.asarray(values))
    if isinstance(values, pd.arrays.SparseArray):
        return np.asarray(values, np.float64)
    if not isinstance(values, np.ndarray):
        return values.to_numpy(np.float64, na_value=np.nan)
    if values.dtype.kind != "O":
        return values
    if content(values) in DURATION_OBJECTS:
        return _seconds(pd.to_timedelta(values).to_numpy())
    return np.where(pd.isna(values), np.nan, values).astype(np.float64)


def factorize(values: Any) -> Factorized:
    if isinstance(values, pd.Categorical):
        index, used = pd.factorize(values.codes)
        declared, present = values.categories.array, used[used >= 0]
        if len(declared) <= _FEW_CATEGORIES:
            categories = [*map(to_categories(declared).__getitem__, present.tolist())]
        else:
            categories = to_categories(declared.take(present))
        return np.where(used < 0, -1, np.cumsum(used >= 0) - 1)[index], categories
    if len(values) == 1 and isinstance(values[0], str):  # a server's row, for which pandas is slow
        return np.zeros(1, np.int64), [str(values[0])]
    try:
        if values.ndim > 1:
            raise TypeError("it has vectors")
        index, distinct = pd.factorize(values)
    except (TypeError, pa.ArrowException) as error:
        raise TypeError(f"it must hold one value in each cell: {error}") from error
    return index, to_categories(distinct)


def to_vectors(values: Any, rows: Any) -> NDArray[np.float64]:
    """Shape (rows, length), where the column's first vector sets the length."""
    if values.ndim == 2:
        return np.array(values[rows], np.float64)
    cells, length = values[rows], len(first_present(values))
    block = np.full((len(cells), length), np.nan)
    for i in np.flatnonzero(~pd.isna(cells)).tolist():
        try:
            if (shape := tuple(np.shape(cells[i]))) != (length,) or not length:
                raise ValueError(f"its shape is {shape}, not ({length or 'n'},)")
            # A tensor may need gradients, lie on a GPU or have a type that numpy lacks.
            block[i] = cells[i].tolist() if hasattr(cells[i], "detach") else cells[i]
        except (TypeError, ValueError) as error:
            raise TypeError(
                "it must hold one value in each cell, or vectors of numbers of one length, but "
                f"row {np.arange(len(values))[rows][i]} does not: {error}"
            ) from error
    return block


def are_durations(values: Any) -> bool:
    return values.dtype.kind == "m" or (
        values.dtype == object and content(values) in DURATION_OBJECTS
    )


def first_present(objects: NDArray[Any]) -> Any:
    return next((v for v in objects if hasattr(v, "__len__") or pd.isna(v) is not True), None)


def content(objects: NDArray[Any]) -> str:
    """What an array of objects holds, apart from missing values, in the words of `infer_dtype`."""
    found = infer_dtype(objects)
    if found not in ("mixed", "mixed-integer"):
        return found
    present = objects[~pd.isna(objects)]
    if all(isinstance(value, int | float | np.number | np.bool_) for value in present):
        return "floating"
    return infer_dtype(present)


def _seconds_since_1970(dates: Any) -> NDArray[np.float64]:
    if isinstance(dates, np.ndarray) and content(dates) == "period":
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
