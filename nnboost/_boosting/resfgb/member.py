"""One member's part in a round: its network's target, its new layer, and its head."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting.line_search import MEMBER_FRACTIONS, line_search
from nnboost._boosting.newton import N_LEAVES, Derivatives, write_targets
from nnboost._boosting.resfgb import embedding
from nnboost._boosting.resfgb.head import Penalty, fit_head
from nnboost._boosting.resfgb.representation import Representation
from nnboost._boosting.resfgb.units import resting_weight
from nnboost._boosting.round import DIVERGED_ERROR, Round, warn_of_divergence
from nnboost._boosting.validation import Subset
from nnboost._model.network import Network
from nnboost._model.tower import Head, Layer, Tower
from nnboost._params import Params
from nnboost._utils import logs


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Least squares, over a subset, on the Newton step unit · weighted / weight."""

    subset: Subset
    weight: Tensor
    weighted: Tensor
    unit: Tensor

    @classmethod
    def at(cls, derivatives: Derivatives, subset: Subset, params: Params) -> Self:
        weight, weighted = derivatives.scores.new_empty(
            (2, *derivatives.scores.shape), dtype=torch.float32
        )
        row_weight, relearned = subset.targets.weight, (0.0, derivatives.scores)
        unit = write_targets(
            derivatives,
            relearned,
            row_weight,
            row_weight > 0,
            params,
            subset.peers,
            weight,
            weighted,
        )
        return cls(subset, weight, weighted, unit)

    def best_factor(self, steps: Tensor) -> float:
        """The multiple of some steps, in units, that comes closest."""
        curvature, slope, _ = self._sums(steps)
        return slope / curvature if curvature > 0 else 0.0

    def is_near(self, steps: Tensor) -> bool:
        curvature, slope, total_weight = self._sums(steps)
        return curvature - 2 * slope <= DIVERGED_ERROR * total_weight

    def _sums(self, steps: Tensor) -> list[float]:
        terms = (steps.square() * self.weight, steps * self.weighted, self.weight.double())
        return self.subset.peers.total(torch.stack([term.sum() for term in terms])).tolist()


@dataclass(frozen=True, eq=False)
class LayerTargets:
    """Where the rows that a member sees should go."""

    gradient: Tensor
    #: Steps are measured against this, and the network learns the other.
    newton: LeastSquares
    network: LeastSquares


@dataclass(eq=False)
class TowerBuilder:
    """One member during a round."""

    tower: Tower
    representation: Representation
    #: Of all rows, under the tower as it now stands.
    scores: Tensor
    seen: Subset
    held: Subset | None
    this_round: Round

    def targets(self) -> LayerTargets:
        seen, params = self.seen, self.this_round.params
        derivatives = seen.derivatives(self.scores[seen.rows])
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
        seen, padded, params = self.seen, self.representation.embed(network), self.this_round.params
        outputs = padded[: len(self.scores)].to(self.scores.device).double()
        if not (targets.network.is_near(outputs[seen.rows]) and network.is_finite()):
            warn_of_divergence()
            return False

        matrix = self._descent(outputs[seen.rows], targets)
        move = outputs @ (matrix @ self._head[:-1]).to(outputs.device)
        in_units = (move[seen.rows] / targets.newton.unit).where(targets.newton.unit > 0, 0)
        eta, validation = params.learning_rate, self.held
        if params.step_rule == "search":
            eta, validation = (
                self._shrinkage * targets.newton.best_factor(in_units),
                validation or seen,
            )
        if not eta > 0:
            return True
        if not (targets.newton.is_near(eta * in_units) and (eta * matrix).float().isfinite().all()):
            logs.warn(
                "A layer diverged, and its round was discarded. "
                f"Try a learning_rate below {params.learning_rate:g}"
            )
            return False
        if validation is not None:
            # A member's first layer always counts, so that no model stays linear by chance.
            eta *= self._best_fraction(validation, eta * move, bool(self.tower.layers))
        if eta == 0:
            return True

        matrix = seen.peers.first((eta * matrix).float())
        layer = Layer(network, matrix.numpy(), self.this_round.number)
        self.representation.add(layer, padded)
        self.tower = replace(self.tower, layers=(*self.tower.layers, layer))
        self.scores = self.scores.add(move, alpha=eta)
        return True

    def refit_head(self, subset: Subset) -> None:
        old, units, number = self._head, self.tower.units, self.this_round.number
        strength = self.this_round.settings.head_l2 * units.curvature
        strength += self.this_round.params.lambda_l2 * N_LEAVES / subset.total_weight
        rest = resting_weight(units, self.this_round.rows.inputs.encoder.width)
        penalty = Penalty(torch.from_numpy(strength), torch.from_numpy(rest))
        best, move = fit_head(old, self.representation.table, self.scores, subset, penalty)
        share = 1.0 if units.is_paper else min(self._shrinkage, 1)
        if self.held is not None:
            share *= self._best_fraction(self.held, share * move, bool(self.tower.head.added))
        if share and not best.equal(old):
            # Only a head with which some round ended is ever needed again.
            kept = tuple(head for head in self.tower.heads if max(head.added, 1) < number)
            new = old.lerp(best, share).numpy()
            self.tower = replace(self.tower, heads=(*kept, Head(new[:-1], new[-1], number)))
            self.scores = self.scores.add(move, alpha=share)

    def _best_fraction(self, subset: Subset, move: Tensor, may_reject: bool) -> float:
        scores, move = self.scores[subset.rows], move[subset.rows]
        return line_search(
            subset, lambda fraction: scores.add(move, alpha=fraction), MEMBER_FRACTIONS, may_reject
        ).fraction

    @property
    def _shrinkage(self) -> float:
        return self.this_round.settings.groups[0].shrinkage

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
