"""Muon (Jordan et al., 2024): momentum whose singular values are evened out.

A layer's inputs are strongly correlated, ramps above all, so its gradient lies along a few
directions and AdamW is slow to learn the rest.
"""

import math

import torch
from torch import Tensor

_MOMENTUM, _MOST_ITERATIONS = 0.9, 4
#: Of the quintic ax + bx³ + cx⁵, which takes singular values in (0, 1] quickly to about 1.
_A, _B, _C = 3.4445, -4.775, 2.0315


def muon(
    weight: Tensor, slope: Tensor, mean: Tensor, rate: float, strength: float, dtype: torch.dtype
) -> None:
    """One step in place on (networks, in, out). It uses `slope` up, and multiplies in `dtype`.

    At a `strength` of 1 each weight moves by about `rate`. Below that the step is shorter, and
    closer to the plain gradient's direction.
    """
    ahead = slope.lerp_(mean.lerp_(slope, 1 - _MOMENTUM), _MOMENTUM)
    direction = orthogonalised(ahead.to(dtype), math.ceil(strength * _MOST_ITERATIONS))
    weight.sub_(direction, alpha=rate * strength * math.sqrt(max(weight.shape[1:])))


def orthogonalised(matrices: Tensor, n_iterations: int) -> Tensor:
    """The matrices with their singular values drawn towards 1, by Newton and Schulz's iteration."""
    if matrices.shape[1] < matrices.shape[2]:
        return orthogonalised(matrices.mT, n_iterations).mT
    gram = matrices.mT @ matrices
    # This bounds the largest singular value more tightly than the matrix's own norm.
    bound = torch.linalg.matrix_norm(gram, keepdim=True).add_(1e-16)
    matrices, gram = matrices * bound.rsqrt(), gram.div_(bound)
    for iteration in range(n_iterations):
        gram = matrices.mT @ matrices if iteration else gram
        change = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
        matrices = torch.baddbmm(matrices, matrices, change, beta=_A)
    return matrices
