"""Attributions in the form that the plots of the library shap take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._data.schema import Schema
from nnboost._data.views import TableColumns
from nnboost._explain.cells import as_given
from nnboost._explain.explainer import Explainer
from nnboost._explain.interactions import Interactions
from nnboost._explain.shapley import Floats
from nnboost._pages.formats import printable
from nnboost.errors import NNBoostError, import_extra

_MOST_VALUES = 2**29
_LONGEST_LABEL = 40
_YEAR = 365.2425 * 86_400


def explanation(
    explainer: Explainer,
    schema: Schema,
    columns: TableColumns,
    interactions: bool,
    outputs: list[str],
) -> Any:
    shap = import_extra("shap", "shap")
    shape = (columns.n_rows, *[explainer.n_columns] * (1 + interactions), len(explainer.bias))
    if np.prod(shape, dtype=float) > _MOST_VALUES:
        raise NNBoostError(
            f"An explanation of shape {shape} is past the limit of {_MOST_VALUES:,} values. "
            "Explain fewer rows at a time"
        )
    values = np.empty(shape)
    for part, rows, block in explainer.blocks(columns):
        values[part] = Interactions.of(explainer).spread(rows, block) if interactions else block
    base_values = np.tile(explainer.bias, (len(values), 1))
    if shape[-1] == 1:
        values, base_values = values[..., 0], base_values[:, 0]
    numbers, shown = _cells(schema, columns)
    return shap.Explanation(
        values,
        base_values,
        numbers,
        shown,
        feature_names=list(columns.layout.names),
        output_names=outputs if shape[-1] > 1 else None,
    )


def _cells(schema: Schema, columns: TableColumns) -> tuple[Floats, NDArray[np.object_]]:
    """Numbers by which a plot places and colours each cell, and what it calls the cell."""
    everything = slice(None)
    numbers = schema.to_matrix(columns)
    shown = numbers.astype(object)
    for column in schema.of_kind("date"):
        dates = as_given(schema, column, numbers[:, column])
        shown[:, column] = [np.nan if date is None else date for date in dates]
        numbers[:, column] = 1970 + numbers[:, column] / _YEAR
    for column, categories in schema.vocabularies.items():
        if column in schema.vectors:
            shown[:, column] = "vector"
            numbers[:, column] = np.linalg.norm(columns.vectors(everything, column), axis=1)
            continue
        index, strings = columns.texts(everything, column)
        shown[:, column] = np.array([*map(_short, strings), "missing"], object)[index]
        # Known categories in their order, then unseen ones, then a place for the missing.
        later = len(categories) + np.where(index < 0, len(strings), index)
        places = np.where(np.isnan(numbers[:, column]), later, numbers[:, column])
        numbers[:, column] = np.unique(places, return_inverse=True)[1]
    return numbers, shown


def _short(label: str) -> str:
    """A label that fits a plot, and whose dollar signs matplotlib does not read as a formula."""
    cut = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
    return printable(cut).replace("$", r"\$") if cut.count("$") > 1 else printable(cut)
