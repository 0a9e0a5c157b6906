"""The client's side of a fit: one rank on each worker that holds rows, and a watch on them."""

import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from numbers import Real
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from nnboost._utils.peers import LostContactError
from nnboost.dask._partitions import Fields, Partition, split_evenly
from nnboost.errors import NNBoostError
from nnboost.sklearn import inputs
from nnboost.sklearn.model import LGBMModel

_DEFAULT_MINUTES = 10
_POLL_SECONDS = 0.25
_SET_FIELDS = ("sample_weight", "init_score", "group")
_RESUME = "With nnboost.checkpoint among the callbacks, the same call resumes where it stopped"


def fit_on_cluster(
    client: Client, estimator: LGBMModel, arguments: dict[str, Any], minutes: Any
) -> LGBMModel:
    """Return a fitted copy of a local estimator. `arguments` are its `fit`'s, with Dask's data."""
    minutes = _DEFAULT_MINUTES if minutes is None else minutes
    if not (isinstance(minutes, Real) and 0 < float(minutes) < 1e6):
        raise NNBoostError(f"time_out must be a positive number of minutes, not {minutes!r}")
    try:
        return _fit(client, estimator, arguments, timedelta(minutes=float(minutes)))
    except LostContactError as error:
        raise NNBoostError(
            f"A Dask worker was lost during the fit, or was silent for longer than time_out="
            f"{minutes} minutes. {_RESUME}"
        ) from error
    except (CancelledError, KilledWorker) as error:
        raise NNBoostError(
            f"A Dask worker was lost, with rows that the fit needs. {_RESUME}"
        ) from error


def _fit(
    client: Client, estimator: LGBMModel, arguments: dict[str, Any], timeout: timedelta
) -> LGBMModel:
    train_set, valid_sets, options = _separate(arguments)
    partitions = Partition.all_of(client, train_set, "training set")
    of_valid_sets = [
        Partition.all_of(client, each, f"validation set {i}") if each else []
        for i, each in enumerate(valid_sets)
    ]

    # Every rank needs a row, or a query, of each validation set.
    workers = list(dict.fromkeys(partition.worker for partition in partitions))
    sizes = [sum(partition.n_units for partition in each) for each in of_valid_sets if each]
    n_ranks = min([len(workers), *sizes])
    shards: list[list[Fields]] = [[] for _ in range(n_ranks)]
    for partition in partitions:
        shards[workers.index(partition.worker) % n_ranks].append(partition.fields)
    shares = [list(split_evenly(client, each, n_ranks)) if each else None for each in of_valid_sets]

    name = f"nnboost-{uuid.uuid4().hex}"
    client.set_metadata([name, "is_active"], True)
    ranks: dict[str, Future] = {}
    try:
        for rank, worker in enumerate(workers[:n_ranks]):
            ranks[worker] = client.submit(
                _on_worker,
                shards[rank],
                [each and each[rank] for each in shares],
                # As a function's closure, the user's objects are not searched for Dask's own.
                lambda rank=rank: (estimator, options, name, rank, n_ranks, timeout),
                key=f"{name}-{rank}",
                workers=[worker],
                retries=0,
            )
        _watch(client, ranks)
        return ranks[workers[0]].result(timeout.total_seconds())
    finally:
        client.cancel(list(ranks.values()))
        # Left to the collector, these would fill the workers, and clash with the caller's next
        # graph, in which Dask may fuse the same steps in another way.
        fields = [f for part in chain(partitions, *of_valid_sets) for f in part.fields.values()]
        cuts = [cut for by_rank in shares if by_rank for share in by_rank for cut in share]
        for future in fields + cuts:
            future.release()
        client.set_metadata(name, None)  # which ends any rank that still runs


def _separate(arguments: dict[str, Any]) -> tuple[Fields, list[Fields | None], dict[str, Any]]:
    """The training set, the validation sets with None for the training set, and all the rest."""
    rest = dict(arguments)
    train_set = {name: rest.pop(name, None) for name in ("X", "y", "holdout_group", *_SET_FIELDS)}
    given = [rest.pop(name, None) for name in ("eval_set", "eval_X", "eval_y")]
    pairs = inputs.validation_pairs(*given)
    entries = inputs.for_each_set(
        len(pairs), **{name: rest.pop(f"eval_{name}", None) for name in _SET_FIELDS}
    )
    valid_sets = [
        None if X is train_set["X"] and y is train_set["y"] else {"X": X, "y": y} | own
        for (X, y), own in zip(pairs, entries, strict=True)
    ]
    return train_set, valid_sets, rest


def _on_worker(shard: list[Fields], shares: list[Any], settings: Any) -> LGBMModel | None:
    from nnboost.dask._rank import fit_as_rank  # the client needs no torch

    return fit_as_rank(shard, shares, *settings())


def _watch(client: Client, ranks: dict[str, Future]) -> None:
    """Wait for all the ranks. Dask itself would wait for ever for a lost worker to come back."""
    while True:
        with suppress(TimeoutError):
            wait(list(ranks.values()), timeout=_POLL_SECONDS)
        if lost := sorted(ranks.keys() - client.nthreads().keys()):
            raise NNBoostError(f"The Dask worker {lost[0]} was lost during the fit. {_RESUME}")
        if any(each.cancelled() for each in ranks.values()):  # the others wait for it to join
            raise CancelledError
        errors = [each.exception() for each in ranks.values() if each.status == "error"]
        if errors:  # The other ranks know of a failure only second-hand.
            raise min(
                errors, key=lambda e: (isinstance(e, LostContactError), str(e).startswith("Rank "))
            )
        if all(each.done() for each in ranks.values()):
            return
