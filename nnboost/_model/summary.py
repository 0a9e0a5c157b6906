"""What explanations and drift need to know about the training table. It holds no rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.layout import Layout
from nnboost._data.patched_rows import Floats, PatchedRows, differs
from nnboost._data.views import TableColumns
from nnboost._model.summarising import (
    MAX_QUANTILES,
    N_SYNTHETIC_TEXTS,
    N_SYNTHETIC_VECTORS,
    Arrays,
    summarise,
)
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream
from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class Summary:
    """Each column's distribution: quantiles of a sample, and ranges and shares of all rows."""

    layout: Layout
    #: (all columns,): the median number or commonest category, or NaN where most are missing,
    #: and for a text or a vector.
    baseline: Floats
    n_quantiles: int
    #: The quantiles that are not the baseline's value, and the column of each, in rising order.
    values: Floats
    positions: NDArray[np.int32]
    #: The training rows, or 0 if that is unknown and all below was read off the quantiles.
    n_rows: int
    #: The columns, in rising order, that the next four describe.
    measured: NDArray[np.int32]
    #: (measured, 2): the lowest and highest number. NaN for a category.
    ranges: Floats
    missing_shares: Floats
    #: The share of rows that have a number other than the baseline's.
    other_shares: Floats
    #: The share of later cells that should be unseen or out of range: most, for an identifier.
    novelty: Floats
    #: Every categorical column's categories in turn, each as a share of all rows.
    category_shares: NDArray[np.float32]
    #: Draws from a normal distribution like that of the vector columns, which stand side by side.
    vectors: NDArray[np.float32]
    #: Words that are common in the texts outside a vocabulary, as UTF-8 with spaces between them.
    #: Then the column of each, and the share of those texts that have it.
    words: NDArray[np.uint8]
    word_positions: NDArray[np.int32]
    word_shares: NDArray[np.float32]

    @classmethod
    def of(cls, columns: TableColumns, peers: Peers) -> Self:
        """Summarise the rows of all ranks together, apart from those of weight zero."""
        weight = columns.weight
        rows = np.arange(columns.n_rows) if weight is None else np.flatnonzero(weight)
        return cls.from_state(summarise(columns, rows, peers), columns.layout)

    @property
    def varies(self) -> NDArray[np.bool_]:
        return np.bincount(self.positions, minlength=len(self.baseline)) > 0

    def quantiles(self, column: int) -> Floats:
        """A column's evenly spaced quantiles in rising order, with NaN for missing at the end."""
        start, stop = self.positions.searchsorted(np.array([column, column + 1], np.int32))
        own = self.values[start:stop]
        return np.sort(np.r_[own, np.full(self.n_quantiles - len(own), self.baseline[column])])

    def shares_of_categories(self, column: int) -> Floats:
        index = self.layout.categorical.index(column)
        end = sum(self.layout.n_categories[: index + 1])
        return self.category_shares[end - self.layout.n_categories[index] : end].astype(np.float64)

    def with_words_of(self, columns: Collection[int]) -> Self:
        """The summary without the words of any other column."""
        is_kept = np.isin(self.word_positions, list(columns))
        words = np.frombuffer(" ".join(self._words[is_kept]).encode(), np.uint8)
        positions, shares = self.word_positions[is_kept], self.word_shares[is_kept]
        return replace(self, words=words, word_positions=positions, word_shares=shares)

    def texts(self, column: int) -> list[str]:
        """A text column's vocabulary, then synthetic texts in which words fall independently."""
        is_own, stream = self.word_positions == column, random_stream(0, "made-up texts")
        words, shares = self._words[is_own], self.word_shares[is_own]
        has_word = stream.random((N_SYNTHETIC_TEXTS, len(words))) < shares
        synthetic = [" ".join(stream.permutation(words[each])) for each in has_word]
        return [*map(str, self.layout.vocabularies[column]), *synthetic]

    def rare_cells(self) -> tuple[NDArray[np.int64], Floats, Floats]:
        """What the quantiles miss where they are all one value: columns, cells and shares of rows.

        The ends of a column's range stand for all of its other numbers.
        """
        found: list[tuple[int, float, float]] = []
        varies = self.varies
        for i, column in enumerate(self.measured.tolist()):
            if varies[column] or column in self.layout.vectors:
                continue
            if column in self.layout.categorical:
                shares = self.shares_of_categories(column)
                cells = np.arange(len(shares), dtype=np.float64)
            else:
                cells = self.ranges[i][self.ranges[i] != self.baseline[column]]
                shares = np.full(len(cells), self.other_shares[i] / max(len(cells), 1))
            found += zip(repeat(column), [*cells, np.nan], [*shares, self.missing_shares[i]])
        columns, cells, shares = np.reshape(found, (-1, 3)).T
        columns = columns.astype(np.int64)
        is_rare = (shares > 0) & differs(cells, self.baseline[columns])
        return columns[is_rare], cells[is_rare], shares[is_rare]

    @cached_property
    def _words(self) -> NDArray[np.object_]:
        return np.array(self.words.tobytes().decode().split(), object)

    @cached_property
    def typical_row(self) -> PatchedRows:
        return PatchedRows.of_baseline(self.layout, self.baseline)

    @cached_property
    def synthetic_rows(self) -> PatchedRows:
        """Rows in which each column takes each of its quantiles once, in a shuffled order."""
        stream = random_stream(0, "made-up rows")
        counts = np.unique(self.positions, return_counts=True)[1]
        shuffles = [stream.permutation(self.n_quantiles)[:count] for count in counts]
        rows = np.concatenate([np.empty(0, np.int64), *shuffles])
        shape = (self.n_quantiles, len(self.baseline))
        patches = csr_array((self.values, (rows, self.positions)), shape=shape)
        mostly_zero = np.count_nonzero(self.baseline) + patches.nnz / shape[0] < shape[1] / 10
        layout, start = self.layout, 0
        contents: dict[int, NDArray[Any]] = {}
        for column in layout.text:
            contents[column] = np.array(self.texts(column), object)
        for column, length in layout.vectors.items():
            contents[column], start = self.vectors[:, start : start + length], start + length
        return PatchedRows(layout, self.baseline, patches, bool(mostly_zero), contents)

    def state(self) -> Arrays:
        names = self.__dataclass_fields__.keys() - {"layout"}
        return {name: np.atleast_1d(getattr(self, name)) for name in sorted(names)}

    @classmethod
    def from_state(cls, arrays: Arrays, layout: Layout) -> Self:
        try:
            _check_quantiles(arrays, layout)
            _check_measures(arrays, layout)
            fields: dict[str, Any] = {
                name: int(arrays[name].item()) if name.startswith("n_") else arrays[name]
                for name in cls.__dataclass_fields__.keys() - {"layout"}
            }
        except NNBoostError:
            raise
        except (KeyError, ValueError, OverflowError) as error:
            raise NNBoostError("The model's summary of its columns is incomplete") from error
        return cls(layout, **fields)


