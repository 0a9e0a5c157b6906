"""One record for each of a model's columns, and where those columns are in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from nnboost._data.categories import Category, Vocabulary
from nnboost._data.conventions import Conventions
from nnboost._data.names import find_by_name
from nnboost._data.notation import AS_CATEGORIES, Notation, Typing
from nnboost._data.tables import Kind, Positions, every_position
from nnboost.errors import NNBoostError

#: An empty column had no value in training. It counts as a number, and anything else is missing.
ColumnKind = Literal["number", "date", "category", "ordered category", "text", "vector", "empty"]


@dataclass(frozen=True)
class Column:
    """How a model reads one column."""

    name: str
    kind: ColumnKind = "number"
    #: The vocabulary: the categories that enough training rows share, and hashes of rarer ones. A
    #: code is a place here, and an ordered category counts as that number. Texts are here too.
    categories: list[Category] = field(default_factory=list)
    notation: Notation = field(default_factory=Notation)
    #: The categories in the order of the column's type, if it had a categorical one.
    declared: list[Category] | None = None
    #: The salt of the hashes.
    salt: int = 0
    #: The length of a vector.
    length: int = 0
    #: The characters of a text that are read, or None for all.
    max_characters: int | None = None
    #: Dates before the first or after the second are placeholders, and count as missing.
    limits: tuple[float | None, float | None] | None = None

    @property
    def is_categorical(self) -> bool:
        """Whether it is among the codes, not the numbers. A vector's code is always −1."""
        return self.kind in ("category", "text", "vector")

    @property
    def has_vocabulary(self) -> bool:
        return self.is_categorical or self.kind == "ordered category"

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories, self.salt)

    def without_vocabulary(self) -> Self:
        """The column with no categories, and not read by its words."""
        kind = "category" if self.kind == "text" else self.kind
        return replace(self, kind=kind, categories=[], declared=self.declared and [], salt=0)

    def cut(self, cells: list[Category]) -> list[Category]:
        """The cells as far as they are read."""
        if self.max_characters is None:
            return cells
        return [each[: self.max_characters] if isinstance(each, str) else each for each in cells]


class Layout:
    """A model's columns as a list: `layout[i]` is the `Column` at position i.

    A sparse table may have millions of columns, so only those that are not plain numbers are kept,
    in `special`. The record of any other is made when it is asked for.
    """

    def __init__(
        self,
        names: list[str],
        table_names: list[str] | None,
        columns: Mapping[int, Column],
        conventions: Conventions,
    ) -> None:
        self.names, self.conventions = names, conventions
        #: The training table's own names, which `feature_name` may have replaced.
        self.table_names = table_names
        self._last_match: tuple[list[str] | None, Positions | None] = None, None
        self.special = {i: columns[i] for i in sorted(columns) if columns[i] != Column(names[i])}
        special = self.special.items()
        #: The positions of the columns that `Columns.codes` gives, and their vocabularies' sizes.
        self.categorical = tuple(i for i, column in special if column.is_categorical)
        self.n_categories = tuple(len(self[i].categories) for i in self.categorical)
        #: The positions of the others, which `Columns.numbers` gives.
        self.numeric: Sequence[int] = range(len(names))
        self.numeric_positions = np.arange(len(names))
        if self.categorical:
            self.numeric_positions = np.delete(self.numeric_positions, self.categorical)
            self.numeric = tuple(self.numeric_positions.tolist())
        #: The places, among the numeric columns, of those that hold seconds since 1970.
        self.dates = tuple(self.numeric_positions.searchsorted(self.of_kind("date")).tolist())
        #: The kind of a table's column that needs no conversion, if that is not `Kind.NUMBER`.
        #: An order, a time zone or a limit is the model's own, so there every kind needs one.
        self.direct_kinds: dict[int, Kind | None] = dict.fromkeys(self.of_kind("ordered category"))
        for i in self.of_kind("date"):
            self.direct_kinds[i] = None if self[i].notation.zone or self[i].limits else Kind.DATE
        self.text = self.of_kind("text")
        #: By position: each vector's length, each vocabulary, and the same ready to be looked up.
        self.vectors = {i: self[i].length for i in self.of_kind("vector")}
        self.vocabularies = {i: column.categories for i, column in special if column.has_vocabulary}
        self.lookups = {i: self[i].vocabulary for i in self.vocabularies}

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, position: int) -> Column:
        return self.special.get(position) or Column(self.names[position])

    def of_kind(self, kind: ColumnKind) -> tuple[int, ...]:
        """The positions of the columns of any kind but "number"."""
        return tuple(i for i, column in self.special.items() if column.kind == kind)

    def typings(self) -> dict[int, Typing]:
        """How a later file's cells are to be read, in each column for which that is decided."""
        typings: dict[int, Typing] = dict.fromkeys(self.numeric, ("numbers", Notation()))
        for i, column in self.special.items():
            typings[i] = "dates" if column.kind == "date" else "numbers", column.notation
        for i in self.conventions.ignored.union(self.of_kind("empty")):
            typings.pop(i, None)
        return typings | dict.fromkeys(self.vocabularies, AS_CATEGORIES)

    def holds_strings(self, position: int) -> bool:
        return position in self.lookups and str in map(type, self.lookups[position].readable)

    def positions(self, given: list[str] | None, width: int) -> Positions:
        """Where each of the model's columns is, in a table with these names."""
        if given is not None and (by_name := self.positions_by_name(given)) is not None:
            return by_name
        if width != len(self.names):
            raise NNBoostError(
                f"The number of features in data ({width}) is not the same as it was in "
                f"training data ({len(self.names)})"
            )
        return every_position(width)

    def positions_by_name(self, given: list[str]) -> Positions | None:
        """Find the model's columns by name, or return None if either side has no real names."""
        if given == (self.table_names or self.names):
            return every_position(len(given))
        if (last := self._last_match)[0] != given:  # A server is sent the same names each time.
            found = find_by_name(given, self.names, self.table_names, self.conventions.ignored)
            last = self._last_match = given, found
        return last[1]
