"""The constant that, added to all scores, makes their gradients sum to zero."""

import torch
from torch import Tensor

from nnboost._boosting.newton import Derivatives
from nnboost._objectives.base import Objective, Targets
from nnboost._utils.arrays import value_chunks
from nnboost._utils.peers import Peers

_MOST_STEPS = 40
#: By default, gradients count as balanced when their sum is below this share of their sizes' sum.
_EXACT = 1e-14
#: A step may turn the slope round to less than this share of what it was.
_MOST_OVERSHOOT = 0.9


def best_intercept(
    scores: Tensor,
    targets: Targets,
    objective: Objective,
    peers: Peers,
    tolerance: Tensor | None = None,
) -> Tensor:
    """Shape (outputs,). It stops when each output's gradients sum to within its `tolerance`.

    These are Newton steps. As h may be a mere stand-in, one that falls far short is doubled, and
    one that overshoots is halved. A step is evaluated as a whole, since in a softmax every
    output moves the gradients of all the others.
    """
    is_whole = objective.needs_all_rows or targets.query is not None
    chunks = [slice(None)] if is_whole and len(scores) else list(value_chunks(scores))

    def sums(shift: Tensor) -> Tensor:
        total = shift.new_zeros(3, len(shift))
        for rows in chunks:
            now = Derivatives.at(scores[rows] + shift, targets.take(rows), objective)
            tables = (now.gradient, now.curvature, now.gradient.abs())
            total += torch.stack([table.sum(0) for table in tables])
        return peers.total(total)

    shift = scores.new_zeros(scores.shape[1])
    known, factor = sums(shift), torch.ones_like(shift)
    for _ in range(_MOST_STEPS):
        slope, curvature, own_size = known
        is_open = slope.abs() > (_EXACT * own_size if tolerance is None else tolerance)
        is_open &= curvature > 0
        if not is_open.any():
            break
        step = (factor * slope / curvature).where(is_open, 0)
        found = sums(shift - step)
        left = (found[0] / slope).where(is_open, 0)
        factor = factor.where((left > -_MOST_OVERSHOOT) & found.isfinite().all(0), factor / 2)
        if found.isfinite().all() and step @ found[0] > -_MOST_OVERSHOOT * step @ slope:
            shift, known, factor = shift - step, found, factor.where(left < 0.7, 2 * factor)
    return shift
