"""Bytes to text."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from nnboost._utils import logs

#: In order of preference, each with the codec that drops its byte-order mark.
_CODECS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}
_BLOCK_BYTES = 1 << 20
#: charset-normalizer's own bound on the share of implausible characters.
_MOST_CHAOS = 0.2


def find_encoding(file: Path) -> str:
    """The codec of a text file. Raises UnicodeError if it is none of `_CODECS`."""
    from charset_normalizer import from_bytes

    sample = next((block for block in _blocks(file) if not block.isascii()), b"")
    # Tables are not prose: the default threshold refuses a column of "12 €" and "5°".
    matches = from_bytes(sample, threshold=math.inf, cp_isolation=[*_CODECS])
    if (match := min(matches, key=lambda m: [*_CODECS].index(m.encoding), default=None)) is None:
        raise UnicodeError
    if match.encoding == "cp1252" and match.chaos > _MOST_CHAOS:
        line = next(line for line in str(match).split("\n") if not line.isascii())
        logs.warn(
            f"{file} is read as Windows-1252, which gives {line.strip()[:80]!r}. If that is "
            "garbled, save the file as UTF-8"
        )
    return _CODECS[match.encoding]


def open_text(file: Path, encoding: str) -> io.TextIOWrapper:
    """Open a file that may be compressed, as its suffix says."""
    return io.TextIOWrapper(pa.input_stream(str(file)), encoding)


def _blocks(file: Path) -> Iterator[bytes]:
    """Yield the file in blocks that end between two characters."""
    with pa.input_stream(str(file)) as stream:
        while block := bytearray(stream.read(_BLOCK_BYTES)):
            while not block[-2:].isascii() and (pair := stream.read(2)):
                block += pair
            yield bytes(block)
