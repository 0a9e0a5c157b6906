"""CSV that is safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

#: A spreadsheet may skip blanks and control characters, and read the wide forms as the plain ones.
_FORMULA = re.compile(r"[\s\x00-\x1f\ufeff]*[-=+@－＝＋＠]| *[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?")
_QUOTED_OR_LINE_END = re.compile(r'("[^"]*")|\r(\n)')


def to_csv(table: pd.DataFrame, separator: str = ",", header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].astype(object).map(_as_text)
    # The writer quotes only the line breaks that its own terminator has, and this one has both.
    text = safe.rename(columns=_as_text).to_csv(
        sep=separator, header=header, index=False, lineterminator="\r\n"
    )
    return _QUOTED_OR_LINE_END.sub(r"\1\2", text)


def _as_text(cell: Any) -> Any:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    is_risky = isinstance(cell, str) and _FORMULA.match(cell)
    return f"'{cell}" if is_risky and not _NEGATIVE_NUMBER.fullmatch(cell) else cell
