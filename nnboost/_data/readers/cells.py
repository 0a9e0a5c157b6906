"""Turns cells of text into numbers, dates and labels, with no silent guess."""

import re
from collections.abc import Set
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nnboost.errors import NNBoostError

_MISSING = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"),
    *("?", ".", "-", "--", "–", "—", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!"),
)

_GROUPING = " \u00a0\u202f'’"
_CURRENCY = "[ \u00a0]?[$€£¥₹][ \u00a0]?"


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_GROUPING}]\d{{3}})+)"
    return rf"[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# Numbers and their like, however mangled: such a column is not one of labels.
_NUMERIC = (
    '[-+−(<>~="]*([$€£¥₹] ?)?[-−]?[.,]?\\d[\\d.,\'’ \u00a0\u202f]*([eE][-+]?\\d+)?[-%$€£¥₹)"]*'
)
# A number with a unit or a currency's name, or behind the apostrophe that makes it text.
_DRESSED = r"('|CHF |EUR |GBP |USD )?[-+−]?\d[\d.,]*( [^\d\s]{1,5})?"
#: A column with this many different numbers for each different word is one of numbers.
_NUMBERS_PER_WORD = 10
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ](\d\d|\d{4})|[A-Za-z]{3,9} \d\d?,? \d{4})(,?[ T]\d\d?:\d\d.*)?"
)
_DAY_FORMATS = [
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
    *(
        day.replace("%Y", year)
        for year in ("%Y", "%y")
        for day in (
            *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
            *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
        )
    ),
]
_TIME_FORMATS = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_VALUE = re.compile("|".join([_NUMERIC, _DATE, _NUMBER["."], "(?i:true|false)"]))

_WAY_OUT = "Correct the file or, if these are labels, name the column as categorical"


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a truth value, and so hardly a column's name."""
    return _VALUE.fullmatch(cell) is not None


def typed_columns(frame: pd.DataFrame, text: Set[str], separator: str | None) -> pd.DataFrame:
    """Type each column. One that is mostly numbers or dates must be wholly so."""
    typed: dict[int, pd.Series] = {}
    numeric: dict[int, tuple[pd.Series, dict[str, pd.Series]]] = {}
    for i, (name, cells) in enumerate(frame.items()):
        present = cells[~cells.str.lower().isin(_MISSING)]
        if name not in text and (by_mark := _as_numbers(present)):
            numeric[i] = present, by_mark
        elif name not in text and (values := _as_other_values(present)) is not None:
            typed[i] = values
        else:  # "NA" and "None" may well be labels
            typed[i] = pd.Series(pa.array(cells.mask(cells == "")).to_pandas())
    marks = {next(iter(by_mark)) for _, by_mark in numeric.values() if len(by_mark) == 1}
    typed |= {i: _choose_mark(*column, marks, separator) for i, column in numeric.items()}
    result = pd.DataFrame({i: typed[i].reindex(frame.index) for i in range(frame.shape[1])})
    return result.set_axis(frame.columns, axis=1)


def _refusal(cells: pd.Series, is_bad: Any, problem: str, remedy: str = _WAY_OUT) -> NNBoostError:
    row = cells.index[np.asarray(is_bad, bool).argmax()]
    return NNBoostError(
        f"Column {cells.name!r} has {cells[row]!r} in data row {row + 1}, {problem}. {remedy}"
    )


def _as_numbers(cells: pd.Series) -> dict[str, pd.Series]:
    """Return the column's values under each decimal mark that fits every cell."""
    for plain in (pa.int64(), pa.float64()):  # the usual case, and much the quickest
        try:
            values = pd.Series(pa.array(cells).cast(plain).to_numpy(), cells.index)
        except pa.ArrowInvalid:
            continue
        if plain == pa.int64() and not cells.str.contains("x", case=False).any():  # hexadecimal
            return {".": values, ",": values}
        if plain == pa.float64() and not cells.str.fullmatch(_NUMBER[","]).all():
            return {".": values}
    bare = cells.str.replace(_CURRENCY, "", regex=True).str.replace("−", "-")
    bare = bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    is_percent = bare.str.endswith("%").to_numpy(bool)
    bare = bare.str.replace("[ \u00a0]?%$", "", regex=True)
    readings = {}
    for mark, thousands in (".,", ",."):
        if bare.str.fullmatch(_NUMBER[mark]).all():
            digits = bare.str.replace(f"[{thousands}{_GROUPING}]", "", regex=True)
            numbers = pa.array(digits.str.replace(",", ".")).cast(pa.float64()).to_numpy()
            readings[mark] = pd.Series(np.where(is_percent, numbers / 100, numbers), cells.index)
    return readings


