"""Where messages go: progress lines to a logger, possible mistakes in the input to `warnings`."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from tqdm import tqdm

_write_info: Callable[[str], object] = print
_write_warning: Callable[[str], object] | None = None


def register_logger(
    logger: Any, info_method_name: str = "info", warning_method_name: str = "warning"
) -> None:
    """Send nnboost's messages to a logger, in place of `print` and `warnings.warn`.

    This holds for the whole process.

    Args:
        logger: Any object with the two methods below, such as a `logging.Logger`.
        info_method_name: The name of its method that takes progress messages.
        warning_method_name: The name of its method that takes warnings.

    Raises:
        TypeError: If the logger lacks either method.
    """
    global _write_info, _write_warning
    on_info = getattr(logger, info_method_name, None)
    on_warning = getattr(logger, warning_method_name, None)
    if not (callable(on_info) and callable(on_warning)):
        raise TypeError(
            f"Logger must provide '{info_method_name}' and '{warning_method_name}' method"
        )
    _write_info, _write_warning = on_info, on_warning


def info(message: str) -> None:
    """Report progress, by `print` or to the registered logger.

    Args:
        message: The text.
    """
    _write_info(message)


def info_above_bar(message: str) -> None:
    """`info`, while a progress bar may be showing."""
    with tqdm.external_write_mode(nolock=True):
        info(message)


def is_watched() -> bool:
    """Whether someone would see a progress bar: in a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def warn(message: str) -> None:
    """Issue a `UserWarning`, or tell the registered logger.

    The warning points at the user's own line, however deep in nnboost the cause was found.

    Args:
        message: The text.
    """
    if _write_warning is not None:
        _write_warning(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("nnboost."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
