"""Reads a sheet of an Excel workbook as rows of text."""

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


def read_sheet(file: Path) -> list[Row]:
    """The rows of the first visible sheet that has any cells."""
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
    if others := ", ".join(map(repr, filled[1:])):
        logs.warn(f"{file}: only the first sheet, {filled[0]!r}, is read, and not {others}")
    return [[_as_text(cell) for cell in row] for row in sheets[filled[0]].to_numpy().tolist()]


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
    return "" if cell != cell else str(cell)  # an error such as #DIV/0! arrives as NaN
