"""A column whose cells are vectors of one length, such as embeddings."""

from dataclasses import replace
from typing import Self

import numpy as np

from nnboost._data.layout import Layout
from nnboost._encoding.block import TrainingTable
from nnboost._encoding.cells import Cells
from nnboost._encoding.projection import Projection, principal_components, sample_cells
from nnboost._encoding.scaling import centre_and_spread, standardised
from nnboost._utils.arrays import Array, Doubles, floats, soft_clip
from nnboost._utils.privacy import MIN_ROWS

_N_COMPONENTS, _COMPONENT_SIZE = 32, 0.6


class Vectors(Projection):
    """The design is the vector, with each entry scaled and softly clipped."""

    centre: Doubles
    spread: Doubles
    #: Where the entries start in an exported matrix.
    start: int = 0

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        blocks = []
        for column, length in data.table.layout.vectors.items():
            own = data.table.vectors(sample_cells(data).rows, column)
            vectors = np.concatenate(data.peers.gather(own))
            if (~np.isnan(vectors)).any(axis=1).sum() < MIN_ROWS:
                continue  # The medians of so few would be a copy of them.
            scales = centre_and_spread(vectors)
            design = _scaled(vectors, *scales)
            components = principal_components(design, _N_COMPONENTS, _COMPONENT_SIZE)
            coefficients = np.zeros((length, data.target.n_components), np.float32)
            blocks.append(cls(np.array([column]), coefficients, components, *scales))
        return data.peers.first(blocks)

    def design(self, cells: Cells) -> Array:
        entries = slice(self.start, self.start + len(self.centre))
        return _scaled(cells.vectors(self.columns, entries), self.centre, self.spread)

    def exported(self, layout: Layout) -> Self:
        """A matrix holds the entries of all vectors after its last column."""
        earlier = sum(n for column, n in layout.vectors.items() if column < self.columns[0])
        return replace(self, start=len(layout.numeric) + len(layout.categorical) + earlier)

    def is_sound(self) -> bool:
        return bool((self.spread > 0).all())

    def _is_always_read(self) -> bool:
        return len(self.centre) <= _N_COMPONENTS


def _scaled(vectors: Array, centre: Array, spread: Array) -> Array:
    return floats(soft_clip(standardised(vectors, centre, spread)) * len(centre) ** -0.5)
