"""Checks a Dataset's fields: its labels, weights, initial scores, groups, positions and so on."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from nnboost._data.categories import to_categories
from nnboost.errors import NNBoostError, nearest

BOUNDS = ("label_lower_bound", "label_upper_bound")
FIELDS = ("label", "weight", "init_score", "group", "position", "holdout_group", *BOUNDS)


def field_named(name: str) -> str:
    if name not in (*FIELDS, "query"):
        raise NNBoostError(f"A Dataset has no field {name!r}{nearest(name, FIELDS)}")
    return "group" if name == "query" else name


def checked(field: str, given: Any, n_rows: int) -> NDArray[Any] | None:
    """Return a field as a new array in LightGBM's type, except that no label loses a digit."""
    if given is None:
        return None
    values: NDArray[Any] = _to_ids(given) if field == "holdout_group" else _to_numbers(field, given)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and (field not in ("label", "init_score") or values.shape[1] == 0):
        raise NNBoostError(f"{field} must be one column, not of shape {values.shape}")
    if field == "group":
        return _group(values, n_rows)
    if field == "init_score" and values.ndim == 1 and len(values) > n_rows:
        n_classes, rest = divmod(len(values), n_rows)  # flat, it holds one class after another
        values = values if rest else np.ascontiguousarray(values.reshape(n_classes, n_rows).T)
    if len(values) != n_rows:
        raise NNBoostError(
            f"Length of {field} ({len(values)}) differs from the number of rows ({n_rows})"
        )
    if field == "holdout_group":
        return values
    may_be_missing = field == "label_upper_bound" or (field == "label" and values.ndim == 2)
    is_bad = np.isinf(values) if may_be_missing else ~np.isfinite(values)
    if field == "label_upper_bound":
        is_bad &= values < 0
    elif field == "label" and values.shape[1:] == (2,):  # The second may be an upper bound.
        is_bad[:, 1] &= values[:, 1] < 0
    _refuse(field, values, is_bad, "finite")
    if field == "position":
        return _to_integers(field, values)
    if field == "weight":
        _refuse(field, values, values < 0, "zero or more")
        if (values == 1).all():
            return None
        return _narrowed(values, tolerance=1e-7)
    return values if field == "init_score" else _narrowed(values, tolerance=0)


def survival_label(dataset: Any) -> NDArray[Any] | None:
    """A constructed Dataset's bounds as two columns, or else its label. An open end is NaN."""
    lower, upper = (dataset.get_field(name) for name in BOUNDS)
    if (lower is None) != (upper is None):
        raise NNBoostError(f"The Dataset needs both {' and '.join(BOUNDS)}, and has only one")
    label = dataset.get_label() if lower is None else np.column_stack([lower, upper])
    if label is None:
        return None
    if lower is None and _has_event_flag(label.reshape(len(label), -1)):
        raise NNBoostError(
            "The label has a column of 0 and 1, which looks like an event flag and not a time. "
            "Pass np.where(event, time, -time), or label_lower_bound and label_upper_bound"
        )
    return np.where(np.isinf(label), np.nan, label)


def _has_event_flag(label: NDArray[Any]) -> bool:
    """Whether it is (event, time), (time, event) or the event alone, which could pass as times."""
    is_flag = np.isin(label, (0, 1)).all(0) & (label == 0).any(0) & (label == 1).any(0)
    return bool(is_flag.any() and np.isfinite(label).all())


def time_bounds(label: NDArray[Any]) -> NDArray[Any]:
    """From a column of signed times or two of bounds to bounds, with infinity for an open end."""
    if label.shape[1] == 1:
        return np.hstack([abs(label), np.where(label > 0, label, np.inf)])
    bounds = np.nan_to_num(label, nan=np.inf, posinf=np.inf)
    lower, upper = bounds[:, 0], bounds[:, -1]
    if label.shape[1] > 2 or not ((lower >= 0) & (lower <= upper) & (lower < np.inf)).all():
        raise NNBoostError("The labels must be times, or two bounds with 0 ≤ lower ≤ upper")
    return bounds


