"""A part of a model as data: JSON and named tensors, checked as they are read back."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class Stored:
    header: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    prefix: str = ""

    def add(self, name: str) -> "Stored":
        """Start the next part in the list `name`."""
        parts = self.header.setdefault(name, [])
        parts.append({})
        return self._part(name, len(parts) - 1)

    def parts(self, name: str) -> Iterator["Stored"]:
        return (self._part(name, index) for index in range(len(self.header.get(name, ()))))

    def only(self, name: str) -> "Stored":
        return self._part(name, 0)

    def put_fields(self, record: Any, *names: str) -> None:
        """Keep the named tensors of a dataclass, or all of them."""
        for name in names or [each.name for each in fields(record)]:
            self.put(name, getattr(record, name))

    def put(self, name: str, tensor: Tensor) -> None:
        self.tensors[self.prefix + name] = tensor.contiguous()

    def get(self, name: str, dtype: torch.dtype, *shape: int | None) -> Tensor:
        """A finite tensor of this type and shape. `None` stands for any length."""
        tensor = self.tensors[self.prefix + name]
        self.require(tensor.dtype == dtype and tensor.ndim == len(shape))
        self.require(all(n in (None, found) for n, found in zip(shape, tensor.shape, strict=True)))
        self.require(bool(tensor.isfinite().all()))
        return tensor

    def positions(self, name: str, limit: int) -> Tensor:
        """A vector of positions in something of length `limit`."""
        positions = self.get(name, torch.int64, None)
        self.require(bool(((positions >= 0) & (positions < limit)).all()))
        return positions

    def count(self, name: str) -> int:
        value = self.header[name]
        self.require(type(value) is int and value >= 0)
        return int(value)

    def counts(self, name: str) -> list[int]:
        values = list(self.header[name])
        self.require(all(type(value) is int and value >= 0 for value in values))
        return values

    def require(self, holds: bool) -> None:
        if not holds:
            part = self.prefix.rstrip(".") or "model"
            raise NNBoostError(f"The model file is corrupt: its {part} does not fit together")

    def _part(self, name: str, index: int) -> "Stored":
        return Stored(self.header[name][index], self.tensors, f"{self.prefix}{name}.{index}.")
