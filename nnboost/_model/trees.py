"""A LightGBM or XGBoost model as one term of a weighted sum."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nnboost._data.categories import Category, to_category
from nnboost._data.columns import Columns
from nnboost._data.conventions import Conventions
from nnboost._data.names import default_names, match_columns
from nnboost._data.schema import Schema
from nnboost._data.translation import plain_schema
from nnboost._data.views import TableColumns
from nnboost._utils.hardware import Hardware
from nnboost._utils.openmp_clash import warn_of_clash
from nnboost.errors import NNBoostError, import_extra
from nnboost_adapters.tree_models import LOADERS, TreeModel


@dataclass(frozen=True)
class Trees:
    """A tree model's first rounds, for columns that were read under the schema from `schema_of`."""

    model: TreeModel
    n_rounds: int
    #: Whether an `init_score` takes the place of XGBoost's intercept, as its `base_margin` does.
    has_offset: bool = False

    @property
    def n_outputs(self) -> int:
        return self.model.n_outputs

    def scores(self, columns: Columns, hardware: Hardware) -> NDArray[np.float64]:
        schema, rows = columns.layout, slice(None)
        assert isinstance(schema, Schema)
        if len(schema.names) != self.model.n_columns:
            raise NNBoostError(f"The {self.model.library} model does not fit its columns")
        if self.n_rounds == 0:  # Both libraries would read that as all rounds.
            return np.zeros((columns.n_rows, self.n_outputs))
        zero_is_missing = schema.conventions.missing == 0
        if columns.is_sparse and zero_is_missing == self.model.absent_is_missing:
            matrix = csr_matrix(columns.sparse_numbers(rows))
        else:
            matrix = schema.to_matrix(columns, rows)
        return self.model.raw_scores(matrix, self.n_rounds, hardware.n_threads, self.has_offset)

    def cut(self, n_rounds: int) -> Self:
        return replace(self, n_rounds=n_rounds)

    def store(self, arrays: dict[str, NDArray[Any]], prefix: str) -> dict[str, Any]:
        arrays[f"{prefix}saved"] = np.frombuffer(self.model.saved, np.uint8)
        return {
            "library": self.model.library,
            "n_rounds": self.n_rounds,
            "has_offset": self.has_offset,
            **self.model.settings,
        }

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: dict[str, NDArray[Any]], prefix: str) -> Self:
        library, n_rounds = header["library"], header["n_rounds"]
        load = LOADERS[library]
        import_extra(library, library)
        warn_of_clash()
        settings = {name: header[name] for name in load.setting_names if name in header}
        model = load(arrays[f"{prefix}saved"].tobytes(), settings)
        if type(n_rounds) is not int or not 0 <= n_rounds <= model.n_rounds:
            raise NNBoostError(f"The {library} model does not have {n_rounds} rounds")
        return cls(model, n_rounds, bool(header.get("has_offset")))


def schema_of(model: TreeModel, data: TableColumns) -> Schema:
    """How a tree model reads the columns of `data`."""
    data_schema = data.layout
    positions = match_columns(data_schema.names, model.names or default_names(model.n_columns))
    names = [data_schema.names[position] for position in positions]
    columns = model.category_columns
    if columns is None:
        columns = _find_category_columns(model, data, positions)
    categories = {
        column: [*map(to_category, own)]
        for column, own in zip(columns, model.categories, strict=False)
        # Where the data has plain numbers, both libraries take them for codes.
        if positions[column] in data_schema.vocabularies
    }
    for column in model.cut_categories.keys() & categories.keys():
        categories[column] = _whole_categories(
            model.cut_categories[column], data, positions[column]
        )
    for column in model.coded_columns:  # XGBoost then takes the codes of the data's own type.
        if declared := data.declared(positions[column]):
            categories[column] = declared
    gaps_were_missing = data.is_sparse and model.absent_is_missing
    zero_is_missing = gaps_were_missing and not data_schema.conventions.absent_is_missing
    return plain_schema(names, categories, Conventions(missing=0.0 if zero_is_missing else None))


def _find_category_columns(model: TreeModel, data: TableColumns, positions: list[int]) -> list[int]:
    """LightGBM lists categories for the columns of a categorical type, which text must have had."""
    by_value = {i for i, column in data.layout.special.items() if column.declared is not None}
    coded = data.layout.vocabularies.keys() - data.layout.vectors.keys()
    by_value |= {i for i in coded if str in map(type, data.distinct(i))}
    columns = [column for column, position in enumerate(positions) if position in by_value]
    if columns and model.categories and len(columns) != len(model.categories):
        raise NNBoostError(
            f"The {model.library} model was trained on {len(model.categories)} columns of a "
            f"categorical type, but the data has {len(columns)}"
        )
    return columns


def _whole_categories(start: bytes, data: TableColumns, position: int) -> list[Category]:
    """The data's own categories, if they are those of which XGBoost kept the start."""
    categories = data.declared(position) or data.distinct(position)
    text = "".join(map(str, categories))
    if start not in (text.encode(), text.encode()[: len(text)]):
        name = data.layout.names[position]
        raise NNBoostError(
            f"XGBoost does not keep the non-ASCII categories of column {name!r} "
            "whole. Give the column the categorical type that it had when XGBoost was trained"
        )
    return categories
