"""A model's columns: how they are learned from training rows, and saved."""

from collections.abc import Collection
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from nnboost._data.categories import Category, saved_categories
from nnboost._data.column_types import infer_columns
from nnboost._data.columns import Columns, RowIndex
from nnboost._data.conventions import Conventions
from nnboost._data.layout import Column, ColumnKind, Layout
from nnboost._data.names import default_names, quoted, saved_names
from nnboost._data.ranks import Gather, on_every_rank
from nnboost._data.single_row import as_single_row
from nnboost._data.sources import as_table, is_path
from nnboost._data.tables import MOST_COLUMNS, Positions, Table, every_position
from nnboost._data.time_column import with_date_limits
from nnboost._data.views import TableColumns
from nnboost._utils import logs
from nnboost._utils.privacy import MIN_ROWS
from nnboost.errors import NNBoostError

_COLUMN = TypeAdapter(Column)
_READ_AS: dict[ColumnKind, str] = {
    "number": "numbers",
    "date": "dates",
    "text": "text",
    "category": "categories",
    "ordered category": "ordered categories",
    "vector": "vectors",
}
_ONLY_BINS = "Only the bins of this data are left, without its rare categories and values."
_KEEP_RAW = "For the exact values, use free_raw_data=False, a plain DMatrix or nnboost.Dataset."


