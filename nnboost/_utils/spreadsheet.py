"""CSV that is safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?")


def to_csv(table: pd.DataFrame, separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].astype(object).map(_as_text)
    return safe.rename(columns=_as_text).to_csv(sep=separator, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    is_risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_risky and not _NEGATIVE_NUMBER.fullmatch(cell) else cell
