"""What explanations and drift need to know about the training table. It holds no rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.columns import Columns, Layout
from nnboost._data.patched_rows import Floats, PatchedRows
from nnboost._model.summarising import (
    MAX_QUANTILES,
    N_MADE_UP_VECTORS,
    Arrays,
    n_columns_of,
    read_off_quantiles,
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
    #: The training rows, or 0 in a file of format 1, where all below is read off the quantiles.
    n_rows: int
    #: The columns, in rising order, that the next three describe.
    measured: NDArray[np.int32]
    #: (measured, 2): the lowest and highest number. NaN for a category.
    ranges: Floats
    missing_shares: Floats
    #: The share of later cells that should be unseen or out of range: most, for an identifier.
    novelty: Floats
    #: Every categorical column's levels in turn, each as a share of all rows.
    level_shares: NDArray[np.float32]
    #: Draws from a normal distribution like that of the vector columns, which stand side by side.
    vectors: NDArray[np.float32]

    @classmethod
    def of(cls, columns: Columns, peers: Peers) -> Self:
        """Summarise the rows of all ranks together."""
        return cls.from_state(summarise(columns, peers), columns.layout)

    @property
    def varies(self) -> NDArray[np.bool_]:
        return np.bincount(self.positions, minlength=len(self.baseline)) > 0

    def quantiles(self, column: int) -> Floats:
        """A column's evenly spaced quantiles in rising order, with NaN for missing at the end."""
        start, stop = self.positions.searchsorted(np.array([column, column + 1], np.int32))
        own = self.values[start:stop]
        return np.sort(np.r_[own, np.full(self.n_quantiles - len(own), self.baseline[column])])

    def shares_of_levels(self, column: int) -> Floats:
        index = self.layout.categorical.index(column)
        end = sum(self.layout.n_levels[: index + 1])
        return self.level_shares[end - self.layout.n_levels[index] : end].astype(np.float64)

    @cached_property
    def typical_row(self) -> PatchedRows:
        return PatchedRows.of_baseline(self.layout, self.baseline)

    @cached_property
    def made_up_rows(self) -> PatchedRows:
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
            contents[column] = np.array(layout.vocabularies[column], object)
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
            if "n_rows" not in arrays:
                arrays = arrays | read_off_quantiles(arrays, layout)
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
    n_quantiles, n_columns = int(arrays["n_quantiles"].item()), n_columns_of(layout)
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
        and arrays["ranges"].shape == (measured.size, 2)
        and np.all(np.diff(np.r_[-1, measured, n_columns_of(layout)]) > 0)
        and arrays["level_shares"].shape == (sum(layout.n_levels),)
        and arrays["vectors"].shape == (N_MADE_UP_VECTORS, sum(layout.vectors.values()))
        and np.isin(layout.categorical, measured).all()
    )


def _require(is_sound: Any) -> None:
    if not is_sound:
        raise NNBoostError("The model's summary of its columns does not fit those columns")


def _has_only_known_codes(layout: Layout, positions: NDArray[Any], values: NDArray[Any]) -> bool:
    n_levels = np.full(n_columns_of(layout), np.nan)
    n_levels[list(layout.categorical)] = layout.n_levels
    n_levels[list(layout.vectors)] = N_MADE_UP_VECTORS
    limits = n_levels[positions]
    return not np.any(~np.isnan(limits) & ((values < 0) | (values >= limits)))
