"""The ranks of a `torch.distributed` process group, as peers that train one model."""

import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nnboost._utils import logs
from nnboost._utils.arrays import Array
from nnboost._utils.peers import Peers
from nnboost.errors import NNBoostError

T = TypeVar("T")


def find_peers(distributed: bool) -> Peers:
    """The default process group's ranks if they are wanted and there, or this process alone."""
    if not distributed:
        return Peers()
    if not (dist.is_available() and dist.is_initialized()):
        logs.warn(
            "distributed=True, or tree_learner='data', needs a process group: call "
            "torch.distributed.init_process_group() first. Training on this process's rows alone"
        )
        return Peers()
    return ProcessGroup() if dist.get_world_size() > 1 else Peers()


class _Exchange(IntEnum):
    TOTAL = 1
    GATHER = 2
    LEAVE = 3


class ProcessGroup(Peers):
    """Several ranks. Before each exchange they say what they will do, or that they have failed.

    So a failure reaches the others wherever they wait. That roll call goes over gloo, which
    notices a dead process at once, where NCCL would wait for its timeout.
    """

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        #: Time in exchanges, including the wait for slower ranks.
        self.seconds_communicating = 0.0
        self._gloo = _gloo_group(dist.group.WORLD)
        self._has_nccl = "nccl" in dist.get_backend()
        self._is_together = False
        self._all_know_of_failure = False

    def total(self, array: Array) -> Array:
        tensor = torch.as_tensor(array)  # which shares a numpy array's memory
        with self._communicating():
            self._call_roll(_Exchange.TOTAL, tensor.numel())
            use_nccl = tensor.is_cuda and self._has_nccl
            buffer = (tensor if use_nccl else tensor.cpu()).contiguous()
            dist.all_reduce(buffer, group=None if use_nccl else self._gloo)
        tensor.copy_(buffer)
        return array

    def gather(self, value: T) -> list[T]:
        # Values have no size to compare, so the caller's name shows that they are of one kind.
        caller = sys._getframe(1).f_code.co_qualname
        with self._communicating():
            self._call_roll(_Exchange.GATHER, zlib.crc32(caller.encode()))
            return self._gather(value)

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._is_together:
            yield
            return
        self._is_together, self._all_know_of_failure = True, False
        try:
            yield
        except BaseException as error:
            if not self._all_know_of_failure:
                with self._communicating():
                    self._call_roll(_Exchange.LEAVE, failure=f"{type(error).__name__}: {error}")
            raise
        else:
            with self._communicating():
                self._call_roll(_Exchange.LEAVE)
        finally:
            self._is_together = False

    def _call_roll(self, step: _Exchange, detail: int = 0, failure: str | None = None) -> None:
        # The maximum of x and of −x show at once whether every rank has the same x.
        intent = detail * (len(_Exchange) + 1) + step
        roll = torch.tensor([failure is not None, intent, -intent], dtype=torch.int64)
        dist.all_reduce(roll, dist.ReduceOp.MAX, group=self._gloo)
        any_failed, highest, negated_lowest = roll.tolist()
        if not any_failed and highest == -negated_lowest:
            return
        self._all_know_of_failure = True
        if not any_failed:
            raise NNBoostError(
                "The ranks are out of step. Each must make the same calls, with the same "
                "parameters, validation sets and callbacks"
            )
        failures = self._gather(failure)
        if failure is None:
            rank, cause = next((rank, cause) for rank, cause in enumerate(failures) if cause)
            raise NNBoostError(f"Rank {rank} failed with {cause}")

    def _gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self._gloo)
        return values

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except RuntimeError as error:
            self._all_know_of_failure = True
            raise NNBoostError(
                f"Lost contact with another rank, which may have died: {error}"
            ) from error
        finally:
            self.seconds_communicating += time.perf_counter() - start


@lru_cache(maxsize=1)
def _gloo_group(world: Any) -> Any:
    """The default group if it speaks gloo, or else one companion that is made once for it."""
    return world if "gloo" in dist.get_backend(world) else dist.new_group(backend="gloo")
