"""Columns' names: the default ones, checking them, and matching one list of them to another."""

from collections import Counter
from collections.abc import Set
from typing import Any

import numpy as np

from nnboost._data.categories import composed
from nnboost._data.tables import Positions
from nnboost.errors import NNBoostError

_MOST_NAMES_IN_A_MESSAGE = 10


def default_names(n_columns: int) -> list[str]:
    return [f"Column_{i}" for i in range(n_columns)]


def checked_names(given: Any, n_columns: int) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"feature_name must be a list of names or 'auto', not {given!r}")
    names = [str(name) for name in given]
    if len(names) != n_columns:
        raise NNBoostError(
            f"Length of feature_name({len(names)}) and num_feature({n_columns}) don't match"
        )
    if len(set(names)) < len(names):
        name, _ = Counter(names).most_common(1)[0]
        raise NNBoostError(f"Feature ({name}) appears more than one time: names must differ")
    return names


def saved_names(saved: Any, n_columns: int) -> list[str]:
    """Check column names that come from a file."""
    if not isinstance(saved, list) or len(saved) != n_columns or set(map(type, saved)) != {str}:
        raise ValueError("each column must have a name")
    return saved


def find_by_name(
    given: list[str], names: list[str], table_names: list[str] | None, ignored: Set[int]
) -> Positions | None:
    """Find a model's columns among `given`, or return None if either side has no real names.

    The training table called them `table_names`. Those that are `ignored` may be absent.
    """
    expected = table_names or names
    needed = [i for i in range(len(expected)) if i not in ignored]
    for spell in (str, _loosely):
        counts = Counter(map(spell, given))
        for own in (expected, names):
            wanted = [spell(own[i]) for i in needed]
            if len(set(wanted)) == len(wanted) and all(name in counts for name in wanted):
                if repeated := [name for name in wanted if counts[name] > 1]:
                    raise NNBoostError(f"The data has several columns {quoted(repeated)}")
                position = {spell(name): i for i, name in enumerate(given)}
                return np.array([position.get(spell(name), 0) for name in own], np.int64)
    present = set(given)
    has_no_names = table_names is None or are_numbered(expected) or are_numbered(given)
    if has_no_names and present.isdisjoint(expected):
        return None
    missing = [expected[i] for i in needed if expected[i] not in present]
    raise NNBoostError(f"The data lacks columns of the model: {quoted(missing)}")


def match_columns(names: list[str], wanted: list[str]) -> list[int]:
    """Find each of `wanted` among `names`: by name, or in order if either side has none."""
    position = {name.replace(" ", "_"): i for i, name in enumerate(names)}  # LightGBM's spelling
    position |= {name: i for i, name in enumerate(names)}
    found = [position.get(name, position.get(name.replace(" ", "_"))) for name in wanted]
    if None not in found:
        return [i for i in found if i is not None]
    if len(names) != len(wanted):
        cause = f"one has {len(wanted)} columns and another {len(names)}"
    elif any(each == default_names(len(each)) or are_numbered(each) for each in (names, wanted)):
        return list(range(len(names)))
    else:
        cause = f"{wanted[found.index(None)]!r} is missing"
    raise NNBoostError(f"The models and the data do not have the same columns: {cause}")


def _loosely(name: str) -> str:
    """Return a name without case, and with the underscores that LightGBM puts for spaces."""
    return composed(name).strip().replace(" ", "_").casefold()


def are_numbered(names: list[str]) -> bool:
    """Whether these are only the numbers that pandas gives to columns with no name."""
    return all(name == str(i) for i, name in enumerate(names))


def quoted(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMES_IN_A_MESSAGE]))
    more = len(names) - _MOST_NAMES_IN_A_MESSAGE
    return f"{shown} and {more} more" if more > 0 else shown
