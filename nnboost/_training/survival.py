"""Fitting a survival model's curves, wherever a model is made or changed."""

import torch
from torch import Tensor

from nnboost._model.predictor import Predictor
from nnboost._model.survival import Curves
from nnboost._objectives.base import Objective, Targets
from nnboost._objectives.survival import Survival
from nnboost._params.objective import ObjectiveParams
from nnboost._training.labelled_rows import joined
from nnboost._utils.peers import Peers

ByRound = dict[int, Curves]


def inherited_curves(earlier: Predictor | None, params: ObjectiveParams) -> ByRound:
    """Those of an `init_model`, unless training goes on under another objective or noise."""
    names = ("objective", "aft_loss_distribution", "aft_loss_distribution_scale")
    if earlier is None or any(getattr(earlier.params, n) != getattr(params, n) for n in names):
        return {}
    return dict(earlier.curves)


def fit_curves(
    n_rounds: int,
    objective: Objective,
    targets: Targets,
    scores: Tensor,
    held: Tensor | None = None,
    peers: Peers | None = None,
) -> ByRound:
    """An entry for `Predictor.curves`, or none. `scores` are of the rows `held`, or of all."""
    if not isinstance(objective, Survival):
        return {}
    peers, own = peers or Peers(), targets if held is None else targets.take(held)
    known = torch.cat(peers.gather(scores)), joined(own, peers), joined(targets, peers)
    curves = peers.first(objective.curves(*known))
    return {n_rounds: curves} if curves else {}
