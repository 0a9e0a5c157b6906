"""Small computations that several objectives share. Statistics run down the columns."""

import numpy as np
import torch
from torch import Tensor


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Zero for a column with no weight."""
    return (values * weight).sum(0) / weight.sum(0).clamp(min=1e-300)


def weighted_quantile(values: Tensor, weight: Tensor, alpha: float) -> Tensor:
    weights = weight.expand_as(values).numpy()
    return torch.from_numpy(
        np.quantile(values.numpy(), alpha, axis=0, weights=weights, method="inverted_cdf")
    )


def typical_size(values: Tensor, weight: Tensor) -> Tensor:
    """The median size of the entries that are not zero, or 1 where all are."""
    weight = weight * (values != 0)
    is_flat = weight.sum(0) == 0
    return weighted_quantile(values.abs() + is_flat, weight + is_flat, 0.5)


def cushion(distance: Tensor, weight: Tensor, spread: Tensor) -> Tensor:
    """Half the usual distance of a score from its label, little moved by outliers.

    A loss with a kink has no curvature to set its steps, so each row asks for its own distance
    plus this. Without it, the rows that sit on the kink would hold the rest in place; with it,
    their mean h is near the density of the labels there, which is the expected curvature.
    """
    return (weighted_mean(distance.minimum(3 * spread), weight) / 2).maximum(1e-9 * spread)
