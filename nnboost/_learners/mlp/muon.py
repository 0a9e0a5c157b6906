"""Muon (Jordan et al., 2024): momentum whose singular values are evened out.

A layer's inputs are strongly correlated, ramps above all, so its gradient lies along a few
directions and AdamW is slow to learn the rest.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Size, Tensor

_MOMENTUM = 0.9
_LOOKAHEAD = _MOMENTUM / (1 - _MOMENTUM)
#: Up to this width, a CPU too spends more on the calls than on their arithmetic.
_FEW_UNITS = 32
#: Of a quintic ax + bx³ + cx⁵ that takes singular values in (0, 1] quickly to about 1.
_QUINTIC = (3.4445, -4.775, 2.0315)
#: The quintics of each level of strength. The last three are each the minimax one on what the one
#: before leaves of [0.0095, 1] (Amsel et al., 2025), and do as well as four of the above.
_LEVELS = (
    *((_QUINTIC,) * count for count in (1, 2, 3)),
    ((7.9618, -22.3608, 15.88), (3.6117, -2.6011, 0.4911), (2.5491, -1.8352, 0.3991)),
)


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
        layers = list(zip(*(_views(each, shapes) for each in buffers), strict=True))
        self._first, self._dtype, self._groups = layers[0][0], dtype, []
        self._whitening: Tensor | None = None
        # Zeros around a matrix change nothing, so layers share each call where calls cost most.
        is_joint = values.device.type != "cpu" or max(shape[2] for shape in shapes) <= _FEW_UNITS
        for group in [layers] if is_joint else [[each] for each in layers]:
            shape = map(max, zip(*(weight.shape for weight, *_ in group), strict=True))
            padded = values.new_zeros(len(group), *shape, dtype=dtype)
            aheads = (padded[i, :, : w.shape[1], : w.shape[2]] for i, (w, *_) in enumerate(group))
            own = [(*layer, ahead) for layer, ahead in zip(group, aheads, strict=True)]
            self._groups.append((own, padded.flatten(0, 1)))

    def whiten(self, covariance: Tensor, damping: float) -> None:
        """Have steps divide the first layer's momentum by its inputs' covariances.

        `damping` times the mean variance is first added to the diagonal. Muon alone evens out only
        as many directions as the layer has units.
        """
        variances = covariance.diagonal(0, 1, 2)
        covariance /= variances.mean(1).add_(1e-30)[:, None, None]
        variances += damping
        identity = torch.eye(covariance.shape[1], device=covariance.device)
        factor = torch.linalg.cholesky_ex(covariance).L
        inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
        self._whitening = (inverse.mT @ inverse).to(self._dtype)

    def step(self, rate: Tensor, decay: float) -> None:
        """One step in place. The rate has no axes, and lies with the buffers."""
        values, slopes, means = self._buffers
        means.lerp_(slopes, 1 - _MOMENTUM)
        values.addcmul_(values, rate, value=-decay)
        level = math.ceil(self._strength * len(_LEVELS))
        for layers, padded in self._groups:
            # Nesterov's step, whose size is no matter.
            for weight, slope, mean, ahead in layers:
                if weight is self._first and self._whitening is not None:
                    plain = torch.add(slope, mean, alpha=_LOOKAHEAD, out=torch.empty_like(ahead))
                    torch.bmm(self._whitening, plain, out=ahead)
                else:
                    torch.add(slope, mean, alpha=_LOOKAHEAD, out=ahead)
            directions = orthogonalised(padded, level).chunk(len(layers))
            for (weight, *_), direction in zip(layers, directions, strict=True):
                _, d_in, d_out = weight.shape
                size = self._strength * math.sqrt(max(d_in, d_out))
                weight.addcmul_(direction[:, :d_in, :d_out], rate, value=-size)


def orthogonalised(matrices: Tensor, level: int) -> Tensor:
    """The matrices with their singular values drawn towards 1, by Newton and Schulz's iteration."""
    _, n_rows, n_columns = matrices.shape
    if n_rows < n_columns:
        return orthogonalised(matrices.mT, level).mT
    gram, quintics = matrices.mT @ matrices, _LEVELS[level - 1]
    # This bounds the largest singular value more tightly than the matrix's own norm.
    bound = torch.linalg.matrix_norm(gram, keepdim=True).add_(1e-14)
    gram, scale = gram.div_(bound), bound.rsqrt_()
    # This takes fewer operations for tall matrices, but more launches, and more digits.
    if n_rows > 1.5 * n_columns and matrices.device.type == "cpu" and matrices.itemsize > 2:
        return matrices @ _inverse_root(gram, quintics).mul_(scale)
    matrices = matrices * scale
    for i, (a, b, c) in enumerate(quintics):
        gram = matrices.mT @ matrices if i else gram
        change = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, matrices, change, beta=a)
    return matrices


def _inverse_root(gram: Tensor, quintics: Sequence[tuple[float, float, float]]) -> Tensor:
    """The product of all that the iteration multiplies a matrix by, from its Gram matrix alone."""
    factors: list[Tensor] = []
    for a, b, c in quintics:
        gram = factors[-1].bmm(gram).bmm(factors[-1]) if factors else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(0, 1, 2).add_(a)
    return reduce(torch.bmm, factors)


def _views(flat: Tensor, shapes: list[Size]) -> Iterator[Tensor]:
    parts = flat.split([shape.numel() for shape in shapes])
    return (part.view(shape) for part, shape in zip(parts, shapes, strict=True))
