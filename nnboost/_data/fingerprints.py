"""A hash of a category that an ONNX graph can compute too, from the characters of a string.

    fingerprint(text) = Σᵢ weightᵢ · code point i of canonical(text)  mod  PRIME

The weights are drawn from a salt, so two different texts collide with a chance of 1 / PRIME. It has
41 bits: too few to spell out a longer text, but, like any quick hash, it confirms a right guess.
"""

import hashlib
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

#: A weight times a code point, which has 21 bits, fits in int64.
PRIME = 2**41 - 21
#: The weights repeat after this many characters.
N_WEIGHTS = 1021


def canonical(text: str) -> str:
    """What a text has in common with its copies in other letter cases, Unicode forms and spaces."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text.strip()).casefold())


def fingerprints(texts: Sequence[str], salt: int) -> list[int]:
    folded = [*map(canonical, texts)]
    lengths = np.fromiter(map(len, folded), np.int64, len(folded))
    points = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), "<i4")
    owners = np.arange(len(folded)).repeat(lengths)
    places = np.arange(len(points)) - (lengths.cumsum() - lengths)[owners]
    sums = np.zeros(len(folded), np.int64)
    np.add.at(sums, owners, weights(salt)[places % N_WEIGHTS] * points % PRIME)
    return (sums % PRIME).tolist()


@lru_cache(maxsize=64)
def weights(salt: int) -> NDArray[np.int64]:
    stream = hashlib.shake_128(str(salt).encode()).digest(8 * N_WEIGHTS)
    return (np.frombuffer(stream, "<u8") % PRIME).astype(np.int64)
