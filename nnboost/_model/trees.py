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
    labelled = model.labelled_columns
    if labelled is None:
        labelled = _find_labelled(model, data, positions)
    categories = {
        column: [to_category(label) for label in labels]
        for column, labels in zip(labelled, model.labels, strict=False)
        # Where the data has plain numbers, both libraries take them for codes.
        if positions[column] in data_schema.vocabularies
    }
    for column in model.cut_labels.keys() & categories.keys():
        categories[column] = _whole_labels(model.cut_labels[column], data, positions[column])
    for column in model.coded_columns:  # XGBoost then takes the codes of the data's own type.
        if declared := data.declared(positions[column]):
            categories[column] = declared
    gaps_were_missing = data.is_sparse and model.absent_is_missing
    zero_is_missing = gaps_were_missing and not data_schema.conventions.absent_is_missing
    return plain_schema(names, categories, Conventions(missing=0.0 if zero_is_missing else None))


def _find_labelled(model: TreeModel, data: TableColumns, positions: list[int]) -> list[int]:
    """LightGBM lists labels for the columns of a categorical type, which text must have had."""
    by_label = {i for i, column in data.layout.special.items() if column.declared is not None}
    coded = data.layout.vocabularies.keys() - data.layout.vectors.keys()
    by_label |= {i for i in coded if str in map(type, data.distinct(i))}
    labelled = [column for column, position in enumerate(positions) if position in by_label]
    if labelled and model.labels and len(labelled) != len(model.labels):
        raise NNBoostError(
            f"The {model.library} model was trained on {len(model.labels)} columns of a "
            f"categorical type, but the data has {len(labelled)}"
        )
    return labelled


def _whole_labels(start: bytes, data: TableColumns, position: int) -> list[Category]:
    """The data's own categories, if they are those of which XGBoost kept the start."""
    labels = data.declared(position) or data.distinct(position)
    text = "".join(map(str, labels))
    if start not in (text.encode(), text.encode()[: len(text)]):
        name = data.layout.names[position]
        raise NNBoostError(
            f"XGBoost does not keep the non-ASCII labels of column {name!r} "
            "whole. Give the column the categorical type that it had when XGBoost was trained"
        )
    return labels
