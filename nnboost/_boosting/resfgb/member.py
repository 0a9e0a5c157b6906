"""One member's part in a round: its network's target, its new layer, and its head."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting.fitter import DIVERGED_ERROR, STEP_SHARES, LearnerFitter
from nnboost._boosting.newton import N_LEAVES, Derivatives, write_targets
from nnboost._boosting.resfgb import embedding
from nnboost._boosting.resfgb.config import ResFGBConfig
from nnboost._boosting.resfgb.head import Penalty, fit_head
from nnboost._boosting.resfgb.representation import Representation
from nnboost._boosting.resfgb.units import resting_weight
from nnboost._boosting.sample import Sample
from nnboost._model.network import Network
from nnboost._model.tower import Head, Layer, Tower
from nnboost._params import Params
from nnboost._utils import logs


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Least squares, over a sample, on the Newton step unit · weighted / weight."""

    sample: Sample
    weight: Tensor
    weighted: Tensor
    unit: Tensor

    @classmethod
    def at(cls, derivatives: Derivatives, sample: Sample, params: Params) -> Self:
        weight, weighted = derivatives.scores.new_empty(
            (2, *derivatives.scores.shape), dtype=torch.float32
        )
        row_weight, relearned = sample.targets.weight, (0.0, derivatives.scores)
        unit = write_targets(
            derivatives,
            relearned,
            row_weight,
            row_weight > 0,
            params,
            sample.peers,
            weight,
            weighted,
        )
        return cls(sample, weight, weighted, unit)

    def best_factor(self, steps: Tensor) -> float:
        """The multiple of some steps, in units, that comes closest."""
        curvature, slope, _ = self._sums(steps)
        return slope / curvature if curvature > 0 else 0.0

    def is_near(self, steps: Tensor) -> bool:
        curvature, slope, total_weight = self._sums(steps)
        return curvature - 2 * slope <= DIVERGED_ERROR * total_weight

    def _sums(self, steps: Tensor) -> list[float]:
        terms = (steps.square() * self.weight, steps * self.weighted, self.weight.double())
        return self.sample.peers.total(torch.stack([term.sum() for term in terms])).tolist()


@dataclass(frozen=True, eq=False)
class LayerTargets:
    """Where the rows that a member sees should go."""

    gradient: Tensor
    #: Steps are measured against this, and the network learns the other.
    newton: LeastSquares
    network: LeastSquares


@dataclass(eq=False)
class TowerBuilder:
    """One member in the course of a round."""

    tower: Tower
    representation: Representation
    #: Of all rows, under the tower as it now stands.
    scores: Tensor
    seen: Sample
    held: Sample | None
    config: ResFGBConfig
    fitter: LearnerFitter

    def targets(self) -> LayerTargets:
        seen, params = self.seen, self.fitter.params
        derivatives = seen.at(self.scores[seen.rows])
        newton = target = LeastSquares.at(derivatives, seen, params)
        if self.tower.units.is_paper:
            directions = embedding.gradient_directions(self._head[:-1], derivatives.gradient)
            weight = seen.targets.weight[:, None].expand_as(directions)
            target = LeastSquares.at(
                Derivatives(derivatives.scores, -directions * weight, weight), seen, params
            )
        return LayerTargets(derivatives.gradient, newton, target)

    def add_layer(self, network: Network, targets: LayerTargets) -> bool:
        """Make a layer of the fitted network, if some step helps. Return False if it diverged."""
        if not targets.network.unit.any():
            return True
        seen, padded, params = self.seen, self.representation.embed(network), self.fitter.params
        outputs = padded[: len(self.scores)].to(self.scores.device).double()
        if not (targets.network.is_near(outputs[seen.rows]) and network.is_finite()):
            self.fitter.warn_of_divergence()
            return False

        matrix = self._descent(outputs[seen.rows], targets)
        move = outputs @ (matrix @ self._head[:-1]).to(outputs.device)
        in_units = (move[seen.rows] / targets.newton.unit).where(targets.newton.unit > 0, 0)
        eta, judge = params.learning_rate, self.held
        if params.step_rule == "search":
            eta, judge = (
                self.config.shrinkage * targets.newton.best_factor(in_units),
                judge or seen,
            )
        if not eta > 0:
            return True
        if not (targets.newton.is_near(eta * in_units) and (eta * matrix).float().isfinite().all()):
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
        layer = Layer(network, matrix.numpy(), self.fitter.round_number)
        self.representation.add(layer, padded)
        self.tower = replace(self.tower, layers=(*self.tower.layers, layer))
        self.scores = self.scores.add(move, alpha=eta)
        return True

    def refit_head(self, sample: Sample) -> None:
        old, units, number = self._head, self.tower.units, self.fitter.round_number
        strength = self.config.head_l2 * units.curvature
        strength += self.fitter.params.lambda_l2 * N_LEAVES / sample.total_weight
        rest = resting_weight(units, self.fitter.encoder.width)
        penalty = Penalty(torch.from_numpy(strength), torch.from_numpy(rest))
        best, move = fit_head(old, self.representation.table, self.scores, sample, penalty)
        share = self.config.head_share
        if self.held is not None:
            shares = (0.0, *STEP_SHARES) if self.tower.head.added else STEP_SHARES
            share *= self.held.best_share(self.scores, share * move, shares)
        if share and not best.equal(old):
            # Only a head with which some round ended is ever needed again.
            kept = tuple(head for head in self.tower.heads if max(head.added, 1) < number)
            new = old.lerp(best, share).numpy()
            self.tower = replace(self.tower, heads=(*kept, Head(new[:-1], new[-1], number)))
            self.scores = self.scores.add(move, alpha=share)

    @property
    def _head(self) -> Tensor:
        """The weight, with the bias as its last row."""
        return torch.from_numpy(np.vstack([self.tower.head.weight, self.tower.head.bias]))

    def _descent(self, outputs: Tensor, targets: LayerTargets) -> Tensor:
        """−Aᵀ, for the network's own outputs, which are in the target's units."""
        unit = targets.network.unit
        known = (self._head[:-1], targets.gradient, outputs * unit, self.seen)
        if self.tower.units.is_paper:
            return -(embedding.paper_matrix(*known) * unit.cpu()).T
        return -(embedding.whitened_matrix(*known, self.tower.units) * unit.cpu()).T
