"""Rows grouped into queries, laid out so that one tensor operation covers many queries."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nnboost._objectives.base import Targets, refuse_all_but_indices
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError

_DEFAULT_GAINS = tuple(2.0**label - 1 for label in range(31))


class Queries:
    def __init__(self, targets: Targets) -> None:
        if targets.query is None:
            raise NNBoostError("ranking needs queries: give the Dataset a group")
        #: (rows,): each row's query, counted from zero; and (queries,): the rows in each.
        _, self.of_row, self.sizes = torch.unique_consecutive(
            targets.query, return_inverse=True, return_counts=True
        )
        self._starts = self.sizes.cumsum(0) - self.sizes
        #: (queries,): the mean of the rows' weights.
        self.weight = self.reduce(targets.weight, "mean")

    def reduce(self, values: Tensor, how: str = "sum") -> Tensor:
        """From (rows,) to (queries,)."""
        return torch.segment_reduce(values, how, lengths=self.sizes, unsafe=True)

    def positions(self) -> Tensor:
        """Each row's place in its query, counted from zero."""
        return torch.arange(len(self.of_row), device=self.sizes.device) - self._starts[self.of_row]

    def order(self, values: Tensor) -> Tensor:
        """The rows, with each query's from its highest value down. Ties keep their order."""
        by_value = values.argsort(descending=True, stable=True)
        return by_value[self.of_row[by_value].argsort(stable=True)]

    def padded(self, depth: int, max_pairs: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield `rows` and `is_real`, both (queries, longest), for queries of about one size.

        Pairing each query's first `depth` rows with all of its rows gives at most `max_pairs`
        pairs in one batch, unless that is a single query.
        """
        band = (3 * self.sizes.clamp(min=8).double().log2()).ceil()
        for members in band.argsort(stable=True).split(band.unique(return_counts=True)[1].tolist()):
            longest = int(self.sizes[members].max())
            places = torch.arange(longest, device=members.device)
            for batch in members.split(max(1, max_pairs // (longest * min(depth, longest)))):
                is_real = places < self.sizes[batch, None]
                yield self._starts[batch, None] + places * is_real, is_real


def discounts(positions: Tensor) -> Tensor:
    return 1 / (positions.double() + 2).log2()


def gain_table(params: ObjectiveParams) -> Tensor:
    return torch.tensor(params.label_gain or _DEFAULT_GAINS, dtype=torch.float64)


def check_relevance(label: Tensor, gains: Tensor) -> None:
    rule = f"relevance is a whole number from 0 to {len(gains) - 1}; label_gain can allow more"
    refuse_all_but_indices(label, len(gains), rule)
