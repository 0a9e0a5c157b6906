"""A model's columns: their names, kinds and vocabularies, and how a table is matched to them."""

from collections import Counter
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from nnboost.errors import NNBoostError
from nnboost.features.columns import Columns, RowIndex
from nnboost.features.conventions import Conventions
from nnboost.features.labels import Label, Vocabulary
from nnboost.features.sources import as_table, is_path
from nnboost.features.survey import Gather, Source, Survey, on_every_rank, survey
from nnboost.features.tables import Kind, Matrix, Positions, Table
from nnboost.features.views import TableColumns

_MOST_NAMES_IN_A_MESSAGE = 10


class HasSource(Protocol):
    """A Dataset, as this layer sees it."""

    def _source(self) -> Source: ...


def default_names(n_columns: int) -> list[str]:
    return [f"Column_{i}" for i in range(n_columns)]


class Schema:
    """Fitted once, on the training rows. It is also the `Layout` of the columns that it reads."""

    def __init__(
        self,
        names: list[str],
        table_names: list[str] | None,
        found: Survey,
        conventions: Conventions,
    ) -> None:
        self.names = names
        self.conventions = conventions
        # The training table's own names, which `feature_name` may have replaced.
        self._table_names = table_names
        self._found = found
        #: The labels of every column that is read by label. A label's code is its place.
        self.vocabularies = dict(sorted((found.categories | found.ordinals).items()))
        self.lookups = {i: Vocabulary(labels) for i, labels in self.vocabularies.items()}
        self.categorical = tuple(sorted(found.categories))
        self.numeric = tuple(i for i in range(len(names)) if i not in found.categories)
        self.n_levels = tuple(len(found.categories[i]) for i in self.categorical)
        self.numeric_positions = np.array(self.numeric, np.int64)
        self.dates = tuple(self.numeric_positions.searchsorted(found.dates).tolist())
        #: What each column must be read as, where that is not a plain number.
        self.special = dict.fromkeys(found.dates, Kind.DATE)
        self.special |= dict.fromkeys(found.ordinals, Kind.ORDERED)

    @classmethod
    def fit(cls, dataset: HasSource, gather: Gather = lambda value: [value]) -> Self:
        """Learn the columns of a Dataset. `gather` turns a value into a list of every rank's."""

        def outline() -> tuple[Any, ...]:
            source = dataset._source()
            names = source.names or default_names(source.table.n_columns)
            return names, source.categorical, source.table.names, source.table.conventions

        ranks = on_every_rank(gather, outline)
        names, categorical, table_names, conventions = ranks[0]
        for rank, (their_names, their_categorical, *_) in enumerate(ranks):
            if their_names != names:
                odd = _listed(sorted(set(names) ^ set(their_names))) or "their order"
                raise NNBoostError(f"Ranks 0 and {rank} differ in their columns: {odd}")
            if their_categorical != categorical:
                raise NNBoostError(f"Ranks 0 and {rank} differ in categorical_feature")
        return cls(names, table_names, survey(dataset._source(), names, gather), conventions)

    @property
    def pandas_categorical(self) -> list[list[Label]] | None:
        """As in LightGBM: the categories of each column that had a categorical type."""
        if self._table_names is None:
            return None
        return [list(labels) for _, labels in sorted(self._found.declared.items())]

    def read(self, data: Any, header: bool | None = None) -> Columns:
        """Match a table, a Dataset or a file to the model's columns. No row is read yet."""
        if is_path(data):
            table = self._read_file(data, header)
        elif hasattr(type(data), "_source"):
            source = data._source()
            table = source.table
            if table.names is None and source.names and set(source.names) == set(self.names):
                return self._view(table, self._positions_by_name(source.names, self.names))
        else:
            table = as_table(data)
        return self._view(table, self._positions(table))

    def to_matrix(self, columns: Columns, rows: RowIndex = slice(None)) -> NDArray[np.float64]:
        """What exported models take: every column in order, categories as codes, NaN missing."""
        numbers, codes = columns.numbers(rows), columns.codes(rows)
        matrix = np.empty((len(numbers), len(self.names)))
        matrix[:, self.numeric_positions] = numbers
        matrix[:, list(self.categorical)] = np.where(codes < 0, np.nan, codes)
        return matrix

    def from_matrix(self, matrix: Any) -> Columns:
        """The inverse of `to_matrix`. A code outside its vocabulary is missing."""
        if matrix.ndim != 2 or matrix.shape[1] != len(self.names):
            raise NNBoostError(f"Expected {len(self.names)} columns, got shape {matrix.shape}")
        return TableColumns(self, Matrix(matrix), np.arange(len(self.names)), is_coded=True)

    def state(self) -> dict[str, Any]:
        """Plain JSON. A list that equals another is stored once, as it may be a million long."""
        found = self._found
        return {
            "names": self.names,
            "table_names": True if self._table_names == self.names else self._table_names,
            "dates": found.dates,
            "categories": [[i, labels] for i, labels in found.categories.items()],
            "ordinals": [[i, labels] for i, labels in found.ordinals.items()],
            "declared": [
                [i, None if labels == self.vocabularies[i] else labels]
                for i, labels in found.declared.items()
            ],
            "conventions": self.conventions.state(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        try:
            names = list(state["names"])
            categories, ordinals = dict(state["categories"]), dict(state["ordinals"])
            vocabularies = categories | ordinals
            declared = {i: labels or vocabularies[i] for i, labels in state["declared"]}
            if not set(range(len(names))).issuperset([*vocabularies, *state["dates"]]):
                raise ValueError("a column is out of range")
            return cls(
                names,
                names if state["table_names"] is True else state["table_names"],
                Survey(list(state["dates"]), categories, ordinals, declared),
                Conventions.from_state(state["conventions"]),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise NNBoostError(f"The model's columns are corrupt: {error}") from error

    def _view(self, table: Table, positions: Positions) -> Columns:
        if self.conventions.absent_is_missing:
            table = table.with_absent_as_missing()
        return TableColumns(self, table, positions)

    def _positions(self, table: Table) -> Positions:
        """Where in the table each of the model's columns is."""
        n_columns, given = len(self.names), table.names
        expected = self._table_names or self.names
        if given == expected:
            return np.arange(n_columns)
        if given is not None:
            # LightGBM writes underscores for spaces, and a Dataset it has freed has no other names.
            for spelled in (given, [name.replace(" ", "_") for name in given]):
                for names in (expected, self.names):
                    if set(spelled).issuperset(names):
                        return self._positions_by_name(spelled, names)
            has_no_names = self._table_names is None or _are_numbered(expected)
            if not set(given).isdisjoint(expected) or not (has_no_names or _are_numbered(given)):
                missing = [name for name in expected if name not in set(given)]
                raise NNBoostError(f"The data lacks columns of the model: {_listed(missing)}")
        if table.n_columns == n_columns:
            return np.arange(n_columns)
        if table.n_columns == n_columns + len(self.conventions.unused):
            return np.delete(np.arange(table.n_columns), self.conventions.unused)
        raise NNBoostError(
            f"The number of features in data ({table.n_columns}) is not the same as it was in "
            f"training data ({n_columns})"
        )

    @staticmethod
    def _positions_by_name(given: list[str], wanted: list[str]) -> Positions:
        counts = Counter(given)
        if repeated := [name for name in wanted if counts[name] > 1]:
            raise NNBoostError(f"The data has several columns named {_listed(repeated)}")
        position = {name: i for i, name in enumerate(given)}
        return np.array([position[name] for name in wanted], np.int64)

    def _read_file(self, path: Any, header: bool | None) -> Table:
        raise NotImplementedError


def _are_numbered(names: list[str]) -> bool:
    """Whether these are only the numbers that pandas gives to columns with no name."""
    return all(name == str(i) for i, name in enumerate(names))


def _listed(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMES_IN_A_MESSAGE]))
    more = len(names) - _MOST_NAMES_IN_A_MESSAGE
    return f"{shown} and {more} more" if more > 0 else shown
