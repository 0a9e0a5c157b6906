"""Reads one table for several models, each of which was fitted with a schema of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnboost._data.column_types import ColumnTypes
from nnboost._data.columns import Columns
from nnboost._data.conventions import Conventions
from nnboost._data.labels import Label
from nnboost._data.schema import Schema, are_numbered, default_names
from nnboost._data.tables import Kind, matrix_table
from nnboost._data.views import TableColumns
from nnboost.errors import NNBoostError

_BLOCK_CELLS = 1 << 22
_SPARSE_BLOCK_ROWS = 1 << 16


def plain_schema(
    names: list[str], categories: dict[int, list[Label]], conventions: Conventions
) -> Schema:
    """Make a schema of numbers and categories that was not learned from a table."""
    state = Schema(names, names, ColumnTypes(categories=categories), conventions).state()
    return Schema.from_state(state)  # which checks the names and labels


def is_same(one: Schema, other: Schema) -> bool:
    return one is other or one.state() == other.state()


def shared_schema(first: Schema, others: Sequence[Schema]) -> Schema:
    """Make a schema with `first`'s columns that loses nothing which any of the schemas reads."""
    if all(is_same(first, other) for other in others):
        return first
    labels = {i: dict.fromkeys(vocabulary) for i, vocabulary in first.vocabularies.items()}
    read_as_numbers, text, empty = set(), set(first.text), first.types.empty
    for other in others:
        for own, position in enumerate(match_columns(first.names, other.names)):
            if own in other.types.empty:
                continue
            if other.vectors.get(own) != first.vectors.get(position):
                raise NNBoostError(f"The models differ on the vectors in {first.names[position]!r}")
            if position in empty:
                empty -= {position}
            if own in other.text:
                text.add(position)
            if own in other.vocabularies:
                labels.get(position, {}).update(dict.fromkeys(other.vocabularies[own]))
            elif position in labels:
                if words := [label for label in labels[position] if isinstance(label, str)]:
                    raise NNBoostError(
                        f"Column {first.names[position]!r} holds labels such as {words[0]!r}, but "
                        "one of the models was trained on numbers there"
                    )
                read_as_numbers.add(position)
    # Bins and zeros for missing values are each model's own business, after this schema.
    conventions = replace(first.conventions, bins={}, missing_is_zero=False)
    categories = {i: list(each) for i, each in labels.items() if i not in read_as_numbers}
    declared = {i: each for i, each in first.types.declared.items() if i in categories}
    both = sorted(text & categories.keys())
    types = ColumnTypes(first.types.dates, categories, {}, declared, both, first.vectors, empty)
    return Schema(first.names, first.table_names, types, conventions)


def match_columns(names: list[str], wanted: list[str]) -> list[int]:
    """Find each of `wanted` among `names`: by name, or in order if either side has none."""
    position = {name.replace(" ", "_"): i for i, name in enumerate(names)}  # LightGBM's spelling
    position |= {name: i for i, name in enumerate(names)}
    found = [position.get(name, position.get(name.replace(" ", "_"))) for name in wanted]
    if None not in found:
        return [i for i in found if i is not None]
    if len(names) != len(wanted):
        cause = f"one has {len(wanted)} columns and another {len(names)}"
    elif any(each == default_names(len(each)) or are_numbered(each) for each in (names, wanted)):
        return list(range(len(names)))
    else:
        cause = f"{wanted[found.index(None)]!r} is missing"
    raise NNBoostError(f"The models and the data do not have the same columns: {cause}")


class Translation:
    """Turns columns that were read under a shared schema into what `target` would have read."""

    def __init__(self, shared: Schema, target: Schema) -> None:
        self._shared, self.target = shared, target
        self._positions = match_columns(shared.names, target.names)
        self._labels: dict[int, list[Label]] = {}
        self._retyped = [i for i in target.types.empty if self._positions[i] in shared.lookups]
        self._kinds = [target.special.get(i, Kind.NUMBER) for i in range(len(target.names))]
        for column, position in enumerate(self._positions):
            if column in target.types.empty:  # It may have got any type since.
                continue
            if column in target.vocabularies:
                self._kinds[column] = Kind.VECTOR if column in target.vectors else Kind.TEXT
            if target.vectors.get(column) != shared.vectors.get(position):
                raise NNBoostError(f"The models differ on column {shared.names[position]!r}")
            if position in shared.vocabularies:
                if column not in target.vocabularies:
                    raise NNBoostError(f"The models differ on column {shared.names[position]!r}")
                self._labels[column] = shared.vocabularies[position]

    def blocks(self, columns: Columns) -> Iterator[tuple[slice, Columns]]:
        """Yield blocks of rows, each with its columns as `target` reads them."""
        shared = self._shared
        is_sparse = columns.is_sparse and not (shared.categorical or self.target.lookups)
        width = len(shared.names) + sum(shared.vectors.values())
        step = _SPARSE_BLOCK_ROWS if is_sparse else _BLOCK_CELLS // width + 1
        for start in range(0, columns.n_rows, step):
            rows = slice(start, min(start + step, columns.n_rows))
            matrix = columns.sparse_numbers(rows) if is_sparse else shared.to_matrix(columns, rows)
            matrix, labels = matrix[:, self._positions], dict(self._labels)
            if not is_sparse:
                matrix[:, self._retyped] = np.nan
            for i in self.target.text:  # No vocabulary has the texts that training did not see.
                if self._positions[i] in shared.text:
                    matrix[:, i], strings = columns.texts(rows, self._positions[i])
                    labels[i] = list(strings)
            vectors = {i: columns.vectors(rows, self._positions[i]) for i in self.target.vectors}
            table = matrix_table(matrix, None, self._kinds, labels, vectors=vectors)
            yield rows, TableColumns(self.target, table, np.arange(table.n_columns))
