"""Splits the lines of a delimited file into cells, and finds its separator.

The standard library splits the rows. pyarrow's parser cannot hand over a row of another width in
its place, nor read a quoted cell after a space, and DuckDB's sniffer splits at decimal commas.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import dropwhile, islice, pairwise
from typing import TextIO

import numpy as np

from nnboost._data.readers import layout
from nnboost._data.readers.layout import Row
from nnboost._data.spelling import is_missing, is_value
from nnboost.errors import NNBoostError

# On a tie the earlier wins: commas also occur inside the numbers of a file with semicolons.
_SEPARATORS = "\t;|,"
#: Tabs in a file whose every line is one row, so that a quotation mark may be part of a text.
_PLAIN_TABS = "plain tabs"
_SAMPLE_CHARACTERS = 1 << 21
_LONGEST_CELL = 1 << 24
# Spaces after a cell's closing quotation mark, which the csv module would refuse.
_PADDED_QUOTES = re.compile(r'((?<!")"(?:"")*|(?<![^\t;|,])"") +(?=[\t;|,]|$)')
_QUOTED_CELL = re.compile(r'\s*"((?:[^"]|"")*+)"\s*')

#: A character, where a space stands for any number of them, or the places at which to cut a line.
Separator = str | tuple[int, ...]


def sniff(lines: TextIO) -> tuple[Separator, list[Row]]:
    """Return the separator that gives the most rows one width, and the first rows."""
    sample = lines.readlines(_SAMPLE_CHARACTERS)
    if any("\0" in line for line in sample):
        raise NNBoostError(
            "it has NUL characters: it is not text, or UTF-16 with no byte-order mark"
        )
    if not any(line.strip(_SEPARATORS + " \n") for line in sample):
        raise NNBoostError("it is empty")
    marks = [_PLAIN_TABS] * _has_plain_tabs(sample, lines) + [*_SEPARATORS]
    shapes = {mark: layout.usual_width(_first_rows(sample, mark)) for mark in marks}
    shares = {mark: share for mark, (width, share) in shapes.items() if width > 1}
    best: Separator = max(shares, key=shares.__getitem__, default=",")
    # Commas that are not in every row may only separate thousands or decimals.
    if best == "," and shares.get(",", 0) < 1:
        best = next(filter(partial(_is_table, sample), _spacings(sample)), best)
    return best, _first_rows(sample, best)


def split(lines: Iterable[str], separator: Separator, strict: bool = True) -> Iterator[Row]:
    """Split lines into cells. With `strict`, a stray quotation mark cannot swallow rows."""
    if isinstance(separator, tuple):
        return (_cut(line, separator) for line in lines)
    if separator == _PLAIN_TABS:
        return map(_split_at_tabs, lines)
    if separator == " ":
        lines = (line.strip() for line in lines)
    else:
        lines = (_PADDED_QUOTES.sub(r"\1", line) if '" ' in line else line for line in lines)
    return _split_quoted(lines, separator, strict)


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the csv module's limit on a cell, which holds for the whole process, for a while."""
    usual_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(usual_limit)


def _split_quoted(lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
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


def _split_at_tabs(line: str) -> Row:
    cells = line.split("\t")
    if '"' not in line:
        return cells
    return [m[1].replace('""', '"') if (m := _QUOTED_CELL.fullmatch(c)) else c for c in cells]


def _cut(line: str, places: tuple[int, ...]) -> Row:
    if any(line[place : place + 1].strip() for place in places):
        raise NNBoostError(f"the row {line.strip()!r} is not aligned like the first rows")
    return (
        [line[start:stop] for start, stop in pairwise([0, *places, None])] if line.strip() else []
    )


def _first_rows(sample: list[str], separator: Separator) -> list[Row]:
    rows = layout.first_rows(split(sample, separator, strict=False))
    # One name above two cells is as likely to be one column, of "1,5" or "12 kg".
    is_ambiguous = separator in (",", " ") and layout.usual_width(rows)[0] == 2
    return rows if is_ambiguous else layout.with_full_header(rows)


def _has_plain_tabs(sample: list[str], rest: Iterable[str]) -> bool:
    """Whether every line below the titles has as many tabs, so that no quoted cell holds any."""
    width, _ = layout.usual_width([line.split("\t") for line in filter(str.strip, sample)])
    table = list(dropwhile(lambda line: line.count("\t") != width - 1, sample))
    return width > 1 and all(
        line.count("\t") == width - 1 or line.isspace() for part in (table, rest) for line in part
    )


def _spacings(sample: list[str]) -> list[Separator]:
    """Spaces may part the cells wherever they are, or only where every line has one."""
    lines = list(islice(filter(str.strip, sample), layout.SAMPLE_ROWS))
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
    width, _ = layout.usual_width(rows)
    table = list(dropwhile(lambda row: len(row) != width, rows))
    if width < 2 or len(table) < 2 or any(len(row) != width for row in table):
        return False
    if len(table) < len(rows) and not layout.is_header(table[0], table[1:]):  # no titles, then
        return False
    if any(cell.endswith(",") for row in table for cell in row):
        return False
    columns = zip(*table[1:], strict=True)
    return any(all(is_value(cell) or is_missing(cell) for cell in column) for column in columns)
