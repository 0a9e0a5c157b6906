"""From strings to category codes in an ONNX graph, as `Vocabulary.codes` finds them.

A string is looked up as it is, in its canonical form, as a number, and last by its hash. ONNX can
neither trim a string nor change its case (StringNormalizer needs a locale that many machines lack).
So the graph splits strings into characters, makes those canonical by a table, and compares
fingerprints, which `_data/fingerprints.py` defines.
"""

import sys
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from nnboost._data.categories import LONGEST_HASHED, Vocabulary
from nnboost._data.fingerprints import PRIME, canonical, fingerprints, weights
from nnboost._export import tracing as xp
from nnboost._export.tracing import Traced, node

#: Unicode's planes 0 to 3 and 14, without the surrogates. The rest have no characters.
_ALL_POINTS = (range(1, 0xD800), range(0xE000, 0x33500), range(0xE0000, 0xE0200))
#: Stands for a character that no category has.
_FOREIGN = sys.maxunicode
#: More digits, or a larger exponent, would make the runtime's parser raise.
_NUMBER = r"[-+]?(\d{1,200}(\.\d{0,200})?|\.\d{1,200})([eE][-+]?0*\d{1,2})?"
_PADDED_INTEGER, _WHOLE_NUMBER = r"0+\d{1,19}", r"\d{1,15}\.0+"


def category_codes(
    columns: Mapping[int, Traced], vocabularies: Mapping[int, Vocabulary]
) -> dict[int, Traced]:
    """Map columns of strings, each of shape (rows,), to int64 codes. An unseen string is −1."""
    spellings = {i: [*map(str, vocabularies[i].readable), "true", "false"] for i in columns}
    known = {i: _known(vocabularies[i], spellings[i]) for i in columns}
    codes = {i: _look_up(columns[i], known[i]) for i in columns}
    if not (used := [i for i in columns if vocabularies[i].categories]):
        return codes

    # Splitting is slow, so it is done once for all columns, and only for what is not yet found.
    others = xp.concat([_only(columns[i], codes[i] < 0, "")[:, None] for i in used], axis=1)
    alphabet: Iterable[int] = chain(*_ALL_POINTS)
    if not any(vocabularies[i].hashed for i in used):
        alphabet = map(ord, "".join(canonical(text) for i in used for text in known[i]))
    points, lengths = _canonical_points(others, {*alphabet, *_spaces()})

    for place, i in enumerate(used):
        strings, vocabulary, own = columns[i], vocabularies[i], points[:, place]
        # With a space, a text is no longer the exact spelling of one category among its like.
        respelled = _known(vocabulary, [f"\t{text}" for text in known[i]])
        table = dict(zip(fingerprints([*respelled], 0), respelled.values(), strict=True))
        tries = [_look_up(_fingerprint(own, 0), table), *_as_numbers(strings, vocabulary)]
        if vocabulary.hashed:
            is_fraction = _running_sum(own == ord(".")) > 0
            whole = xp.where(_matches(strings, _WHOLE_NUMBER)[:, None] & is_fraction, 0, own)
            found = _look_up(_fingerprint(whole, vocabulary.salt), vocabulary.hashed)
            tries.append(xp.where(lengths[:, place] <= LONGEST_HASHED, found, -1))
        for found in tries:
            codes[i] = xp.where(codes[i] < 0, found, codes[i])
    return codes


def _known(vocabulary: Vocabulary, cells: list[Any]) -> dict[Any, int]:
    codes = vocabulary.codes(cells, np.arange(len(cells))).tolist()
    return {cell: code for cell, code in zip(cells, codes, strict=True) if code >= 0}


