"""From strings to category codes in an ONNX graph, as `Vocabulary.codes` finds them.

A string is looked up as it is, then folded, and then as a number. ONNX cannot trim or fold a string
(its StringNormalizer needs a locale that many machines lack), so the graph splits it into
characters, folds those by a table, and looks up

    fingerprint = Σᵢ weightᵢ · code point i  mod  _PRIME

With random weights, two different strings have one fingerprint with a chance of 1 / _PRIME.
"""

import sys
import unicodedata
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from nnboost._data.fingerprints import canonical
from nnboost._data.labels import Vocabulary
from nnboost._export import tracing as xp
from nnboost._export.tracing import Traced, node

#: A weight times a code point, which has 21 bits, fits in int64.
_PRIME = 2**41 - 21
#: They repeat in a longer string.
_WEIGHTS = np.random.default_rng(0).integers(_PRIME, size=1021)
#: Stands for a character that no category has. No real code point is this high.
_FOREIGN = sys.maxunicode + 1
#: Larger exponents would make the runtime's parser raise.
_NUMBER = r"\s*[-+]?(\d{1,200}(\.\d{0,200})?|\.\d{1,200})([eE][-+]?0*\d{1,2})?\s*"
_PADDED_INTEGER = r"\s*0+\d{1,19}\s*"
_ML = "ai.onnx.ml"


def category_codes(strings: Traced, vocabulary: Vocabulary) -> Traced:
    """Map strings of shape (rows,) to int64 codes, with −1 for an unseen one."""

    def known(cells: list[Any]) -> dict[Any, int]:
        codes = vocabulary.codes(cells, np.arange(len(cells))).tolist()
        return {cell: code for cell, code in zip(cells, codes, strict=True) if code >= 0}

    texts = known([*map(str, vocabulary.labels), "true", "false"])
    tries = [_looked_up(strings, texts or {"": -1})]
    if texts:  # Folding is slow, so what has been found is left out.
        others = _only(strings, tries[0] < 0, "")
        tries.append(_by_fingerprint(others, known([*map(canonical, texts)])))
    if numbers := [each for each in vocabulary.labels if not isinstance(each, str)]:
        halves = [float(np.float16(each)) for each in numbers if abs(each) < 1024]
        tries.append(_by_value(strings, known([*numbers, *halves])))
    if long := [str(each) for each in numbers if isinstance(each, int) and each >= 2**53]:
        digits = _only(strings, _matches(strings, _PADDED_INTEGER), "0")
        unpadded = xp.astype(xp.astype(digits, np.uint64), object)
        tries.append(_looked_up(unpadded, known(long)))
    codes = tries.pop()
    for found in reversed(tries):
        codes = xp.where(found >= 0, found, codes)
    return codes


def _only(strings: Traced, is_kept: Traced, filler: str) -> Traced:
    return xp.where(is_kept, strings, Traced(np.array(filler, object)))


def _matches(strings: Traced, pattern: str) -> Traced:
    return node("RegexFullMatch", [strings], np.empty(0, bool), pattern=pattern)


def _looked_up(cells: Traced, table: Mapping[Any, int], default: int = -1) -> Traced:
    kind = "strings" if cells.dtype == object else "int64s"
    attributes = {f"keys_{kind}": [*table], "values_int64s": [*table.values()]}
    example = np.zeros(cells.shape, np.int64)
    return node("LabelEncoder", [cells], example, domain=_ML, default_int64=default, **attributes)


def _by_fingerprint(strings: Traced, codes: Mapping[str, int]) -> Traced:
    points = {text: [*map(ord, unicodedata.normalize("NFD", text))] for text in codes}
    table = {
        int((np.resize(_WEIGHTS, len(own)) * np.array(own, int) % _PRIME).sum() % _PRIME): codes[t]
        for t, own in points.items()
    }
    alphabet = {point for own in points.values() for point in own}
    found, is_space = _folded_points(strings, alphabet)
    is_text = xp.astype((found > 0) & ~is_space, np.int64)
    is_kept = (_running_sum(is_text) > 0) & (_running_sum(is_text, reverse=1) > 0) & (found > 0)
    kept = xp.astype(is_kept, np.int64)
    weights = Traced(_WEIGHTS)[(_running_sum(kept) - kept) % len(_WEIGHTS)]
    return _looked_up(xp.sum(kept * found * weights % _PRIME, axis=1) % _PRIME, table or {-1: -1})


def _folded_points(strings: Traced, alphabet: set[int]) -> tuple[Traced, Traced]:
    """Shape (rows, length): the folded code points, with zeros between, and which are spaces."""
    folds = {chr(point): (point,) for point in alphabet} | {
        character: points
        for character, points in _changed_characters().items()
        if character.isspace() or alphabet.issuperset(points)
    }
    # The first two rows are for a foreign character and for the padding after a short string.
    rows = [(_FOREIGN,), (), *folds.values()]
    width = max(map(len, rows))
    points = np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int64)
    is_space = np.repeat([False, False, *map(str.isspace, folds)], width).reshape(-1, width)

    # With a space added, and a row, the array of characters is never empty.
    spaced = node("StringConcat", [strings, np.array(" ", object)], strings.example)
    spaced = node("Concat", [spaced, np.array([" "], object)], strings.example, axis=0)
    options = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    example = np.empty((0, 1), object)  # its second length is known only when the graph runs
    characters = node("Tokenizer", [spaced], example, domain="com.microsoft", **options)
    index = _looked_up(characters, {each: i for i, each in enumerate(["", *folds], 1)}, 0)

    def spread(table: Any) -> Traced:
        flat = node("Flatten", [Traced(table)[index]], example.astype(table.dtype), axis=1)
        return node("Slice", [flat, [0], [-1], [0]], flat.example)

    return spread(points), spread(is_space)


@cache
def _changed_characters() -> dict[str, tuple[int, ...]]:
    """Every space, and every character that folding changes, with the code points it becomes."""
    folds = {}
    for character in map(chr, range(1, sys.maxunicode + 1)):
        fold = unicodedata.normalize("NFD", character.casefold())
        if fold != character or character.isspace():
            folds[character] = tuple(map(ord, fold))
    return folds


def _running_sum(values: Traced, reverse: int = 0) -> Traced:
    return node("CumSum", [values, 1], values.example, reverse=reverse)


def _by_value(strings: Traced, codes: Mapping[float, int]) -> Traced:
    """Such as "10.0" or "1e1" for 10. A fraction is also found by its float32 copy."""
    values = xp.astype(_only(strings, _matches(strings, _NUMBER), "nan"), np.float64)
    # Longer integers would be rounded here. They are found by their digits.
    codes = {key: code for key, code in codes.items() if abs(key) < 2**53}
    found = Traced(-1)
    for dtype in (np.float32, np.float64):
        table = {
            dtype(key): code
            for key, code in sorted(codes.items())
            if dtype is np.float64 or (key % 1 and abs(key) < 2**16)
        }
        keys, own = Traced(np.array([*table, np.inf], dtype)), xp.astype(values, dtype)
        place = xp.minimum(xp.searchsorted(keys, own), len(table))
        found = xp.where(keys[place] == own, Traced([*table.values(), -1])[place], found)
    return found
