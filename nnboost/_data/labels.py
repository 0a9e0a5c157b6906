"""Category labels: one plain form for each, and the vocabulary that numbers them."""

import ast
import contextlib
import datetime
import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Label = str | int | float | bool
#: Each row's index into the distinct strings, or −1 for a missing cell, and those strings.
Texts = tuple[NDArray[np.int64], list[str]]

#: The characters that are read of a cell in a text column.
LONGEST_TEXT = 2000

_STARTS_A_NUMBER = re.compile(r"\s*[-+.\d]")
_TRUTH_VALUES = {"true": True, "false": False}


def to_label(value: Any) -> Label:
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
        return int(number) if number.is_integer() else number
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def composed(text: str) -> str:
    """Return text in one Unicode form. macOS may save "é" as "e" and an accent."""
    return unicodedata.normalize("NFC", text)


def to_labels(values: Any) -> list[Label]:
    if isinstance(values, pd.arrays.ArrowExtensionArray):  # whose own `tolist` goes cell by cell
        values = values.to_numpy(object)
    return [value if type(value) is str else to_label(value) for value in values.tolist()]


def shortened(labels: list[Label]) -> list[Label]:
    """Return the labels of a text column, each cut at `LONGEST_TEXT`."""
    return [label[:LONGEST_TEXT] if isinstance(label, str) else label for label in labels]


def as_texts(index: NDArray[np.int64], labels: list[Label]) -> Texts:
    """Return `labels[index]` as texts. Labels that are one string once cut share an index."""
    places: dict[str, int] = {}
    moved = [places.setdefault(str(label)[:LONGEST_TEXT], len(places)) for label in labels]
    return np.array([*moved, -1], np.int64)[index], list(places)


def decoded(
    coded: NDArray[np.float64], labels: list[Label]
) -> tuple[NDArray[np.int64], list[Label]]:
    """Return each row's index into the labels that occur. A code outside `labels` gives −1."""
    index, used = pd.factorize(np.where((coded >= 0) & (coded < len(labels)), coded, np.nan))
    return index, [labels[int(code)] for code in used.tolist()]


def saved_labels(saved: Any) -> list[Label]:
    """Check labels that come from a file."""
    if not isinstance(saved, list) or not set(map(type, saved)) <= {str, int, float, bool}:
        raise ValueError("a label is neither text nor a number")
    return saved


def saved_names(saved: Any, n_columns: int) -> list[str]:
    """Check column names that come from a file."""
    if not isinstance(saved, list) or len(saved) != n_columns or set(map(type, saved)) != {str}:
        raise ValueError("each column must have a name")
    return saved


def in_order(labels: Iterable[Label]) -> list[Label]:
    """The distinct labels: numbers first, then text, each sorted."""
    distinct = dict.fromkeys(labels)
    numbers = sorted(label for label in distinct if not isinstance(label, str))
    return [*numbers, *sorted(label for label in distinct if isinstance(label, str))]


class Vocabulary:
    """The labels of one column. A label's code is its position."""

    def __init__(self, labels: list[Label]) -> None:
        self.labels = labels

    def codes(self, labels: list[Label], index: NDArray[np.int64]) -> NDArray[np.int64]:
        """The codes of `labels[index]`: −1 where the index is −1 or the label is unknown.

        Where no label is equal, the number 7 and the text "7" find each other, as a file does not
        tell them apart. So do texts that differ in letter case, Unicode form or the spaces around
        them, and numbers that differ in the width of their floats.
        """
        known = self._code_by_label
        codes = [known[label] if label in known else self._respelled(label) for label in labels]
        return np.array([*codes, -1], np.int64)[index]

    @cached_property
    def has_numbers(self) -> bool:
        return any(type(label) is not str or _to_number(label) is not None for label in self.labels)

    def _respelled(self, label: Label) -> int:
        if not isinstance(label, str):
            return self._code_by_number.get(_narrowed(label), -1)
        if (code := self._code_by_text.get(folded(label))) is not None:
            return code
        number = _to_number(label)
        code = -1 if number is None else self._code_by_label.get(number, self._respelled(number))
        return -1 if code < 0 or isinstance(self.labels[code], str) else code  # "1.10" is not "1.1"

    @cached_property
    def _code_by_label(self) -> dict[Label, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def _code_by_text(self) -> dict[str, int]:
        texts = ((label, code) for code, label in enumerate(self.labels) if isinstance(label, str))
        return {folded(_without_quotes(label)): code for label, code in texts}

    @cached_property
    def _code_by_number(self) -> dict[Label, int]:
        numbers = (_to_number(label) if isinstance(label, str) else label for label in self.labels)
        return {_narrowed(each): code for code, each in enumerate(numbers) if each is not None}


def folded(text: str) -> str:
    """Return what a text has in common with its other spellings."""
    return composed(text[:LONGEST_TEXT]).strip().casefold()


def _without_quotes(label: str) -> str:
    """Release 0.1 saved the bytes b"Bern" as the label "b'Bern'"."""
    if label.startswith(("b'", 'b"')):
        with contextlib.suppress(SyntaxError, ValueError):
            return str(to_label(ast.literal_eval(label[:LONGEST_TEXT])))
    return label


def _narrowed(number: Label) -> Label:
    """Return what a fraction has in common with its float32 and float16 copies."""
    if not isinstance(number, float) or number.is_integer():
        return number
    if abs(number) < 1024 and float(half := np.float16(number)) == number:
        number = float(str(half))
    return float(np.float32(number)) if abs(number) < 2**16 else number


def _to_number(text: str) -> Label | None:
    if not _STARTS_A_NUMBER.match(text):
        return _TRUTH_VALUES.get(text[:6].lower())
    try:
        number = int(text) if text.isdigit() else float(text)
    except ValueError:
        return None
    return number if isinstance(number, int) or math.isfinite(number) else None
