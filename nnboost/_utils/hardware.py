"""Where a model predicts: in numpy on some threads, or in torch on a GPU."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from nnboost.errors import NNBoostError

T = TypeVar("T")
_OMP_PAUSE_SOFT = 1


@dataclass(frozen=True)
class Hardware:
    """A device by torch's name for it, and a thread count. Zero or less means the usual count."""

    device: str = "cpu"
    n_threads: int = 0

    @classmethod
    def named(cls, device: str, n_threads: int = 0) -> Self:
        """From the parameter `device`. Only a name other than `cpu` imports torch."""
        name = device.strip().lower()
        return cls(name if name == "cpu" else _find_device(name), n_threads)

    def run(self, work: Callable[[T], object], parts: Iterable[T]) -> None:
        """Do the work for each part, and on the CPU for several at once."""
        if self.device != "cpu":
            import torch

            with torch.autocast(torch.device(self.device).type, enabled=False):
                list(map(work, parts))
            return
        # BLAS's own threads would share only the products. Ours end with the call, so a process
        # can still fork.
        with BLAS_THREADS.set_to(1) as usual:
            parts = list(parts)
            n_threads = min(self.n_threads if self.n_threads > 0 else usual, len(parts))
            if n_threads <= 1:
                list(map(work, parts))
            else:
                with ThreadPoolExecutor(n_threads) as pool:
                    list(pool.map(work, parts))


def _at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


class ThreadCount:
    """A library's thread count. It belongs to the process, so the last caller out restores it."""

    def __init__(self, read: Callable[[], int], write: Callable[[int], object]) -> None:
        self._read, self._write, self._lock = read, write, threading.Lock()
        self._callers: list[int] = []
        self._original = 0
        _at_fork(after_in_child=self._forget_other_threads)

    @contextmanager
    def set_to(self, n_threads: int) -> Iterator[int]:
        """Set the count for a block, and give the count that the process had before."""
        caller = threading.get_ident()
        with self._lock:
            own = self._read()  # OpenMP also keeps a count for each thread
            if not self._callers:
                self._original = own
            self._callers.append(caller)
            self._write(n_threads)
        try:
            yield self._original
        finally:
            with self._lock:
                self._callers.remove(caller)
                self._write(own if self._callers else self._original)

    def _forget_other_threads(self) -> None:
        """They do not exist in a forked child, so they would never leave, nor free the lock."""
        self._lock, before = threading.Lock(), self._callers
        self._callers = [each for each in before if each == threading.get_ident()]
        if before and not self._callers:
            self._write(self._original)


def _end_openmp_threads() -> None:
    """GNU's OpenMP, which torch and the tree libraries use, would wait for them in a forked child.

    Parent and child each start new ones when they next need them. Other runtimes see to this.
    """
    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause := getattr(library.dynlib, "omp_pause_resource_all", None):  # since GCC 9
            pause(_OMP_PAUSE_SOFT)


_at_fork(before=_end_openmp_threads)


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


BLAS_THREADS = ThreadCount(
    lambda: max((library.num_threads for library in _blas_libraries()), default=1),
    lambda count: [library.set_num_threads(count) for library in _blas_libraries()],
)


def _find_device(name: str) -> str:
    import torch

    has_mps = torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    elif name == "gpu":
        name = "mps" if has_mps else "cuda"
    if name == "mps" and not has_mps:
        raise NNBoostError("device='mps' is not available: torch finds no Apple GPU")
    if name in ("cpu", "mps"):
        return name
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if match is None:
        raise NNBoostError(f"device={name!r} is not one of cpu, cuda, cuda:N, gpu, mps or auto")
    n_found = torch.cuda.device_count()
    if int(match[1] or 0) >= n_found:
        raise NNBoostError(
            f"device={name!r} is not available: torch {torch.__version__} finds {n_found} CUDA "
            "devices. Use device='auto' to take a GPU only where there is one"
        )
    return f"cuda:{int(match[1] or torch.cuda.current_device())}"
