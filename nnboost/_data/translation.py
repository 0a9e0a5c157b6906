"""Reading one table for several models, each of which was fitted with a schema of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._data.conventions import Conventions
from nnboost._data.labels import Label, to_labels
from nnboost._data.schema import Schema, default_names
from nnboost.errors import NNBoostError

_BLOCK_CELLS = 1 << 22
_SPARSE_BLOCK_ROWS = 1 << 16


def plain_schema(
    names: list[str], categories: dict[int, list[Label]], conventions: Conventions
) -> Schema:
    """A schema of numbers and categories that was not learned from a table."""
    state = {"names": names, "table_names": True, "dates": [], "ordinals": [], "declared": []}
    return Schema.from_state(
        state | {"categories": list(categories.items()), "conventions": conventions.state()}
    )


def is_same(one: Schema, other: Schema) -> bool:
    return one is other or one.state() == other.state()


def shared_schema(first: Schema, others: Sequence[Schema]) -> Schema:
    """A schema with `first`'s columns that loses nothing which any of the schemas reads."""
    if all(is_same(first, other) for other in others):
        return first
    state = first.state()
    labels = {i: dict.fromkeys(vocabulary) for i, vocabulary in first.vocabularies.items()}
    read_as_numbers = set()
    for other in others:
        for own, position in enumerate(match_columns(first.names, other.names)):
            if own in other.vocabularies:
                labels.get(position, {}).update(dict.fromkeys(other.vocabularies[own]))
            elif position in labels:
                _check_are_numbers(first.names[position], list(labels[position]))
                read_as_numbers.add(position)
    # Bins and zeros for missing values are each model's own business, after this schema.
    conventions = state["conventions"] | {"bins": [], "missing_is_zero": False}
    categories = [[i, list(each)] for i, each in labels.items() if i not in read_as_numbers]
    declared = [[i, each or first.vocabularies[i]] for i, each in state["declared"]]
    return Schema.from_state(
        state
        | {
            "categories": categories,
            "ordinals": [],
            "declared": [pair for pair in declared if pair[0] not in read_as_numbers],
            "conventions": conventions,
        }
    )


def match_columns(names: list[str], wanted: list[str]) -> list[int]:
    """Where each of `wanted` is among `names`: by name, or in order if either side has none."""
    position = {name.replace(" ", "_"): i for i, name in enumerate(names)}  # LightGBM's spelling
    position |= {name: i for i, name in enumerate(names)}
    found = [position.get(name, position.get(name.replace(" ", "_"))) for name in wanted]
    if None not in found:
        return [i for i in found if i is not None]
    if len(names) != len(wanted):
        cause = f"one has {len(wanted)} columns and another {len(names)}"
    elif _are_made_up(names) or _are_made_up(wanted):
        return list(range(len(names)))
    else:
        cause = f"{wanted[found.index(None)]!r} is missing"
    raise NNBoostError(f"The models and the data do not have the same columns: {cause}")


class Translation:
    """Turns columns that were read under a shared schema into what `target` would have read."""

    def __init__(self, shared: Schema, target: Schema) -> None:
        self._shared, self.target = shared, target
        self._positions = match_columns(shared.names, target.names)
        #: Where both read a column by label: the target's code for each shared code.
        self._recodings: dict[int, NDArray[np.int64]] = {}
        for column, position in enumerate(self._positions):
            if position in shared.vocabularies:
                if column not in target.vocabularies:
                    raise NNBoostError(f"The models differ on column {shared.names[position]!r}")
                labels = shared.vocabularies[position]
                every_code = np.append(np.arange(len(labels)), -1)
                self._recodings[column] = target.lookups[column].codes(labels, every_code)

    def blocks(self, columns: Columns) -> Iterator[tuple[slice, Columns]]:
        stays_sparse = columns.is_sparse and not (self._shared.categorical or self.target.lookups)
        step = _SPARSE_BLOCK_ROWS if stays_sparse else _BLOCK_CELLS // len(self._shared.names) + 1
        for start in range(0, columns.n_rows, step):
            rows = slice(start, min(start + step, columns.n_rows))
            if stays_sparse:
                matrix: Any = columns.sparse_numbers(rows)[:, self._positions]
            else:
                matrix = self._recoded(self._shared.to_matrix(columns, rows)[:, self._positions])
            yield rows, self.target.from_matrix(matrix)

    def _recoded(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        for column, vocabulary in self.target.lookups.items():
            values, is_missing = matrix[:, column], np.isnan(matrix[:, column])
            if column in self._recodings:
                codes = self._recodings[column][np.where(is_missing, -1, values).astype(np.int64)]
            else:
                distinct, index = np.unique(values, return_inverse=True)
                codes = vocabulary.codes(to_labels(distinct), np.where(is_missing, -1, index))
            matrix[:, column] = np.where(codes < 0, np.nan, codes)
        return matrix


def _check_are_numbers(name: str, labels: list[Label]) -> None:
    for label in labels:
        if isinstance(label, str):
            raise NNBoostError(
                f"Column {name!r} holds labels such as {label!r}, but one of the models was "
                "trained on numbers there"
            )


def _are_made_up(names: list[str]) -> bool:
    return names in (default_names(len(names)), [str(i) for i in range(len(names))])
