"""Records as plain dicts, `{"kind": class name, field: value}`, so that no class is needed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A model file's JSON, and its arrays by name.
Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]
#: Its values are numpy arrays, scalars, other plain records and lists of those.
Plain = dict[str, Any]
#: Gives a record's next form. The records inside it have already been translated.
Translator = Callable[[Plain], Plain]


def renamed(kind: str | None = None, /, **fields: str | None) -> Translator:
    """`renamed("NewClass", old_field="new_field", dropped_field=None)`."""

    def translate(record: Plain) -> Plain:
        kept = {new: value for old, value in record.items() if (new := fields.get(old, old))}
        return kept | {"kind": kind or record["kind"]}

    return translate


def terms_of(header: Header) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every term of a model file, after the prefix of its arrays' names."""
    sums = {f"earlier/{i}": each for i, each in enumerate(header["earlier"])}
    for name, model in ({"model": header["model"]} | sums).items():
        for i, term in enumerate(model["terms"]):
            yield f"{name}/{i}", term


def ensembles_of(header: Header) -> Iterator[tuple[str, dict[str, Any]]]:
    """The terms that hold networks, not trees."""
    methods = ("gbnn", "grownet", "resfgb")
    return ((prefix, term) for prefix, term in terms_of(header) if term["method"] in methods)


def from_json(saved: Any, arrays: Arrays) -> Any:
    """Put arrays in the place of their names."""
    if isinstance(saved, dict):
        return {name: from_json(each, arrays) for name, each in saved.items()}
    if isinstance(saved, list):
        return [from_json(each, arrays) for each in saved]
    return arrays.get(saved, saved) if isinstance(saved, str) else saved


def to_json(value: Any, arrays: Arrays, path: str) -> Any:
    """The inverse of `from_json`. It adds to `arrays`."""
    if isinstance(value, dict):
        return {name: to_json(each, arrays, f"{path}.{name}") for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each, arrays, f"{path}.{i}") for i, each in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return path
    return value
