"""A model's columns and cells, as its user knows them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.schema import Schema
from nnboost._explain.shapley import Floats


def kind_of(schema: Schema, column: int) -> str:
    kinds = {
        "text": schema.text,
        "vector": schema.vectors,
        "category": schema.types.categories,
        "ordered category": schema.types.ordinals,
        "date": schema.types.dates,
    }
    return next((kind for kind, columns in kinds.items() if column in columns), "number")


def as_given(schema: Schema, column: int, cells: Floats) -> NDArray[np.object_]:
    """Labels for codes, dates for seconds, and None for what is missing."""
    is_present, given = ~np.isnan(cells), np.full(len(cells), None)
    present = cells[is_present]
    if column in schema.vocabularies:
        given[is_present] = np.array(schema.vocabularies[column], object)[present.astype(np.int64)]
    elif column in schema.types.dates:
        given[is_present] = list(pd.DatetimeIndex((present * 1e6).round().astype("M8[us]")))
    else:
        given[is_present] = present
    return given
