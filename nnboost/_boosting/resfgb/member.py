"""One member's part in a round: its network's target, its new layer, and its head."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from nnboost._boosting.newton import N_LEAVES, Derivatives, write_lesson
from nnboost._boosting.resfgb import embedding
from nnboost._boosting.resfgb.head import Penalty, fit_head
from nnboost._boosting.resfgb.plan import Plan
from nnboost._boosting.resfgb.representation import Representation
from nnboost._boosting.resfgb.sample import Sample
from nnboost._boosting.resfgb.tower import Layer, Tower
from nnboost._boosting.resfgb.units import Units
from nnboost._boosting.teacher import DIVERGED_ERROR, STEP_SHARES, LearnerFitter
from nnboost._learners.network import Network
from nnboost._params import Params
from nnboost._utils import logs


@dataclass(frozen=True, eq=False)
class Target:
    """Least squares, over a sample, on the Newton step unit · pull / weight."""

    sample: Sample
    weight: Tensor
    pull: Tensor
    unit: Tensor

    @classmethod
    def at(cls, position: Derivatives, sample: Sample, params: Params) -> Self:
        weight, pull = position.scores.new_empty((2, *position.scores.shape), dtype=torch.float32)
        row_weight, relearned = sample.targets.weight, (0.0, position.scores)
        unit = write_lesson(
            position, relearned, row_weight, row_weight > 0, params, sample.peers, weight, pull
        )
        return cls(sample, weight, pull, unit)

    def best_factor(self, steps: Tensor) -> float:
        """The multiple of some steps, in units, that comes closest."""
        curvature, slope, _ = self._sums(steps)
        return slope / curvature if curvature > 0 else 0.0

    def is_near(self, steps: Tensor) -> bool:
        curvature, slope, total_weight = self._sums(steps)
        return curvature - 2 * slope <= DIVERGED_ERROR * total_weight

    def _sums(self, steps: Tensor) -> list[float]:
        terms = (steps.square() * self.weight, steps * self.pull, self.weight.double())
        return self.sample.peers.total(torch.stack([term.sum() for term in terms])).tolist()


@dataclass(frozen=True, eq=False)
class Aim:
    """Where the rows that a member sees should go."""

    gradient: Tensor
    #: Steps are measured against this, and the network learns `target`.
    newton: Target
    target: Target


@dataclass(eq=False)
class Member:
    tower: Tower
    features: Representation
    #: Of all rows, under the tower as it now stands.
    scores: Tensor
    seen: Sample
    held: Sample | None
    units: Units
    plan: Plan
    teacher: LearnerFitter

    def aim(self) -> Aim:
        seen, params = self.seen, self.teacher.params
        position = seen.at(self.scores[seen.rows])
        newton = target = Target.at(position, seen, params)
        if self.units.is_paper:
            directions = embedding.gradient_directions(self.tower.head.weight, position.gradient)
            weight = seen.targets.weight[:, None].expand_as(directions)
            target = Target.at(
                Derivatives(position.scores, -directions * weight, weight), seen, params
            )
        return Aim(position.gradient, newton, target)

    def add_layer(self, network: Network, aim: Aim) -> bool:
        """Make a layer of the fitted network, if some step helps. Return False if it diverged."""
        if not aim.target.unit.any():
            return True
        seen, padded, params = self.seen, self.features.embed(network), self.teacher.params
        outputs = padded[: len(self.scores)].to(self.scores.device).double()
        if not (aim.target.is_near(outputs[seen.rows]) and network.is_finite()):
            self.teacher.warn_of_divergence()
            return False

        matrix = self._descent(outputs[seen.rows], aim)
        move = outputs @ (matrix @ self.tower.head.weight).to(outputs.device)
        in_units = (move[seen.rows] / aim.newton.unit).where(aim.newton.unit > 0, 0)
        eta, judge = params.learning_rate, self.held
        if params.step_rule == "search":
            eta, judge = (
                self.plan.recipe.shrinkage * aim.newton.best_factor(in_units),
                judge or seen,
            )
        if not eta > 0:
            return True
        if not (aim.newton.is_near(eta * in_units) and (eta * matrix).float().isfinite().all()):
            logs.warn(
                "A layer diverged, and its round was discarded. "
                f"Try a learning_rate below {params.learning_rate:g}"
            )
            return False
        if judge is not None:
            # A member's first layer always counts, so that no model stays linear by chance.
            shares = (0.0, *STEP_SHARES) if self.tower.layers else STEP_SHARES
            eta *= judge.best_share(self.scores, eta * move, shares)
        if eta == 0:
            return True

        matrix = seen.peers.first((eta * matrix).float())
        layer = Layer(network, matrix, self.teacher.round_number)
        self.features.add(layer, padded)
        self.tower = replace(self.tower, layers=(*self.tower.layers, layer))
        self.scores = self.scores.add(move, alpha=eta)
        return True

    def refit_head(self, sample: Sample) -> None:
        old, number = self.tower.head, self.teacher.round_number
        strength = self.plan.head_l2 * self.units.curvature
        strength += self.teacher.params.lambda_l2 * N_LEAVES / sample.total_weight
        penalty = Penalty(strength, self.units.resting_weight(self.teacher.rows.encoder.width))
        best, move = fit_head(old, self.features.table, self.scores, sample, penalty, number)
        share = self.plan.head_share
        if self.held is not None:
            shares = (0.0, *STEP_SHARES) if old.added else STEP_SHARES
            share *= self.held.best_share(self.scores, share * move, shares)
        if share and not (best.weight.equal(old.weight) and best.bias.equal(old.bias)):
            # Only a head with which some round ended is ever needed again.
            kept = tuple(head for head in self.tower.heads if max(head.added, 1) < number)
            self.tower = replace(self.tower, heads=(*kept, old.towards(best, share)))
            self.scores = self.scores.add(move, alpha=share)

    def _descent(self, outputs: Tensor, aim: Aim) -> Tensor:
        """−Aᵀ, for the network's own outputs, which are in the target's units."""
        unit = aim.target.unit
        known = (self.tower.head.weight, aim.gradient, outputs * unit, self.seen)
        if self.units.is_paper:
            return -(embedding.paper_matrix(*known) * unit.cpu()).T
        return -(embedding.whitened_matrix(*known, self.units) * unit.cpu()).T
