"""The part of the array API that models use, on arrays that record ONNX nodes."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, helper

from nnboost._export.bisection import bisect

float32, float64, int64 = np.float32, np.float64, np.int64


@dataclass
class Graph:
    """The nodes and constants that have been recorded."""

    #: Starts every name, and no input's.
    prefix: str
    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    n_names: int = 0
    #: The count of rows, as a value of shape (1,).
    n_rows: "Traced | None" = None

    def new_name(self) -> str:
        self.n_names += 1
        return f"{self.prefix}{self.n_names}"


GRAPH: ContextVar[Graph] = ContextVar("graph")


def _operator(op: str, function: Callable[..., Any], is_reflected: bool = False) -> Any:
    """An operation whose arguments are first promoted to one type, as numpy's are."""

    def apply(*arguments: Any) -> "Traced":
        promoted = _promoted(arguments[::-1] if is_reflected else arguments)
        return node(op, promoted, function(*(each.example for each in promoted)))

    return apply


class Traced:
    """A value in a graph. A constant holds its array. Any other holds an example with no rows.

    numpy thus works out every shape and type at no cost, and a length of 0 stands for the rows.
    """

    functions = __name__
    device = None
    __array_ufunc__ = None  # numpy then leaves `array + traced` to us

    def __init__(self, example: Any, name: str | None = None) -> None:
        self.example, self.is_constant, self._name = np.asarray(example), name is None, name
        self.shape, self.ndim, self.dtype = (
            self.example.shape,
            self.example.ndim,
            self.example.dtype,
        )

    @property
    def name(self) -> str:
        """A constant enters the file only if a node reads it."""
        if self._name is None:
            self._name = GRAPH.get().new_name()
            GRAPH.get().constants[self._name] = self.example
        return self._name

    __add__, __radd__ = _operator("Add", np.add), _operator("Add", np.add, True)
    __sub__, __rsub__ = _operator("Sub", np.subtract), _operator("Sub", np.subtract, True)
    __mul__, __rmul__ = _operator("Mul", np.multiply), _operator("Mul", np.multiply, True)
    __truediv__, __rtruediv__ = _operator("Div", np.divide), _operator("Div", np.divide, True)
    __matmul__, __mod__ = _operator("MatMul", np.matmul), _operator("Mod", np.mod)
    __lt__, __le__ = _operator("Less", np.less), _operator("LessOrEqual", np.less_equal)
    __gt__, __ge__ = _operator("Greater", np.greater), _operator("GreaterOrEqual", np.greater_equal)
    __and__, __or__ = _operator("And", np.logical_and), _operator("Or", np.logical_or)
    __neg__, __abs__ = _operator("Neg", np.negative), _operator("Abs", np.abs)
    __eq__, __invert__ = _operator("Equal", np.equal), _operator("Not", np.logical_not)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on a value")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "Traced":
        """Slices, integers, None, an ellipsis, and at most one array of indices."""
        parts = list(key) if isinstance(key, tuple) else [key]
        n_spare = self.ndim - len([p for p in parts if p is not None and p is not ...])
        result, axis = self, 0
        for part in parts:
            n_axes = result.ndim
            if part is None:
                result = expand_dims(result, axis=axis)
            elif isinstance(part, slice) and part != slice(None):
                start, stop, step = part.indices(result.shape[axis])
                example = result.example[(slice(None),) * axis + (part,)]
                result = node("Slice", [result, [start], [stop], [axis], [step]], example)
            elif part is not ... and not isinstance(part, slice):
                result = take(result, part, axis=axis)
            axis += n_spare if part is ... else 1 if part is None else 1 + result.ndim - n_axes
        return result

    def clip(self, min: Any = None, max: Any = None) -> "Traced":
        result = self if min is None else maximum(self, min)
        return result if max is None else minimum(result, max)

    def reshape(self, *shape: Any) -> "Traced":
        return reshape(self, shape[0] if isinstance(shape[0], tuple) else shape)


def node(op: str, inputs: Sequence[Any], example: Any, **attributes: Any) -> Traced:
    """Record a node whose result is like `example`. Of constants alone, that is the result."""
    values = list(map(asarray, inputs))
    if all(value.is_constant for value in values):
        return Traced(example)
    graph = GRAPH.get()
    result = Traced(example, graph.new_name())
    graph.nodes.append(helper.make_node(op, [v.name for v in values], [result.name], **attributes))
    return result


def asarray(value: Any, *, dtype: Any = None, device: None = None) -> Traced:
    array = value if isinstance(value, Traced) else Traced(value)
    return array if dtype is None else astype(array, dtype)


