"""Reads a sheet of an Excel workbook as rows of text."""

import re
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd

from nnboost._data.readers.layout import Row
from nnboost._utils import logs
from nnboost.errors import NNBoostError

_MOST_BYTES = 1 << 31  # unpacked
_MOST_CELLS = 100_000_000
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def read_sheet(file: Path) -> list[Row]:
    """The rows of the first visible sheet that holds a table, and not just a title or notes."""
    try:
        with ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MOST_BYTES:
                raise NNBoostError(f"it unpacks to over {_MOST_BYTES >> 30} GiB: save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # about styles that openpyxl drops
            sheets = _read_sheets(file)
    except (BadZipFile, KeyError, SyntaxError, TypeError) as error:
        raise NNBoostError(f"it is a zip archive, but no .xlsx workbook ({error})") from error
    if not (filled := [name for name, sheet in sheets.items() if sheet.size]):
        raise NNBoostError("it is empty")
    chosen = next((name for name in filled if min(sheets[name].shape) > 1), filled[0])
    if others := ", ".join(repr(name) for name in filled if name != chosen):
        logs.warn(f"{file}: only the sheet {chosen!r} is read, and not {others}")
    return [[_as_text(cell) for cell in row] for row in sheets[chosen].to_numpy().tolist()]


def _read_sheets(file: Path) -> dict[str, pd.DataFrame]:
    with pd.ExcelFile(file, engine="openpyxl") as workbook:
        visible = [sheet for sheet in workbook.book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible:
            if (sheet.max_row or 0) * (sheet.max_column or 0) > _MOST_CELLS:
                raise NNBoostError(
                    f"its sheet {sheet.title!r} spans over {_MOST_CELLS:,} cells: delete the "
                    "rows and columns beyond the table, or save it as CSV"
                )
        names = [sheet.title for sheet in visible]
        return pd.read_excel(workbook, names, header=None, dtype=object, na_filter=False)


def _as_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, float) and _LIKE_THOUSANDS.fullmatch(str(cell)):
        return f"{cell}0"  # Only a cell of text leaves the meaning of its point open.
    return "" if cell != cell else str(cell)  # an error such as #DIV/0! arrives as NaN
