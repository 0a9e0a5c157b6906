"""Rows that are encoded again and again: the training rows and the validation sets."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from nnboost._encoding.encoder import Encoder
from nnboost._encoding.features import BaseFeatures
from nnboost._learners.backend import CPU, Backend
from nnboost._utils.arrays import chunks, pad_rows

#: Up to this many bytes of the host's memory go to expanded inputs. Past that they are redone.
HOST_CACHE_BYTES = 400 << 20
#: Tables may take this share of a device. The rest is for the work on them.
DEVICE_SHARE = 0.5
_HOST_CHUNK_ROWS, _DEVICE_CHUNK_ROWS = 1 << 11, 1 << 15


def row_chunks(n_rows: int, device: torch.device) -> Iterator[slice]:
    return chunks(n_rows, _HOST_CHUNK_ROWS if device == CPU else _DEVICE_CHUNK_ROWS)


class EncodedRows:
    """Some rows' features: on the device if they fit, and otherwise streamed from the host."""

    def __init__(
        self, encoder: Encoder, features: BaseFeatures, backend: Backend, extra: int = 0
    ) -> None:
        """`extra` is the bytes a row of other tables that the caller will keep at `home`."""
        self.encoder, self.backend, self.n_rows = encoder, backend, len(features)
        room = backend.device_bytes() * DEVICE_SHARE
        needed = self.n_rows * (features[:1].nbytes + extra)
        #: Where tables with a row for each of these rows belong.
        self.home = backend.device if needed <= room else CPU
        self.score_device = backend.score_device if self.home == backend.device else CPU
        self._features = (
            features if self.home == CPU else torch.from_numpy(features[:]).to(self.home)
        )
        cache_bytes = self.n_rows * encoder.n_members * encoder.width * (4 + 2)
        self._is_cached = cache_bytes <= (
            HOST_CACHE_BYTES if backend.device == CPU else room - needed
        )

    def chunks(self, member: int) -> Iterator[tuple[slice, Tensor]]:
        """One member's float32 inputs, some rows at a time and padded, on the device."""
        for rows in row_chunks(self.n_rows, self.backend.device):
            is_cached = self._is_cached
            yield (
                rows,
                pad_rows(self._inputs[member, rows]) if is_cached else self._expand(rows, member),
            )

    def batches(self, members: Sequence[int], rows: Tensor) -> Tensor:
        """Inputs for fitting: rows (steps, members, batch) give (steps, members, batch, inputs)."""
        shape = (*rows.shape, self.encoder.width)
        if self._is_cached:
            places = torch.stack([rows[:, i] + m * self.n_rows for i, m in enumerate(members)], 1)
            return self._fitting_inputs.index_select(0, places.flatten()).view(shape)
        inputs = torch.empty(shape, dtype=self.backend.fitting_dtype, device=self.backend.device)
        for i, member in enumerate(members):
            own = rows[:, i].flatten()
            inputs[:, i] = self._expand(own, member)[: len(own)].view(inputs[:, i].shape)
        return inputs

    def _expand(self, rows: slice | Tensor, member: int) -> Tensor:
        device = self.backend.device
        if isinstance(self._features, Tensor):
            features = self._features[rows]
        else:
            index = rows if isinstance(rows, slice) else rows.numpy()
            features = torch.from_numpy(self._features[index]).to(device)
        return self.encoder.expansions[member].on(device).transform(pad_rows(features))

    @cached_property
    def _inputs(self) -> Tensor:
        shape = (self.encoder.n_members, self.n_rows, self.encoder.width)
        inputs = torch.empty(shape, dtype=torch.float32, device=self.home)
        for member, table in enumerate(inputs):
            for rows in row_chunks(self.n_rows, self.backend.device):
                table[rows] = self._expand(rows, member)[: rows.stop - rows.start]
        return inputs

    @cached_property
    def _fitting_inputs(self) -> Tensor:
        return self._inputs.flatten(0, 1).to(self.backend.fitting_dtype)
