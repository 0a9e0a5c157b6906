"""A stand-in for a GPU. Tensors stay in the host's memory, but obey a device's rules."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
#: These need a value from the device, or the size of a result.
_WAITING = {"item", "tolist", "numpy", "nonzero", "unique_consecutive", "unique", "equal"}
_WAITING |= {"__bool__", "__float__", "__int__", "__index__"}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class SimulatedGpu(TorchFunctionMode):
    """Raises where devices are mixed, and counts launches and the times that the host would wait.

    A launch is a call that writes to the device's memory. Views are free.
    """

    def __init__(self, device):
        super().__init__()
        self.device, self.n_waits, self.n_results, self.n_launches = device, 0, 0, 0

    def count_waits(self, work):
        before = self.n_waits
        work()
        return self.n_waits - before

    def in_this_thread(self):
        """torch applies a mode only in the thread that entered it."""
        return SimulatedGpu(self.device)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func == Tensor.device.__get__:
            return self.device if _is_there(args[0]) else CPU
        if name in ("to", "cpu"):
            return self._move(*args, *[CPU] * (name == "cpu"), **kwargs)
        if func is torch.autograd.grad:
            slopes = func(*args, **kwargs)
            pairs = zip(slopes, args[1], strict=True)
            return tuple(self._place(g.clone(), _is_there(x)) for g, x in pairs)

        tensors = _tensors((args, kwargs))
        is_there = any(map(_is_there, tensors))
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
            is_there = _is_there(args[0])
        elif name == "copy_":
            is_there = _is_there(args[0])
            self.n_waits += is_there != _is_there(args[1])
        elif is_there:
            on_host = [each for each in tensors if not _is_there(each)]
            takes_scalars = name not in ("cat", "stack") and not name.startswith("_fused")
            assert all(takes_scalars and t.ndim == 0 for t in on_host), f"{name} mixes devices"
            assert name not in ("numpy", "__array__") or kwargs.get("force"), "numpy on a device"
            self.n_waits += name in _WAITING
        if kwargs.get("device") is not None:
            is_there, kwargs["device"] = torch.device(kwargs["device"]) != CPU, CPU
        self.n_waits += is_there and name in ("tensor", "new_tensor")
        result = func(*args, **kwargs)
        is_in_place = (name.endswith("_") and not name.endswith("__")) or name in _IN_PLACE
        is_new = not all(map(_is_there, _tensors(result))) and "empty" not in name
        is_given = any(kwargs.get(name) is not None for name in ("out", "grad_input"))
        self.n_launches += is_there and (is_in_place or is_new or is_given)
        for tensor in _tensors(result) if is_there else ():
            assert _is_there(tensor) or all(tensor is not each for each in tensors), name
            self._place(tensor, True)
        return result

    def _move(self, tensor, *targets, copy=False, **named):
        was_there, dtype = _is_there(tensor), tensor.dtype
        is_there = was_there
        for target in (*targets, *named.values()):
            if isinstance(target, Tensor):
                is_there, dtype = _is_there(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            else:
                is_there = torch.device(target) != CPU
        self._check_dtype(dtype, was_there)
        self.n_waits += is_there != was_there
        self.n_launches += is_there and was_there and (copy or dtype != tensor.dtype)
        return self._place(tensor.to(dtype, copy=copy or is_there != was_there), is_there)

    def _check_indexing(self, table, index, value=None):
        indices = _tensors(index)
        assert _is_there(table) or not any(map(_is_there, indices)), "a device indexes the host"
        if _is_there(table):
            self.n_waits += any(not _is_there(i) or i.dtype == torch.bool for i in indices)
        if isinstance(value, Tensor) and value.ndim and _is_there(value) != _is_there(table):
            assert not indices, "index_put mixes devices"
            self.n_waits += 1

    def _place(self, tensor, is_there):
        if is_there:
            self._check_dtype(tensor.dtype, is_there)
            tensor.untyped_storage().is_on_gpu = True
            self.n_results += 1
        return tensor

    def _check_dtype(self, dtype, is_there):
        assert not (is_there and self.device.type == "mps" and dtype == torch.float64), "float64"


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_gpu")


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