def _choose_mark(
    cells: pd.Series, readings: dict[str, pd.Series], marks: set[str], separator: str | None
) -> pd.Series:
    """Settle 1.234 and 1,234 by `marks`, the decimal marks that other columns surely use."""
    if len(readings) == 1 or readings["."].equals(readings[","]):
        return next(iter(readings.values()))
    has_commas = cells.str.contains(",").any()
    if not has_commas and (separator == "," or ("," not in marks and separator != ";")):
        return readings["."]
    if len(marks) == 1:
        return readings[next(iter(marks))]
    raise _refusal(
        cells,
        readings["."] != readings[","],
        "where the mark could separate decimals or thousands",
        "Save the file with commas between cells, decimal points and no thousands separators",
    )


def _as_other_values(cells: pd.Series) -> pd.Series | None:
    """Return truth values or dates, or None for labels."""
    if (lower := cells.str.lower()).isin(["true", "false"]).all():
        return (lower == "true").astype("boolean")
    if (is_date := cells.str.fullmatch(_DATE)).mean() > 0.5:
        if not is_date.all():
            raise _refusal(cells, ~is_date, "among dates")
        return _as_dates(cells)
    distinct = cells.drop_duplicates()
    if cells.str.fullmatch(_NUMERIC).mean() >= 0.5 or _is_nearly_all(distinct, _NUMERIC):
        fits = max(
            (cells.str.fullmatch(pattern) for pattern in _NUMBER.values()), key=pd.Series.sum
        )
        is_numeric = cells.str.fullmatch(_NUMERIC) | fits
        raise _refusal(cells, ~fits if is_numeric.all() else ~is_numeric, "among numbers")
    if _is_nearly_all(distinct, _DRESSED):
        is_dressed = cells.str.fullmatch(_DRESSED) & ~cells.str.fullmatch(_NUMERIC)
        raise _refusal(cells, is_dressed, "which is a number with text attached")
    return None


def _is_nearly_all(distinct: pd.Series, pattern: str) -> bool:
    """Whether nearly all different cells match. Most rows may hold a word such as "unknown"."""
    n_matches = int(distinct.str.fullmatch(pattern).sum())
    return n_matches >= _NUMBERS_PER_WORD * max(len(distinct) - n_matches, 1)


def _as_dates(cells: pd.Series) -> pd.Series:
    cells = cells.astype(object)

    def parse(text: pd.Series, form: str) -> pd.Series:
        return pd.to_datetime(text, format=form, errors="coerce", utc=True).dt.tz_convert(None)

    if cells.str.match(r"\d{4}-").all() and (iso := parse(cells, "ISO8601")).notna().all():
        return iso
    readings = []
    for day in _DAY_FORMATS:
        forms = [day, *(day + time for time in _TIME_FORMATS)]
        if any(parse(cells[:1], form).notna().all() for form in forms):
            dates = parse(cells, day).astype("datetime64[us]")
            for form in forms[1:]:
                dates = dates.fillna(parse(cells[dates.isna()], form))
            readings.append(dates)
    remedy = "Write dates as 2024-12-31 or, if these are labels, name the column as categorical"
    whole = [dates for dates in readings if dates.notna().all()]
    if not whole:
        is_bad = max(readings, key=pd.Series.count).isna() if readings else [True]
        raise _refusal(cells, is_bad, "which is not a date in the column's spelling", remedy)
    for other in whole[1:]:
        if not other.equals(whole[0]):
            raise _refusal(cells, other != whole[0], "where day or month could come first", remedy)
    return whole[0]
