"""What a constructed Dataset holds: a table, its columns' names and roles, and the rows' fields."""

from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.fields import subset_of
from nnboost._data.notation import AS_CATEGORIES, Typing
from nnboost._data.tables import CATEGORICAL, Kind, Table, join, other_than_numbers
from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class DatasetContents:
    """A table, what is known of its columns, and its rows' labels, weights and other fields."""

    table: Table
    fields: dict[str, Any] = field(default_factory=dict)
    names: list[str] | None = None
    #: Positions of the categorical columns, or None to go by the columns' types.
    categorical: frozenset[int] | None = None
    #: Positions of the text columns, or None to go by their cells.
    text: frozenset[int] | None = None

    @property
    def table_names(self) -> list[str] | None:
        return self.table.names

    def typings(self) -> dict[int, Typing]:
        """How a later file's cells are to be read, in each column for which that is decided."""
        kinds = self.table.kinds
        written: dict[int, Typing] = {
            i: ("dates" if kinds[i] is Kind.DATE else "numbers", notation)
            for i, notation in self.table.conventions.notations.items()
        }
        return written | {i: AS_CATEGORIES for i, kind in enumerate(kinds) if kind in CATEGORICAL}

    def holds_strings(self, position: int) -> bool:
        return position < self.table.n_columns and self.table.kinds[position] is Kind.TEXT

    def categorical_positions(self, kinds: list[Kind] | None = None) -> list[int]:
        """List the columns that are declared to be categorical, by LightGBM's rule."""
        if self.categorical is not None:
            return sorted(self.categorical)
        found = other_than_numbers(kinds or self.table.kinds)
        return [i for i, kind in found.items() if kind is Kind.CATEGORY]

    def take(self, rows: NDArray[np.int64]) -> Self:
        """Select rows, given in order, with their fields."""
        if len(outside := rows[(rows < 0) | (rows >= self.table.n_rows)]):
            raise NNBoostError(
                f"used_indices has row {outside[0]}, but there are {self.table.n_rows} rows"
            )
        fields = {name: subset_of(name, values, rows) for name, values in self.fields.items()}
        return replace(self, table=self.table.take(rows), fields=fields)

    def join(self, other: Self) -> Self:
        """Append the columns of `other`. A name that is taken gets LightGBM's prefix."""
        if self.table.n_rows != other.table.n_rows:
            raise NNBoostError(
                "Cannot add features from other Dataset with a different number of rows"
            )
        names, start = dict.fromkeys(self.names or ()), self.table.n_columns
        for name in other.names or ():
            candidates = chain([name], (f"D{n}_{name}" for n in count(2)))
            names[next(each for each in candidates if each not in names)] = None
        categorical = text = None
        if self.categorical is not None or other.categorical is not None:
            shifted = (start + i for i in other.categorical_positions())
            categorical = frozenset([*self.categorical_positions(), *shifted])
        if self.text is not None or other.text is not None:
            text = frozenset([*(self.text or ()), *(start + i for i in other.text or ())])
        is_named = self.table.names is not None and other.table.names is not None
        table = join(self.table, other.table, list(names) if is_named else None)
        return replace(self, table=table, names=list(names), categorical=categorical, text=text)
