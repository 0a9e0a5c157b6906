"""Rows that are encoded again and again: the training rows and the validation sets."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._encoding.encoder import Encoder, pad_rows
from nnboost._encoding.readings import Readings, read_all, row_chunks, take
from nnboost._learners.backend import CPU, Backend

#: Up to this many bytes of the host's memory go to expanded inputs. Past that they are redone.
HOST_CACHE_BYTES = 400 << 20
#: Tables may take this share of a device. The rest is for the work on them.
DEVICE_SHARE = 0.5


class EncodedRows:
    """Keeps the readings on the device if they fit, and otherwise streams them from the host."""

    def __init__(
        self, encoder: Encoder, readings: Readings, backend: Backend, extra: int = 0
    ) -> None:
        """`extra` is the bytes a row of other tables that the caller will keep at `home`."""
        self.encoder, self._backend, self.n_rows = encoder, backend, len(readings)
        room = backend.device_bytes() * DEVICE_SHARE
        needed = self.n_rows * (4 * encoder.reader.width + extra)
        #: Where tables with a row for each of these rows belong.
        self.home = backend.device if needed <= room else CPU
        self.score_device = backend.score_device if self.home == backend.device else CPU
        self._readings = readings.to(self.home)
        cache_bytes = self.n_rows * encoder.n_members * encoder.width * (4 + 2)
        limit = HOST_CACHE_BYTES if backend.device == CPU else room - needed
        self._is_cached = cache_bytes <= limit

    @classmethod
    def read(cls, encoder: Encoder, columns: Columns, backend: Backend, extra: int = 0) -> Self:
        return cls(encoder, read_all(encoder.reader, columns), backend, extra)

    def chunks(self, member: int) -> Iterator[tuple[slice, Tensor]]:
        """One member's float32 inputs, some rows at a time and padded, on the device."""
        for rows in row_chunks(self.n_rows, self._backend.device):
            if self._is_cached:
                yield rows, pad_rows(self._inputs[member, rows])
            else:
                yield rows, self._expand(pad_rows(self._readings[rows]), member)

    def batches(self, members: Sequence[int], rows: Tensor) -> Tensor:
        """Inputs for fitting: rows (steps, members, batch) give (steps, members, batch, inputs)."""
        shape = (*rows.shape, self.encoder.width)
        if self._is_cached:
            places = torch.stack([rows[:, i] + m * self.n_rows for i, m in enumerate(members)], 1)
            return self._fitting_inputs.index_select(0, places.flatten()).view(shape)
        inputs = torch.empty(shape, dtype=self._backend.fitting_dtype, device=self._backend.device)
        for i, member in enumerate(members):
            readings = take(self._readings, rows[:, i].flatten())
            inputs[:, i] = self._expand(readings, member).view(inputs[:, i].shape)
        return inputs

    def _expand(self, readings: Tensor, member: int) -> Tensor:
        return self.encoder.expand(readings.to(self._backend.device), member)

    @cached_property
    def _inputs(self) -> Tensor:
        shape = (self.encoder.n_members, self.n_rows, self.encoder.width)
        inputs = torch.empty(shape, dtype=torch.float32, device=self.home)
        for member, table in enumerate(inputs):
            for rows in row_chunks(self.n_rows, self._backend.device):
                padded = self._expand(pad_rows(self._readings[rows]), member)
                table[rows] = padded[: rows.stop - rows.start]
        return inputs

    @cached_property
    def _fitting_inputs(self) -> Tensor:
        return self._inputs.flatten(0, 1).to(self._backend.fitting_dtype)
