"""The mathematics of a layer: what its network ι learns, and the matrix A.

A row's gradient in φ is w g, for the head w and the gradient g in the score. All such gradients lie
in the span of w, so ι needs only as many outputs as the score has, and A is w times a small matrix.
"""

import torch
from torch import Tensor

from nnboost._boosting.resfgb.units import SPARE_GAIN
from nnboost._boosting.validation import Subset
from nnboost._model.tower import Units

#: Whitening fades out for directions that are weaker than this share of the strongest.
_FAINT = 1e-3


def gradient_directions(weight: Tensor, gradient: Tensor) -> Tensor:
    """Each row's w g / ‖w g‖, in an orthonormal basis of the span of w: (rows, outputs).

    The basis follows the outputs, so that a network can start from the one of the round before.
    """
    weight = weight / weight.abs().max().clamp(min=1e-300)
    values, vectors = torch.linalg.eigh(weight.T @ weight)
    root = (vectors * values.clamp(min=0).sqrt()) @ vectors.T
    return torch.nn.functional.normalize(gradient @ root.to(gradient.device), dim=1, eps=1e-300)


def paper_matrix(weight: Tensor, gradient: Tensor, embedded: Tensor, subset: Subset) -> Tensor:
    """A, the mean over the subset of w g ιᵀ: (width, outputs)."""
    return weight @ _mean_product(gradient, embedded, subset)


def whitened_matrix(
    weight: Tensor, gradient: Tensor, newton_steps: Tensor, subset: Subset, units: Units
) -> Tensor:
    """The matrix that takes a network's Newton steps s to A ι, for the embedding ι = M s.

    Any M gives a direction of descent. This one makes the mean of g ιᵀ M orthogonal, in units, so
    that every output moves by about its Newton step, and not only those with the most to gain.
    """
    unit = torch.from_numpy(units.score)
    product = _mean_product(gradient, newton_steps, subset) * (unit[:, None] / unit)
    left, sizes, right = torch.linalg.svd(product.nan_to_num(0, 0, 0))
    kept = sizes / (sizes + _FAINT * sizes[0]).clamp(min=1e-300)
    return (weight / unit) @ (left * kept) @ right / (unit * SPARE_GAIN**2)


def _mean_product(gradient: Tensor, embedded: Tensor, subset: Subset) -> Tensor:
    return subset.peers.total(gradient.T @ embedded).cpu() / subset.total_weight
