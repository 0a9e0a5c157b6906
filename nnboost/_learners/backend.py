"""Where and how tensors are computed: device, precision, threads and random streams."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor

from nnboost.errors import NNBoostError

T = TypeVar("T")
CPU = torch.device("cpu")


class Peers:
    """The processes that train one model together. This base class is one process alone."""

    rank = 0
    size = 1

    def total(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the ranks, in place."""
        return tensor

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""
        return [value]

    def first(self, value: T) -> T:
        """Rank 0's value. Other processors or thread counts compute other last digits."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]


@dataclass(frozen=True)
class Backend:
    device: torch.device = CPU
    #: Zero or less leaves torch's own count.
    n_threads: int = 0
    peers: Peers = Peers()  # noqa: RUF009 (stateless)

    @classmethod
    def named(cls, device: str, n_threads: int = 0, peers: Peers | None = None) -> "Backend":
        return cls(_find_device(device), n_threads, peers or Peers())

    @property
    def score_device(self) -> torch.device:
        """Where float64 values live. Apple's GPUs have none."""
        return CPU if self.device.type == "mps" else self.device

    @property
    def has_fast_bfloat16(self) -> bool:
        """Whether bfloat16 products run in hardware. Emulated ones are slower than float32."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device) >= (8, 0)
        return (
            self.device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and torch.cpu._is_avx512_bf16_supported()
        )

    @property
    def fitting_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.has_fast_bfloat16 else torch.float32

    def device_bytes(self) -> int:
        """The memory that this process could still use on a GPU, or all of the host's."""
        if self.device.type == "cuda":
            unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(
                self.device
            )
            return torch.cuda.mem_get_info(self.device)[0] + unused
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return int(psutil.virtual_memory().total)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Apply the thread count, and shield the work from the caller's torch settings."""
        with (
            _THREADS.set_to(self.n_threads),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),
            nullcontext() if torch.get_default_device() == CPU else CPU,  # it slows every call
        ):
            yield


def random_stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """A private generator for one use, such as `(seed, "batches", round)`.

    It is numpy's, so every device draws the same numbers and torch's global stream is untouched.
    """
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))


def _find_device(name: str) -> torch.device:
    name = name.strip().lower()
    if name == "auto":
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    elif name == "gpu":
        name = "mps" if torch.backends.mps.is_available() else "cuda"
    if name == "cpu":
        return CPU
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise NNBoostError("device='mps' is not available: torch finds no Apple GPU")
        return torch.device(name)
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if match is None:
        raise NNBoostError(f"device={name!r} is not one of cpu, cuda, cuda:N, gpu, mps or auto")
    n_found = torch.cuda.device_count()
    if int(match[1] or 0) >= n_found:
        raise NNBoostError(
            f"device={name!r} is not available: torch {torch.__version__} finds {n_found} CUDA "
            "devices. Use device='auto' to take a GPU only where there is one"
        )
    return torch.device("cuda", int(match[1] or torch.cuda.current_device()))


class _ThreadCount:
    """Torch's thread count belongs to the process, so the last caller out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_callers = 0
        self._original = 0

    @contextmanager
    def set_to(self, n_threads: int) -> Iterator[None]:
        if n_threads <= 0:
            yield
            return
        with self._lock:
            if self._n_callers == 0:
                self._original = torch.get_num_threads()
            self._n_callers += 1
            # OpenMP also keeps a count for each thread, which is this caller's to restore.
            own = torch.get_num_threads()
            torch.set_num_threads(n_threads)
        try:
            yield
        finally:
            with self._lock:
                self._n_callers -= 1
                torch.set_num_threads(own if self._n_callers else self._original)


_THREADS = _ThreadCount()
