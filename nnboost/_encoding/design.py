"""Choosing a member's inputs."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from nnboost._encoding.expansion import Expansion
from nnboost._encoding.thresholds import Distribution, Findings

#: bfloat16 products work on pairs of 16 values.
WIDTH_MULTIPLE = 16
_MAX_LEVELS_PER_COLUMN, _MAX_LEVELS, _MIN_LEVEL_ROWS = 48, 256, 4


@dataclass(frozen=True)
class Style:
    """How a member sees numbers. The default is the plain encoding: a scaled copy of each."""

    #: Quantile ramps for a column of average relevance, and the most for all columns together.
    bins: int = 0
    max_ramps: int = 192
    ramp_gain: float = 1.0
    #: Steps at the places where boosted stumps split.
    thresholds: int = 0
    #: Cosines for each column, along its rank or, in pairs, along a mix of two ranks.
    waves: int = 0
    max_waves: int = 96
    wave_gain: float = 0.5
    frequency: float = 10.0
    pair_share: float = 0.0
    #: How strongly relevant columns are favoured, from 0 to 1.
    focus: float = 0.0
    smooth_gain: float = 1.0


@dataclass(frozen=True, eq=False)
class Material:
    """The readings that inputs can be made of. Numbers come first among the readings."""

    distributions: list[Distribution]
    #: Numbers under a monotone constraint. They get only ramps, which even rounding keeps in order.
    is_constrained: NDArray[np.bool_]
    flags: list[int]
    #: (reading, code) of each level that is common enough for an input of its own.
    levels: list[tuple[int, int]]


def common_levels(codes: Tensor, first_reading: int) -> list[tuple[int, int]]:
    found = []
    for position, column in enumerate(codes.T.numpy()):
        values, counts = np.unique(column, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MAX_LEVELS_PER_COLUMN]
        found += [
            (-counts[i], first_reading + position, int(values[i]))
            for i in commonest
            if min(_MIN_LEVEL_ROWS, len(column) // 20) <= counts[i] < len(column)
        ]
    return sorted((reading, code) for _, reading, code in sorted(found)[:_MAX_LEVELS])


def design(
    style: Style, material: Material, findings: Findings, own: list[int], rng: np.random.Generator
) -> Expansion:
    """`own` are the member's label summaries. The result is not yet centred or filled up."""
    distributions = material.distributions
    n_values = np.array([len(each.values) for each in distributions], dtype=int)
    emphasis = findings.relevance * len(n_values) + 0.02
    emphasis = emphasis ** (style.focus / 2)
    emphasis /= np.sqrt(np.mean(emphasis**2)) if len(emphasis) else 1
    is_free = (n_values > 2) & ~material.is_constrained
    free = np.flatnonzero(is_free)

    n_bins = _share_out(style, emphasis, n_values)
    n_bins[material.is_constrained] = n_bins[material.is_constrained].clip(min=8)
    if style.waves:  # waves run along ranks, which are sums of ramps
        n_bins[free] = n_bins[free].clip(min=1)
    ramps: list[tuple[float, ...]] = []  # (reading, low, high, gain)
    for column in np.flatnonzero(n_bins).tolist():
        knots = distributions[column].values[distributions[column].knots(n_bins[column])]
        gain = style.ramp_gain * emphasis[column] if n_values[column] > 2 else 1.0
        ramps += [(column, low, high, gain) for low, high in pairwise(knots)]
    carriers = np.array([ramp[0] for ramp in ramps], dtype=int)
    for column, below in findings.thresholds[: style.thresholds]:
        ramps.append((column, *distributions[column].values[below : below + 2], 1.0))
    ramped, low, high, ramp_gains = np.array(ramps, dtype=float).reshape(-1, 4).T

    frequency, wave_gains = _waves(style, carriers, emphasis * is_free, rng)
    coded, code = np.array(material.levels, dtype=int).reshape(-1, 2).T
    others = np.ones(len(material.flags) + len(own))
    gain = np.r_[
        emphasis[free] * style.smooth_gain, others, ramp_gains, np.ones(len(coded)), wave_gains
    ]
    return Expansion(
        smooth=torch.tensor([*free, *material.flags, *own], dtype=torch.int64),
        ramped=torch.tensor(ramped, dtype=torch.int64),
        low=_floats(low),
        slope=_floats(1 / np.maximum(high - low, 1e-20)),
        coded=torch.tensor(coded, dtype=torch.int64),
        code=_floats(code),
        frequency=_floats(frequency),
        phase=_floats(rng.uniform(0, 2 * np.pi, frequency.shape[1])),
        gain=_floats(gain),
        shift=_floats(np.zeros(len(gain))),
    )


def finish(expansions: list[Expansion], sample: Tensor) -> tuple[Expansion, ...]:
    """Centre every input on a sample of readings, and fill all members up to one width."""
    widest = max(1, *(len(expansion.gain) for expansion in expansions))
    width = widest + -widest % WIDTH_MULTIPLE
    finished = []
    for expansion in expansions:
        gain = torch.nn.functional.pad(expansion.gain, (0, width - len(expansion.gain)))
        uncentred = replace(expansion, gain=gain, shift=torch.zeros_like(gain))
        finished.append(replace(uncentred, shift=-uncentred(sample).mean(0)))
    return tuple(finished)


def _share_out(
    style: Style, emphasis: NDArray[np.float64], n_values: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each column's number of ramps. A column of two values always gets its one."""
    wanted = style.bins * emphasis * (n_values > 2)
    while (n_bins := np.minimum(wanted.astype(int), n_values - 1)).sum() > style.max_ramps:
        wanted *= 0.95
    return np.where(n_values == 2, 1, n_bins * (n_bins > 1))


def _waves(
    style: Style,
    carriers: NDArray[np.int64],
    emphasis: NDArray[np.float64],
    rng: np.random.Generator,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The frequency (ramps, waves) and gain of each wave."""
    n_waves = min(style.waves * int(np.count_nonzero(emphasis)), style.max_waves)
    if n_waves == 0:
        return np.zeros((0, 0)), np.zeros(0)
    odds = emphasis**2 / (emphasis**2).sum()
    first = np.searchsorted(odds.cumsum(), (np.arange(n_waves) + 0.5) / n_waves)
    second = rng.choice(len(odds), n_waves, p=odds)
    speeds = rng.normal(0, style.frequency, (2, n_waves))
    speeds[1] *= rng.random(n_waves) < style.pair_share
    by_ramp = (carriers[:, None] == first) * speeds[0] + (carriers[:, None] == second) * speeds[1]
    return by_ramp / np.bincount(carriers)[carriers, None], np.full(n_waves, style.wave_gain)


def _floats(values: ArrayLike) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
