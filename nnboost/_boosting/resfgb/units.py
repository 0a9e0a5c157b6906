"""The units of a new tower, and the head at which it starts."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.newton import DAMPING, Derivatives
from nnboost._encoding.fitting import WIDTH_MULTIPLE
from nnboost._model.tower import Units
from nnboost._utils.peers import Peers

#: A spare coordinate of 1 stands for this many units of its output.
SPARE_GAIN = 8.0


def measure_units(first: Derivatives, row_weight: Tensor, peers: Peers) -> Units:
    """From the derivatives at the starting score."""
    total_weight = peers.total(row_weight.sum())
    curvature = peers.total(first.curvature.sum(0)) / total_weight
    damped = first.curvature + DAMPING * row_weight[:, None] * curvature
    energy = peers.total((first.gradient * (first.gradient / damped)).nansum(0))
    sizes = ((energy / total_weight / curvature).sqrt(), curvature)
    score, curvature = (size.where(size.isfinite() & (size > 0), 1).numpy() for size in sizes)
    return Units(score, curvature, is_paper=False)


def resting_weight(units: Units, n_inputs: int) -> NDArray[np.float64]:
    """The head towards which the penalty pulls: each output reads a spare coordinate of its own.

    Layers can move φ only along the head's columns. Without this they could do nothing where no
    linear model helps, and little with fewer inputs than outputs. The paper has no such coordinate.
    """
    width = n_inputs + (0 if units.is_paper else len(units.score))
    weight = np.zeros((width + -width % WIDTH_MULTIPLE, len(units.score)))
    np.fill_diagonal(weight[n_inputs:width], SPARE_GAIN * units.score)
    return weight
