"""One-hot encoding of the commonest categories."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureSample, InputBlock
from nnboost._encoding.blocks.target_encoding import MIN_CATEGORIES
from nnboost._utils.arrays import Array, Floats, floats, take_columns

#: The inputs that target-encoded columns share, commonest first. Other columns keep all of theirs.
_MAX_CATEGORIES = 256
#: A category needs this many rows, and more the further down its column it comes.
_MIN_CATEGORY_ROWS, _ROWS_PER_PLACE = 4, 0.25


class OneHot(InputBlock):
    """Inputs that are 1 where their feature equals `code`."""

    code: Floats

    @classmethod
    def fit(cls, sample: FeatureSample) -> tuple[Self, NDArray[np.float64]]:
        sure: list[tuple[int, int, int]] = []
        others: list[tuple[int, int, int]] = []
        n_rows = len(sample.values)
        fewest = min(_MIN_CATEGORY_ROWS, n_rows // 20)
        for feature, distribution in sample.coded.items():
            codes, counts = distribution.values.tolist(), distribution.counts
            order = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES].tolist()
            categories = [
                (-count, feature, int(codes[order[place]]))
                for place, count in enumerate(counts[order].tolist())
                if max(fewest, place * _ROWS_PER_PLACE) <= count < n_rows
            ]
            (others if codes[-1] + 1 >= MIN_CATEGORIES else sure).extend(categories)
        kept = sorted(category[1:] for category in sure + sorted(others)[:_MAX_CATEGORIES])
        sources, code = np.array(kept, np.int64).reshape(-1, 2).T.copy()
        return cls(sources, floats(code)), np.ones(len(code))

    def transform(self, features: Array) -> Array:
        return floats(take_columns(features, self.sources) == self.code)
