"""The `nnboost` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from nnboost.cli.arguments import build_parser
from nnboost.errors import NNBoostError

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake is one line on standard error.

    Args:
        argv: The words after `nnboost`. By default those of this process.

    Returns:
        The exit status.
    """
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the locale's may not hold the user's labels
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            from nnboost.cli import commands  # only now, so that --help answers at once

            getattr(commands, args.command)(args)
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except (NNBoostError, ImportError) as error:
        _say("error", error)
    except KeyboardInterrupt:
        print("nnboost: interrupted", file=sys.stderr)
        return _INTERRUPTED
    else:
        return 0
    return 1


def _say(kind: str, message: object) -> None:
    print(f"nnboost: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
