"""Bounds on the weights that make a ReLU network monotone in some of its inputs."""

import torch
from torch import Tensor

from nnboost._model.network import Network


def monotone_bounds(like: Network, directions: Tensor) -> tuple[Network, Network]:
    """The least and greatest weights, for `directions` (networks, inputs) of 1, −1 and 0.

    Hidden units take turns to rise with the constrained inputs, to fall with them, and to ignore
    them. Rising units give the convex shapes and falling ones, subtracted, the concave.
    """
    signs = [directions, *(_unit_signs(width, directions) for width in like.widths[1:-1])]
    signs.append(directions.new_ones(len(directions), like.widths[-1]))
    low, high = (
        like.map(lambda t: torch.full_like(t, -torch.inf)),
        like.map(lambda t: torch.full_like(t, torch.inf)),
    )
    for layer, (lowest, highest) in enumerate(zip(low.weights, high.weights, strict=True)):
        source, unit = signs[layer][:, :, None], signs[layer + 1][:, None, :]
        lowest.masked_fill_((source != 0) & (source * unit >= 0), 0)
        highest.masked_fill_((source != 0) & (source * unit <= 0), 0)
    return low, high


def _unit_signs(width: int, directions: Tensor) -> Tensor:
    return (
        torch.tensor([1, -1, 0]).to(directions)[torch.arange(width) % 3].expand(len(directions), -1)
    )
