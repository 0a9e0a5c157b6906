"""The codes of categories, be they declared or the values of a numeric identifier."""

from dataclasses import replace
from typing import Self

import numpy as np

from nnboost._encoding.block import FeatureBlock, Positions, TrainingTable
from nnboost._encoding.cells import Cells
from nnboost._encoding.identifiers import Identifier
from nnboost._utils.arrays import Array, Indices, floats, namespace


class Codes(FeatureBlock):
    """Each column's code, or −1. Every block that reads categories does so through one of these."""

    role = "code"

    n_categories: Indices
    #: One for each of the last columns, which hold numbers.
    identifiers: tuple[Identifier, ...]

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        block = cls.of(data)
        return [block] if len(block.columns) else []

    @classmethod
    def of(cls, data: TrainingTable) -> Self:
        layout, found = data.table.layout, data.findings.identifiers
        columns = np.array([*layout.categorical, *found], np.int64)
        sizes = [*layout.n_categories, *(len(each.values) for each in found.values())]
        return cls(columns, np.array(sizes, np.int64), tuple(found.values()))

    def take(self, places: Positions) -> Self:
        """The block for some of its columns, in their present order."""
        places, first = np.sort(places), self.n_declared
        identifiers = tuple(self.identifiers[i - first] for i in places if i >= first)
        kept = {"columns": self.columns[places], "n_categories": self.n_categories[places]}
        return replace(self, identifiers=identifiers, **kept)

    @property
    def n_declared(self) -> int:
        return len(self.columns) - len(self.identifiers)

    def read(self, cells: Cells) -> Array:
        """Shape (rows, columns), int64."""
        if not self.identifiers:
            return cells.codes(self.columns, self.n_categories)
        n = self.n_declared
        numbers = cells.numbers(self.columns[n:])
        parts = [cells.codes(self.columns[:n], self.n_categories[:n])] if n else []
        parts += [each.codes(numbers[:, i : i + 1]) for i, each in enumerate(self.identifiers)]
        return namespace(numbers).concat(parts, axis=1)

    def transform(self, cells: Cells) -> Array:
        return floats(self.read(cells))

    def is_sound(self) -> bool:
        sizes = [len(each.values) for each in self.identifiers]
        return self.n_categories[self.n_declared :].tolist() == sizes
