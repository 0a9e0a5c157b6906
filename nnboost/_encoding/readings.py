"""The readings of all the rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._encoding.reader import Reader
from nnboost._learners.backend import CPU

_HOST_CHUNK_ROWS, _DEVICE_CHUNK_ROWS = 1 << 11, 1 << 15


def row_chunks(n_rows: int, device: torch.device = CPU) -> Iterator[slice]:
    size = _HOST_CHUNK_ROWS if device.type == "cpu" else _DEVICE_CHUNK_ROWS
    return (slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size))


@dataclass(frozen=True, eq=False)
class MappedReadings:
    """Stands in for the tensor of a memory map's readings, which would be a copy of it."""

    reader: Reader
    columns: Columns
    #: The readings from `first_code` on. The numbers before them are read anew each time.
    kept: Tensor

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        index = rows if isinstance(rows, slice) else rows.numpy()
        return torch.cat([self.reader.read_numbers(self.columns, index), self.kept[rows]], 1)

    def to(self, device: torch.device) -> Self | Tensor:
        if device == CPU:
            return self
        table = self.kept.new_empty(len(self), self.reader.width, device=device)
        for rows in row_chunks(len(self), device):
            table[rows] = self[rows]
        return table


Readings = Tensor | MappedReadings


def read_all(reader: Reader, columns: Columns) -> Readings:
    first = reader.first_code if columns.is_mapped else 0
    table = torch.empty(columns.n_rows, reader.width - first, dtype=torch.float32)
    if table.numel():
        for rows in row_chunks(columns.n_rows):
            table[rows] = reader.read(columns, rows)[:, first:]
    return MappedReadings(reader, columns, table) if columns.is_mapped else table


def after_numbers(readings: Readings, reader: Reader) -> Tensor:
    """A view of the codes and summaries."""
    return readings[:, reader.first_code :] if isinstance(readings, Tensor) else readings.kept


def take(readings: Readings, rows: Tensor) -> Tensor:
    return readings.index_select(0, rows) if isinstance(readings, Tensor) else readings[rows]
