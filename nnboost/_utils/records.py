"""Records: the frozen dataclasses of arrays that a model is made of, and their form in a file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, partial
from types import UnionType
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from nnboost._utils.arrays import Array, to_device
from nnboost.errors import NNBoostError

#: The metadata of a field that only training uses. Files and device copies leave it out.
TRANSIENT = {"transient": True}


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
class Record:
    """A frozen dataclass of arrays, scalars, other records and tuples of those.

    A file names each record by its class, so a renamed class or field needs a line in `_compat`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)
        Record._kinds[cls.__name__] = cls

    def is_sound(self) -> bool:
        """Whether a record from a file makes sense. Loading also scores a row, to check shapes."""
        return True

    def map(self, change: Callable[[Array], Any]) -> Self:
        """A copy in which every array, however deep, is replaced by `change(array)`."""
        return self.map_named(lambda _, array: change(array))

    def map_named(self, change: Callable[[str, Array], Any], path: str = "") -> Self:
        """Like `map`, for a function that also takes each array's path."""
        changed = {n: _mapped(getattr(self, n), change, f"{path}.{n}") for n in self._saved()}
        return replace(self, **changed)

    def on(self, device: Any) -> Self:
        """A copy whose arrays are tensors on a torch device. It is made once."""
        if str(device) not in self._copies:
            self._copies[str(device)] = self.map(partial(to_device, device=device))
        return self._copies[str(device)]

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached copies, which would need the GPU that made them."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _copies(self) -> dict[str, Self]:
        return {}

    @classmethod
    @cache
    def _saved(cls) -> dict[str, Any]:
        return {each.name: each.type for each in fields(cls) if each.metadata != TRANSIENT}


def store(value: Any, arrays: dict[str, NDArray[Any]], path: str) -> Any:
    """The JSON of a record. Its arrays go to `arrays`, and their names stand in their places."""
    if isinstance(value, Record):
        parts = {n: store(getattr(value, n), arrays, f"{path}.{n}") for n in value._saved()}
        return {"kind": type(value).__name__} | parts
    if isinstance(value, tuple):
        return [store(each, arrays, f"{path}.{i}") for i, each in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return path
    return value


def restore(annotation: Any, saved: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
    """The inverse of `store`. It raises unless every part has the type that its field declares."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return None if saved is None else restore(arguments[0], saved, arrays)
    if origin is tuple:
        return tuple(restore(arguments[0], each, arrays) for each in saved)
    if origin is Annotated:
        value: Any = arrays[saved]
        is_sound = value.dtype == arguments[1] and np.isfinite(value).all()
    elif issubclass(annotation, Record):
        kind = Record._kinds[saved["kind"]]
        value = kind(**{n: restore(each, saved[n], arrays) for n, each in kind._saved().items()})
        is_sound = isinstance(value, annotation) and value.is_sound()
    else:
        value = float(saved) if annotation is float else saved
        is_sound = type(value) is annotation and (annotation is not float or math.isfinite(value))
    if not is_sound:
        raise NNBoostError(f"A part of the type {type(value).__name__} is not valid")
    return value


def _mapped(value: Any, change: Callable[[str, Array], Any], path: str) -> Any:
    if isinstance(value, Record):
        return value.map_named(change, path)
    if isinstance(value, tuple):
        return tuple(_mapped(each, change, f"{path}.{i}") for i, each in enumerate(value))
    return change(path, value) if hasattr(value, "dtype") else value
