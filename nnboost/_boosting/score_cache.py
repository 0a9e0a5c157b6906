"""The scores of fixed rows, kept from round to round so that only new networks are run."""

from typing import Any, Protocol

import torch
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._encoding.cells import CHUNK_ROWS, TableCells
from nnboost._encoding.features import read_all
from nnboost._learners.backend import Backend
from nnboost._learners.inputs import EncodedRows
from nnboost._model.ensemble import Ensemble
from nnboost._utils.arrays import chunks


class MemberCache(Protocol):
    """What is kept of one member's work on some rows."""

    def __init__(self, inputs: EncodedRows, index: int, model: Ensemble) -> None: ...

    @staticmethod
    def bytes_per_row(member: Any, n_outputs: int) -> int: ...

    def scores(self, member: Any) -> Tensor:
        """The member's float64 scores, without the starting score."""


class ScoreCache:
    """Follows the scores of a validation set as a model grows."""

    def __init__(self, columns: Columns, kind: type[MemberCache], backend: Backend) -> None:
        self._columns, self._kind, self._backend = columns, kind, backend
        self._inputs: EncodedRows | None = None
        self._caches: list[MemberCache] = []
        self._latest: tuple[object, Tensor] | None = None

    def has(self, model: Ensemble) -> bool:
        return self._latest is not None and self._latest[0] == (model.members, model.mixtures)

    def scores(self, model: Ensemble) -> Tensor:
        """The model's scores, as the very same tensor for as long as they stay."""
        if self._latest is None or not self.has(model):
            self._latest = (model.members, model.mixtures), self._evaluate(model)
        return self._latest[1]

    def _evaluate(self, model: Ensemble) -> Tensor:
        total = torch.zeros(self._columns.n_rows, model.n_outputs, dtype=torch.float64)
        if model.encoder and (self._inputs is None or self._inputs.encoder is not model.encoder):
            extra = sum(self._kind.bytes_per_row(each, model.n_outputs) for each in model.members)
            _, features = read_all(model.encoder.blocks, self._columns)
            self._inputs = inputs = EncodedRows(
                model.encoder, model.group_size, features, self._backend, extra
            )
            self._caches = [self._kind(inputs, i, model) for i in range(len(model.members))]
        for member, weight, cache in zip(model.members, model.weights, self._caches, strict=False):
            if weight:
                total.add_(cache.scores(member).cpu(), alpha=weight)
        for rows in chunks(self._columns.n_rows, CHUNK_ROWS):
            cells = TableCells(self._columns, rows)
            for correction in model.corrections:
                total[rows] += torch.from_numpy(correction(cells))
        return total.add_(torch.from_numpy(model.intercept))
