"""Where a model predicts: in numpy on some threads, or in torch on a GPU."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Generic, Self, TypeVar

from threadpoolctl import ThreadpoolController

from nnboost.errors import NNBoostError

T = TypeVar("T")
R = TypeVar("R")
_OMP_PAUSE_SOFT = 1
#: On fewer rows, a GPU's thousands of calls and its copies would outweigh the arithmetic.
_LEAST_GPU_ROWS = 256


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

    def suited_to(self, n_rows: int) -> Self:
        is_suited = self.device == "cpu" or n_rows >= _LEAST_GPU_ROWS
        return self if is_suited else replace(self, device="cpu")

    def run(self, work: Callable[[T], R], parts: Iterable[T]) -> list[R]:
        """Do the work for each part, and on the CPU for several at once."""
        if self.device != "cpu":
            import torch

            with full_precision(torch.device(self.device).type):
                return list(map(work, parts))
        parts = list(parts)
        if min(len(parts), self.n_threads) <= 1 and BLAS_THREADS.rests_at(1):
            return list(map(work, parts))  # Setting it would show in one row's time.
        # BLAS's own threads would share only the products. Ours end with the call, so a process
        # can still fork.
        with BLAS_THREADS.set_to(1) as usual:
            n_threads = min(self.n_threads if self.n_threads > 0 else usual, len(parts))
            if n_threads <= 1:
                return list(map(work, parts))
            pool = ThreadPoolExecutor(n_threads - 1)
            try:  # The caller does the first part, and each one that no other thread has begun.
                futures = [None, *(pool.submit(work, part) for part in parts[1:])]
                pairs = zip(parts, futures, strict=True)
                done = [work(part) if not f or f.cancel() else f for part, f in pairs]
                return [each.result() if isinstance(each, Future) else each for each in done]
            finally:
                pool.shutdown(cancel_futures=True)


def _at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


class SharedSetting(Generic[T]):
    """A library's setting. It belongs to the process, so the last caller out restores it.

    OpenMP also keeps a count for each thread, which every caller puts back with `write_own`.
    """

    def __init__(
        self,
        read: Callable[[], T],
        write: Callable[[T], object],
        write_own: Callable[[T], object] | None = None,
    ) -> None:
        self._read, self._write, self._lock = read, write, threading.Lock()
        self._callers: list[int] = []
        self._write_own = write_own
        self._original: T
        _at_fork(after_in_child=self._forget_other_threads)

    def rests_at(self, value: T) -> bool:
        """Whether this is the process's own value, and not one that a caller has set."""
        return not self._callers and self._read() == value

    @contextmanager
    def set_to(self, value: T) -> Iterator[T]:
        """Set it for a block, and give what the process had before."""
        caller = threading.get_ident()
        with self._lock:
            own = self._read()
            if not self._callers:
                self._original = own
            self._callers.append(caller)
            self._write(value)
        try:
            yield self._original
        finally:
            with self._lock:
                self._callers.remove(caller)
                if not self._callers:
                    self._write(self._original)
                elif self._write_own:
                    self._write_own(own)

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


def _write_blas_threads(count: int, only_own: bool = False) -> None:
    """A pool of pthreads is the whole process's, so it is no thread's own."""
    for library in _blas_libraries():
        if not (only_own and library.info().get("threading_layer") == "pthreads"):
            library.set_num_threads(count)
            # From 3.8, threadpoolctl ignores every other thread until this one lets go.
            getattr(library, "clear_controlling_thread", bool)()


BLAS_THREADS = SharedSetting(
    lambda: max((library.num_threads for library in _blas_libraries()), default=1),
    _write_blas_threads,
    partial(_write_blas_threads, only_own=True),
)


def _matmul_backends() -> list[Any]:
    import torch

    return [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]


def _write_backend_precisions(precisions: Iterable[str]) -> None:
    for backend, precision in zip(_matmul_backends(), precisions, strict=True):
        backend.fp32_precision = "none"  # which follows torch's general setting
        if backend.fp32_precision != precision:
            backend.fp32_precision = precision


def _read_precisions() -> tuple[str, ...]:
    """torch's older setting, which `allow_tf32` also sets, and then each backend's newer one."""
    import torch

    newer = [backend.fp32_precision for backend in _matmul_backends()]
    for backend in _matmul_backends():
        backend.fp32_precision = "ieee"  # torch refuses to read the older one if they exceed it
    older = torch.get_float32_matmul_precision()
    _write_backend_precisions(newer)
    return older, *newer


def _write_precisions(precisions: tuple[str, ...]) -> None:
    """Write both settings, since reading `allow_tf32` raises while they disagree."""
    import torch

    torch.set_float32_matmul_precision(precisions[0])
    _write_backend_precisions(precisions[1:])


_PRECISIONS = SharedSetting(_read_precisions, _write_precisions)
_FULL_PRECISIONS = ("highest", "ieee", "ieee")


@contextmanager
def full_precision(device_type: str) -> Iterator[None]:
    """Keep torch's float32 products from the caller's autocast, TF32 and bfloat16 settings."""
    import torch

    with torch.autocast(device_type, enabled=False), _PRECISIONS.set_to(_FULL_PRECISIONS):
        yield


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
