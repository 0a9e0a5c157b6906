"""A model as a torch module."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from nnboost._utils.records import Record

#: Apple's GPUs.
_LACKS_FLOAT64 = "mps"


class ExportedModule(nn.Module):
    """Runs a callable record on a copy of its arrays. Weights and biases are the parameters.

    Pickles of `Booster.to_torch` name this class and the record's, so they must stay findable.
    """

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._record: Any = record.map_named(self._register)

    def forward(self, features: Tensor) -> Tensor:
        return self._record.map_named(lambda path, _: getattr(self, _name_of(path)))(features)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every move comes through here, also that of a module around this one."""
        if fn(torch.zeros(0, dtype=torch.float32)).device.type == _LACKS_FLOAT64:
            super()._apply(lambda each: each.float() if each.dtype == torch.float64 else each)
        return super()._apply(fn, recurse)

    def _register(self, path: str, array: np.ndarray) -> np.ndarray:
        if ("weight" in path or "bias" in path) and array.dtype.kind == "f":
            self.register_parameter(_name_of(path), nn.Parameter(torch.tensor(array)))
        else:
            self.register_buffer(_name_of(path), torch.tensor(array))
        return np.empty(0)


def _name_of(path: str) -> str:
    return path[1:].replace(".", "_")
