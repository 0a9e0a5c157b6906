"""Muon (Jordan et al., 2024): momentum whose singular values are evened out.

A layer's inputs are strongly correlated, ramps above all, so its gradient lies along a few
directions and AdamW is slow to learn the rest.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Size, Tensor

_MOMENTUM, _MOST_ITERATIONS = 0.9, 4
#: Of the quintic ax + bx³ + cx⁵, which takes singular values in (0, 1] quickly to about 1.
_A, _B, _C = 3.4445, -4.775, 2.0315


class Muon:
    """Moves some layers' weights, each of shape (networks, in, out), and multiplies in `dtype`.

    At a `strength` of 1 each weight moves by about the rate. Below that the step is shorter, and
    closer to the plain gradient's direction.
    """

    def __init__(
        self, buffers: Sequence[Tensor], shapes: list[Size], strength: float, dtype: torch.dtype
    ) -> None:
        """`buffers` hold the layers' values, slopes and momenta, flat."""
        self._buffers, self._strength, values = buffers, strength, buffers[0]
        layers = list(zip(_views(values, shapes), _views(buffers[1], shapes), strict=True))
        # Zeros around a matrix change nothing, so on a GPU all the layers share each launch.
        groups = [[each] for each in layers] if values.device.type == "cpu" else [layers]
        self._groups = []
        for group in groups:
            shape = map(max, zip(*(weight.shape for weight, _ in group), strict=True))
            self._groups.append((group, values.new_zeros(len(group), *shape, dtype=dtype)))

    def step(self, rate: float, decay: float) -> None:
        """One step in place, which uses the slopes up."""
        values, slopes, means = self._buffers
        slopes.lerp_(means.lerp_(slopes, 1 - _MOMENTUM), _MOMENTUM)
        values.mul_(1 - rate * decay)
        n_iterations = math.ceil(self._strength * _MOST_ITERATIONS)
        for layers, padded in self._groups:
            for i, (_, ahead) in enumerate(layers):
                padded[i, :, : ahead.shape[1], : ahead.shape[2]] = ahead
            directions = orthogonalised(padded.flatten(0, 1), n_iterations).view(padded.shape)
            for i, (weight, _) in enumerate(layers):
                _, d_in, d_out = weight.shape
                size = rate * self._strength * math.sqrt(max(d_in, d_out))
                weight.sub_(directions[i, :, :d_in, :d_out], alpha=size)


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


def _views(flat: Tensor, shapes: list[Size]) -> Iterator[Tensor]:
    parts = flat.split([shape.numel() for shape in shapes])
    return (part.view(shape) for part, shape in zip(parts, shapes, strict=True))
