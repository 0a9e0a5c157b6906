"""The training rows that each member sets aside to judge its steps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._objectives.base import Objective, Targets
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

N_FOLDS = 8
#: With fewer rows or queries than these, a fold says too little to judge by.
MIN_ROWS, MIN_QUERIES = 160, 16


@dataclass(frozen=True, eq=False)
class Holdouts:
    n_members: int
    #: Each row's fold, or −1 where no member holds it out.
    folds: NDArray[np.int8]
    #: False where there are no holdouts, on any rank.
    exist: bool

    @classmethod
    def draw(
        cls,
        kind: Literal["random", "blocks", "none"],
        n_members: int,
        targets: Targets,
        objective: Objective,
        seed: int,
        peers: Peers,
        hashes: NDArray[np.uint64] | None = None,
    ) -> Self:
        """Deal whole queries, or else rows evenly along the objective's strata, into folds.

        With a hash of each, all ranks' are dealt as one pack, so that the rank plays no part.
        """
        counts = (targets.weight > 0).cpu().numpy()
        if targets.query is None:
            unit, least = np.arange(len(counts)), MIN_ROWS
            strata = np.where(counts, objective.strata(targets).cpu().numpy(), np.inf)
        else:
            unit = torch.unique_consecutive(targets.query, return_inverse=True)[1].cpu().numpy()
            counts, least = np.bincount(unit, counts) > 0, MIN_QUERIES
            strata = ~counts
        if kind == "none" or sum(peers.gather(int(counts.sum()))) < least:
            return cls(n_members, np.full(len(unit), -1, np.int8), exist=False)

        folds = np.empty(len(counts), np.int8)
        if kind == "blocks":  # the latest rows go to the first member, which every model has
            folds[:] = N_FOLDS - 1 - (counts.cumsum() - counts) * N_FOLDS // (counts.sum() + 1)
        elif hashes is None:
            shuffled = random_stream(seed, "holdouts", peers.rank).permutation(len(counts))
            folds = _dealt(shuffled, strata)
        else:
            all_hashes, all_strata = zip(*peers.gather((hashes, strata)), strict=True)
            shuffled = random_stream(seed, "holdouts").permutation(np.hstack(all_hashes).argsort())
            first = sum(map(len, all_hashes[: peers.rank]))
            folds = _dealt(shuffled, np.hstack(all_strata))[first : first + len(hashes)]
        return cls(n_members, folds[unit], exist=True)

    @cached_property
    def is_held(self) -> NDArray[np.bool_]:
        """Shape (members, rows)."""
        return self.folds == (np.arange(self.n_members) % N_FOLDS)[:, None]


def _dealt(shuffled: NDArray[np.int64], strata: NDArray[Any]) -> NDArray[np.int8]:
    folds, order = np.empty(len(strata), np.int8), np.argsort(strata[shuffled], kind="stable")
    # Counting down spares the first members the extreme labels, and a class of one row.
    folds[shuffled[order]] = (N_FOLDS - 1 - np.arange(len(order))) % N_FOLDS
    return folds
