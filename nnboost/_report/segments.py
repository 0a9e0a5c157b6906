"""Dividing rows by the values of one column, so that no segment gives a few rows away."""

from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.readers import open_table
from nnboost._data.schema import Schema
from nnboost._data.sources import is_path
from nnboost._data.task.named_columns import find_names
from nnboost._data.views import TableColumns
from nnboost._explain.shapley import Floats, Integers
from nnboost._pages import formats
from nnboost._utils.bands import TENTHS, band_edges, band_of
from nnboost._utils.privacy import MIN_ROWS
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

_MOST_SEGMENTS = 24


def read_segments(
    data: Any, by: Any, columns: TableColumns, rows: Integers
) -> tuple[str, list[str], Integers]:
    """The column's name, the segments' names, and the segment of each of `rows`.

    `by` is a column's name, or a value for each row of `data`.
    """
    columns, column = _find(data, by, columns)
    layout = columns.layout
    name, kind = layout.names[column], layout[column].kind
    if kind == "vector":
        raise NNBoostError(f"The column {name!r} holds vectors, which make no segments")
    if column in layout.vocabularies:
        index, names = columns.texts(rows, column)
        index, found = pd.factorize(np.array([*names, None], object)[index], sort=True)
        names = list(found)
    else:
        values = columns.numbers(rows, layout.numeric_positions.searchsorted([column]))[:, 0]
        index, is_known = np.full(len(rows), -1), ~np.isnan(values)
        index[is_known], names = (_periods if kind == "date" else _numbers)(values[is_known])
    return name, *_pooled(np.where(index < 0, len(names), index), [*names, "(missing)"])


def _find(data: Any, by: Any, columns: TableColumns) -> tuple[TableColumns, int]:
    """A table that has the column, and its place there. The model's own are read in its way."""
    layout = columns.layout
    if isinstance(by, str):
        table = columns.table
        whole = open_table(data).data if is_path(data) else pd.DataFrame(columns=table.names)
        names = dict.fromkeys([*layout.names, *getattr(whole, "columns", ())])
        [name] = find_names(pd.DataFrame(columns=list(names)), [by])
        if name in layout.names and layout[layout.names.index(name)].kind != "empty":
            return columns, layout.names.index(name)
        if name in getattr(whole, "columns", ()) and is_path(data):
            by = whole[name].replace("", None)
        else:
            place = [*table.names].index(name) if table.names else layout.names.index(name)
            index, distinct = table.factorize(slice(None), place)
            by = pd.Series(np.array([*distinct, None], object)[index], name=name).infer_objects()
    if np.shape(by) != (columns.n_rows,):
        raise NNBoostError(f"by has shape {np.shape(by)} for {columns.n_rows} rows")
    cells = pd.Series(by)
    rows = Dataset(cells.to_frame(str(cells.name or "segment")), text_feature=False)
    return Schema.fit(rows).read(rows), 0


def _numbers(values: Floats) -> tuple[Integers, list[str]]:
    distinct, index = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_SEGMENTS:
        return index, [formats.exact(each) for each in distinct]
    edges = band_edges(values, TENTHS)
    return band_of(values, edges), formats.bands(edges)


def _periods(seconds: Floats) -> tuple[Integers, list[str]]:
    dates = pd.DatetimeIndex(seconds.astype("M8[s]"))
    for unit in "DMQY":
        index, periods = pd.factorize(dates.to_period(unit), sort=True)
        if len(periods) <= _MOST_SEGMENTS:
            break
    return index, list(map(str, periods))


def _pooled(index: Integers, names: list[str]) -> tuple[list[str], Integers]:
    """Keep the largest segments, and put the others in one."""
    sizes = np.bincount(index, minlength=len(names))
    kept = np.argsort(-sizes, kind="stable")[: min((sizes >= MIN_ROWS).sum(), _MOST_SEGMENTS + 1)]
    # A few rows that were left out could be worked out from the whole and the other segments.
    if 0 < len(index) - sizes[kept].sum() < MIN_ROWS:
        kept = kept[:-1]
    kept, place = np.sort(kept), np.full(len(names), len(kept))
    place[kept] = np.arange(len(kept))
    others = ["(pooled)"] * int(sizes[kept].sum() < len(index))
    return [names[i] for i in kept] + others, place[index]
