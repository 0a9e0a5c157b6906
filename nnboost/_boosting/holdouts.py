"""The training rows that each member holds out to validate its steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._boosting import related_rows
from nnboost._boosting.related_rows import Groups, first_rows
from nnboost._boosting.rows import TrainingRows
from nnboost._data.columns import Columns
from nnboost._data.time_column import time_place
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
#: The folds take the periods of a time column in turn. Their edges come from so many rows.
_PERIODS_PER_FOLD, _SAMPLED_DATES = 8, 1 << 17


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
    #: Whether those groups are the periods of a time column.
    are_periods: bool = False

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
            return replace(result, folds=folds[first_rows(unit)][unit], groups=groups)
        if kind == "blocks":
            return replace(result, folds=_periods(counts, N_FOLDS).astype(np.int8)[unit])
        if kind == "auto" and targets.query is None:
            related = related_rows.leaking_groups(rows.columns, targets.label.numpy(force=True))
            periods = _periods_of_time(rows.columns, counts, peers)
            if periods is not None and not any(peers.gather(related is not None)):
                folds = (periods % _n_folds(sum(peers.gather(n_rows)))).astype(np.int8)
                groups = np.unique(periods, return_inverse=True)[1]
                return replace(result, folds=folds, groups=groups, are_periods=True)
            if related is not None:
                result, unit, firsts = replace(result, groups=related), related, first_rows(related)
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


def _periods(counts: NDArray[np.bool_], n_periods: int) -> Groups:
    """Counted from the end, so that the first member, which every model has, gets the latest."""
    return n_periods - 1 - (counts.cumsum() - counts) * n_periods // (counts.sum() + 1)


def _periods_of_time(table: Columns, counts: NDArray[np.bool_], peers: Peers) -> Groups | None:
    """Equally full periods of the time column, counted from the latest, alike on every rank."""
    if not table.layout.dates:
        return None
    dates, n_rows = table.numbers(slice(None), np.array(table.layout.dates)), table.n_rows
    rng, n_all = random_stream(0, "periods", peers.rank), sum(peers.gather(n_rows))
    is_sampled = counts & (rng.random(n_rows) < _SAMPLED_DATES / n_all)
    sample = np.concatenate(peers.gather(dates[is_sampled]))
    if (place := time_place(sample)) is None:
        return None
    shares = np.linspace(0, 1, _PERIODS_PER_FOLD * _n_folds(n_all), endpoint=False)
    starts = np.unique(np.nanquantile(sample[:, place], shares, method="lower"))
    periods = len(starts) - starts.searchsorted(dates[:, place], "right").clip(min=1)
    return np.where(np.isnan(dates[:, place]), rng.integers(len(starts), size=n_rows), periods)


def _n_folds(n_units: int) -> int:
    return N_FOLDS * (4 if n_units >= _PLENTY else 1)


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
    n_folds = _n_folds(len(order))
    folds[shuffled[order]] = (n_folds - 1 - np.arange(len(order))) % n_folds
    return folds[own]
