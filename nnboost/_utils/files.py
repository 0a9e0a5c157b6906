"""Files that nnboost writes: one checked container, and a write that is all or nothing."""

import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from nnboost.errors import NNBoostError

FORMAT = 3

_KEY = "nnboost"
_LENGTH_BYTES = 8
_OPENING = b'{"__metadata__":{"nnboost":'
# safetensors refuses metadata past 100 MB, so a header with huge vocabularies goes in an array.
_LONG_HEADER = "__header__"
_LONGEST_INLINE_HEADER = 1 << 24
_NO_CHECKSUM = "0" * 64

#: How many leading bytes `is_packed` needs.
SIGNATURE_BYTES = _LENGTH_BYTES + len(_OPENING)


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file at `path`. If anything fails, the previous file is still whole."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of the one at `path`, once the block has ended without fault."""
    if Path(path).exists() and not Path(path).is_file():
        with open(path, "wb") as file:  # a pipe or a device must not be replaced by a file
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    mode = 0o600 if target.exists() else 0o666  # the old file may be private
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, draft)
        os.replace(draft, target)
    except OSError as error:
        error.filename = os.fspath(path)  # the user has never heard of the draft
        raise
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Let nobody read `new` who could not read `old`."""
    status = old.stat()
    if new.stat().st_gid != status.st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except OSError:  # the old group's rights must not pass to another
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
            return
    shutil.copystat(old, new)  # with any access control list
    os.utime(new)


def pack(kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Make one safetensors file. Equal arguments give equal bytes."""
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    envelope = {"checksum": _NO_CHECKSUM, "format": FORMAT, "kind": kind, "header": header}
    text = _to_json(envelope)
    if len(text) > _LONGEST_INLINE_HEADER:
        tensors[_LONG_HEADER] = np.frombuffer(_to_json(header).encode(), np.uint8)
        text = _to_json(envelope | {"header": None})
    content = safetensors.numpy.save(tensors, {_KEY: text})
    return content.replace(_NO_CHECKSUM.encode(), hashlib.sha256(content).hexdigest().encode(), 1)


def unpack(kind: str, content: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the header and arrays that `pack` was given, or say what is wrong with the file."""
    altered = NNBoostError(f"The {kind} file is corrupt: it was altered after it was saved")
    envelope, size = _read_envelope(kind, content, altered)
    if envelope["format"] > FORMAT:
        raise NNBoostError(
            f"The {kind} file has format {envelope['format']}, which is newer than format "
            f"{FORMAT} that this nnboost reads: upgrade nnboost"
        )
    if len(content) < size:
        raise NNBoostError(f"The {kind} file is truncated: it has {len(content)} of {size} bytes")
    if not _has_checksum(content, str(envelope.get("checksum"))):
        raise NNBoostError(f"{altered}, and its checksum does not match")
    if envelope.get("kind") != kind:
        raise NNBoostError(f"This is not an nnboost {kind} file but a {envelope.get('kind')} file")
    try:
        # safetensors checks every shape against the bytes that are there before it allocates.
        arrays = safetensors.numpy.load(bytes(content))
        long_header = arrays.pop(_LONG_HEADER, None)
        header = envelope["header"] if long_header is None else json.loads(long_header.tobytes())
    except (safetensors.SafetensorError, KeyError, ValueError, RecursionError) as error:
        raise altered from error
    if not isinstance(header, dict):
        raise altered
    return header, arrays


def format_of(content: bytes) -> int:
    """The format of a file that `unpack` has accepted."""
    return int(_read_envelope("", content, NNBoostError())[0]["format"])


def is_packed(start: bytes) -> bool:
    """Whether a file that begins with these bytes came from `pack`."""
    return start[_LENGTH_BYTES:SIGNATURE_BYTES] == _OPENING


def _read_envelope(kind: str, content: bytes, altered: NNBoostError) -> tuple[dict[str, Any], int]:
    """Our JSON, and the size that the whole file should have."""
    end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    if end > len(content):
        opening = content[_LENGTH_BYTES:SIGNATURE_BYTES]
        if not content or (opening and _OPENING.startswith(opening)):
            raise NNBoostError(f"The {kind} file is truncated: it ends after {len(content)} bytes")
    foreign = NNBoostError(f"This is not an nnboost {kind} file")
    if len(content) <= _LENGTH_BYTES:
        raise NNBoostError(f"{foreign}, or it is truncated: it has only {len(content)} bytes")
    try:
        index = json.loads(content[_LENGTH_BYTES:end])
        envelope = json.loads(index.pop("__metadata__")[_KEY])
        envelope["format"] = int(envelope["format"])
        size = end + max((int(entry["data_offsets"][1]) for entry in index.values()), default=0)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise (altered if is_packed(content) else foreign) from None
    return envelope, size


def _has_checksum(content: bytes, checksum: str) -> bool:
    """The checksum is the SHA-256 of the whole file, with zeros in its own place."""
    start = content.find(checksum.encode(errors="replace"))
    view = memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(_NO_CHECKSUM.encode())
    digest.update(view[start + len(_NO_CHECKSUM) :])
    return digest.hexdigest() == checksum


def _to_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
