"""A model's columns: their names, kinds and vocabularies, and how a table is matched to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.column_types import ColumnTypes, Gather, infer_column_types, on_every_rank
from nnboost._data.columns import Columns, RowIndex
from nnboost._data.conventions import Conventions
from nnboost._data.labels import Label, Vocabulary, composed, saved_labels, saved_names
from nnboost._data.notation import AS_CATEGORIES, Notation, Typing
from nnboost._data.single_row import as_single_row
from nnboost._data.sources import as_table, is_path
from nnboost._data.tables import (
    MOST_COLUMNS,
    Kind,
    Positions,
    Table,
    every_position,
    matrix_table,
)
from nnboost._data.views import TableColumns
from nnboost._utils import logs
from nnboost.errors import NNBoostError

_MOST_NAMES_IN_A_MESSAGE = 10
_ONLY_BINS = "Only the bins of this data are left, without its rare categories and values."
_KEEP_RAW = "For the exact values, use free_raw_data=False, a plain DMatrix or nnboost.Dataset."


def default_names(n_columns: int) -> list[str]:
    return [f"Column_{i}" for i in range(n_columns)]


class Schema:
    """A model's columns, learned from its training rows, and the `Layout` of what it reads."""

    def __init__(
        self,
        names: list[str],
        table_names: list[str] | None,
        types: ColumnTypes,
        conventions: Conventions,
    ) -> None:
        self.names = names
        self.conventions = conventions
        # The training table's own names, which `feature_name` may have replaced.
        self.table_names = table_names
        self.types = types
        #: The labels of every column that is read by label. A label's code is its place.
        self.vocabularies = dict(sorted((types.categories | types.ordinals).items()))
        self.lookups = {i: Vocabulary(labels) for i, labels in self.vocabularies.items()}
        self.categorical = tuple(sorted(types.categories))
        self.numeric_positions = every_position(len(names))
        self.numeric: Sequence[int] = range(len(names))  # A sparse table may have millions.
        if self.categorical:
            self.numeric_positions = np.delete(self.numeric_positions, self.categorical)
            self.numeric = tuple(self.numeric_positions.tolist())
        self.n_levels = tuple(len(types.categories[i]) for i in self.categorical)
        self.dates = tuple(self.numeric_positions.searchsorted(types.dates).tolist())
        self.text, self.vectors = tuple(sorted(types.text)), types.vectors
        #: What each column must be read as, where that is not a plain number.
        self.special = dict.fromkeys(types.dates, Kind.DATE)
        self.special |= dict.fromkeys(types.ordinals, Kind.ORDERED)
        self._last_match: tuple[list[str] | None, Positions | None] = None, None

    @classmethod
    def fit(cls, dataset: Any, gather: Gather = lambda value: [value]) -> Self:
        """Learn the columns of a Dataset. `gather` turns a value into a list of every rank's."""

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
                odd = _listed(sorted(set(names) ^ set(their_names))) or "their order"
                raise NNBoostError(f"Ranks 0 and {rank} differ in their columns: {odd}")
            if their_listed != listed:
                raise NNBoostError(
                    f"Ranks 0 and {rank} differ in categorical_feature or text_feature"
                )
        if conventions.is_binned:
            logs.warn(f"{_ONLY_BINS} The model will bin its input in the same way. {_KEEP_RAW}")
        types, notations = infer_column_types(dataset._contents(), names, gather)
        return cls(names, table_names, types, replace(conventions, notations=notations))

    @property
    def pandas_categorical(self) -> list[list[Label]] | None:
        """The categories of each column that had a categorical type, as in LightGBM."""
        if self.table_names is None:
            return None
        return [list(labels) for _, labels in sorted(self.types.declared.items())]

    def describe(self) -> str:
        """Say how each column is read, a kind on a line. A table of numbers needs no word."""
        kinds = self.special | dict.fromkeys(self.categorical, Kind.CATEGORY)
        kinds |= dict.fromkeys(self.text, Kind.TEXT) | dict.fromkeys(self.vectors, Kind.VECTOR)
        names: dict[Kind, list[str]] = {kind: [] for kind in Kind}
        for i, name in enumerate(self.names if kinds else ()):
            names[kinds.get(i, Kind.NUMBER)].append(name)
        return "\n".join(f"Read as {kind}: {_listed(own)}" for kind, own in names.items() if own)

    def typings(self) -> dict[int, Typing]:
        """How a later file's cells are to be read, in each column for which that is decided."""
        notations, undecided = (
            self.conventions.notations,
            self.conventions.ignored | self.types.empty,
        )
        values: dict[int, Typing] = {
            i: ("dates" if i in self.special else "numbers", notations.get(i, Notation()))
            for i in self.numeric
            if i not in undecided
        }
        return values | dict.fromkeys(self.vocabularies, AS_CATEGORIES)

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
        if contents.table.names is None and is_reordered:
            return self._view(contents.table, self.positions(contents.names, len(self.names)))
        return self._view(contents.table)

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
        return TableColumns(
            self, matrix_table(matrix), every_position(len(self.names)), is_coded=True
        )

    def state(self) -> dict[str, Any]:
        """Return plain JSON. A list that equals another is stored once, as it may be very long."""
        return {
            "names": len(self.names) if self._has_default_names else self.names,
            "table_names": True if self.table_names == self.names else self.table_names,
            "dates": self.types.dates,
            "categories": [[i, labels] for i, labels in self.types.categories.items()],
            "ordinals": [[i, labels] for i, labels in self.types.ordinals.items()],
            "declared": [
                [i, None if labels == self.vocabularies[i] else labels]
                for i, labels in self.types.declared.items()
            ],
            "conventions": self.conventions.state(),
            "text": list(self.text),
            "vectors": [[i, length] for i, length in self.vectors.items()],
            "empty": sorted(self.types.empty),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        try:
            if type(names := state["names"]) is int and 0 < names <= MOST_COLUMNS:
                names = default_names(names)
            names = saved_names(names, len(names))
            table_names = names if state["table_names"] is True else state["table_names"]
            categories = {i: saved_labels(labels) for i, labels in state["categories"]}
            ordinals = {i: saved_labels(labels) for i, labels in state["ordinals"]}
            vocabularies = categories | ordinals
            declared = {i: saved_labels(own or vocabularies[i]) for i, own in state["declared"]}
            conventions = Conventions.from_state(state["conventions"])
            dates, empty = list(state["dates"]), frozenset(state.get("empty", []))
            special = [*categories, *ordinals, *dates, *empty]
            if len(set(special)) < len(special) or not all(
                type(i) is int and 0 <= i < len(names) for i in [*special, *conventions.bins]
            ):
                raise ValueError("a column is out of range, or of two kinds")
            text, vectors = list(state.get("text", [])), dict(state.get("vectors", []))
            if not (
                len({*text, *vectors}) == len(text) + len(vectors)
                and all(type(i) is int and i in categories for i in [*text, *vectors])
                and all(type(n) is int and 0 < n <= MOST_COLUMNS for n in vectors.values())
            ):
                raise ValueError("a column of text or vectors is not among the categories")
            return cls(
                names,
                None if table_names is None else saved_names(table_names, len(names)),
                ColumnTypes(dates, categories, ordinals, declared, text, vectors, empty),
                conventions,
            )
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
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
        expected = self.table_names or self.names
        if given == expected:
            return every_position(len(given))
        if (last := self._last_match)[0] != given:  # A server is sent the same names each time.
            last = self._last_match = given, self._matched(given, expected)
        return last[1]

    def _matched(self, given: list[str], expected: list[str]) -> Positions | None:
        needed = [i for i in range(len(expected)) if i not in self.conventions.ignored]
        for spell in (str, _loosely):
            counts = Counter(map(spell, given))
            for names in (expected, self.names):
                wanted = [spell(names[i]) for i in needed]
                if len(set(wanted)) == len(wanted) and all(name in counts for name in wanted):
                    if repeated := [name for name in wanted if counts[name] > 1]:
                        raise NNBoostError(f"The data has several columns {_listed(repeated)}")
                    position = {spell(name): i for i, name in enumerate(given)}
                    return np.array([position.get(spell(name), 0) for name in names], np.int64)
        present = set(given)
        has_no_names = self.table_names is None or are_numbered(expected) or are_numbered(given)
        if has_no_names and present.isdisjoint(expected):
            return None
        missing = [expected[i] for i in needed if expected[i] not in present]
        raise NNBoostError(f"The data lacks columns of the model: {_listed(missing)}")


def _loosely(name: str) -> str:
    """Return a name without case, and with the underscores that LightGBM puts for spaces."""
    return composed(name).strip().replace(" ", "_").casefold()


def are_numbered(names: list[str]) -> bool:
    """Whether these are only the numbers that pandas gives to columns with no name."""
    return all(name == str(i) for i, name in enumerate(names))


def _listed(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMES_IN_A_MESSAGE]))
    more = len(names) - _MOST_NAMES_IN_A_MESSAGE
    return f"{shown} and {more} more" if more > 0 else shown
