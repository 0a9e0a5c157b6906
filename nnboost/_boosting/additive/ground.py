"""The training rows as the additive trainer keeps them: encoded, held out and scored."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.additive.watcher import Trace, Tracer
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.newton import Derivatives
from nnboost._encoding import EncodedRows
from nnboost._learners.backend import Backend
from nnboost._objectives.base import Objective, Targets


@dataclass(frozen=True, eq=False)
class Ground:
    rows: EncodedRows
    targets: Targets
    #: The starting score and the offset: (rows, outputs), to which a chain's scores are added.
    base: Tensor
    holdouts: Holdouts
    tracer: Tracer
    backend: Backend

    def position(self, own_scores: Tensor, objective: Objective) -> Derivatives:
        return Derivatives.at(self.base + own_scores, self.targets, objective)

    def judge(self, member: int, position: Derivatives, objective: Objective) -> "HoldoutScorer":
        held = torch.from_numpy(self.holdouts.held_rows(member)).to(self.base.device)
        return HoldoutScorer(held, position.take(held), self.targets.take(held), objective, self)


@dataclass(frozen=True, eq=False)
class HoldoutScorer:
    """One member's holdout at the start of a round."""

    rows: Tensor
    position: Derivatives
    targets: Targets
    objective: Objective
    ground: Ground

    def best(self, candidates: list[Tensor]) -> int:
        """Which of the chain's scores for the held rows has the least loss; the first of equals."""
        scores = [self.ground.base[self.rows] + own for own in candidates]
        peers = self.ground.backend.peers
        return int(np.argmin(self.position.losses(scores, self.targets, self.objective, peers)))

    def calibrated(self, position: Derivatives, is_seen: Tensor) -> Derivatives:
        """Shift every row's gradient until the seen rows' mean is that of the held rows.

        For a quantile this moves the level by the difference in coverage, so learning settles
        where the held rows are covered as asked.
        """
        if not (self.objective.needs_calibration and self.ground.holdouts.exist):
            return position
        weight = self.ground.targets.weight[:, None] * (position.curvature > 0)

        def mean_gradient(rows: Tensor) -> Tensor:
            sums = torch.stack([position.gradient[rows].sum(0), weight[rows].sum(0)])
            gradient, total_weight = self.ground.backend.peers.total(sums)
            return gradient / total_weight

        gap = (mean_gradient(self.rows) - mean_gradient(is_seen)).nan_to_num()
        return replace(position, gradient=position.gradient + weight * gap)


@dataclass(frozen=True, eq=False)
class Start:
    """One member at the start of a round."""

    member: int
    trace: Trace
    seen: NDArray[np.int64]
    #: The size of each output's target.
    unit: Tensor
    relearned: float
    judge: HoldoutScorer
    #: Kept only for a corrective step.
    position: Derivatives | None
