"""Reads a delimited file as a frame of text, and finds its separator, titles and header.

The standard library splits the rows. pyarrow's parser cannot hand over a row of another width in
its place, nor read a quoted cell after a space, and DuckDB's sniffer splits at decimal commas.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnboost._data.spelling import is_missing, is_value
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
#: A character, where a space stands for any number of them, or the places at which to cut a line.
Separator = str | tuple[int, ...]


def read_cells(
    file: Path, header: bool | None, n_cells: int | None
) -> Iterator[tuple[pd.DataFrame, bool, str]]:
    """Yield about `n_cells` trimmed cells or all, whether there is a header, and the separator."""
    with io.TextIOWrapper(pa.input_stream(str(file)), encoding="utf-8-sig") as lines:
        with _long_cells():
            sample = lines.readlines(_SAMPLE_CHARACTERS)
            separator = _separator(sample)
            first_rows = _first_rows(sample, separator)
            width, _ = _usual_width(first_rows)
            n_titles, has_header = _find_header(first_rows, width, header)
            rows = _split(chain(sample, lines), separator, strict=True)
            rows = _table_rows(rows, width, n_titles, has_header)
            names = [name.strip() for name in next(rows)] if has_header else [""] * width
        blocks = _blocks(rows, width, n_cells or _BLOCK_CELLS)
        if (first := next(blocks, None)) is None:
            raise NNBoostError("it has no rows of data")
        for piece in ([each] for each in chain([first], blocks)) if n_cells else [[first, *blocks]]:
            frame = pa.Table.from_batches(piece).to_pandas(types_mapper=pd.ArrowDtype)
            frame.columns = [name or f"Column_{i}" for i, name in enumerate(names)]
            yield frame, has_header, separator if isinstance(separator, str) else " "


@contextmanager
def _long_cells() -> Iterator[None]:
    usual_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(usual_limit)


def _split(lines: Iterable[str], separator: Separator, strict: bool) -> Iterator[Row]:
    """Split lines into cells. With `strict`, a stray quotation mark cannot swallow rows."""
    if isinstance(separator, tuple):
        yield from (_cut(line, separator) for line in lines)
        return
    if separator == " ":
        lines = (line.strip() for line in lines)
    else:
        lines = (_PADDED_QUOTES.sub(r"\1", line) if '" ' in line else line for line in lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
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


def _cut(line: str, places: tuple[int, ...]) -> Row:
    if any(line[place : place + 1].strip() for place in places):
        raise NNBoostError(f"the row {line.strip()!r} is not aligned like the first rows")
    return (
        [line[start:stop] for start, stop in pairwise([0, *places, None])] if line.strip() else []
    )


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


def _blocks(rows: Iterator[Row], width: int, n_cells: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows in blocks, as columns of trimmed text."""
    while True:
        with _long_cells():
            cells = list(chain.from_iterable(islice(rows, n_cells // width + 1)))
        if not cells:
            return
        by_column = np.arange(len(cells)).reshape(-1, width).T.ravel()
        text = pc.utf8_trim_whitespace(pa.array(cells, pa.string())).take(by_column)
        n_rows = len(cells) // width
        yield pa.record_batch({str(i): text.slice(i * n_rows, n_rows) for i in range(width)})


def _first_rows(sample: list[str], separator: Separator) -> list[Row]:
    """Return the first rows that have anything in them."""
    rows = ([cell.strip() for cell in row] for row in _split(sample, separator, strict=False))
    return list(islice(filter(any, rows), _SAMPLE_ROWS))


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(len(rows), 1)


def _separator(sample: list[str]) -> Separator:
    """Return the separator that gives the most rows one width."""
    if any("\0" in line for line in sample):
        raise UnicodeError
    if not any(line.strip(_SEPARATORS + " \n") for line in sample):
        raise NNBoostError("it is empty")
    shapes = {mark: _usual_width(_first_rows(sample, mark)) for mark in _SEPARATORS}
    shares = {mark: share for mark, (width, share) in shapes.items() if width > 1}
    best = max(shares, key=shares.__getitem__, default=",")
    # Commas that are not in every row may only separate thousands or decimals.
    if best == "," and shares.get(best, 0) < 1:
        return next(filter(partial(_is_table, sample), _spacings(sample)), best)
    return best


def _spacings(sample: list[str]) -> list[Separator]:
    """Spaces may part the cells wherever they are, or only where every line has one."""
    lines = list(islice(filter(str.strip, sample), _SAMPLE_ROWS))
    is_blank = np.ones(max(map(len, lines)), bool)
    for line in lines:
        is_blank[: len(line)] &= np.frombuffer(line.encode("utf-32-le"), np.uint32) <= ord(" ")
    gaps = np.flatnonzero(is_blank[1:] & ~is_blank[:-1]) + 1
    # What has no name above it belongs to its neighbour, as a time does to its date.
    named = [b for a, b in pairwise([0, *gaps.tolist()]) if lines[0][a:b].strip()]
    return [" ", tuple(named[:-1])] if any("  " in line for line in lines) else [" "]


def _is_table(sample: list[str], spacing: Separator) -> bool:
    """Whether spaces make a table of the lines, and do not just part words or thousands."""
    rows = _first_rows(sample, spacing)
    width, _ = _usual_width(rows)
    table = list(dropwhile(lambda row: len(row) != width, rows))
    if width < 2 or len(table) < 2 or any(len(row) != width for row in table):
        return False
    if len(table) < len(rows) and not _is_header(table[0], table[1:]):  # so those were no titles
        return False
    if any(cell.endswith(",") for row in table for cell in row):
        return False
    columns = zip(*table[1:], strict=True)
    return any(all(is_value(cell) or is_missing(cell) for cell in column) for column in columns)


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
