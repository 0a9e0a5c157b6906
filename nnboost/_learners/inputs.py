"""Rows that are encoded again and again: the training rows and the validation sets."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from nnboost._encoding.encoder import Encoder
from nnboost._encoding.features import BaseFeatures
from nnboost._learners.backend import CPU, Backend
from nnboost._utils.arrays import chunks, pad_rows

#: Up to this many bytes of the host's memory go to expanded inputs. Past that they are redone.
HOST_CACHE_BYTES = 600 << 20
#: Tables may take this share of a device. The rest is for the work on them.
DEVICE_SHARE = 0.5
_HOST_CHUNK_ROWS, _DEVICE_CHUNK_ROWS = 1 << 11, 1 << 15


def row_chunks(n_rows: int, device: torch.device) -> Iterator[slice]:
    return chunks(n_rows, _HOST_CHUNK_ROWS if device == CPU else _DEVICE_CHUNK_ROWS)


class EncodedRows:
    """Some rows' features: on the device if they fit, and otherwise streamed from the host."""

    def __init__(
        self,
        encoder: Encoder,
        group_size: int,
        features: BaseFeatures,
        backend: Backend,
        extra: int = 0,
    ) -> None:
        """`extra` is the bytes a row of other tables that the caller will keep at `home`."""
        self.encoder, self.backend, self.n_rows = encoder, backend, len(features)
        self._group_size = group_size
        #: The inputs of each group that has been asked for, in float32 and as they are fitted.
        self._tables: dict[tuple[int, torch.dtype], Tensor] = {}
        #: Where some members' rows begin in their group's table.
        self._firsts: dict[tuple[int, ...], Tensor] = {}
        room = backend.device_bytes() * DEVICE_SHARE
        needed = self.n_rows * (features[:1].nbytes + extra)
        #: Where tables with a row for each of these rows belong.
        self.home = backend.device if needed <= room else CPU
        self.score_device = backend.score_device if self.home == backend.device else CPU
        self._features = (
            features if self.home == CPU else torch.from_numpy(features[:]).to(self.home)
        )
        self._spare_bytes = HOST_CACHE_BYTES if backend.device == CPU else room - needed

    def chunks(self, member: int) -> Iterator[tuple[slice, Tensor]]:
        """One member's float32 inputs, some rows at a time and padded, on the device."""
        table, place = self._table(member, torch.float32), member % self._group_size
        for rows in row_chunks(self.n_rows, self.backend.device):
            yield (
                rows,
                self._expand(rows, member) if table is None else pad_rows(table[place, rows]),
            )

    def batches(self, members: Sequence[int], rows: Tensor) -> Tensor:
        """Inputs for members of one group: rows (steps, members, batch) gain an axis of inputs."""
        shape = (*rows.shape, len(self.encoder.expansions[members[0]].gain))
        if (table := self._table(members[0], self.backend.fitting_dtype)) is not None:
            if (key := tuple(members)) not in self._firsts:
                firsts = [[member % self._group_size * self.n_rows] for member in members]
                self._firsts[key] = rows.new_tensor(firsts)
            places = (rows + self._firsts[key]).view(-1)
            return table.flatten(0, 1).index_select(0, places).view(shape)
        inputs = torch.empty(shape, dtype=self.backend.fitting_dtype, device=self.backend.device)
        for i, member in enumerate(members):
            own = rows[:, i].flatten()
            inputs[:, i] = self._expand(own, member)[: len(own)].view(inputs[:, i].shape)
        return inputs

    def release(self, member: int) -> None:
        """Free the inputs of a member's group, which is fitted no further."""
        for key in [key for key in self._tables if key[0] == member - member % self._group_size]:
            self._spare_bytes += self._tables.pop(key).nbytes

    def _expand(self, rows: slice | Tensor, member: int) -> Tensor:
        device = self.backend.device
        if isinstance(self._features, Tensor):
            features = self._features[rows]
        else:
            index = rows if isinstance(rows, slice) else rows.numpy()
            features = torch.from_numpy(self._features[index]).to(device)
        return self.encoder.expansions[member].on(device).transform(pad_rows(features))

    def _table(self, member: int, dtype: torch.dtype) -> Tensor | None:
        """The inputs of a member's group, of shape (members, rows, inputs), if there is room."""
        first = member - member % self._group_size
        shape = (self._group_size, self.n_rows, len(self.encoder.expansions[first].gain))
        if (first, dtype) not in self._tables and (
            size := math.prod(shape) * dtype.itemsize
        ) <= self._spare_bytes:
            inputs = torch.empty(shape, dtype=dtype, device=self.home)
            for each, table in enumerate(inputs, first):
                for rows in row_chunks(self.n_rows, self.backend.device):
                    table[rows] = self._expand(rows, each)[: rows.stop - rows.start]
            self._tables[first, dtype], self._spare_bytes = inputs, self._spare_bytes - size
        return self._tables.get((first, dtype))
