"""How far the predictions for some rows have moved from those that the model has noted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnboost._pages import formats
from nnboost._utils.bands import Floats, band_of

#: An empty band counts as this share, as in the columns' drift.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class ScoreDrift:
    """One output's bands, with their shares of the model's own rows and of the given ones."""

    name: str
    bands: list[str]
    expected: Floats
    found: Floats
    #: The mean PSI of two samples of these sizes from one distribution.
    by_chance: float

    @classmethod
    def of(cls, name: str, predicted: Floats, note: dict[str, Any], output: int) -> Self:
        edges, expected = np.array(note["edges"][output]), np.array(note["counts"][output])
        found = np.bincount(band_of(predicted, edges), minlength=len(expected))
        n, m = expected.sum(), found.sum()
        return cls(
            name, formats.bands(edges), expected / n, found / m, len(edges) * (1 / n + 1 / m)
        )

    @property
    def psi(self) -> float:
        expected, found = self.expected.clip(_LEAST_SHARE), self.found.clip(_LEAST_SHARE)
        return float((found - expected) @ np.log(found / expected))
