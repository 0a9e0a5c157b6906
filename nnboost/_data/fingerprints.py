"""A hash of a category that an ONNX graph can compute too, from the characters of a string.

    fingerprint(text) = Σᵢ weightᵢ · code point i of canonical(text)  mod  PRIME

The weights are drawn from a salt, so two different texts collide with a chance of 1 / PRIME. It has
41 bits: too few to spell out a longer text, but, like any quick hash, it confirms a right guess.
"""

import hashlib
import operator
import unicodedata
from functools import lru_cache

import numpy as np

#: A weight times a code point, which has 21 bits, fits in int64.
PRIME = 2**41 - 21
#: The weights repeat after this many characters.
N_WEIGHTS = 1021


def canonical(text: str) -> str:
    """What a text has in common with its copies in other letter cases, Unicode forms and spaces."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", text.strip()).casefold())


def fingerprint(text: str, salt: int) -> int:
    points = list(map(ord, canonical(text)))
    return sum(map(operator.mul, points, weights(salt) * (len(points) // N_WEIGHTS + 1))) % PRIME


@lru_cache(maxsize=64)
def weights(salt: int) -> tuple[int, ...]:
    stream = hashlib.shake_128(str(salt).encode()).digest(8 * N_WEIGHTS)
    return tuple((np.frombuffer(stream, "<u8") % PRIME).tolist())
