"""The sizes against which scores and their penalties are measured."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from nnboost._boosting.newton import DAMPING, Derivatives
from nnboost._encoding.design import WIDTH_MULTIPLE
from nnboost._learners.backend import Peers
from nnboost._utils.records import Stored

#: A spare coordinate of 1 stands for this many units of its output.
SPARE_GAIN = 8.0


@dataclass(frozen=True, eq=False)
class Units:
    """Settled by the first round. The paper has none, which is to say that all are 1."""

    #: (outputs,): the size of the first Newton step, and the mean curvature there.
    score: Tensor
    curvature: Tensor
    is_paper: bool

    @classmethod
    def of_paper(cls, n_outputs: int) -> Self:
        ones = torch.ones(2, n_outputs, dtype=torch.float64)
        return cls(ones[0].clone(), ones[1].clone(), is_paper=True)

    @classmethod
    def at(cls, position: Derivatives, row_weight: Tensor, peers: Peers) -> Self:
        total_weight = peers.total(row_weight.sum())
        curvature = peers.total(position.curvature.sum(0)) / total_weight
        damped = position.curvature + DAMPING * row_weight[:, None] * curvature
        energy = peers.total((position.gradient * (position.gradient / damped)).nansum(0))
        sizes = ((energy / total_weight / curvature).sqrt(), curvature)
        score, curvature = (size.where(size.isfinite() & (size > 0), 1).cpu() for size in sizes)
        return cls(score, curvature, is_paper=False)

    def width(self, n_inputs: int) -> int:
        """The representation's. Each output has a spare coordinate, except in the paper."""
        width = n_inputs + (0 if self.is_paper else len(self.score))
        return width + -width % WIDTH_MULTIPLE

    def resting_weight(self, n_inputs: int) -> Tensor:
        """The head towards which the penalty pulls: each output reads its spare coordinate.

        Layers can move φ only along the head's columns. Without this they could do nothing where
        no linear model helps, and little with fewer inputs than outputs.
        """
        weight = torch.zeros(self.width(n_inputs), len(self.score), dtype=torch.float64)
        if not self.is_paper:
            weight[n_inputs:].diagonal().copy_(SPARE_GAIN * self.score)
        return weight

    def store(self, stored: Stored) -> None:
        stored.header["is_paper"] = self.is_paper
        stored.put_fields(self, "score", "curvature")

    @classmethod
    def restore(cls, stored: Stored, n_outputs: int) -> Self:
        score, curvature = (stored.get(n, torch.float64, n_outputs) for n in ("score", "curvature"))
        stored.require(bool((score > 0).all() and (curvature > 0).all()))
        return cls(score, curvature, bool(stored.header["is_paper"]))
