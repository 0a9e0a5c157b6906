"""Walks through one part of a model, and the credits that they give to the columns.

A walk turns a *reference* row into the explained row one column at a time, and then turns it back
in the same order. A column's credit is half the change in score on the way there, less half of that
on the way back. That is exact for one reference if columns interact at most in pairs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.patched_rows import BLOCK_CELLS, DenseRows, PatchedRows
from nnboost._explain.designs import ranks
from nnboost._explain.shapley import Floats, Integers, Score
from nnboost._utils.arrays import FEW_ROWS, Array, chunks

Bools = NDArray[np.bool_]
#: Maps some rows, and which of them each walk goes to, as (any, walks or 1), to the scores along
#: the walks: (terms, walks, mixtures, any, outputs).
Walker = Callable[[DenseRows, Integers], Array]

#: Fewer rows take another path through a model, which differs in the last digits.
_FEWEST_ROWS = FEW_ROWS + 1


class Part(ABC):
    """A sum of like terms, such as a network's heads. Each term has references of its own."""

    #: (terms, any): the columns that each term reads. Its walks skip the others.
    columns: Integers
    #: The time of one term's score, roughly in nanoseconds.
    cost: float

    @abstractmethod
    def walker(self, references: DenseRows, steps: Integers) -> Walker:
        """`steps` says when each of the `columns` changes, and is (terms, walks, columns).

        The references are in that order too.
        """


class BlackBox(Part):
    """Any function that scores rows."""

    cost = 1000

    def __init__(self, score: Score, n_columns: int) -> None:
        self._score, self.columns = score, np.arange(n_columns)[None]

    def walker(self, references: DenseRows, steps: Integers) -> Walker:
        is_taken, starts = mixtures(steps[0])[:, :, None], references.matrix[:, None, None]

        def scores(rows: DenseRows, picks: Integers) -> Array:
            mixed = np.where(is_taken, rows.matrix[picks.T[:, None]], starts)
            return distinct_scores(self._score, rows, mixed)[None]

        return scores


class Walks:
    """A part with a reference for each walk, whose columns change by rising `orders`."""

    def __init__(self, part: Part, references: DenseRows, orders: Floats, n_outputs: int) -> None:
        (n_terms, width), self._n_columns = part.columns.shape, orders.shape[1]
        orders = orders.reshape(n_terms, -1, self._n_columns)
        steps = ranks(np.take_along_axis(orders, part.columns[:, None], 2), axis=2)
        self._walker, self.count = part.walker(references, steps), steps.shape[1]
        self._n_rows = BLOCK_CELLS // 4 // (steps.size * (n_outputs + width)) + 1
        # It takes each change to its column, and sums over the terms.
        term, walk, _ = np.indices(steps.shape)
        targets = walk * self._n_columns + part.columns[:, None]
        where = targets.ravel(), ((term * self.count + walk) * width + steps).ravel()
        shape = self.count * self._n_columns, steps.size
        self._gather = csr_array((np.full(steps.size, 0.5), where), shape)

    def credits(self, rows: DenseRows, picks: Integers | None = None) -> Floats:
        """(walks, columns, rows, outputs), for all rows or for a `Walker`'s `picks`."""
        picks = np.arange(rows.n_rows)[:, None] if picks is None else picks
        scores = self._walker(rows, picks)
        there, back = np.split(scores, 2, axis=2)
        gaps = there - back
        changes = np.diff(gaps, axis=2, append=-gaps[:, :, :1])
        credits = self._gather @ changes.reshape(self._gather.shape[1], -1)
        return np.reshape(credits, (self.count, self._n_columns, *scores.shape[3:]))

    def values(self, rows: DenseRows) -> Floats:
        """(rows, columns, outputs): the mean over all walks."""
        some = map(rows.take, chunks(rows.n_rows, self._n_rows))
        return np.concatenate([self.credits(each).mean(axis=0).swapaxes(0, 1) for each in some])

    def mean(self, rows: DenseRows, start: int, total: int) -> Floats:
        """An estimate of the mean of `values` over `total` rows from `start`, going round.

        A walk meets only some of those rows. But all weigh the same, as do all walks, so it is
        exact for an additive model.
        """
        cuts = np.arange(self.count + 1) * total / self.count
        picks = cuts[:-1].astype(np.int64) + np.arange(math.ceil(total / self.count) + 1)[:, None]
        weights = np.clip(picks + 1, cuts[:-1], cuts[1:]) - np.clip(picks, cuts[:-1], cuts[1:])
        mean: Floats = np.zeros(())
        for some in chunks(int(weights.any(axis=1).sum()), self._n_rows):
            used, own = np.unique((picks[some] + start) % rows.n_rows, return_inverse=True)
            credits = self.credits(rows.take(used), own.reshape(-1, self.count))
            mean = mean + np.einsum("wcro,rw->co", credits, weights[some] / total)
        return mean


def mixtures(steps: Integers) -> Bools:
    """Map (…, columns) to (…, 2 × columns, columns): the cells of a walk that are the row's."""
    n_done = np.arange(2 * steps.shape[-1])[:, None] - steps[..., None, :]
    return (n_done > 0) & (n_done <= steps.shape[-1])


def padded_scores(score: Callable[..., Array], rows: PatchedRows | DenseRows) -> Floats:
    if rows.n_rows >= _FEWEST_ROWS:
        return np.asarray(score(rows))
    return np.asarray(score(rows.take(np.arange(_FEWEST_ROWS) % rows.n_rows))[: rows.n_rows])


def distinct_scores(score: Score, like: DenseRows, mixed: Floats) -> Floats:
    """Map (…, columns) to (…, outputs). Where cells equal the reference's, mixtures coincide."""
    flat = np.ascontiguousarray(mixed.reshape(-1, mixed.shape[-1]))
    as_bytes = flat.view(f"V{flat[0].nbytes}")[:, 0]
    _, distinct, index = np.unique(as_bytes, return_index=True, return_inverse=True)
    scores = padded_scores(score, replace(like, matrix=flat[distinct]))
    return scores[index].reshape(*mixed.shape[:-1], -1)
