"""The second stage of encoding: one member's inputs, from a row's readings."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from nnboost._encoding.scaling import soft_clip
from nnboost._utils.records import Stored


@dataclass(frozen=True, eq=False)
class Expansion:
    """Inputs are, in order: smooth copies, ramps, one-hot levels, waves, and zeros to fill up."""

    #: The readings that are passed on, softly clipped.
    smooth: Tensor
    #: A ramp rises from 0 to 1 as its reading goes from `low` to `low + 1 / slope`.
    ramped: Tensor
    low: Tensor
    slope: Tensor
    #: A level is 1 where its reading equals `code`.
    coded: Tensor
    code: Tensor
    #: Waves are cos(first ramps @ frequency + phase).
    frequency: Tensor
    phase: Tensor
    #: Each input is multiplied by `gain`, and `shift` then centres it.
    gain: Tensor
    shift: Tensor

    def __call__(self, readings: Tensor) -> Tensor:
        """Map (rows, readings) to (rows, inputs)."""
        parts = self.parts(readings)
        if n_spare := len(self.gain) - sum(part.shape[1] for part in parts):
            parts.append(readings.new_zeros(readings.shape[0], n_spare))
        return torch.cat(parts, 1).mul_(self.gain).add_(self.shift)

    def parts(self, readings: Tensor) -> list[Tensor]:
        parts = []
        if len(self.smooth):
            parts.append(soft_clip(readings.index_select(1, self.smooth)))
        if len(self.ramped):
            ramps = readings.index_select(1, self.ramped).sub_(self.low).mul_(self.slope)
            parts.append(ramps := ramps.clamp_(0, 1))
        if len(self.coded):
            parts.append((readings.index_select(1, self.coded) == self.code).float())
        if len(self.phase):
            parts.append((ramps[:, : len(self.frequency)] @ self.frequency + self.phase).cos())
        return parts

    @classmethod
    def restore(cls, stored: Stored, n_readings: int) -> Self:
        names = ("smooth", "ramped", "coded")
        smooth, ramped, coded = (stored.positions(name, n_readings) for name in names)
        low, slope = (stored.get(name, torch.float32, len(ramped)) for name in ("low", "slope"))
        code = stored.get("code", torch.float32, len(coded))
        frequency = stored.get("frequency", torch.float32, None, None)
        n_carriers, n_waves = frequency.shape
        phase = stored.get("phase", torch.float32, n_waves)
        gain = stored.get("gain", torch.float32, None)
        shift = stored.get("shift", torch.float32, len(gain))
        stored.require(n_waves == 0 or 0 < n_carriers <= len(ramped))
        stored.require(len(smooth) + len(ramped) + len(coded) + n_waves <= len(gain))
        return cls(smooth, ramped, low, slope, coded, code, frequency, phase, gain, shift)