def _check_quantiles(arrays: Arrays, layout: Layout) -> None:
    baseline, values, positions = (arrays[k] for k in ("baseline", "values", "positions"))
    n_quantiles, n_columns = int(arrays["n_quantiles"].item()), len(layout)
    _require(
        baseline.shape == (n_columns,)
        and baseline.dtype == values.dtype == np.float64
        and positions.dtype == np.int32
        and positions.shape == values.shape == (values.size,)
        and 1 <= n_quantiles <= MAX_QUANTILES
        and np.all(np.diff(np.r_[0, positions, n_columns - 1]) >= 0)
        and np.bincount(positions).max(initial=0) <= n_quantiles
        and _has_only_known_codes(layout, np.arange(n_columns), baseline)
        and np.isnan(baseline[[*layout.text, *layout.vectors]]).all()
        and _has_only_known_codes(layout, positions, values)
    )


def _check_measures(arrays: Arrays, layout: Layout) -> None:
    measured = arrays["measured"]
    _require(
        measured.dtype == np.int32
        and measured.shape == arrays["missing_shares"].shape == arrays["novelty"].shape
        and measured.shape == arrays["other_shares"].shape
        and arrays["word_positions"].shape == arrays["word_shares"].shape
        and arrays["word_shares"].shape == (len(arrays["words"].tobytes().decode().split()),)
        and arrays["ranges"].shape == (measured.size, 2)
        and np.all(np.diff(np.r_[-1, measured, len(layout)]) > 0)
        and arrays["category_shares"].shape == (sum(layout.n_categories),)
        and arrays["vectors"].shape == (N_SYNTHETIC_VECTORS, sum(layout.vectors.values()))
        and np.isin(layout.categorical, measured).all()
    )


def _require(is_sound: Any) -> None:
    if not is_sound:
        raise NNBoostError("The model's summary of its columns does not fit those columns")


def _has_only_known_codes(layout: Layout, positions: NDArray[Any], values: NDArray[Any]) -> bool:
    n_categories = np.full(len(layout), np.nan)
    n_categories[list(layout.categorical)] = layout.n_categories
    n_categories[list(layout.vectors)] = N_SYNTHETIC_VECTORS
    n_categories[list(layout.text)] += N_SYNTHETIC_TEXTS
    limits = n_categories[positions]
    return not np.any(~np.isnan(limits) & ((values < 0) | (values >= limits)))
