"""The additive model: what predicts and what is saved."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from nnboost._boosting.additive.chain import Bundle, Chain, Learner, run
from nnboost._boosting.additive.module import AdditiveModule
from nnboost._boosting.base import State
from nnboost._data.columns import Columns
from nnboost._encoding import Encoder, row_chunks
from nnboost._learners.backend import Backend
from nnboost._utils.records import Stored

#: Up to this many rows, dispatch costs more than arithmetic.
_FEW_ROWS = 32


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    start: Tensor  # (outputs,), float64
    #: Fitted in the first round, like the chains.
    encoder: Encoder | None = None
    chains: tuple[Chain, ...] = ()
    n_rounds: int = 0
    #: Stands for the data and parameters of the latest rounds, which began after `course_start`.
    course: str = ""
    course_start: int = 0
    #: How many of each chain's last learners the next round may still change. It is not saved.
    n_open: int = 0

    @property
    def n_outputs(self) -> int:
        return len(self.start)

    def scores(self, columns: Columns, backend: Backend) -> Tensor:
        scores = self.start.repeat(columns.n_rows, 1)
        if self.encoder is None:
            return scores
        are_few = columns.n_rows <= _FEW_ROWS and backend.device.type == "cpu"
        for rows in row_chunks(columns.n_rows, backend.device):
            part = scores[rows]
            readings = self.encoder.read(columns, rows).to(backend.device)
            zeros = part.new_zeros(len(readings), self.n_outputs, device=backend.score_device)
            total = zeros
            for member, chain in enumerate(self.chains):
                inputs = self.encoder.expand(readings, member)
                bundle = self._bundles[member] if are_few else None
                total = total + (bundle.scores(inputs) if bundle else run(chain, inputs, zeros))
            part += total[: len(part)].cpu() / len(self.chains)
        return scores

    def cut(self, n_rounds: int) -> Self:
        if n_rounds >= self.n_rounds:
            return self
        if n_rounds <= 0:
            return type(self)(self.start)
        chains = tuple(
            tuple(learner.as_of(n_rounds) for learner in chain if learner.added <= n_rounds)
            for chain in self.chains
        )
        course_start = min(self.course_start, n_rounds)
        return replace(self, chains=chains, n_rounds=n_rounds, course_start=course_start)

    def module(self) -> torch.nn.Module:
        return AdditiveModule(self.start, self.encoder, self.chains)

    def state(self) -> State:
        stored = Stored(
            {name: getattr(self, name) for name in ("n_rounds", "course", "course_start")}
        )
        stored.put("start", self.start)
        if self.encoder is not None:
            self.encoder.store(stored.add("encoder"))
        for chain in self.chains:
            member = stored.add("chains")
            for learner in chain:
                learner.store(member.add("learners"))
        return stored.header, stored.tensors

    @classmethod
    def from_state(cls, state: State) -> Self:
        stored = Stored(*state)
        start = stored.get("start", torch.float64, None)
        encoder = next(map(Encoder.restore, stored.parts("encoder")), None)
        width = encoder.width if encoder else 0
        chains = tuple(
            tuple(Learner.restore(part, width, len(start)) for part in member.parts("learners"))
            for member in stored.parts("chains")
        )
        stored.require(len(chains) == (encoder.n_members if encoder else 0))
        course = str(stored.header["course"]), stored.count("course_start")
        return cls(start, encoder, chains, stored.count("n_rounds"), *course)

    @cached_property
    def _bundles(self) -> list[Bundle | None]:
        return [Bundle(chain) if Bundle.suits(chain) else None for chain in self.chains]
