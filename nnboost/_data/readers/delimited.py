"""Reads a delimited file as a frame of text, and finds its separator, titles and header.

The standard library splits the rows. pyarrow's parser cannot hand over a row of another width in
its place, nor read a quoted cell after a space, and DuckDB's sniffer splits at decimal commas.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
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
_SAMPLE_CHARACTERS = 1 << 21
_LONGEST_CELL = 1 << 24
_BLOCK_CELLS = 1 << 20
# Spaces after a cell's closing quotation mark, which the csv module would refuse.
_PADDED_QUOTES = re.compile(r'((?<!")"(?:"")*|(?<![^\t;|,])"") +(?=[\t;|,]|$)')

Row = list[str]


def read_cells(
    file: Path, header: bool | None, keep_empty_rows: bool
) -> tuple[pd.DataFrame, bool, str, int]:
    """Return the trimmed cells, whether there is a header, the separator and the rows left out."""
    usual_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        with io.TextIOWrapper(pa.input_stream(str(file)), encoding="utf-8-sig") as lines:
            sample = lines.readlines(_SAMPLE_CHARACTERS)
            separator = _separator(sample)
            first_rows = _first_rows(sample, separator)
            width, _ = _usual_width(first_rows)
            n_titles, has_header = _find_header(first_rows, width, header)
            rows = _split(chain(sample, lines), separator, strict=True)
            rows = _table_rows(rows, width, n_titles, has_header)
            names = [name.strip() for name in next(rows)] if has_header else [""] * width
            blocks = list(_blocks(rows, width))
    finally:
        csv.field_size_limit(usual_limit)
    if not blocks:
        raise NNBoostError("it has no rows of data")
    frame = pa.Table.from_batches(blocks).to_pandas(types_mapper=pd.ArrowDtype)
    frame.columns = [name or f"Column_{i}" for i, name in enumerate(names)]
    is_filled = frame.ne("").to_numpy(bool)
    # With one column, an empty row is the only way to write a missing value.
    is_kept = is_filled.any(axis=1) | keep_empty_rows | (width == 1)
    # Spreadsheets save the margins around a table too.
    is_used = is_filled.any(axis=0) | (np.array(names) != "") | (not has_header)
    frame = frame.loc[is_kept, is_used].reset_index(drop=True)
    return frame, has_header, separator, int((~is_kept).sum())


def _split(lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    """Split lines into cells. With `strict`, a stray quotation mark cannot swallow rows."""
    lines = (_PADDED_QUOTES.sub(r"\1", line) if '" ' in line else line for line in lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)
    n_lines = 0
    try:
        for row in rows:
            n_lines = rows.line_num
            yield row
    except csv.Error as error:
        raise NNBoostError(
            f"a quotation mark near row {n_lines + 1} is never closed, or its cell goes on after "
            f"it ({error})"
        ) from error


def _table_rows(rows: Iterable[Row], width: int, n_titles: int, has_header: bool) -> Iterator[Row]:
    """Yield the rows from the header to the last that is filled, each with `width` cells."""
    n_filled = n_gaps = 0
    for row in rows:
        if not any(map(str.strip, row)):
            n_gaps += n_filled > n_titles and max(len(row), 1) >= width
            continue
        n_filled += 1
        if n_filled <= n_titles:
            continue
        if len(row) < width or any(map(str.strip, row[width:])):
            number = n_filled - n_titles - has_header
            raise NNBoostError(
                f"{f'data row {number}' if number else 'the header'}, which starts with "
                f"{row[0].strip()!r}, has {len(row)} cells where most have {width}"
            )
        while n_gaps:
            n_gaps -= 1
            yield [""] * width
        yield row[:width]


def _blocks(rows: Iterator[Row], width: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows in blocks, as columns of trimmed text."""
    while cells := list(chain.from_iterable(islice(rows, _BLOCK_CELLS // width + 1))):
        by_column = np.arange(len(cells)).reshape(-1, width).T.ravel()
        text = pc.utf8_trim_whitespace(pa.array(cells, pa.string())).take(by_column)
        n_rows = len(cells) // width
        yield pa.record_batch({str(i): text.slice(i * n_rows, n_rows) for i in range(width)})


def _first_rows(sample: list[str], separator: str) -> list[Row]:
    """Return the first rows that have anything in them."""
    rows = ([cell.strip() for cell in row] for row in _split(sample, separator, strict=False))
    return list(islice(filter(any, rows), _SAMPLE_ROWS))


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(len(rows), 1)


def _separator(sample: list[str]) -> str:
    """Return the separator that gives the most rows one width."""
    if any("\0" in line for line in sample):
        raise UnicodeError
    if not any(line.strip(_SEPARATORS + " \n") for line in sample):
        raise NNBoostError("it is empty")
    shapes = {mark: _usual_width(_first_rows(sample, mark)) for mark in _SEPARATORS}
    shares = {mark: share for mark, (width, share) in shapes.items() if width > 1}
    if shares:
        return max(shares, key=shares.__getitem__)
    spaced = _first_rows(sample, " ")[1:]  # numpy.savetxt's default
    return " " if spaced and all(is_value(cell) for row in spaced for cell in row) else ","


def _find_header(rows: list[Row], width: int, header: bool | None) -> tuple[int, bool]:
    """How many rows of titles lie above the header, and whether there is a header."""
    if not rows:
        raise NNBoostError("it is empty")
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
