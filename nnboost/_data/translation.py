"""Reads one table for several models, each of which was fitted with a schema of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np

from nnboost._data.categories import Category
from nnboost._data.columns import Columns
from nnboost._data.conventions import Conventions
from nnboost._data.layout import Column
from nnboost._data.names import match_columns
from nnboost._data.schema import Schema
from nnboost._data.views import TableColumns
from nnboost._utils.arrays import FEW_ROWS
from nnboost.errors import NNBoostError

_BLOCK_CELLS = 1 << 22
_SPARSE_BLOCK_ROWS = 1 << 16


def plain_schema(
    names: list[str], categories: dict[int, list[Category]], conventions: Conventions
) -> Schema:
    """Make a schema of numbers and categories that was not learned from a table."""
    columns = {i: Column(names[i], "category", each) for i, each in categories.items()}
    state = Schema(names, names, columns, conventions).state()
    return Schema.from_state(state)  # which checks the names and categories


def without_hashes(schema: Schema) -> Schema:
    """For a schema that only passes cells on to models, which bring their own vocabularies."""
    columns = {
        i: replace(column, categories=column.vocabulary.readable, salt=0)
        for i, column in schema.special.items()
    }
    return Schema(schema.names, schema.table_names, columns, schema.conventions)


def is_same(one: Schema, other: Schema) -> bool:
    return one is other or one.state() == other.state()


def shared_schema(first: Schema, others: Sequence[Schema]) -> Schema:
    """Make a schema with `first`'s columns that loses nothing which any of the schemas reads."""
    if all(is_same(first, other) for other in others):
        return first
    columns, read_as_numbers = dict(first.special), set()
    for other in others:
        for own, position in enumerate(match_columns(first.names, other.names)):
            if position in columns or own in other.special:
                ours, theirs = columns.get(position, first[position]), other[own]
                columns[position] = _shared_column(ours, theirs)
                if ours.has_vocabulary and not theirs.has_vocabulary and theirs.kind != "empty":
                    read_as_numbers.add(position)
    for position, column in columns.items():
        if position in read_as_numbers:
            columns[position] = Column(column.name, notation=column.notation)
        elif column.kind == "ordered category":  # Each model has an order of its own.
            columns[position] = replace(column, kind="category")
    # Bins and zeros for missing values are each model's own business, after this schema.
    conventions = replace(first.conventions, bins={}, missing_is_zero=False)
    return Schema(first.names, first.table_names, columns, conventions)


def _shared_column(ours: Column, theirs: Column) -> Column:
    if theirs.kind == "empty":
        return ours
    if theirs.length != ours.length:
        raise NNBoostError(f"The models differ on the vectors in {ours.name!r}")
    if not ours.has_vocabulary:
        limits = ours.limits if ours.limits == theirs.limits else None
        return replace(ours, kind="number" if ours.kind == "empty" else ours.kind, limits=limits)
    readable = () if theirs.has_vocabulary else ours.vocabulary.readable
    if words := [each for each in readable if isinstance(each, str)]:
        raise NNBoostError(
            f"Column {ours.name!r} holds categories such as {words[0]!r}, but one of the models "
            "was trained on numbers there"
        )
    if ours.salt and theirs.salt and ours.salt != theirs.salt:
        raise NNBoostError(
            f"The models hash the rare categories of {ours.name!r} differently, since they were "
            "trained with different names for that column. Train them with the same names"
        )
    kind = "text" if theirs.kind == "text" else ours.kind
    categories = list(dict.fromkeys(ours.categories + theirs.categories))
    salt = ours.salt or theirs.salt
    return replace(ours, kind=kind, categories=categories, salt=salt, max_characters=None)


class Translation:
    """Turns columns that were read under a shared schema into what `target` would have read."""

    def __init__(self, shared: Schema, target: Schema) -> None:
        self._shared, self.target = shared, target
        self._positions = match_columns(shared.names, target.names)
        self._categories: dict[int, list[Category]] = {}
        #: The columns that were empty for the target, and have got categories since.
        self._retyped: list[int] = []
        for i, position in enumerate(self._positions):
            if i not in target.special and position not in shared.special:
                continue
            wanted, given = target[i], shared[position]
            if wanted.kind == "empty":
                self._retyped += [i] if given.has_vocabulary else []
                continue
            if wanted.length != given.length or given.has_vocabulary > wanted.has_vocabulary:
                raise NNBoostError(f"The models differ on column {given.name!r}")
            if given.has_vocabulary:
                self._categories[i] = given.categories

    def blocks(self, columns: Columns) -> Iterator[tuple[slice, Columns]]:
        """Yield blocks of rows, each with its columns as `target` reads them."""
        shared = self._shared
        is_sparse = columns.is_sparse and not (shared.categorical or self.target.lookups)
        width = len(shared.names) + sum(shared.vectors.values())
        step = _SPARSE_BLOCK_ROWS if is_sparse else _BLOCK_CELLS // width + 1
        # A few last rows join the block before: alone they would round otherwise than the rest.
        starts = range(0, columns.n_rows, step)
        bounds = [i for i in starts if i == 0 or columns.n_rows - i > FEW_ROWS]
        for rows in starmap(slice, pairwise([*bounds, columns.n_rows])):
            matrix = columns.sparse_numbers(rows) if is_sparse else shared.to_matrix(columns, rows)
            matrix, categories = matrix[:, self._positions], dict(self._categories)
            if not is_sparse:
                matrix[:, self._retyped] = np.nan
            for i in self.target.text:  # No vocabulary has rare or new texts.
                if self._positions[i] in shared.text:
                    matrix[:, i], strings = columns.texts(rows, self._positions[i])
                    categories[i] = list(strings)
            vectors = {i: columns.vectors(rows, self._positions[i]) for i in self.target.vectors}
            yield rows, TableColumns.of_matrix(self.target, matrix, categories, vectors)
