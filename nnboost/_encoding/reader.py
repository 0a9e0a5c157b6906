"""The first stage of encoding: a row's few readings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nnboost._data.columns import Columns, RowIndex
from nnboost._encoding.scaling import FARTHEST, PERIODS, soft_clip, with_calendar
from nnboost._utils.records import Stored

#: A wide table is read in blocks that stay in the processor's cache. Sparse ones go by rows.
_BLOCK_VALUES, _SPARSE_BLOCK_ROWS = 1 << 18, 1 << 14


@dataclass(frozen=True, eq=False)
class Numbers:
    """Numeric columns, centred in float64, scaled, and held to their range in training."""

    which: Tensor  # positions among the numeric columns
    dates: Tensor  # positions in `which` of those that also give calendar phases
    centre: Tensor
    spread: Tensor
    low: Tensor
    high: Tensor
    flagged: Tensor  # positions in `centre` of those that also give a missing flag

    @property
    def width(self) -> int:
        return len(self.centre) + len(self.flagged)

    def read(self, numbers: Tensor) -> Tensor:
        """The scaled values, with the centre for a missing one, and then the missing flags."""
        values = with_calendar(numbers, self.dates)
        is_missing = values.isnan()
        scaled = (torch.where(is_missing, self.centre, values) - self.centre) / self.spread
        scaled = torch.minimum(torch.maximum(scaled, self.low), self.high)
        return torch.cat([scaled.float(), is_missing.index_select(1, self.flagged).float()], 1)

    @classmethod
    def restore(cls, stored: Stored, n_numeric: int) -> Self:
        which = stored.positions("which", n_numeric)
        dates = stored.positions("dates", len(which))
        n = len(which) + len(PERIODS) * len(dates)
        names = ("centre", "spread", "low", "high")
        centre, spread, low, high = (stored.get(name, torch.float64, n) for name in names)
        stored.require(bool((spread > 0).all()))
        return cls(which, dates, centre, spread, low, high, stored.positions("flagged", n))


@dataclass(frozen=True, eq=False)
class Remainder:
    """The columns of a very wide table that the networks see only through a linear score."""

    which: Tensor  # positions among the numeric columns
    centre: Tensor
    spread: Tensor
    #: (columns, members × components)
    coefficients: Tensor

    def squash(self, numbers: Tensor) -> Tensor:
        scaled = (torch.where(numbers.isnan(), self.centre, numbers) - self.centre) / self.spread
        return soft_clip(scaled.clamp(-FARTHEST, FARTHEST))

    def blocks(
        self, columns: Columns, rows: slice = slice(None)
    ) -> Iterator[tuple[slice, np.ndarray | csr_array]]:
        """`squash`, block by block, which keeps a sparse table sparse if it was so in training."""
        is_sparse = columns.is_sparse and not self.centre.any()
        size = _SPARSE_BLOCK_ROWS if is_sparse else 1 + _BLOCK_VALUES // len(self.which)
        start, stop, _ = rows.indices(columns.n_rows)
        for first in range(start, stop, size):
            part = slice(first, min(first + size, stop))
            yield part, self._sparse(columns, part) if is_sparse else self._dense(columns, part)

    def _dense(self, columns: Columns, rows: slice) -> np.ndarray:
        return self.squash(torch.tensor(columns.numbers(rows, self.which.numpy()))).numpy()

    def _sparse(self, columns: Columns, rows: slice) -> csr_array:
        matrix = columns.sparse_numbers(rows)[:, self.which.numpy()].astype(np.float64)
        scaled = torch.from_numpy(matrix.data) / self.spread[matrix.indices]
        matrix.data = soft_clip(scaled.nan_to_num().clamp(-FARTHEST, FARTHEST)).numpy()
        return matrix

    @classmethod
    def restore(cls, stored: Stored, n_numeric: int, width: int) -> Self:
        which = stored.positions("which", n_numeric)
        centre, spread = (stored.get(n, torch.float64, len(which)) for n in ("centre", "spread"))
        stored.require(bool((spread > 0).all()))
        coefficients = stored.get("coefficients", torch.float32, len(which), width)
        return cls(which, centre, spread, coefficients)


@dataclass(frozen=True, eq=False)
class Levels:
    """What each level of some categorical columns says about the label."""

    which: Tensor  # positions among the categorical columns
    #: The row of `table` for each column's first level. The row before is for a missing one.
    starts: Tensor
    #: (levels of all the columns, members × components)
    table: Tensor

    def read(self, codes: Tensor) -> Tensor:
        return self.table[codes.index_select(1, self.which) + self.starts].flatten(1)

    @staticmethod
    def starts_of(n_levels: Tensor) -> Tensor:
        return (n_levels + 1).cumsum(0) - n_levels

    @classmethod
    def restore(cls, stored: Stored, n_levels: Tensor, width: int) -> Self:
        which = stored.positions("which", len(n_levels))
        table = stored.get("table", torch.float32, int((n_levels[which] + 1).sum()), width)
        return cls(which, cls.starts_of(n_levels[which]), table)


@dataclass(frozen=True, eq=False)
class Reader:
    """Readings are, in order: numbers, flags, codes, level statistics, the remainder's scores."""

    #: Positions among all columns.
    numeric: Tensor
    categorical: Tensor
    n_levels: Tensor
    numbers: Numbers
    levels: Levels
    remainder: Remainder

    @property
    def first_code(self) -> int:
        return self.numbers.width

    @property
    def first_summary(self) -> int:
        """From here on, readings depend on labels, and each member has its own."""
        return self.first_code + len(self.categorical)

    @property
    def width(self) -> int:
        n_summaries = len(self.levels.which) + bool(len(self.remainder.which))
        return self.first_summary + n_summaries * self.levels.table.shape[1]

    def read_numbers(self, columns: Columns, rows: RowIndex) -> Tensor:
        """The readings before `first_code`."""
        numbers = columns.numbers(rows, None if self._reads_all else self.numbers.which.numpy())
        return self.numbers.read(torch.tensor(numbers))

    def read(self, columns: Columns, rows: slice) -> Tensor:
        parts = [self.read_numbers(columns, rows)]
        if len(self.categorical):
            codes = torch.tensor(columns.codes(rows))
            parts += [codes.float(), self.levels.read(codes)]
        if len(self.remainder.which):
            blocks = self.remainder.blocks(columns, rows)
            scores = np.concatenate([block @ self._coefficients for _, block in blocks])
            parts.append(torch.from_numpy(scores).float())
        return torch.cat(parts, 1)

    def read_matrix(self, table: Tensor) -> Tensor:
        """`read` for a float64 matrix of all columns, in operations that ONNX has."""
        numbers = table.index_select(1, self.numeric)
        parts = [self.numbers.read(numbers.index_select(1, self.numbers.which))]
        if len(self.categorical):
            codes = table.index_select(1, self.categorical)
            is_known = (codes >= 0) & (codes < self.n_levels) & (codes == codes.floor())
            codes = torch.where(is_known, codes, -1.0).long()
            parts += [codes.float(), self.levels.read(codes)]
        if len(self.remainder.which):
            squashed = self.remainder.squash(numbers.index_select(1, self.remainder.which))
            parts.append((squashed @ self.remainder.coefficients.double()).float())
        return torch.cat(parts, 1)

    def store(self, stored: Stored) -> None:
        stored.put_fields(self, "numeric", "categorical", "n_levels")
        stored.add("numbers").put_fields(self.numbers)
        stored.add("levels").put_fields(self.levels, "which", "table")
        stored.add("remainder").put_fields(self.remainder)

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        n_columns = sum(len(stored.get(n, torch.int64, None)) for n in ("numeric", "categorical"))
        numeric = stored.positions("numeric", n_columns)
        categorical = stored.positions("categorical", n_columns)
        n_levels = stored.positions("n_levels", 1 << 40)
        stored.require(len(n_levels) == len(categorical))
        width = stored.only("levels").get("table", torch.float32, None, None).shape[1]
        return cls(
            numeric,
            categorical,
            n_levels,
            Numbers.restore(stored.only("numbers"), len(numeric)),
            Levels.restore(stored.only("levels"), n_levels, width),
            Remainder.restore(stored.only("remainder"), len(numeric), width),
        )

    @cached_property
    def _reads_all(self) -> bool:
        return len(self.numbers.which) == len(self.numeric)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return self.remainder.coefficients.double().numpy()
