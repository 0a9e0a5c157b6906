"""Finding the table in a delimited file. DuckDB then splits it into cells of text."""

import csv
import io
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnboost._data.readers.cells import is_missing, is_value
from nnboost.errors import NNBoostError

# On a tie the earlier wins: commas also occur inside the numbers of a file with semicolons.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_LONGEST_LINE = 1 << 24
_SAMPLE_CHARACTERS = 1 << 21
# A last row of our own. If it does not come back, an open quotation mark has swallowed rows.
_END = "\x03"

Row = list[str]


@dataclass(frozen=True)
class Cells:
    frame: pd.DataFrame  # stripped text
    has_header: bool
    separator: str
    n_empty_rows: int


def read_cells(file: Path, header: bool | None, keep_empty_rows: bool) -> Cells:
    with _open_text(file) as source:
        text = source.read(_SAMPLE_CHARACTERS) + source.readline()
    if "\0" in text:
        raise UnicodeError
    separator = _separator(text)
    rows = _first_rows(text, separator)
    width, _ = _usual_width(rows)
    n_title_rows, has_header = _find_header(rows, width, header)
    frame = _split(file, separator, max([width, *map(len, rows)]))
    frame = frame.iloc[_after(frame, n_title_rows) :]

    is_empty = ~frame.fillna("").ne("").any(axis=1).to_numpy()
    _check_widths(frame[~is_empty], width, has_header)
    frame = frame.iloc[:, :width]
    is_kept, n_empty_rows = _rows_to_keep(frame, is_empty, has_header, keep_empty_rows)
    names = frame.iloc[0].tolist() if has_header else [""] * width
    frame = frame[is_kept].fillna("").reset_index(drop=True)
    if frame.empty:
        raise NNBoostError("it has no rows of data")
    frame.columns = [name or f"Column_{i}" for i, name in enumerate(names)]
    # Spreadsheets save the margins around a table too.
    is_margin = [
        has_header and not name and frame.iloc[:, i].eq("").all() for i, name in enumerate(names)
    ]
    return Cells(frame.loc[:, ~np.array(is_margin)], has_header, separator, n_empty_rows)


def _first_rows(text: str, separator: str) -> list[Row]:
    """The first rows that have anything in them."""
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows = ([cell.strip() for cell in line] for line in lines)
    try:
        return list(islice(filter(any, rows), _SAMPLE_ROWS))
    except csv.Error:  # with the wrong separator, a wide row is one cell past the module's limit
        return []


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(len(rows), 1)


def _separator(text: str) -> str:
    """DuckDB's own guess splits at decimal commas and is misled by titles."""
    if not text.strip(_SEPARATORS + " \r\n"):
        raise NNBoostError("it is empty")
    shapes = {mark: _usual_width(_first_rows(text, mark)) for mark in _SEPARATORS}
    shares = {mark: share for mark, (width, share) in shapes.items() if width > 1}
    if shares:
        return max(shares, key=shares.__getitem__)
    spaced = _first_rows(text, " ")[1:]  # numpy.savetxt's default
    return " " if spaced and all(is_value(cell) for row in spaced for cell in row) else ","


def _find_header(rows: list[Row], width: int, header: bool | None) -> tuple[int, bool]:
    """How many rows of titles lie above the header, and whether there is a header."""
    if not rows:
        raise NNBoostError("a quotation mark is never closed, or a cell is far too long")
    if header is False:
        return 0, False
    n_used = max(sum(map(bool, row)) for row in rows if len(row) == width)

    def is_title(row: Row) -> bool:
        is_padded = not row[-1] and sum(map(bool, row)) <= n_used / 2
        return len(row) < width or is_padded or (len(row) > width and bool(row[-1]))

    first = next((i for i, row in enumerate(rows) if not is_title(row)), 0)
    if _is_header(rows[first], rows[first + 1 :]):
        return first, True
    return 0, bool(header) or _is_header(rows[0], rows[1:])


def _is_header(row: Row, below: list[Row]) -> bool:
    if len(row) > 3 and row == [str(i) for i in range(len(row))]:  # pandas' default names
        return True
    words = [i for i, cell in enumerate(row) if not is_value(cell) and not is_missing(cell)]
    if not any(map(is_value, row)):
        return bool(words)
    for i in words:
        cells = [other[i] for other in below if i < len(other) and not is_missing(other[i])]
        if cells and all(map(is_value, cells)):
            return True
    return False


def _split(file: Path, separator: str, width: int) -> pd.DataFrame:
    """Every row as stripped text. Cells past the end of a short row are null."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        # DuckDB is strict only about files with one kind of line end, so Python decodes the text.
        plain = Path(folder, "table.csv")
        with _open_text(file) as source, plain.open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(source, copy)
            copy.write(f"\n{_END}\n")
        connection.execute("SET enable_progress_bar = false")
        columns = {f"c{i}": "VARCHAR" for i in range(width)}
        null = "" if width == 1 else "\x01"  # with one column, a blank line is a missing value
        try:
            table = connection.sql(
                "FROM read_csv(?, sep=?, columns=?, nullstr=?, max_line_size=?, auto_detect=false, "
                "header=false, quote='\"', escape='\"', null_padding=true, parallel=false)",
                params=[str(plain), separator, columns, null, _LONGEST_LINE],
            ).to_arrow_table()
        except duckdb.Error as error:
            lines = str(error).partition("Possible")[0].strip().splitlines()
            cause = [line for line in lines if line and not line.startswith("Original Line")]
            raise NNBoostError("; ".join(cause[:3])) from error
    if len(table) == 0 or table["c0"][-1].as_py() != _END:
        raise NNBoostError(f"a quotation mark near row {len(table)} is never closed")
    return pd.DataFrame(
        {
            name: pd.arrays.ArrowExtensionArray(pc.utf8_trim_whitespace(table[name][:-1]))
            for name in table.column_names
        }
    )


def _open_text(file: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(str(file)), encoding="utf-8-sig")


def _after(frame: pd.DataFrame, n_title_rows: int) -> int:
    """Where the table starts: past the titles, and any empty rows among them."""
    return int(np.flatnonzero(frame.fillna("").ne("").any(axis=1))[n_title_rows])


def _check_widths(frame: pd.DataFrame, width: int, has_header: bool) -> None:
    is_short = frame.iloc[:, width - 1].isna().to_numpy()
    is_long = frame.iloc[:, width:].fillna("").ne("").any(axis=1).to_numpy(bool)
    if (is_short | is_long).any():
        row = int((is_short | is_long).argmax())
        cells = frame.iloc[row].dropna().tolist()
        which = "the header" if has_header and row == 0 else f"data row {row + (not has_header)}"
        raise NNBoostError(
            f"{which}, which starts with {cells[0]!r}, has {len(cells)} cells where most have "
            f"{width}"
        )


def _rows_to_keep(
    frame: pd.DataFrame, is_empty: np.ndarray, has_header: bool, keep_empty_rows: bool
) -> tuple[np.ndarray, int]:
    """A mask of the rows of data, and how many empty ones among them it leaves out."""
    filled = np.flatnonzero(~is_empty)
    is_inside = np.zeros(len(frame), bool)
    is_inside[int(has_header) : filled[-1] + 1] = True
    if frame.shape[1] == 1:  # the only way to write a missing value
        return is_inside, 0
    is_gap = is_inside & is_empty & frame.iloc[:, -1].notna().to_numpy()
    if keep_empty_rows:
        return is_inside & (~is_empty | is_gap), 0
    return is_inside & ~is_empty, int(is_gap.sum())
