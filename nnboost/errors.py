"""The one error, and the helpers that make messages useful."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class NNBoostError(ValueError):
    """A value, table or file that nnboost cannot use. The message names the cause."""


LightGBMError = NNBoostError


def nearest(name: str, known: Iterable[str]) -> str:
    """Return ` (did you mean 'x'?)` for the known name closest to `name`, or nothing."""
    matches = get_close_matches(name.lower(), list(known), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{module} is needed for this: install nnboost[{extra}]") from error