def astype(x: Traced, dtype: Any, *, copy: bool = False) -> Traced:
    if x.dtype == dtype:
        return x
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return node("Cast", [x], x.example.astype(dtype), to=to)


def _promoted(values: Sequence[Any]) -> list[Traced]:
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
    return [asarray(value, dtype=dtype) for value in values]


cos, sin = _operator("Cos", np.cos), _operator("Sin", np.sin)
exp, log = _operator("Exp", np.exp), _operator("Log", np.log)
sqrt, tanh = _operator("Sqrt", np.sqrt), _operator("Tanh", np.tanh)
isnan, remainder = _operator("IsNaN", np.isnan), Traced.__mod__
maximum, minimum = _operator("Max", np.maximum), _operator("Min", np.minimum)
abs, clip = Traced.__abs__, Traced.clip


def floor(x: Traced) -> Traced:
    return node("Floor", [x], np.floor(x.example)) if x.dtype.kind == "f" else x


def log1p(x: Traced) -> Traced:
    return log(1 + x)


def silu(x: Traced) -> Traced:
    return x * node("Sigmoid", [x], x.example)


def where(condition: Traced, one: Any, other: Any) -> Traced:
    values = [condition, *_promoted([one, other])]
    return node("Where", values, np.where(*(each.example for each in values)))


def take(x: Traced, indices: Any, *, axis: int = 0) -> Traced:
    example = np.take(x.example, asarray(indices).example, axis)
    return node("Gather", [x, indices], example, axis=axis)


def concat(parts: Sequence[Traced], *, axis: int = 0) -> Traced:
    parts = _promoted(parts)
    return node("Concat", parts, np.concat([each.example for each in parts], axis), axis=axis)


def expand_dims(x: Traced, *, axis: int = 0) -> Traced:
    return node("Unsqueeze", [x, [axis]], np.expand_dims(x.example, axis))


def permute_dims(x: Traced, axes: Sequence[int]) -> Traced:
    return node("Transpose", [x], x.example.transpose(axes), perm=axes)


def reshape(x: Traced, shape: Sequence[int]) -> Traced:
    if 0 in shape and -1 in shape:  # ONNX can work out only one length, which must be the rows'
        rest = math.prod(n or 1 for n in x.shape) // math.prod(n for n in shape if n > 0)
        shape = [rest if n < 0 else n for n in shape]
    return node("Reshape", [x, [n or -1 for n in shape]], x.example.reshape(shape))


def zeros(shape: Sequence[int], *, dtype: Any = float64, device: None = None) -> Traced:
    lengths = concat([asarray([n] if n else GRAPH.get().n_rows) for n in shape])
    return node("Expand", [np.zeros((), dtype), lengths], np.zeros(shape, dtype))


def sort(x: Traced, *, axis: int = -1) -> Traced:
    return _sorted(x, axis)[0]


def argsort(x: Traced, *, axis: int = -1) -> Traced:
    return _sorted(x, axis)[1]


def _sorted(x: Traced, axis: int) -> tuple[Traced, Traced]:
    """The values in rising order, and their places. Equal ones keep their order."""
    length = node("Shape", [x], np.array(x.shape))[[axis]]
    values = node("TopK", [x, length], x.example, axis=axis, largest=0)
    places = Traced(np.zeros(x.shape, int64), GRAPH.get().new_name())
    GRAPH.get().nodes[-1].output.append(places.name)
    return values, places


def searchsorted(ordered: Traced, values: Traced) -> Traced:
    first, n_edges = astype(values != values, int64) * len(ordered), len(ordered)  # NaN comes last
    return bisect(ordered, values, first, n_edges - 1, n_edges.bit_length())


def _reduced(op: str, function: Any, x: Traced, *, axis: int, keepdims: bool = False) -> Traced:
    example = function(x.example, axis, keepdims=keepdims)
    return node(op, [astype(x, example.dtype), [axis]], example, keepdims=keepdims)


def sum(x: Traced, *, axis: int, keepdims: bool = False) -> Traced:
    if x.dtype.kind == "f":
        return _reduced("ReduceSum", np.sum, x, axis=axis, keepdims=keepdims)
    # ONNX Runtime's ReduceSum rounds large integers, and its CumSum does not.
    running = node("CumSum", [astype(x, int64), axis], x.example.astype(int64))
    return take(running, [-1] if keepdims else -1, axis=axis)


max, mean = partial(_reduced, "ReduceMax", np.max), partial(_reduced, "ReduceMean", np.mean)
