"""The ranks of a `torch.distributed` process group, as peers that train one model."""

import pickle
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, reduce
from typing import Any, NamedTuple, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from nnboost._utils import logs
from nnboost._utils.arrays import Array
from nnboost._utils.peers import LostContactError, Peers
from nnboost.errors import NNBoostError

T = TypeVar("T")

#: Every exchange opens with one frame from each rank. Their size is fixed, so they match even when
#: the ranks do not, and most values fit inside.
FRAME_BYTES = 1024
_ROOM = FRAME_BYTES - 16
_FRAME = struct.Struct(f"<qq{_ROOM}s")  # which cuts or pads the message
_FAILED = -1

_entered: ContextVar["ProcessGroup | None"] = ContextVar("entered", default=None)


def find_peers(distributed: bool) -> Peers:
    """The current group if that is wanted, with a warning if there is none."""
    if distributed and not (_entered.get() or _has_default_group()):
        logs.warn(
            "distributed=True, or tree_learner='data', needs a process group: call "
            "torch.distributed.init_process_group() first. Training on this process's rows alone"
        )
    return current_peers() if distributed else Peers()


def current_peers() -> Peers:
    """The group that this thread is in, or else torch's default one, or this process alone."""
    if group := _entered.get():
        return group
    if not _has_default_group() or dist.get_world_size() == 1:
        return Peers()
    # After a plain `init_process_group()` the back end's name is "undefined", but this is not.
    has_nccl = "cuda:nccl" in dist.get_backend_config()
    return ProcessGroup(_gloo_group(dist.group.WORLD), has_nccl)


@dataclass
class Traffic:
    """What one rank's exchanges have cost."""

    n_exchanges: int = 0
    #: The arrays that were too large for a frame, and were summed after it.
    n_sums: int = 0
    bytes_summed: int = 0
    #: Of all the ranks' messages that were too large for a frame.
    bytes_gathered: int = 0
    seconds: float = 0.0
    #: The part of `seconds` spent on frames, which is mostly the wait for the slowest rank.
    seconds_waiting: float = 0.0


class _Frame(NamedTuple):
    intent: int
    length: int
    body: bytes


