"""Ridge regressions on many sparse or dense columns, cross-fitted over the inner folds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.target import N_INNER_FOLDS, EncodingTarget
from nnboost._utils.peers import Peers

Matrix = NDArray[np.float32]

_N_STEPS = 12
#: A score of the target's unit variance is small beside the other inputs.
GAIN = 2.0


def cross_fit_ridge(
    design: Sequence[Any], target: EncodingTarget, peers: Peers
) -> tuple[Matrix, Matrix]:
    """The folds' mean coefficients, and each row's score from the other folds.

    `design` holds the rows in float32 blocks, one below the other.
    """
    bounds = np.cumsum([block.shape[0] for block in design])[:-1]

    def forward(coefficients: Matrix) -> Matrix:
        return np.concatenate([block @ coefficients for block in design])

    def backward(values: NDArray[Any], blocks: Any = design) -> Matrix:
        parts = np.split(values.astype(np.float32), bounds)
        return peers.total(sum(block.T @ part for block, part in zip(blocks, parts, strict=True)))

    in_fold = target.folds[:, None] == np.arange(N_INNER_FOLDS)
    is_used = (~in_fold).repeat(target.n_components, 1)
    weight = target.weight[:, None] * is_used
    energy = backward(target.weight, (block * block for block in design))
    # Shrink as a prior would under which the columns together explain half of the variance.
    penalty = float(energy.sum() / peers.total(target.weight.sum(keepdims=True))[0]) + 1e-9
    solutions = GAIN * _conjugate_gradients(
        lambda coefficients: backward(weight * forward(coefficients)) + penalty * coefficients,
        backward(np.tile(target.weighted, N_INNER_FOLDS) * is_used),
        energy[:, None] + penalty,
    )
    by_fold = (-1, N_INNER_FOLDS, target.n_components)
    return solutions.reshape(by_fold).mean(1), forward(solutions).reshape(by_fold)[in_fold]


def _conjugate_gradients(
    apply: Callable[[Matrix], Matrix], right: Matrix, diagonal: Matrix
) -> Matrix:
    """Solve apply(x) = right for all columns at once, which scipy's solver cannot."""
    solution, residual = np.zeros_like(right), right
    direction = residual / diagonal
    size = (residual * direction).sum(0)
    for _ in range(_N_STEPS):
        image = apply(direction)
        step = size / np.maximum((direction * image).sum(0), 1e-30)
        solution, residual = solution + step * direction, residual - step * image
        size, previous = (residual**2 / diagonal).sum(0), size
        direction = residual / diagonal + size / np.maximum(previous, 1e-30) * direction
    return solution
