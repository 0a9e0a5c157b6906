"""The ResFGB model: what predicts and what is saved."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from nnboost._boosting.base import State
from nnboost._boosting.resfgb.module import ResFGBModule
from nnboost._boosting.resfgb.tower import Tower
from nnboost._boosting.resfgb.units import Units
from nnboost._data.columns import Columns
from nnboost._encoding import Encoder, row_chunks
from nnboost._learners.backend import Backend
from nnboost._utils.records import Stored
from nnboost.errors import NNBoostError


@dataclass(frozen=True, eq=False)
class ResFGBModel:
    start: Tensor  # (outputs,), float64
    #: These three come with the first round.
    encoder: Encoder | None = None
    units: Units | None = None
    towers: tuple[Tower, ...] = ()
    n_rounds: int = 0
    #: Stands for the data and parameters of the latest rounds, which began after `course_start`.
    course: str = ""
    course_start: int = 0

    @property
    def n_outputs(self) -> int:
        return len(self.start)

    def scores(self, columns: Columns, backend: Backend) -> Tensor:
        total = torch.zeros(columns.n_rows, self.n_outputs, dtype=torch.float64)
        for rows, member, features in self._features(columns, backend):
            total[rows] += self.towers[member].head.scores(features, backend.score_device).cpu()
        return total.div_(len(self.towers) or 1).add_(self.start)

    def representation(self, columns: Columns, backend: Backend) -> Tensor:
        """Every member's φ, side by side. The raw score is an affine function of it."""
        if not self.towers:
            raise NNBoostError("The model has no representation before its first round")
        shape = (columns.n_rows, len(self.towers), self.towers[0].width)
        table = torch.empty(shape, dtype=torch.float32)
        for rows, member, features in self._features(columns, backend):
            table[rows, member] = features
        return table.flatten(1)

    def cut(self, n_rounds: int) -> Self:
        if n_rounds >= self.n_rounds:
            return self
        if n_rounds <= 0:
            return type(self)(self.start)
        towers = tuple(tower.cut(n_rounds) for tower in self.towers)
        course_start = min(self.course_start, n_rounds)
        return replace(self, towers=towers, n_rounds=n_rounds, course_start=course_start)

    def module(self) -> torch.nn.Module:
        return ResFGBModule(self.start, self.encoder, self.towers)

    def state(self) -> State:
        stored = Stored(
            {name: getattr(self, name) for name in ("n_rounds", "course", "course_start")}
        )
        stored.put("start", self.start)
        if self.encoder and self.units:
            self.encoder.store(stored.add("encoder"))
            self.units.store(stored.add("units"))
        for tower in self.towers:
            tower.store(stored.add("towers"))
        return stored.header, stored.tensors

    @classmethod
    def from_state(cls, state: State) -> Self:
        stored = Stored(*state)
        start, n_rounds = stored.get("start", torch.float64, None), stored.count("n_rounds")
        if n_rounds == 0:
            return cls(start)
        encoder = Encoder.restore(stored.only("encoder"))
        units = Units.restore(stored.only("units"), len(start))
        width = units.width(encoder.width)
        towers = tuple(
            Tower.restore(p, width, len(start), n_rounds) for p in stored.parts("towers")
        )
        course, course_start = str(stored.header["course"]), stored.count("course_start")
        stored.require(len(towers) == encoder.n_members and course_start <= n_rounds)
        return cls(start, encoder, units, towers, n_rounds, course, course_start)

    def _features(self, columns: Columns, backend: Backend) -> Iterator[tuple[slice, int, Tensor]]:
        if self.encoder is None:
            return
        for rows in row_chunks(columns.n_rows, backend.device):
            readings = self.encoder.read(columns, rows).to(backend.device)
            for member, tower in enumerate(self.towers):
                features = tower.represent(self.encoder.expand(readings, member))
                yield rows, member, features[: rows.stop - rows.start]
