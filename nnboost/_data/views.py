"""A table's columns as a schema reads them: numbers and category codes."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnboost._data.columns import RowIndex
from nnboost._data.labels import Texts, as_texts, decoded, shortened
from nnboost._data.notation import AS_VECTORS, Notation, Typing
from nnboost._data.parsing import parse_column
from nnboost._data.tables import Kind, Levels, Positions, Table, every_position
from nnboost.errors import NNBoostError

if TYPE_CHECKING:
    from nnboost._data.schema import Schema

_USUAL = Notation()


class TableColumns:
    """The `Columns` of a table. The model's column i is the table's column `positions[i]`.

    With `is_coded`, the table is a matrix that already holds codes and seconds.
    """

    def __init__(
        self, schema: "Schema", table: Table, positions: Positions, is_coded: bool = False
    ) -> None:
        self.layout = schema
        self.n_rows = table.n_rows
        self.is_sparse, self.is_mapped = table.is_sparse, table.is_mapped
        self.table, self.positions, self._is_coded = table, positions, is_coded
        numeric, kinds = schema.numeric_positions, table.kinds
        self._numeric = numeric if positions is every_position(len(kinds)) else positions[numeric]
        # Numeric columns that the table cannot hand over as they are: they go through their labels.
        self._indirect: list[int] = []
        if not is_coded and (schema.special or kinds.count(Kind.NUMBER) < len(kinds)):
            wanted, number, ordered = schema.special.get, Kind.NUMBER, Kind.ORDERED
            self._indirect = [
                column
                for column, position in zip(schema.numeric, self._numeric.tolist(), strict=True)
                if kinds[position] is not wanted(column, number)
                or kinds[position] is ordered
                or (
                    kinds[position] is Kind.DATE
                    and not table.time_zone(position)
                    and schema.conventions.notations.get(column, _USUAL).zone
                )
            ]

    def numbers(
        self, rows: RowIndex, which: NDArray[np.int64] | None = None
    ) -> NDArray[np.float64]:
        columns, positions = self.layout.numeric_positions, self._numeric
        if which is not None:
            columns, positions = columns[which], positions[which]
        if self._indirect:
            is_indirect = np.zeros(len(self.positions), bool)
            is_indirect[self._indirect] = True
            is_direct = ~is_indirect[columns]
            block = np.empty((self.table.count(rows), len(columns)))
            block[:, is_direct] = self.table.numbers(rows, positions[is_direct])
            for i in np.flatnonzero(~is_direct).tolist():
                block[:, i] = self._numbers_from_labels(rows, int(columns[i]))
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
        if self._is_coded:
            block = self.table.numbers(rows, np.array(columns, np.int64))
            is_known = (block >= 0) & (block < np.array(self.layout.n_levels))
            return np.where(is_known, block, -1).astype(np.int64)
        codes = np.empty((self.table.count(rows), len(columns)), np.int64)
        for i, column in enumerate(columns):
            codes[:, i] = self._column_codes(rows, column)
        return codes

    def texts(self, rows: RowIndex, column: int) -> Texts:
        if self._is_coded:
            coded = self.table.numbers(rows, np.array([column]))[:, 0]
            return as_texts(*decoded(coded, self.layout.vocabularies[column]))
        return as_texts(*self._levels(rows, column))

    def vectors(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        position, length = int(self.positions[column]), self.layout.vectors[column]
        name = self.layout.names[column]
        if not (self._is_coded or position in self.table.conventions.ignored):
            block = parse_column(self.table, rows, position, AS_VECTORS, name)
            if block.shape[1] == length:
                return block
            if block.shape[1]:
                raise NNBoostError(
                    f"Column {name!r} held vectors of length {length} in training, but here it "
                    f"has vectors of length {block.shape[1]}"
                )
        return np.full((self.table.count(rows), length), np.nan)

    def has_label(self, rows: RowIndex, column: int) -> NDArray[np.bool_]:
        """Whether each cell of a column of labels holds one, be it unseen in training."""
        index, labels = self._levels(rows, column)
        if self.table.kinds[self.positions[column]] is Kind.NUMBER:  # where −1 means missing
            return np.array([*(0 <= float(label) < np.inf for label in labels), False])[index]
        return index >= 0

    def _levels(self, rows: RowIndex, column: int) -> Levels:
        position = int(self.positions[column])
        if position in self.table.conventions.ignored:  # its zeros are not labels
            return np.full(self.table.count(rows), -1), []
        return self.table.levels(rows, position)

    def _column_codes(self, rows: RowIndex, column: int) -> NDArray[np.int64]:
        position, vocabulary = int(self.positions[column]), self.layout.lookups[column]
        if column in self.layout.vectors:
            return np.full(self.table.count(rows), -1)
        index, labels = self._levels(rows, column)
        if column in self.layout.text:
            labels = shortened(labels)
        holds_numbers = self.table.kinds[position] is Kind.NUMBER and labels
        if holds_numbers and vocabulary.labels and not vocabulary.has_numbers:
            raise NNBoostError(
                f"Column {self.layout.names[column]!r} holds numbers, but the model was trained on "
                f"labels such as {vocabulary.labels[0]!r}: pass the labels, not their codes"
            )
        return vocabulary.codes(labels, index)

    def _numbers_from_labels(self, rows: RowIndex, column: int) -> NDArray[np.float64]:
        if column in self.layout.conventions.ignored:
            return np.zeros(self.table.count(rows))
        if column in self.layout.types.empty:
            return np.full(self.table.count(rows), np.nan)
        wanted = self.layout.special.get(column, Kind.NUMBER)
        if wanted is Kind.ORDERED:
            codes = self._column_codes(rows, column)
            return np.where(codes < 0, np.nan, codes)
        position = int(self.positions[column])
        if position in self.table.conventions.ignored:
            return np.full(self.table.count(rows), np.nan)
        notation = self.layout.conventions.notations.get(column, _USUAL)
        typing: Typing = "dates" if wanted is Kind.DATE else "numbers", notation
        return parse_column(self.table, rows, position, typing, self.layout.names[column])
