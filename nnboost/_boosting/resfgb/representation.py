"""The representation of fixed rows, kept from round to round so that only new layers are run."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nnboost._boosting.base import Model
from nnboost._boosting.resfgb.model import ResFGBModel
from nnboost._boosting.resfgb.tower import Head, Layer, Tower, widen
from nnboost._data.columns import Columns
from nnboost._encoding import EncodedRows, row_chunks
from nnboost._encoding.encoder import ROW_MULTIPLE
from nnboost._learners.backend import Backend
from nnboost._learners.network import Network


class Representation:
    """One member's φ for all rows. It is the largest table there is, so layers move it in place."""

    def __init__(self, rows: EncodedRows, member: int, width: int, backend: Backend) -> None:
        self._rows, self._member, self._device = rows, member, backend.device
        n_padded = rows.n_rows + -rows.n_rows % ROW_MULTIPLE
        self._padded = torch.empty(n_padded, width, dtype=torch.float32, device=rows.home)
        #: (rows, width)
        self.table = self._padded[: rows.n_rows]
        #: The layers that the table has been through. None while that is not to be trusted.
        self._layers: tuple[Layer, ...] | None = None

    def follow(self, layers: tuple[Layer, ...]) -> None:
        if self._layers is None or layers[: len(self._layers)] != self._layers:
            self._layers = None
            for rows, inputs in self._rows.chunks(self._member):
                first = rows.start
                self._padded[first : first + len(inputs)] = widen(inputs, self.table.shape[1])
            self._layers = ()
        for layer in layers[len(self._layers) :]:
            self.add(layer)

    def add(self, layer: Layer, embedded: Tensor | None = None) -> None:
        """`embedded` is what `embed` gave for the layer's network."""
        assert self._layers is not None
        before, self._layers = self._layers, None
        for rows, features in self._chunks():
            known = None if embedded is None else embedded[rows].to(self._device)
            self._padded[rows] = layer.move(features, known)
        self._layers = (*before, layer)

    def embed(self, network: Network) -> Tensor:
        """ι(φ) for all rows, followed by padding."""
        embedded = self._padded.new_empty(len(self._padded), network.widths[-1])
        for rows, features in self._chunks():
            embedded[rows] = network.infer(features)[0]
        return embedded

    def scores(self, head: Head) -> Tensor:
        chunks = (self.table[rows] for rows in row_chunks(len(self.table), self._rows.home))
        return torch.cat([head.scores(chunk, self._rows.score_device) for chunk in chunks])

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        for rows in row_chunks(len(self._padded), self._device):
            yield rows, self._padded[rows].to(self._device)


def represent(rows: EncodedRows, width: int, backend: Backend) -> list[Representation]:
    return [Representation(rows, m, width, backend) for m in range(rows.encoder.n_members)]


class ResFGBWatcher:
    def __init__(self, columns: Columns, backend: Backend) -> None:
        self._columns, self._backend = columns, backend
        self._rows: EncodedRows | None = None
        self._members: list[Representation] = []
        self._latest: tuple[tuple[Tower, ...], Tensor] | None = None

    def scores(self, model: Model) -> Tensor:
        assert isinstance(model, ResFGBModel)
        if self._latest is None or self._latest[0] != model.towers:
            self._latest = model.towers, self._evaluate(model)
        return self._latest[1]

    def _evaluate(self, model: ResFGBModel) -> Tensor:
        encoder, backend = model.encoder, self._backend
        if encoder is None:
            return model.scores(self._columns, backend)
        if self._rows is None or self._rows.encoder is not encoder:
            width = model.towers[0].width
            rows = EncodedRows.read(encoder, self._columns, backend, 4 * width * encoder.n_members)
            self._members, self._rows = represent(rows, width, backend), rows
        total = torch.zeros(self._columns.n_rows, model.n_outputs, dtype=torch.float64)
        for member, tower in zip(self._members, model.towers, strict=True):
            member.follow(tower.layers)
            total += member.scores(tower.head).cpu()
        return total.div_(len(model.towers)).add_(model.start)
