"""Whether other rows differ from a model's predictions by more than chance.

A term that is fitted to a small batch learns mostly its noise, and is paid for in every later
prediction. So a batch gets networks only if its holdouts confirm them, and otherwise at most a
constant. Both tests measure the noise on the batch itself.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtri, stdtrit
from torch import Tensor

from nnboost._boosting.gbnn import GBNNTrainer
from nnboost._boosting.intercept import best_intercept
from nnboost._boosting.mixing import noise_gain
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.pace import Pace
from nnboost._boosting.rows import TrainingRows
from nnboost._learners.backend import Backend
from nnboost._model.chain import Chain
from nnboost._model.ensemble import Ensemble
from nnboost._objectives.base import Objective, Targets
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.deadline import Deadline
from nnboost._utils.peers import Peers

#: The chance that noise passes a test, and the χ² of one degree of freedom that goes with it.
_P_VALUE = 0.001
_CHI_SQUARED = float(chdtri(1, _P_VALUE))
#: The noise is unknown unless this many labels lie above their predictions, and as many below.
#: A batch that happens to have no claims or no positives would otherwise look like a certain fall.
_FEWEST_ON_A_SIDE = 5
#: Networks have this many rounds to show a gain. The first often finds no interaction.
_N_ROUNDS = 3
#: Gradients below this share of a constant model's are not worth a term. On labels without noise,
#: 40 batches otherwise took an error of 6e-8 to 9e-9, at eight times the size.
_NEGLIGIBLE = 1e-3
_TOO_FEW = (
    "These rows are too few, or their labels too alike, to tell a change from chance, so no "
    "networks are added for them. Gather more rows into one Dataset"
)


@dataclass(frozen=True, eq=False)
class SignificantChange:
    """What some rows add to the model whose scores are their offset."""

    #: (outputs,). The best constant, or zero where that is within chance.
    shift: NDArray[np.float64]
    #: A gbnn model of one round, if networks gain more than the best constant does.
    networks: Ensemble | None = None


def significant_change(
    rows: TrainingRows, objective: Objective, backend: Backend, params: Params, deadline: Deadline
) -> SignificantChange:
    """Test a constant on all the rows, and a few rounds of gbnn on their holdouts."""
    assert rows.offset is not None
    peers, targets = backend.peers, rows.targets
    shift = peers.first(best_intercept(rows.offset, targets, objective, peers))
    before, after = (Derivatives.at(rows.offset + each, targets, objective) for each in (0, shift))
    sides = peers.total(torch.stack([(after.gradient > 0).sum(0), (after.gradient < 0).sum(0)]))
    n_on_a_side = sides.amin(0)
    constant = SignificantChange(
        shift.where(_is_significant(shift, before, after, n_on_a_side, peers), 0).numpy()
    )
    if _is_negligible(after, targets, objective, peers):
        return constant
    if n_on_a_side.max() < _FEWEST_ON_A_SIDE:
        logs.warn(_TOO_FEW)
        return constant

    trainer, pace = GBNNTrainer(rows, objective, backend, None), Pace(deadline)
    for _ in range(_N_ROUNDS):
        trainer.boost(params, objective, pace)
    if (held := trainer.holdout_scores()) is None:
        logs.warn(_TOO_FEW)
        return constant
    scores = after.scores.index_copy(0, *held)
    loss, new_loss = (after.loss(each, targets, objective) for each in (after.scores, scores))
    # One lucky row must not decide, so the greatest of the rows' gains is left out.
    step = scores - after.scores
    greatest = -(step * (after.gradient + after.curvature * step / 2)).sum(1).min()
    gain = peers.total(loss - new_loss) - max(peers.gather(float(greatest)))
    # Twice the gain over the noise gain is a likelihood-ratio statistic.
    is_confirmed = 2 * gain > _CHI_SQUARED * noise_gain(after, peers)
    if is_confirmed or trainer.model.mixture.corrections:  # Tables have passed their own test.
        return SignificantChange(constant.shift, _as_one_round(trainer.model))
    return constant


def _is_negligible(now: Derivatives, targets: Targets, objective: Objective, peers: Peers) -> bool:
    mean = peers.total(now.scores.sum(0)) / sum(peers.gather(len(now.scores)))
    flat = Derivatives.at(mean.repeat(len(now.scores), 1), targets, objective)
    left, whole = (peers.total(each.gradient.square().sum(0)).sqrt() for each in (now, flat))
    return bool((left < _NEGLIGIBLE * whole).all())


def _as_one_round(model: Ensemble) -> Ensemble:
    """A batch may get only one round, which must then hold all that was confirmed."""
    # Where only tables were confirmed, the networks have no weight, and need not be stored.
    chains: Any = [m if w else Chain() for m, w in zip(model.members, model.weights, strict=True)]
    members = tuple(
        replace(chain, steps=tuple(replace(step, added=1, revised=1) for step in chain.steps))
        for chain in chains
    )
    mixture, progress = replace(model.mixture, added=1), replace(model.progress[-1], added=1)
    return replace(model, members=members, mixtures=(mixture,), progress=(progress,), n_rounds=1)


def _is_significant(
    shift: Tensor, before: Derivatives, after: Derivatives, n_on_a_side: Tensor, peers: Peers
) -> Tensor:
    """Whether each output's shift passes both a score test and a t-test.

    Skewed labels fool one or the other. A few claims say little of the next one's size, so the
    t-test's degrees of freedom are the effective count of rows, (Σg)² / Σg², on the sparser side.
    """
    tables = (before.gradient, before.gradient.square(), after.curvature, after.gradient.square())
    slope, noise, curvature, noise_after = peers.total(torch.stack([t.sum(0) for t in tables]))
    sides = torch.stack([after.gradient, -after.gradient]).relu()
    n_effective = peers.total(sides.sum(1)).square() / peers.total(sides.square().sum(1))
    freedom = n_effective.amin(0).clamp(min=_FEWEST_ON_A_SIDE) - 1
    least_t = torch.from_numpy(stdtrit(freedom.numpy(), 1 - _P_VALUE / 2))
    return (
        (n_on_a_side >= _FEWEST_ON_A_SIDE)
        & (slope.square() > _CHI_SQUARED * noise)
        & ((shift * curvature).abs() > least_t * noise_after.sqrt())
    )
