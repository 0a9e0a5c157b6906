"""The one error, and the helpers that make messages useful."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class NNBoostError(ValueError):
    """The error for a value, table or file that nnboost cannot use. Its message names the cause.

    It is a `ValueError`, and `LightGBMError` is another name for it.

    Example:
        >>> import nnboost
        >>> try:
        ...     nnboost.train({"objective": "binery"}, nnboost.Dataset([[0], [1]], [0, 1]))
        ... except nnboost.NNBoostError as error:
        ...     print("did you mean 'binary'?" in str(error))
        True
    """


LightGBMError = NNBoostError
"""LightGBM's name for `NNBoostError`."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Suggest a spelling, as the end of an error message.

    Args:
        name: What the user wrote.
        known: The valid names, in lower case.

    Returns:
        The suggestion, or an empty string if no name is close.

    Example:
        >>> nearest("rsme", ["auc", "rmse"])
        " (did you mean 'rmse'?)"
    """
    matches = get_close_matches(name.lower(), list(known), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library.

    Args:
        module: The module's name.
        extra: The extra of nnboost that installs it.

    Returns:
        The module.

    Raises:
        ImportError: If it is missing. The message names the extra.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{module} is needed for this: install nnboost[{extra}]") from error
