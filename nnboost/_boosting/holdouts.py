"""The training rows that each member holds out to validate its steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._boosting import related_rows
from nnboost._boosting.related_rows import Groups
from nnboost._boosting.rows import TrainingRows
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

N_FOLDS = 8
#: From this many rows, queries or groups on, a quarter of a fold is enough to validate on.
_PLENTY = 120_000
#: With fewer queries or groups than these, a fold says too little to validate on.
MIN_GROUPS = 16
#: Rows in the order of time are cut into this many periods, which the folds take in turn.
_N_PERIODS = 64


@dataclass(frozen=True, eq=False)
class Holdouts:
    #: Each learner group's members hold out the first folds, in order.
    group_size: int
    #: Each row's fold, or −1 where no member holds it out.
    folds: NDArray[np.int8]
    #: False where there are no holdouts, on any rank.
    exist: bool
    #: Rows that would leak across folds share a number, below the count of rows.
    groups: Groups | None = None
    #: Whether the rows are in the order of time, so that the model is for later ones.
    looks_ahead: bool = False

    @classmethod
    def draw(
        cls,
        rows: TrainingRows,
        group_size: int,
        fewest_rows: int,
        params: Params,
        objective: Objective,
        peers: Peers,
    ) -> Self:
        """Assign queries, related rows, or else single rows to folds, evenly along the strata.

        With a hash of each row or query, a row's fold does not depend on its rank.
        """
        targets, kind = rows.targets, "none" if rows.offset_is_fitted else params.holdout
        hashes = rows.hashes
        counts, n_rows = (targets.weight > 0).cpu().numpy(), rows.columns.n_rows
        result = cls(group_size, np.full(n_rows, -1, np.int8), exist=False)
        if targets.query is not None:
            unit = torch.unique_consecutive(targets.query, return_inverse=True)[1].cpu().numpy()
            counts, least = np.bincount(unit, counts) > 0, MIN_GROUPS
            strata: NDArray[Any] = ~counts
        else:
            unit, least = np.arange(n_rows), fewest_rows
            strata = np.where(counts, objective.strata(targets).cpu().numpy(), np.inf)
        if kind == "none" or sum(peers.gather(int(counts.sum()))) < least:
            if params.holdout == "blocks":
                logs.warn(
                    "holdout='blocks' has no effect: no rows are held out of a very small table, "
                    "or after an init_model whose networks cannot be continued"
                )
            return result

        result = replace(result, exist=True)
        if (
            rows.holdout_group is not None
            and (folds := _given_folds(rows, params, peers)) is not None
        ):
            groups = np.unique(rows.holdout_group, return_inverse=True)[1]
            return replace(result, folds=folds[_firsts(unit)][unit], groups=groups)
        if kind == "blocks":
            return replace(result, folds=_periods(counts, N_FOLDS).astype(np.int8)[unit])
        if kind == "auto" and targets.query is None:
            dates = related_rows.ordering_dates(rows.columns)
            if all(peers.gather(dates is not None)) and dates is not None:
                periods = _periods_of_time(dates, counts)
                folds = (periods % N_FOLDS).astype(np.int8)
                return replace(result, folds=folds, groups=periods, looks_ahead=True)
            related = related_rows.leaking_groups(rows.columns, targets.label.numpy(force=True))
            if related is not None:
                result, unit, firsts = replace(result, groups=related), related, _firsts(related)
                strata, hashes = strata[firsts], None if hashes is None else hashes[firsts]
        return replace(result, folds=_assigned(strata, hashes, params.seed, peers)[unit])

    @cached_property
    def is_held(self) -> NDArray[np.bool_]:
        """Shape (members of a learner group, rows)."""
        return self.folds == (np.arange(self.group_size) % N_FOLDS)[:, None]

    def of(self, member: int) -> NDArray[np.bool_]:
        return self.is_held[member % self.group_size]


def _given_folds(rows: TrainingRows, params: Params, peers: Peers) -> NDArray[np.int8] | None:
    """Each row's fold, the same for one `holdout_group` on every rank."""
    assert rows.holdout_group is not None
    counted = rows.holdout_group[(rows.targets.weight > 0).cpu().numpy()]
    ids = np.unique(np.concatenate(peers.gather(np.unique(counted))))
    if len(ids) < MIN_GROUPS:
        logs.warn(f"holdout_group has no effect: it has {len(ids)} groups, and needs {MIN_GROUPS}")
        return None
    folds = _assigned(np.zeros(len(ids)), None, params.seed, Peers())
    return folds[ids.searchsorted(rows.holdout_group).clip(max=len(ids) - 1)]


def _firsts(groups: Groups) -> NDArray[np.int64]:
    return np.unique(groups, return_index=True)[1]


def _periods(counts: NDArray[np.bool_], n_periods: int) -> Groups:
    """Counted from the end, so that the first member, which every model has, gets the latest."""
    return n_periods - 1 - (counts.cumsum() - counts) * n_periods // (counts.sum() + 1)


def _periods_of_time(dates: NDArray[np.float64], counts: NDArray[np.bool_]) -> Groups:
    """By the date and not the row's place, so that copies and the rows of a panel stay together."""
    order = dates.argsort(kind="stable")
    periods = _periods(counts[order], _N_PERIODS)[dates[order].searchsorted(dates)]
    return np.unique(periods, return_inverse=True)[1]


def _assigned(
    strata: NDArray[Any], hashes: NDArray[np.uint64] | None, seed: int, peers: Peers
) -> NDArray[np.int8]:
    own = slice(None)
    if hashes is None:
        shuffled = random_stream(seed, "holdouts", peers.rank).permutation(len(strata))
    else:
        all_hashes, all_strata = zip(*peers.gather((hashes, strata)), strict=True)
        shuffled = random_stream(seed, "holdouts").permutation(np.hstack(all_hashes).argsort())
        first = sum(map(len, all_hashes[: peers.rank]))
        own, strata = slice(first, first + len(hashes)), np.hstack(all_strata)
    folds, order = np.empty(len(strata), np.int8), np.argsort(strata[shuffled], kind="stable")
    # Counting down spares the first members the extreme labels, and a class of one row.
    n_folds = N_FOLDS * (4 if len(order) >= _PLENTY else 1)
    folds[shuffled[order]] = (n_folds - 1 - np.arange(len(order))) % n_folds
    return folds[own]
