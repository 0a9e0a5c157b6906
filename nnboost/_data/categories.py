"""Categories: one plain form for each, and the vocabulary that numbers them."""

import ast
import contextlib
import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.fingerprints import canonical, fingerprints

Category = str | int | float | bool
#: Each row's index into the distinct strings, or −1 for a missing cell, and those strings.
Texts = tuple[NDArray[np.int64], list[str]]

#: Longer strings are prose, which would be slow to hash.
LONGEST_HASHED = 100

_HASHED, _WHOLE_NUMBER = re.compile(r"hash:[0-9a-f]{11}"), re.compile(r"\s*(\d{1,15})\.0+\s*")
_STARTS_A_NUMBER = re.compile(r"[-+.\d]")
_TRUTH_VALUES = {"true": True, "false": False}


def to_category(value: Any) -> Category:
    """Return the form in which a value is compared and saved, whichever library held it."""
    if type(value) is str or type(value) is int or type(value) is bool:
        return value
    if isinstance(value, datetime.date | np.datetime64):
        instant = pd.Timestamp(value)
        return str(instant.tz_convert(None) if instant.tz else instant)
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        if not math.isfinite(number):
            return str(number)
        return int(value) if number.is_integer() else number  # A long Decimal stays exact.
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def composed(text: str) -> str:
    """Return text in one Unicode form. macOS may save "é" as "e" and an accent."""
    return unicodedata.normalize("NFC", text)


def to_categories(values: Any) -> list[Category]:
    if isinstance(values, pd.arrays.ArrowExtensionArray):  # whose own `tolist` goes cell by cell
        values = values.to_numpy(object)
    elif isinstance(values, pd.arrays.NumpyExtensionArray) and values.dtype.kind in "iu":
        values = values.to_numpy()
    return [each if type(each) in (str, int) else to_category(each) for each in values.tolist()]


def as_texts(index: NDArray[np.int64], categories: list[Category]) -> Texts:
    """Return `categories[index]` as texts. Those that are one string share an index."""
    places: dict[str, int] = {}
    moved = [places.setdefault(str(category), len(places)) for category in categories]
    return np.array([*moved, -1], np.int64)[index], list(places)


def decoded(
    coded: NDArray[np.float64], categories: list[Category]
) -> tuple[NDArray[np.int64], list[Category]]:
    """Return each row's index into the categories that occur. An invalid code gives −1."""
    index, used = pd.factorize(np.where((coded >= 0) & (coded < len(categories)), coded, np.nan))
    return index, [categories[int(code)] for code in used.tolist()]


def saved_categories(saved: Any) -> list[Category]:
    """Check categories that come from a file."""
    if not isinstance(saved, list) or not set(map(type, saved)) <= {str, int, float, bool}:
        raise ValueError("a category is neither text nor a number")
    return saved


def in_order(categories: Iterable[Category]) -> list[Category]:
    """The distinct categories: numbers first, then text, each sorted."""
    distinct = dict.fromkeys(categories)
    numbers = sorted(category for category in distinct if not isinstance(category, str))
    return [*numbers, *sorted(category for category in distinct if isinstance(category, str))]


def is_hashed(category: Category) -> bool:
    return isinstance(category, str) and _HASHED.fullmatch(category) is not None


def can_be_hashed(cell: Category) -> bool:
    return type(cell) is int or (isinstance(cell, str) and len(cell) <= LONGEST_HASHED)


def hashed(cells: list[Category], salt: int) -> list[Category]:
    """What stands for each of these in a vocabulary that must not spell them out."""
    texts = (whole[1] if (whole := _WHOLE_NUMBER.fullmatch(t)) else t for t in map(str, cells))
    return [f"hash:{each:011x}" for each in fingerprints([*texts], salt)]