def _canonical_points(strings: Traced, alphabet: set[int]) -> tuple[Traced, Traced]:
    """For strings of shape (rows, columns), `canonical`'s code points, and the strings' lengths.

    The points have shape (rows, columns, n), with zeros between and after them.
    """
    folds = {c: fold for c, fold in _folds().items() if alphabet.issuperset(fold)}
    width = max(map(len, folds.values()), default=1)
    table = np.array([(*fold, *[0] * (width - len(fold))) for fold in [(), *folds.values()]])
    # A character gives its own code point, or minus its row in the table. Padding gives zero.
    meanings = {chr(point): point for point in alphabet} | {"": 0}
    meanings |= {character: -row for row, character in enumerate(folds, 1)}

    # The added space keeps the last axis, whose length only the runtime knows, from being empty.
    spaced = node("StringConcat", [strings, np.array(" ", object)], strings.example)
    options = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    example = strings.example[..., None]
    characters = node("Tokenizer", [spaced], example, domain="com.microsoft", **options)
    found = _look_up(characters, meanings, _FOREIGN)
    lengths = xp.sum(found != 0, axis=2) - 1

    unchanged = found.clip(min=0)[..., None] * np.eye(width, dtype=np.int64)[0]
    points = Traced(table)[(-found).clip(min=0)] + unchanged
    points = node("Reshape", [points, [0, 0, -1]], found.example)
    is_text = _look_up(points, dict.fromkeys([0, *_spaces()], 0), 1)
    is_inside = (_running_sum(is_text) > 0) & (_running_sum(is_text, reverse=1) > 0)
    return _with_marks_in_order(xp.where(is_inside, points, 0), alphabet), lengths


def _with_marks_in_order(points: Traced, alphabet: set[int]) -> Traced:
    """Sort each letter's accents by their combining class, as Unicode's normal forms do."""
    classes = {point: own for point in alphabet if (own := unicodedata.combining(chr(point)))}
    if len(set(classes.values())) < 2:
        return points
    found = _look_up(points, classes, 0)
    order = xp.argsort(256 * _running_sum((found == 0) & (points > 0)) + found)
    return node("GatherElements", [points, order], points.example, axis=-1)


@cache
def _folds() -> dict[str, tuple[int, ...]]:
    """Every character that `canonical` changes, with the code points that it becomes."""
    pairs = ((each, canonical(each)) for each in map(chr, chain(*_ALL_POINTS)))
    return {each: tuple(map(ord, fold)) for each, fold in pairs if fold not in (each, "")}


@cache
def _spaces() -> list[int]:
    return [point for point in _ALL_POINTS[0] if chr(point).isspace()]


def _fingerprint(points: Traced, salt: int) -> Traced:
    places = _running_sum(points > 0, exclusive=1) % len(weights(salt))
    return xp.sum(points * Traced(weights(salt))[places] % PRIME, axis=1) % PRIME


def _as_numbers(strings: Traced, vocabulary: Vocabulary) -> Iterable[Traced]:
    """The codes by value, as of "10.0" or "1e1" for 10, and of a fraction's narrower copies."""
    numbers = [each for each in vocabulary.readable if not isinstance(each, str)]
    if long := [str(each) for each in numbers if each >= 2**53]:  # which a float would round
        digits = _only(strings, _matches(strings, _PADDED_INTEGER), "0")
        yield _look_up(xp.astype(xp.astype(digits, np.uint64), object), _known(vocabulary, long))
    halves = [float(np.float16(each)) for each in numbers if abs(each) < 1024]
    codes = _known(vocabulary, sorted(each for each in numbers + halves if abs(each) < 2**53))
    fractions = {np.float32(n): code for n, code in codes.items() if n % 1 and abs(n) < 2**16}
    for dtype, table in ((np.float64, codes), (np.float32, fractions)):
        if table:
            values = xp.astype(_only(strings, _matches(strings, _NUMBER), "nan"), np.float64)
            keys, values = Traced(np.array([*table], dtype)), xp.astype(values, dtype)
            places = xp.searchsorted(keys, values).clip(max=len(table) - 1)
            yield xp.where(keys[places] == values, Traced([*table.values()])[places], -1)


def _only(strings: Traced, is_kept: Traced, filler: str) -> Traced:
    return xp.where(is_kept, strings, Traced(np.array(filler, object)))


def _matches(strings: Traced, pattern: str) -> Traced:
    return node("RegexFullMatch", [strings], np.empty(0, bool), pattern=rf"\s*(?:{pattern})\s*")


def _look_up(cells: Traced, table: Mapping[Any, int], default: int = -1) -> Traced:
    kind, filler = ("strings", "") if cells.dtype == object else ("int64s", 0)
    keys, values = zip(*sorted(table.items()) or [(filler, default)], strict=True)  # never empty
    options = {f"keys_{kind}": keys, "values_int64s": values, "default_int64": default}
    example = np.zeros(cells.shape, np.int64)
    return node("LabelEncoder", [cells], example, domain="ai.onnx.ml", **options)


def _running_sum(values: Traced, **options: int) -> Traced:
    """Along the last axis."""
    values = xp.astype(values, np.int64)
    return node("CumSum", [values, -1], values.example, **options)
