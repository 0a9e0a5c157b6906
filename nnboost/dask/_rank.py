"""A worker's side of a fit: it meets the other ranks, and fits a local estimator with them."""

import base64
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from distributed import get_client, get_worker, secede

from nnboost._params import overridden
from nnboost._training.process_group import ProcessGroup
from nnboost._utils.peers import LostContactError
from nnboost.dask._partitions import Fields, concatenated
from nnboost.errors import NNBoostError
from nnboost.sklearn.model import LGBMModel

_POLL_SECONDS = 0.05


class SchedulerStore(dist.Store):
    """Where ranks find each other's addresses: the scheduler's metadata, so no port is opened."""

    def __init__(self, name: str, timeout: timedelta) -> None:
        super().__init__()
        self._client, self._name, self._timeout = get_client(), name, timeout

    def set(self, key: str, value: Any) -> None:
        self._client.set_metadata([self._name, key], base64.b64encode(value).decode())

    def get(self, key: str) -> bytes:
        deadline = time.monotonic() + self._timeout.total_seconds()
        while (value := self._read(key)) is None:
            self.raise_if_cancelled()
            if time.monotonic() > deadline:
                raise LostContactError("A Dask worker did not join the fit. It may be busy")
            time.sleep(_POLL_SECONDS)
        return base64.b64decode(value)

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def raise_if_cancelled(self, env: object = None) -> None:
        """Also a callback, since Dask cannot stop a task that runs."""
        if not self._read("is_active"):
            raise NNBoostError("The client has cancelled this fit")

    def _read(self, key: str) -> Any:
        return (self._client.get_metadata(self._name, None) or {}).get(key)


def fit_as_rank(
    shard: list[Fields],
    shares: list[list[Fields] | None],
    estimator: LGBMModel,
    options: dict[str, Any],
    name: str,
    rank: int,
    n_ranks: int,
    timeout: timedelta,
) -> LGBMModel | None:
    """Fit on this worker's rows. A share of None is the training set. Rank 0 returns the model."""
    worker, store = get_worker(), SchedulerStore(name, timeout)
    secede()  # Two fits that each held one worker's only thread would wait for each other.
    host = "127.0.0.1" if worker.address.startswith("inproc") else worker.ip
    with ProcessGroup.private(store, rank, n_ranks, host, timeout):
        train_set = concatenated(shard)
        valid_sets = [concatenated(share) if share else train_set for share in shares]
        arguments = options | train_set
        arguments["callbacks"] = [*(options.get("callbacks") or ()), store.raise_if_cancelled]
        if valid_sets:
            arguments["eval_set"] = [(each["X"], each["y"]) for each in valid_sets]
        for field in {field for each in valid_sets for field in each} - {"X", "y", "holdout_group"}:
            arguments[f"eval_{field}"] = [each.get(field) for each in valid_sets]
        threads = estimator._given("num_threads") or {"num_threads": worker.state.nthreads}
        params = overridden(estimator.get_params(deep=False), {"distributed": True})
        fitted = type(estimator)(**overridden(params, threads)).fit(**arguments)
    return fitted if rank == 0 else None