class Schema(Layout):
    """A model's columns, learned from its training rows. `read` turns any table into `Columns`."""

    @classmethod
    def fit(
        cls, dataset: Any, gather: Gather = lambda value: [value], used: Collection[int] = ()
    ) -> Self:
        """Learn the columns of a Dataset. If `used` names any, the others keep no vocabulary."""

        def outline() -> tuple[Any, ...]:
            contents = dataset._contents()
            return (
                contents.names,
                (contents.categorical, contents.text),
                contents.table.names,
                contents.table.conventions,
            )

        ranks = on_every_rank(gather, outline)
        names, listed, table_names, conventions = ranks[0]
        for rank, (their_names, their_listed, *_) in enumerate(ranks):
            if their_names != names:
                odd = quoted(sorted(set(names) ^ set(their_names))) or "their order"
                raise NNBoostError(f"Ranks 0 and {rank} differ in their columns: {odd}")
            if their_listed != listed:
                raise NNBoostError(
                    f"Ranks 0 and {rank} differ in categorical_feature or text_feature"
                )
        if conventions.is_binned:
            logs.warn(f"{_ONLY_BINS} The model will bin its input in the same way. {_KEEP_RAW}")
        columns = infer_columns(dataset._contents(), names, gather)
        for i in columns.keys() - (used or columns):
            columns[i] = columns[i].without_vocabulary()
        schema = cls(names, table_names, columns, replace(conventions, notations={}))
        if schema.dates:
            dated = with_date_limits(schema.read(dataset), gather)
            columns |= zip(schema.of_kind("date"), dated, strict=True)
            return cls(names, table_names, columns, schema.conventions)
        return schema

    @property
    def pandas_categorical(self) -> list[list[Category]] | None:
        """The stored categories of each column that had a categorical type, as in LightGBM."""
        if self.table_names is None:
            return None
        return [list(each.declared) for each in self.special.values() if each.declared is not None]

    def describe(self) -> str:
        """Say how each column is read, a kind on a line. A table of numbers needs no word."""
        if all(column.kind in ("number", "empty") for column in self.special.values()):
            return ""
        lines: dict[str, list[str]] = {f"Read as {each}": [] for each in _READ_AS.values()}
        unused = lines[f"Unused, as no category sets {MIN_ROWS} or more rows apart"] = []
        for i, name in enumerate(self.names):
            kind = self.special[i].kind if i in self.special else "number"
            if kind in ("category", "ordered category") and not self.vocabularies[i]:
                unused.append(name)
            else:
                lines[f"Read as {_READ_AS.get(kind, 'numbers')}"].append(name)
        return "\n".join(f"{start}: {quoted(names)}" for start, names in lines.items() if names)

    def read(self, data: Any, header: bool | None = None) -> TableColumns:
        """Match a table, one row, a Dataset or a file to the model's columns."""
        if isinstance(data, np.ndarray):
            return self._view(as_table(data))
        if is_path(data):
            from nnboost._data.file_rows import read_in_pieces  # a server may read no file

            ((_, data),) = read_in_pieces(data, self, header, n_cells=None)
        if not hasattr(type(data), "_contents"):
            return self._view(as_single_row(data) or as_table(data))
        contents = data._contents()
        if contents.table.conventions.is_binned and not self.conventions.is_binned:
            logs.warn(f"{_ONLY_BINS} Scores on it are approximate. {_KEEP_RAW}")
        is_reordered = contents.names != self.names and set(contents.names) == set(self.names)
        is_named_later = contents.table.names is None and is_reordered
        positions = self.positions(contents.names, len(self.names)) if is_named_later else None
        columns = self._view(contents.table, positions)
        columns.weight = contents.fields.get("weight")
        return columns

    def to_matrix(self, columns: Columns, rows: RowIndex = slice(None)) -> NDArray[np.float64]:
        """Return every column in order, with categories as codes, as exported models take them."""
        numbers, codes = columns.numbers(rows), columns.codes(rows)
        matrix = np.empty((len(numbers), len(self.names)))
        matrix[:, self.numeric_positions] = numbers
        matrix[:, list(self.categorical)] = np.where(codes < 0, np.nan, codes)
        return matrix

    def from_matrix(self, matrix: Any) -> TableColumns:
        """The inverse of `to_matrix`. A code outside its vocabulary is missing."""
        if matrix.ndim != 2 or matrix.shape[1] != len(self.names):
            raise NNBoostError(f"Expected {len(self.names)} columns, got shape {matrix.shape}")
        vectors = {
            i: np.full((matrix.shape[0], length), np.nan) for i, length in self.vectors.items()
        }
        return TableColumns.of_matrix(self, matrix, self.vocabularies, vectors)

    def state(self) -> dict[str, Any]:
        """Return plain JSON. A list that equals another is stored once, as it may be very long."""
        return {
            "names": len(self.names) if self._has_default_names else self.names,
            "table_names": True if self.table_names == self.names else self.table_names,
            "special": [[i, _column_state(column)] for i, column in self.special.items()],
            "conventions": self.conventions.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        try:
            if type(names := state["names"]) is int and 0 < names <= MOST_COLUMNS:
                names = default_names(names)
            names = saved_names(names, len(names))
            table_names = names if state["table_names"] is True else state["table_names"]
            conventions = Conventions.from_state(state["conventions"])
            special = dict(state["special"])
            if len(special) < len(state["special"]) or not all(
                type(i) is int and 0 <= i < len(names) for i in [*special, *conventions.bins]
            ):
                raise ValueError("a column is out of range, or of two kinds")
            return cls(
                names,
                None if table_names is None else saved_names(table_names, len(names)),
                {i: _saved_column(names[i], saved) for i, saved in special.items()},
                conventions,
            )
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise NNBoostError(f"The model's columns are corrupt: {error}") from error

    @cached_property
    def _has_default_names(self) -> bool:
        return all(name == f"Column_{i}" for i, name in enumerate(self.names))

    def _view(self, table: Table, positions: Positions | None = None) -> TableColumns:
        if self.conventions.absent_is_missing:
            table = table.with_absent_as_missing()
        if table.is_open_ended:
            positions = every_position(len(self.names))
            table = table.widened(len(self.names))
        if positions is None:
            positions = self.positions(table.names, table.n_columns)
        return TableColumns(self, table, positions)


def _column_state(column: Column) -> dict[str, Any]:
    """The fields that differ from a plain number's."""
    plain = vars(Column(column.name))
    state = {field: value for field, value in vars(column).items() if value != plain[field]}
    if "notation" in state:
        state["notation"] = asdict(column.notation)
    return state | ({"declared": True} if column.declared == column.categories else {})


def _saved_column(name: str, state: dict[str, Any]) -> Column:
    categories, declared = saved_categories(state.get("categories", [])), state.get("declared")
    declared = categories if declared is True else declared
    column = _COLUMN.validate_python({**state, "name": name, "categories": [], "declared": None})
    if (column.kind == "vector") != (0 < column.length <= MOST_COLUMNS):
        raise ValueError("a vector has no length")
    declared = None if declared is None else saved_categories(declared)
    return replace(column, categories=categories, declared=declared)
