"""A model's columns, cells and outputs, as its user knows them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.layout import Layout
from nnboost._explain.shapley import Floats
from nnboost._model.predictor import Predictor


def output_names(predictor: Predictor) -> list[str]:
    """A name for each raw score: its class's label, if there is one for each."""
    params, n_outputs = predictor.params, predictor.model.n_outputs
    if len(classes := predictor.notes.get("classes", ())) == n_outputs:
        return list(map(str, classes))
    if params.objective_name == "normal":
        return ["mean", "log deviation"]
    if params.objective_name == "quantile" and isinstance(params.alpha, tuple):
        return [f"quantile {alpha}" for alpha in params.alpha]
    return [f"{'class' if params.num_class > 1 else 'output'} {i}" for i in range(n_outputs)]


def readable_codes(schema: Layout, column: int) -> NDArray[np.int64]:
    """The codes of the categories that are not hashed."""
    vocabulary = schema.lookups[column]
    return np.delete(np.arange(len(vocabulary.categories)), [*vocabulary.hashed.values()])


def as_given(schema: Layout, column: int, cells: Floats) -> NDArray[np.object_]:
    """Categories for codes, dates for seconds, and None for what is missing."""
    is_present, given = ~np.isnan(cells), np.full(len(cells), None)
    present = cells[is_present]
    if column in schema.vocabularies:
        given[is_present] = np.array(schema.vocabularies[column], object)[present.astype(np.int64)]
    elif schema[column].kind == "date":
        given[is_present] = list(pd.DatetimeIndex((present * 1e6).round().astype("M8[us]")))
    else:
        given[is_present] = present
    return given
