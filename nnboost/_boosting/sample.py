"""Some of the training rows, and their loss as a function of their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.newton import Derivatives
from nnboost._objectives.base import Objective, Targets
from nnboost._utils.peers import Peers


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows, in whole queries where there are any. Totals are over all ranks."""

    rows: Tensor
    #: Where the round began. An objective without a loss is its quadratic model from there.
    origin: Derivatives
    targets: Targets
    objective: Objective
    peers: Peers
    #: Not a `cached_property`, whose lock all threads share: ranks in one process would deadlock.
    total_weight: float

    @classmethod
    def of(
        cls,
        is_in: NDArray[np.bool_],
        origin: Derivatives,
        targets: Targets,
        objective: Objective,
        peers: Peers,
    ) -> Self:
        rows = torch.from_numpy(np.flatnonzero(is_in)).to(origin.scores.device)
        own = targets.take(rows)
        total_weight = max(float(peers.total(own.weight.sum())), 1e-300)
        return cls(rows, origin.take(rows), own, objective, peers, total_weight)

    def at(self, scores: Tensor) -> Derivatives:
        """The derivatives at other scores of these rows."""
        if self.objective.has_loss and len(scores):
            return Derivatives.at(scores, self.targets, self.objective)
        origin = self.origin
        gradient = origin.gradient.addcmul(origin.curvature, scores - origin.scores)
        return Derivatives(scores, gradient, origin.curvature)

    def losses(self, candidates: Sequence[Tensor]) -> list[float]:
        """The mean loss at each of some scores, up to a constant."""
        totals = self.origin.losses(candidates, self.targets, self.objective, self.peers)
        return [total / self.total_weight for total in totals]

    def best_share(self, scores: Tensor, move: Tensor, shares: Sequence[float]) -> float:
        """How far to go along `move`. Both tensors are of all rows. The first of equals wins."""
        scores, move = scores[self.rows], move[self.rows]
        losses = self.losses([scores.add(move, alpha=s) if s else scores for s in shares])
        return shares[int(np.argmin(losses))]


@dataclass(frozen=True, eq=False)
class Holdout:
    """A member's held rows, and their scores without that member's."""

    sample: Sample
    base: Tensor

    def best(self, candidates: Sequence[Tensor]) -> int:
        """Which of the member's scores for these rows has the least loss; the first of equals."""
        return int(np.argmin(self.sample.losses([self.base + own for own in candidates])))