class Vocabulary:
    """The categories of one column, of which some may be `hashed`. A code is a position here."""

    def __init__(self, categories: list[Category], salt: int = 0) -> None:
        self.categories, self.salt = categories, salt

    def codes(self, cells: list[Category], index: NDArray[np.int64]) -> NDArray[np.int64]:
        """The codes of `cells[index]`: −1 where the index is −1 or the category is unknown.

        Where none is equal, the number 7 and the text "7" find each other, as a file does not tell
        them apart. So do texts that differ in letter case, Unicode form or the spaces around them,
        and numbers that differ in the width of their floats. The hashes are tried last.
        """
        if not (known := self._code_by_category):
            return np.full(len(index), -1)
        codes = [known[cell] if cell in known else self._respelled(cell) for cell in cells]
        if self.hashed:
            rest = [i for i, code in enumerate(codes) if code < 0 and can_be_hashed(cells[i])]
            hashes = hashed([cells[i] for i in rest], self.salt) if rest else []
            for i, each in zip(rest, hashes, strict=True):
                codes[i] = known.get(each, -1)
        return np.array([*codes, -1], np.int64)[index]

    @cached_property
    def hashed(self) -> dict[int, int]:
        """The code of each fingerprint."""
        codes = (code for code, category in enumerate(self.categories) if is_hashed(category))
        return {int(str(self.categories[code]).removeprefix("hash:"), 16): code for code in codes}

    @cached_property
    def readable(self) -> list[Category]:
        return [category for category in self.categories if not is_hashed(category)]

    @cached_property
    def has_only_words(self) -> bool:
        """Whether numbers in this column must be codes, given in place of the categories."""
        are_words = [type(each) is str and _to_number(each) is None for each in self.readable]
        return bool(are_words) and all(are_words)

    @cached_property
    def _ambiguous_numbers(self) -> set[Category]:
        """The numbers that several categories spell, as "1.1" and "1.10" do."""
        texts = {canonical(each) for each in self.readable if isinstance(each, str)}
        counts = Counter(_narrowed(n) for n in map(_to_number, texts) if n is not None)
        return {number for number, count in counts.items() if count > 1} - {*self.categories}

    @cached_property
    def has_long_ids(self) -> bool:
        """Whether a category has more than the 53 significant bits of a float."""
        numbers = (_to_number(each) if isinstance(each, str) else each for each in self.readable)
        return any(isinstance(n, int) and len(f"{abs(n):b}".rstrip("0")) > 53 for n in numbers)

    def first_ambiguous(self, numbers: list[Category]) -> Category | None:
        found = (each for each in numbers if _narrowed(each) in self._ambiguous_numbers)
        return next(found, None) if self._ambiguous_numbers else None

    def _respelled(self, category: Category) -> int:
        if not isinstance(category, str):
            return self._code_by_number.get(_narrowed(category), -1)
        if (code := self._code_by_text.get(canonical(category))) is not None:
            return code
        number = _to_number(category)
        code = -1 if number is None else self._code_by_category.get(number, self._respelled(number))
        # "1.10" is not "1.1".
        return -1 if code < 0 or isinstance(self.categories[code], str) else code

    @cached_property
    def _code_by_category(self) -> dict[Category, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _code_by_text(self) -> dict[str, int]:
        pairs = self._code_by_category.items()
        return {canonical(_without_quotes(c)): code for c, code in pairs if isinstance(c, str)}

    @cached_property
    def _code_by_number(self) -> dict[Category, int]:
        numbers = (_to_number(each) if isinstance(each, str) else each for each in self.categories)
        return {_narrowed(each): code for code, each in enumerate(numbers) if each is not None}


def _without_quotes(category: str) -> str:
    """Python writes the bytes b"Bern" as the text "b'Bern'"."""
    if category.startswith(("b'", 'b"')):
        with contextlib.suppress(SyntaxError, ValueError):
            return str(to_category(ast.literal_eval(category)))
    return category


def _narrowed(number: Category) -> Category:
    """Return what a fraction has in common with its float32 and float16 copies."""
    if not isinstance(number, float) or number.is_integer():
        return number
    if abs(number) < 1024 and float(half := np.float16(number)) == number:
        number = float(str(half))
    return float(np.float32(number)) if abs(number) < 2**16 else number


def _to_number(text: str) -> Category | None:
    if not _STARTS_A_NUMBER.match(text := text.strip()):
        return _TRUTH_VALUES.get(text[:6].lower())
    try:
        number = int(text) if text.isdigit() else float(text)
    except ValueError:
        return None
    return number if isinstance(number, int) or math.isfinite(number) else None
