"""Arithmetic that is written once, for numpy arrays, torch tensors and traced arrays alike."""

import math
from collections.abc import Iterator
from importlib import import_module
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

#: A numpy array, a torch tensor on any device, or an array that `_export` traces.
Array = Any
# The types in which a record keeps its arrays.
Halves = Annotated[Array, np.float16]
Floats = Annotated[Array, np.float32]
Doubles = Annotated[Array, np.float64]
Indices = Annotated[Array, np.int64]

#: Rows are padded to a multiple of this. A matrix product treats leftover rows with other code,
#: and a row's score would then depend, in its last digits, on its place in the batch.
ROW_MULTIPLE = 4
#: Some BLAS kernels mind the place even then. Up to this many rows are multiplied one by one.
FEW_ROWS = 32
_CHUNK_VALUES = 1 << 21
_CACHE_LINE = 64


def namespace(array: Array) -> Any:
    """The array API's functions for this kind of array. A traced one names its own module."""
    if isinstance(array, np.ndarray):
        return np
    return import_module(getattr(array, "functions", "array_api_compat.torch"))


def to_device(array: NDArray[Any], device: Any) -> Array:
    """A tensor on a torch device. Apple's GPUs have no float64, so there it becomes float32."""
    import torch

    is_narrowed = str(device) == "mps" and array.dtype == np.float64
    writable = np.require(array, np.float32 if is_narrowed else None, "W")
    return torch.from_numpy(writable).to(device)


def to_numpy(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def floats(array: Array) -> Array:
    if isinstance(array, np.ndarray):  # for one row, numpy's functions cost twice its methods
        return array.astype(np.float32, copy=False)
    xp = namespace(array)
    return xp.astype(array, xp.float32, copy=False)


def squeezed(scores: Array) -> Array:
    """LightGBM's shape for predictions: one output has no second axis."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


def is_few(rows: Array) -> bool:
    return isinstance(rows, np.ndarray) and 1 < len(rows) <= FEW_ROWS


def product(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`."""
    return (rows[:, None] @ matrix)[:, 0] if is_few(rows) else rows @ matrix


def take_columns(table: Array, columns: Array) -> Array:
    if isinstance(table, np.ndarray):
        return table.T.take(columns, 0).T if table.flags.fnc else table.take(columns, 1)
    return namespace(table).take(table, columns, axis=1)


def take_rows(table: Array, rows: Array) -> Array:
    """`table[rows]` for a table of two axes, several times faster."""
    if isinstance(table, np.ndarray):
        return table.take(rows, 0)
    if not hasattr(table, "index_select"):
        return table[rows]
    return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])


def transposed(table: Array) -> Array:
    if isinstance(table, np.ndarray):  # whose `take` would otherwise copy all of it at every call
        return np.ascontiguousarray(table.T)
    return namespace(table).permute_dims(table, (1, 0))


def sorted_rows(table: Array) -> Array:
    return namespace(table).sort(table, axis=1)


def dense_ranks(values: NDArray[Any]) -> NDArray[np.int64]:
    """Each value's place among the distinct ones, with NaN last. Close integers need no sorting."""
    if len(values) and float(values.max()) - float(low := values.min()) < 4 * len(values):
        steps = (values - low).astype(np.int64)
        if (steps + low == values).all():
            return ((np.bincount(steps) > 0).cumsum() - 1).take(steps)
    return np.unique(values, return_inverse=True)[1]


def widened(table: Array, width: int) -> Array:
    """The table, cut or followed by zeros so that it has `width` columns."""
    if table.shape[-1] >= width:
        return table[..., :width]
    xp, shape = namespace(table), (*table.shape[:-1], width - table.shape[-1])
    return xp.concat([table, xp.zeros(shape, dtype=table.dtype, device=table.device)], axis=-1)


def pad_rows(table: Array, multiple: int = ROW_MULTIPLE) -> Array:
    if len(table) % multiple == 0:
        return table
    xp, shape = namespace(table), (-len(table) % multiple, table.shape[1])
    return xp.concat([table, xp.zeros(shape, dtype=table.dtype, device=table.device)])


def aligned(*shape: int) -> NDArray[np.float32]:
    """An empty array that starts on a cache line, which makes products up to 1.4 times as fast."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(np.float32).reshape(shape)


def aligned_copy(array: Array) -> NDArray[np.float32]:
    copy = aligned(*array.shape)
    copy[:] = array
    return copy


def chunks(n_rows: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size))


def value_chunks(table: Array) -> Iterator[slice]:
    """Rows in chunks whose workings stay small, even with 1,000 classes."""
    return chunks(len(table), 1 + _CHUNK_VALUES // table.shape[1])


def soft_clip(values: Array) -> Array:
    """Nearly the identity around zero, and never beyond ±3."""
    return values / namespace(values).sqrt(1 + values * values / 9)


def bounded_exp(x: Array) -> Array:
    """eˣ, but positive, and small enough that its products with labels and weights stay finite."""
    return namespace(x).exp(x.clip(-300, 300))


def softplus(x: Array) -> Array:
    """log(1 + eˣ), without overflow, and with the right slope at zero."""
    xp = namespace(x)
    return xp.where(x > 40, x, xp.log1p(xp.exp(x.clip(max=40))))


def relu(x: Array) -> Array:
    """max(x, 0). A numpy array is overwritten, and is clipped 2.7 times as fast on both sides."""
    return x.clip(0, np.inf, out=x) if isinstance(x, np.ndarray) else x.clip(min=0)


def silu(x: Array) -> Array:
    """x σ(x), which the array API lacks. A numpy array is overwritten."""
    if isinstance(x, np.ndarray):
        return _numpy_silu(x)
    xp = namespace(x)
    return xp.silu(x) if hasattr(xp, "silu") else xp.nn.functional.silu(x)


@np.errstate(over="ignore", under="ignore")
def _numpy_silu(x: Array) -> Array:
    """On AVX2, numpy's exp takes half the time of its tanh."""
    divisor = np.negative(x)
    np.exp(divisor, divisor)
    divisor += 1
    x /= divisor
    return x
