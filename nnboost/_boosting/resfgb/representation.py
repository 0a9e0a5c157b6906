"""The representation of fixed rows, kept from round to round so that only new layers are run."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nnboost._learners.inputs import EncodedRows, row_chunks
from nnboost._learners.mlp.fast_paths import scoring_layer
from nnboost._model.ensemble import Ensemble
from nnboost._model.network import Network
from nnboost._model.tower import Layer, Tower, moved
from nnboost._utils.arrays import ROW_MULTIPLE, widened


class Representation:
    """One member's φ for all rows. It is the largest table there is, so layers move it in place."""

    def __init__(self, inputs: EncodedRows, index: int, model: Ensemble) -> None:
        self._inputs, self._index, self._device = inputs, index, inputs.backend.device
        tower = model.members[index]
        assert isinstance(tower, Tower)
        shape = (inputs.n_rows + -inputs.n_rows % ROW_MULTIPLE, tower.width)
        self._padded = torch.empty(shape, dtype=torch.float32, device=inputs.home)
        #: (rows, width)
        self.table = self._padded[: inputs.n_rows]
        #: The layers that the table has been through. None while that is not to be trusted.
        self._layers: tuple[Layer, ...] | None = None

    @staticmethod
    def bytes_per_row(member: Tower, n_outputs: int) -> int:
        return 4 * member.width

    def scores(self, member: Tower) -> Tensor:
        if self._layers is None or member.layers[: len(self._layers)] != self._layers:
            self._layers = None
            for rows, inputs in self._inputs.chunks(self._index):
                self._padded[rows.start : rows.start + len(inputs)] = widened(inputs, member.width)
            self._layers = ()
        for layer in member.layers[len(self._layers) :]:
            self.add(layer, self.embed(layer.network))
        head = member.head.on(device := self._inputs.score_device)
        parts = (self.table[rows] for rows in row_chunks(len(self.table), self._inputs.home))
        return torch.cat([head.scores(part.to(device)) for part in parts])

    def embed(self, network: Network) -> Tensor:
        """ι(φ) for all rows, followed by padding."""
        dense = network.dense().on(self._device)
        embedded = self._padded.new_empty(len(self._padded), network.widths[-1])
        for rows, representation in self._chunks():
            embedded[rows] = dense.forward(representation, scoring_layer)[0][0]
        return embedded

    def add(self, layer: Layer, embedded: Tensor) -> None:
        """Take the rows through a layer, given what `embed` made of its network."""
        assert self._layers is not None
        before, self._layers = self._layers, None
        matrix = torch.from_numpy(layer.matrix).to(self._device)
        for rows, representation in self._chunks():
            self._padded[rows] = moved(representation, embedded[rows].to(self._device), matrix)
        self._layers = (*before, layer)

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        for rows in row_chunks(len(self._padded), self._device):
            yield rows, self._padded[rows].to(self._device)
