"""A ridge regression of a sample of the rows, under any objective and on all ranks together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.intercept import best_intercept
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.rows import TrainingRows
from nnboost._objectives.base import Objective, Targets
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

Matrix = NDArray[np.float64]

_MOST_STEPS, _MOST_HALVINGS = 8, 12
#: The fit ends when a step would remove less than this share of the residuals' variance.
_LEAST_GAIN = 1e-3
#: The others' penalty, as a multiple of that under which they explain half of the variance. With
#: 1, columns that drift took more of the level, and the forecasts of walmart were 10% worse.
_STRENGTH = 10
#: The penalty on a free input, as a share of one row's weight.
_FREE = 1e-3


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of this rank's rows of positive weight, in whole queries."""

    rows: NDArray[np.int64]
    #: Those of all the rank's rows, since a custom objective can only be asked about all.
    base: Tensor
    targets: Targets
    objective: Objective
    peers: Peers

    @classmethod
    def draw(
        cls, rows: TrainingRows, base: Tensor, size: int, objective: Objective, peers: Peers
    ) -> Self:
        targets, counts = rows.targets, (rows.targets.weight > 0).numpy()
        chance = random_stream(0, "linear fit", peers.rank).random(len(counts))
        if targets.query is not None:
            chance = chance[torch.unique_consecutive(targets.query, return_inverse=True)[1]]
        is_drawn = counts & (chance * sum(peers.gather(int(counts.sum()))) < size)
        return cls(np.flatnonzero(is_drawn), base, targets, objective, peers)

    @property
    def weight(self) -> Matrix:
        return self.targets.weight.numpy()[self.rows]

    def derivatives(self, scores: Matrix) -> tuple[Matrix, Matrix]:
        """The gradient and curvature, each (rows, outputs), where `scores` are added to `base`."""
        rows, added = torch.from_numpy(self.rows), torch.from_numpy(scores)
        if self.objective.needs_all_rows:
            whole = self.base.index_add(0, rows, added)
            found = Derivatives.at(whole, self.targets, self.objective).take(rows)
        elif len(rows):
            found = Derivatives.at(self.base[rows] + added, self.targets.take(rows), self.objective)
        else:
            return scores, scores
        return found.gradient.numpy(), found.curvature.numpy()

    def best_intercept(self, scores: Matrix) -> Matrix:
        rows = torch.from_numpy(self.rows)
        whole, targets = self.base[rows] + torch.from_numpy(scores), self.targets.take(rows)
        size = self.peers.total(np.abs(self.derivatives(scores)[0]).sum(0))
        tolerance = torch.from_numpy(2e-3 * size)
        return best_intercept(whole, targets, self.objective, self.peers, tolerance).numpy()


@dataclass(frozen=True, eq=False)
class LinearFit:
    """scores = design @ coefficients, fitted to the objective by penalised Newton steps.

    The outputs share their rows' weights, so one system of equations serves all of them.
    """

    coefficients: Matrix  # (inputs, outputs)
    #: Times an output's `noise` squared, it is the covariance of that output's coefficients.
    covariance: Matrix  # (inputs, inputs)
    #: The Newton step that is left for each row, and the rows' weights, whose mean is 1.
    residuals: Matrix  # (rows, outputs)
    weight: Matrix  # (rows,)
    noise: Matrix  # (outputs,): the residuals' root mean square

    @classmethod
    def of(cls, design: Matrix, n_free: int, sample: Sample) -> Self:
        """The first `n_free` inputs have almost no penalty."""
        total, n_rows = sample.peers.total, sum(sample.peers.gather(len(design)))
        coefficients = np.zeros((design.shape[1], sample.base.shape[1]))
        energy = total(np.einsum("rc,rc->c", design, design)[n_free:]).sum() / n_rows * _STRENGTH
        weight, gram = np.zeros(len(design)), np.zeros((design.shape[1],) * 2)
        for n_steps in range(_MOST_STEPS):
            scores, previous = design @ coefficients, weight
            residuals, weight = _newton_steps(scores, sample, n_rows)
            noise = np.sqrt(total(weight @ np.square(residuals)) / n_rows).clip(min=1e-150)
            spread = np.sqrt(total(weight @ np.square(scores)) / n_rows + noise**2)
            penalty = np.full(len(coefficients), _FREE + energy * np.mean((noise / spread) ** 2))
            penalty[:n_free] = _FREE
            if (weight != previous).any():  # For the squared error, they stay.
                gram = (weighted := design * np.sqrt(weight)[:, None]).T @ weighted
            covariance = np.linalg.inv(total(gram.copy()) + np.diag(penalty))
            pull = total(design.T @ (weight[:, None] * residuals)) - penalty[:, None] * coefficients
            step = sample.peers.first(covariance @ pull)
            gain = (step * pull).sum(0) / (n_rows * noise**2)
            if sample.peers.first(n_steps == _MOST_STEPS - 1 or gain.mean() < _LEAST_GAIN):
                break
            coefficients = coefficients + step * _step_length(scores, design @ step, sample)
        return cls(coefficients, covariance, residuals, weight, noise)


def _newton_steps(scores: Matrix, sample: Sample, n_rows: int) -> tuple[Matrix, Matrix]:
    """−g/h and a weight for each row, with h taken as that weight times a size for each output."""
    (gradient, curvature), total = sample.derivatives(scores), sample.peers.total
    size = (total(curvature.sum(0)) / n_rows).clip(min=1e-300)
    usual = sample.weight * n_rows / total(sample.weight.sum(keepdims=True))
    weight = (curvature / size).mean(1) + sample.objective.damping * usual
    return -gradient / size / weight[:, None], weight


def _step_length(scores: Matrix, step: Matrix, sample: Sample) -> float:
    """The first of 1, ½, ¼, … at which the loss does not rise as steeply as half its first fall."""

    def slope(length: float) -> float:
        gradient = sample.derivatives(scores + length * step)[0]
        return float(sample.peers.total((gradient * step).sum(keepdims=True))[0, 0])

    most = abs(slope(0)) / 2
    return next((0.5**n for n in range(_MOST_HALVINGS) if slope(0.5**n) <= most), 0.0)
