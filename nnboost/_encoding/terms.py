"""The words, word pairs and letter groups of texts, as 64-bit hashes, for many texts at once."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

#: Letter groups are taken from this many characters at the start of a text.
SPELLED_CHARACTERS = 160

#: `terms` takes about 60 bytes of memory for each character.
_BATCH_CHARACTERS = 1 << 21

_GAP, _LETTER, _SIGN = range(3)
#: Scripts without spaces (Thai to Myanmar, Khmer, kana and Han), where a character is a word.
_UNSPACED = ((0xE00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x9FFF), (0x20000, 0x3FFFF))
# Model files hold the hashes, so these never change.
_MULTIPLIER, _PAIR_MULTIPLIER = np.int64(0x5851F42D4C957F2D), np.int64(0x2545F4914F6CDD1D)
_POWERS = np.full(64, _MULTIPLIER).cumprod()

Integers = NDArray[np.int64]


def batches(texts: Sequence[str]) -> Iterator[slice]:
    """Runs of texts that are short enough for one call of `terms`."""
    start = size = 0
    for i, text in enumerate(texts):
        if size > _BATCH_CHARACTERS:
            yield slice(start, i)
            start, size = i, 0
        size += len(text)
    yield slice(start, len(texts))


def terms(texts: Sequence[str], with_letter_groups: bool) -> tuple[Integers, Integers]:
    """The text in which each term occurs, and its hash. Case and Unicode form do not count."""
    folded = [f" {unicodedata.normalize('NFKC', text).casefold()} " for text in texts]
    lengths = np.fromiter(map(len, folded), np.int64, len(folded))
    encoded = "".join(folded).encode("utf-32-le", "surrogatepass")
    points = np.frombuffer(encoded, "<i4").astype(np.int64)
    classes = np.zeros(points.max(initial=0) + 1, np.int8)
    classes[points] = 1
    present = np.flatnonzero(classes.view(bool))
    classes[present] = [_class_of(point) for point in present.tolist()]
    classes, owners = classes[points], np.arange(len(folded)).repeat(lengths)
    points = np.where(classes == _GAP, ord(" "), points)

    word_owners, words = _words(points, classes, owners)
    is_pair = word_owners[1:] == word_owners[:-1]
    pairs = words[:-1] * _PAIR_MULTIPLIER + words[1:]
    found = [(word_owners, words), (word_owners[1:][is_pair], pairs[is_pair])]
    if with_letter_groups:
        is_early = (
            np.arange(len(points)) - (lengths.cumsum() - lengths)[owners] < SPELLED_CHARACTERS
        )
        found += _letter_groups(points[is_early], owners[is_early])
    return np.concatenate([each[0] for each in found]), np.concatenate([each[1] for each in found])


def _words(points: Integers, classes: NDArray[np.int8], owners: Integers) -> tuple[Integers, ...]:
    inside = np.flatnonzero(classes != _GAP)
    begins = (classes[inside] == _SIGN) | (classes[inside - 1] != _LETTER)
    starts = np.flatnonzero(begins)
    places = (np.arange(len(inside)) - starts[begins.cumsum() - 1]) % len(_POWERS)
    return owners[inside[starts]], np.add.reduceat(points[inside] * _POWERS[places], starts)


def _letter_groups(points: Integers, owners: Integers) -> list[tuple[Integers, Integers]]:
    groups, hashes = [], points
    for size in range(2, 5):
        hashes = hashes[:-1] * _PAIR_MULTIPLIER + points[size - 1 :]
        is_whole = owners[size - 1 :] == owners[: len(hashes)]
        groups.append((owners[size - 1 :][is_whole], hashes[is_whole]))
    return groups[1:]


@cache
def _class_of(point: int) -> int:
    category = unicodedata.category(chr(point))
    if category[0] in "LMN":
        return _SIGN if any(low <= point <= high for low, high in _UNSPACED) else _LETTER
    return _SIGN if category[0] == "S" or chr(point) in "!?" else _GAP
