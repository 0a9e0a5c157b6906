"""A table's columns as a schema reads them: numbers and category codes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnboost._data.categories import Category, Texts, as_texts, in_order
from nnboost._data.columns import RowIndex
from nnboost._data.conventions import Conventions
from nnboost._data.layout import Layout
from nnboost._data.notation import AS_VECTORS, Notation, Typing
from nnboost._data.parsing import parse_column
from nnboost._data.tables import (
    TYPED,
    Factorized,
    Kind,
    Positions,
    Table,
    every_position,
    matrix_table,
)
from nnboost.errors import NNBoostError

#: The most characters of a text. That is a long book.
MAX_TEXT_LENGTH = 1_000_000
_BLOCK_ROWS = 1 << 16
_IN_UTC = Notation(zone="UTC")
_KIND_IN_A_MATRIX = {
    "number": Kind.NUMBER,
    "empty": Kind.NUMBER,
    "date": Kind.DATE,
    "vector": Kind.VECTOR,
}


class TableColumns:
    """The `Columns` of a table. The model's column i is the table's column `positions[i]`."""

    def __init__(self, layout: Layout, table: Table, positions: Positions) -> None:
        self.layout = layout
        self.n_rows = table.n_rows
        self.is_sparse, self.is_mapped = table.is_sparse, table.is_mapped
        self.table, self.positions = table, positions
        #: The rows' weights, if they come from a Dataset that has any.
        self.weight: NDArray[np.floating] | None = None
        self._kept_codes: dict[int, NDArray[np.signedinteger]] | None = None
        self._numeric = positions[layout.numeric_positions] if layout.categorical else positions
        if table.conventions.notations:
            self._check_units()
        # The places of the numeric columns that the table cannot hand over as they are.
        self._indirect: list[int] = []
        kinds, wanted, number = table.kinds, layout.direct_kinds, Kind.NUMBER
        if wanted or kinds.count(number) < len(kinds):
            pairs = enumerate(zip(layout.numeric, self._numeric.tolist(), strict=True))
            self._indirect = [
                i for i, (own, at) in pairs if kinds[at] is not wanted.get(own, number)
            ]

    @classmethod
    def of_matrix(
        cls,
        layout: Layout,
        matrix: Any,
        categories: Mapping[int, list[Category]],
        vectors: Mapping[int, NDArray[np.float64]],
    ) -> Self:
        """Read a matrix of the layout's columns, with dates in UTC and codes into `categories`."""
        kinds = [Kind.NUMBER] * len(layout)
        for i, column in layout.special.items():
            kinds[i] = _KIND_IN_A_MATRIX.get(column.kind, Kind.TEXT)
        table = matrix_table(matrix, None, kinds, categories, vectors)
        table.conventions = Conventions(notations=dict.fromkeys(layout.of_kind("date"), _IN_UTC))
        return cls(layout, table, every_position(len(layout)))

    def numbers(
        self, rows: RowIndex, which: NDArray[np.int64] | None = None
    ) -> NDArray[np.float64]:
        columns, positions, indirect = self.layout.numeric_positions, self._numeric, self._indirect
        if which is not None:
            columns, positions = columns[which], positions[which]
            indirect = indirect and np.flatnonzero(np.isin(which, indirect)).tolist()
        if indirect:
            is_direct = np.ones(len(columns), bool)
            is_direct[indirect] = False
            block = np.empty((self.table.count(rows), len(columns)))
            block[:, is_direct] = self.table.numbers(rows, positions[is_direct])
            for i in indirect:
                block[:, i] = self._numbers_from_cells(rows, int(columns[i]))
        else:
            block = self.table.numbers(rows, positions)
        self.layout.conventions.apply(block, columns)
        return block

    def sparse_numbers(self, rows: RowIndex) -> sparse.csr_array:
        if self._indirect:
            return sparse.csr_array(self.numbers(rows))
        block = self.table.sparse_numbers(rows, self._numeric)
        return self.layout.conventions.apply_sparse(block, self.layout.numeric_positions)

    def codes(self, rows: RowIndex) -> NDArray[np.int64]:
        columns = self.layout.categorical
        codes = np.empty((self.table.count(rows), len(columns)), np.int64)
        for i, column in enumerate(columns):
            codes[:, i] = self.column_codes(rows, column)
        return codes

    def texts(self, rows: RowIndex, column: int) -> Texts:
        return as_texts(*self._cells(rows, column))

    def vectors(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        position, length = int(self.positions[column]), self.layout.vectors[column]
        name = self.layout.names[column]
        if position not in self.table.conventions.ignored:
            block = parse_column(self.table, rows, position, AS_VECTORS, name)
            if block.shape[1] == length:
                return block
            if block.shape[1]:
                raise NNBoostError(
                    f"Column {name!r} held vectors of length {length} in training, but here it "
                    f"has vectors of length {block.shape[1]}"
                )
        return np.full((self.table.count(rows), length), np.nan)

    def has_category(self, rows: RowIndex, column: int) -> NDArray[np.bool_]:
        """Whether each cell holds a category, be it rare or unseen in training."""
        index, cells = self._cells(rows, column)
        if self.table.kinds[self.positions[column]] is Kind.NUMBER:  # where −1 means missing
            return np.array([*(0 <= float(cell) < np.inf for cell in cells), False])[index]
        return index >= 0

    def declared(self, column: int) -> list[Category] | None:
        """Every category that the column's type lists in this table, if it has such a type."""
        position = int(self.positions[column])
        return self.table.declared(position) if self.table.kinds[position] in TYPED else None

    def distinct(self, column: int) -> list[Category]:
        """Every category that the column has in this table, in order."""
        return in_order(self._cells(slice(None), column)[1])

    def _check_units(self) -> None:
        for column, record in self.layout.special.items():
            given = self.table.conventions.notations.get(int(self.positions[column]))
            is_read = record.kind == "number" and column not in self.layout.conventions.ignored
            if is_read and given and given.unit and record.notation.unit not in ("", given.unit):
                raise NNBoostError(
                    f"Column {record.name!r} held numbers in {record.notation.unit!r} in training, "
                    f"but here they are in {given.unit!r}"
                )

    def _cells(self, rows: RowIndex, column: int) -> Factorized:
        position = int(self.positions[column])
        if position in self.table.conventions.ignored:  # its zeros are not categories
            return np.full(self.table.count(rows), -1), []
        index, cells = self.table.factorize(rows, position)
        if column not in self.layout.text:
            return index, cells
        record = self.layout[column]
        cells = record.cut(cells)
        if (longest := max(map(len, map(str, cells)), default=0)) > MAX_TEXT_LENGTH:
            raise NNBoostError(
                f"Column {record.name!r} has a text of {longest:,} characters, and the limit is "
                f"{MAX_TEXT_LENGTH:,}. Shorten or split it"
            )
        return index, cells

    def keep_codes(self) -> None:
        """Convert each column of categories only once, for rows that are read many times."""
        self._kept_codes = None if self.is_mapped else {}

    def column_codes(self, rows: RowIndex, column: int) -> NDArray[np.int64]:
        """The codes of one column that has a vocabulary."""
        if self._kept_codes is None:
            return self._read_codes(rows, column)
        if column not in self._kept_codes:
            n_codes = len(self.layout.lookups[column].categories)
            codes = np.empty(self.n_rows, np.min_scalar_type(-1 - n_codes))
            for block in self.table.blocks(_BLOCK_ROWS):
                codes[block] = self._read_codes(block, column)
            self._kept_codes[column] = codes
        return self._kept_codes[column][rows].astype(np.int64)

    def _read_codes(self, rows: RowIndex, column: int) -> NDArray[np.int64]:
        position, vocabulary = int(self.positions[column]), self.layout.lookups[column]
        if column in self.layout.vectors:
            return np.full(self.table.count(rows), -1)
        index, cells = self._cells(rows, column)
        if cells and self.table.kinds[position] is Kind.NUMBER:
            self._check_numbers_as_categories(column, cells)
        return vocabulary.codes(cells, index)

    def _check_numbers_as_categories(self, column: int, numbers: list[Category]) -> None:
        name, vocabulary = self.layout.names[column], self.layout.lookups[column]
        if vocabulary.has_only_words:
            raise NNBoostError(
                f"Column {name!r} holds numbers, but the model was trained on categories such as "
                f"{vocabulary.readable[0]!r}: pass those, not their codes"
            )
        if (number := vocabulary.first_ambiguous(numbers)) is not None:
            raise NNBoostError(
                f"Column {name!r} has the number {number}, which several of its categories spell. "
                "Read the column as strings"
            )
        is_rounded = vocabulary.has_long_ids and self.table.holds_floats(
            int(self.positions[column])
        )
        if is_rounded and any(isinstance(each, int) and abs(each) >= 2**53 for each in numbers):
            raise NNBoostError(
                f"Column {name!r} has floats, which lack the last digits of its long ids. Read the "
                "column as strings or integers"
            )

    def _numbers_from_cells(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        record = self.layout[column]
        if column in self.layout.conventions.ignored:
            return np.zeros(self.table.count(rows))
        if record.kind == "empty":
            return np.full(self.table.count(rows), np.nan)
        if record.kind == "ordered category":
            codes = self.column_codes(rows, column)
            return np.where(codes < 0, np.nan, codes)
        position = int(self.positions[column])
        if position in self.table.conventions.ignored:
            return np.full(self.table.count(rows), np.nan)
        typing: Typing = "dates" if record.kind == "date" else "numbers", record.notation
        values = parse_column(self.table, rows, position, typing, record.name)
        if record.limits:
            low, high = record.limits
            return np.where(np.clip(values, low, high) == values, values, np.nan)
        return values
