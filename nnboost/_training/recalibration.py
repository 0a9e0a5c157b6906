"""Refitting a finished model's intercepts to recent rows."""

from dataclasses import replace

import torch
from torch import Tensor

from nnboost._boosting.intercept import best_intercept
from nnboost._learners.backend import Backend
from nnboost._model.ensemble import Ensemble
from nnboost._model.predictor import Predictor
from nnboost._objectives import restore_objective
from nnboost._objectives.base import Objective, Targets
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.survival import fit_curves
from nnboost._utils.hardware import Hardware
from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

#: With fewer rows, an 80% interval has under three outside each end.
_FEWEST_ROWS = 30
_N_BLOCKS = 4


def recalibrated(old: Predictor, dataset: Dataset, hardware: Hardware) -> Predictor:
    """The model plus the constant, one for each output, that gives these rows the least loss."""
    if old.params.objective_name == "custom":
        raise NNBoostError("recalibrate needs a built-in objective")
    objective = restore_objective(old.params, old.objective)
    if objective.default_metric == "ndcg":
        raise NNBoostError("A constant does not change a ranking, so it cannot be recalibrated")
    rows = LabelledRows.read(dataset._construct(old.schema), old.schema, objective.name)
    objective.check(rows.targets)
    if (n_rows := int(rows.targets.weight.count_nonzero())) < _FEWEST_ROWS:
        raise NNBoostError(f"recalibrate needs at least {_FEWEST_ROWS} rows, and has {n_rows}")
    scores = rows.scores(old.model, hardware)
    with Backend.named("cpu", hardware.n_threads).active():
        shift = _shift(scores, rows.targets, objective).numpy()
        curves = fit_curves(old.n_rounds, objective, rows.targets, scores + torch.tensor(shift))
    terms = list(old.model.terms)
    for place, term in reversed(list(enumerate(terms))):
        if isinstance(model := term.model, Ensemble):
            terms[place] = replace(
                term, model=replace(model, start=model.start + shift / term.weight)
            )
            return replace(old, model=old.model.with_terms(terms), earlier={}, curves=curves)
    raise NNBoostError("recalibrate needs a model that has networks")


def _shift(scores: Tensor, targets: Targets, objective: Objective) -> Tensor:
    """The best constant, except that a bias which comes and goes widens an interval.

    The bias is shrunk by its variance between blocks of consecutive rows, and the rest is taken to
    have either sign. On vic_electricity with lags alone, recalibrated weekly, this took a month's
    coverage from 7.4 points off 80% to 3.0, and 7% off the pinball loss.
    """

    def best(rows: Tensor, added: Tensor | float = 0.0) -> Tensor:
        return best_intercept(scores[rows] + added, targets.take(rows), objective, Peers())

    rows = targets.weight.nonzero()[:, 0]
    if not (objective.needs_calibration and scores.shape[1] > targets.label.shape[1]):
        return best(rows)
    moves = scores.new_tensor([1, 0] if objective.name == "normal" else [1] * scores.shape[1])
    shifts = torch.stack([best(each) for each in (rows, *rows.tensor_split(_N_BLOCKS))])
    biases = shifts @ moves / moves.sum()
    passing = biases[0] * (biases[1:].var() / biases[0] ** 2).nan_to_num().clamp(max=1)
    is_mirrored = torch.arange(2).repeat_interleave(len(rows))[:, None]
    return best(rows.repeat(2), is_mirrored * 2 * passing * moves)