class ProcessGroup(Peers):
    """Several ranks. Each exchange begins with all saying what they will do, or that they failed.

    So a failure reaches the others wherever they wait. That status goes over gloo, which
    notices a dead process at once, where NCCL would wait for its timeout.
    """

    is_group = True

    def __init__(self, gloo: Any, has_nccl: bool = False) -> None:
        self.rank, self.size = gloo.rank(), gloo.size()
        self.traffic = Traffic()
        self._gloo, self._has_nccl = gloo, has_nccl
        self._all_know_of_failure = False

    @classmethod
    @contextmanager
    def private(
        cls, store: Any, rank: int, size: int, host: str, timeout: timedelta
    ) -> Iterator[Self]:
        """Enter a new group that listens only on `host`, and leaves torch's default group alone."""
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()  # torch's public way to choose an address is process-wide
        options._devices, options._timeout = [gloo.create_device(hostname=host)], timeout
        group = cls(gloo(store, rank, size, options))
        try:
            with group.together():
                yield group
        finally:
            del group._gloo  # Closing the sockets wakes any rank that still waits for this one.

    def total(self, array: Array) -> Array:
        tensor = torch.as_tensor(array)  # which shares a numpy array's memory
        if self.size == 1:
            return array
        intent = f"total {tensor.numel()} {tensor.dtype}"
        with self._communicating():
            if 0 < tensor.nbytes <= _ROOM:
                own = tensor.detach().cpu().flatten().contiguous().view(torch.uint8)
                parts = self._exchange(intent, own.numpy().tobytes())
                # In rank order, so that every rank rounds alike.
                result = reduce(torch.add, (_tensor(part).view(tensor.dtype) for part in parts))
            else:
                # Ranks may differ in device, and NCCL serves only if it serves them all.
                votes = self._exchange(intent, bytes([tensor.is_cuda and self._has_nccl]))
                if all(vote[0] for vote in votes):
                    dist.all_reduce(result := tensor.contiguous())
                else:
                    self._gloo.allreduce([result := tensor.cpu().contiguous()]).wait()
                self.traffic.n_sums += 1
                self.traffic.bytes_summed += tensor.nbytes
        tensor.copy_(result.view(tensor.shape))
        return array

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        # Values have no size to compare, so the caller's name shows that they are of one kind.
        intent, message = f"gather {sys._getframe(1).f_code.co_qualname}", pickle.dumps(value)
        with self._communicating():
            messages = self._exchange(intent, message)
        return [pickle.loads(each) for each in messages]

    @contextmanager
    def together(self) -> Iterator[None]:
        if _entered.get() is self:
            yield
            return
        token, self._all_know_of_failure = _entered.set(self), False
        try:
            yield
        except BaseException as error:
            if not self._all_know_of_failure:
                cause = f"{type(error).__name__}: {error}".encode(errors="replace")
                with self._communicating():
                    self._messages(self._call_roll(_FAILED, cause), cause)
            raise
        else:
            with self._communicating():
                self._exchange("leave", b"")
        finally:
            _entered.reset(token)

    def _exchange(self, intent: str, message: bytes) -> list[bytes]:
        """Every rank's message, if all have the same intent."""
        frames = self._call_roll(zlib.crc32(intent.encode()), message)
        intents = [frame.intent for frame in frames]
        if len(set(intents)) == 1:
            return self._messages(frames, message)
        self._all_know_of_failure = True
        if _FAILED in intents:
            rank = intents.index(_FAILED)
            cause = self._messages(frames, message)[rank].decode()
            raise NNBoostError(f"Rank {rank} failed with {cause}")
        raise NNBoostError(
            "The ranks are out of step. Each must make the same calls, with the same "
            "parameters, validation sets and callbacks"
        )

    def _call_roll(self, intent: int, message: bytes) -> list[_Frame]:
        own = _FRAME.pack(intent, len(message), message)
        table = torch.empty(self.size, FRAME_BYTES, dtype=torch.uint8, device="cpu")
        start = time.perf_counter()
        self._gloo.allgather([list(table)], [_tensor(own)]).wait()
        self.traffic.seconds_waiting += time.perf_counter() - start
        self.traffic.n_exchanges += 1
        return [_Frame._make(each) for each in _FRAME.iter_unpack(table.numpy().tobytes())]

    def _messages(self, frames: list[_Frame], own: bytes) -> list[bytes]:
        """Each rank whose message did not fit its frame sends the whole of it."""
        messages = [frame.body[: frame.length] for frame in frames]
        for rank, frame in enumerate(frames):
            if frame.length > _ROOM:
                buffer = _tensor(own if rank == self.rank else frame.length)
                self._gloo.broadcast(buffer, rank).wait()
                messages[rank] = buffer.numpy().tobytes()
                self.traffic.bytes_gathered += frame.length
        return messages

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except RuntimeError as error:
            self._all_know_of_failure = True
            raise LostContactError(
                f"Lost contact with another rank, which may have died: {error}"
            ) from error
        finally:
            self.traffic.seconds += time.perf_counter() - start


def _has_default_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _tensor(content: bytes | int) -> Tensor:
    """A copy of some bytes, or that many zeros."""
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


@lru_cache(maxsize=1)
def _gloo_group(world: Any) -> Any:
    """The default group if the user asked for gloo, or else a companion with the same timeout.

    All ranks must decide alike, so this goes by the name that was asked for. What a plain
    `init_process_group()` chose depends on each machine.
    """
    if "gloo" in dist.get_backend(world):
        return world
    timeout = world._get_backend(world._device_types[0]).options._timeout  # it has no public name
    return dist.new_group(backend="gloo", timeout=timeout)