def subset_of(field: str, values: NDArray[Any] | None, rows: NDArray[np.int64]) -> Any:
    """Return the field for some rows, given in order. A query keeps the rows that are left."""
    if values is None:
        return None
    if field == "group":
        return sizes_of_runs(np.cumsum(values).searchsorted(rows, "right"))
    return values[rows]


def sizes_of_runs(query: NDArray[Any]) -> NDArray[np.int64]:
    """Group sizes, from the query of each row."""
    starts = np.flatnonzero(query[1:] != query[:-1]) + 1
    return np.diff([0, *starts.tolist(), len(query)])


def _to_numbers(field: str, given: Any) -> NDArray[np.float64]:
    if sparse.issparse(given):
        given = given.toarray()
    if not (hasattr(given, "__array__") or isinstance(given, list | tuple | range)):
        raise TypeError(
            f"Wrong type({type(given).__name__}) for {field}. It should be a list, an array, a "
            "series or a frame"
        )
    if np.ma.isMA(given):
        given = np.ma.filled(given.astype(np.float64), np.nan)
    if hasattr(given, "to_pandas"):  # Arrow and polars, with their own kinds of null
        given = given.to_pandas()
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise NNBoostError(f"The rows of {field} differ in length") from error
    if values.ndim not in (1, 2):
        raise NNBoostError(f"{field} must have 1 or 2 dimensions, not shape {values.shape}")
    if values.dtype.kind in "cmM":
        raise NNBoostError(f"{field} must be real numbers, not {values.dtype}")
    if values.dtype.kind not in "biuf":
        cells = values.astype(object)
        numbers = pd.to_numeric(pd.Series(cells.ravel()), errors="coerce")
        values = numbers.to_numpy(np.float64, na_value=np.nan).reshape(cells.shape)
        _refuse(field, cells, np.isnan(values) & ~pd.isna(cells), "a number")
    return np.array(values, np.float64, order="C")


def _to_ids(given: Any) -> NDArray[np.int64]:
    """Return group ids as integers that are the same in every process. An integer stays itself."""
    if hasattr(given, "to_pandas"):
        given = given.to_pandas()
    if getattr(given, "shape", ())[1:] == (1,):
        given = np.asarray(given)[:, 0]
    try:
        if not pd.api.types.is_list_like(given, allow_sets=False):
            raise TypeError(f"it is a {type(given).__name__}")
        index, distinct = pd.factorize(pd.Series(given))
    except (TypeError, ValueError) as error:
        raise NNBoostError(f"holdout_group must have one id for each row: {error}") from error
    _refuse("holdout_group", np.full(len(index), np.nan), index < 0, "an id")
    values = to_categories(distinct)
    ids = pd.util.hash_array(np.array([str(value) for value in values], object)).view(np.int64)
    for i, value in enumerate(values):
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            ids[i] = value
    return ids[index]


def _group(sizes: NDArray[np.float64], n_rows: int) -> NDArray[np.int32]:
    _refuse("group", sizes, ~(sizes >= 0), "a count of rows")
    counts = _to_integers("group", sizes)
    if (total := int(counts.sum(dtype=np.int64))) != n_rows:
        raise NNBoostError(
            f"Sum of query counts ({total}) differs from the number of rows ({n_rows}): group "
            "takes the size of each query, not a query id for each row"
        )
    return counts[counts > 0]


def _to_integers(field: str, values: NDArray[np.float64]) -> NDArray[np.int32]:
    is_bad = (values != np.round(values)) | (np.abs(values) > np.iinfo(np.int32).max)
    _refuse(field, values, is_bad, "a whole number")
    return values.astype(np.int32)


def _narrowed(values: NDArray[np.float64], tolerance: float) -> NDArray[Any]:
    """Return float32, unless some value would then be off by more than this share of itself."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.allclose(narrow, values, tolerance, 0, equal_nan=True) else values


def _refuse(field: str, values: NDArray[Any], is_bad: NDArray[np.bool_], wanted: str) -> None:
    if is_bad.any():
        cell = np.unravel_index(is_bad.argmax(), is_bad.shape)
        column = f", column {cell[1]}" if len(cell) == 2 else ""
        value = "NaN" if pd.isna(values.item(*cell)) is True else repr(values.item(*cell))
        raise NNBoostError(f"{field} must be {wanted}, but row {cell[0]}{column} is {value}")
