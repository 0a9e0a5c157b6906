"""Where and how training computes: device, precision, threads and ranks."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

import psutil
import torch

from nnboost._utils.hardware import BLAS_THREADS, Hardware, SharedSetting, full_precision
from nnboost._utils.peers import Peers

CPU = torch.device("cpu")
_TORCH_THREADS = SharedSetting(torch.get_num_threads, torch.set_num_threads, torch.set_num_threads)


@dataclass(frozen=True)
class Backend:
    device: torch.device = CPU
    #: Zero or less leaves torch's own count.
    n_threads: int = 0
    peers: Peers = Peers()  # noqa: RUF009 (stateless)

    @classmethod
    def named(cls, device: str, n_threads: int = 0, peers: Peers | None = None) -> Self:
        return cls(torch.device(Hardware.named(device).device), n_threads, peers or Peers())

    @property
    def hardware(self) -> Hardware:
        return Hardware(str(self.device), self.n_threads)

    @property
    def score_device(self) -> torch.device:
        """Where float64 values live. Apple's GPUs have none."""
        return CPU if self.device.type == "mps" else self.device

    @property
    def has_fast_bfloat16(self) -> bool:
        """Whether bfloat16 products run in hardware. Emulated ones are slower than float32."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device) >= (8, 0)
        # torch has no public test for the instructions. Without its private one, float32 serves.
        has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
        return self.device == CPU and torch.backends.mkldnn.is_available() and has_instructions

    @property
    def fitting_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.has_fast_bfloat16 else torch.float32

    def device_bytes(self) -> int:
        """The memory that this process could still use on a GPU, or all of the host's."""
        cuda, device = torch.cuda, self.device
        if device.type == "cuda":
            unused = cuda.memory_reserved(device) - cuda.memory_allocated(device)
            return cuda.mem_get_info(device)[0] + unused
        if device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return int(psutil.virtual_memory().total)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Apply the thread count, and shield the work from the caller's torch settings."""
        with (
            _TORCH_THREADS.set_to(self.n_threads) if self.n_threads > 0 else nullcontext(),
            BLAS_THREADS.set_to(1),  # numpy's idle threads would spin on torch's cores
            torch.inference_mode(False),
            torch.no_grad(),
            full_precision(self.device.type),
            nullcontext() if torch.get_default_device() == CPU else CPU,  # it slows every call
        ):
            yield
