"""Finds the table in rows of text: its titles, header, width and empty rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nnboost._data.spelling import is_missing, is_value
from nnboost.errors import NNBoostError

Row = list[str]

SAMPLE_ROWS = 200
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class FileLayout:
    """Where the table lies. Rows are counted without the empty ones."""

    width: int
    n_titles: int
    #: A name for each column, which is "" where the header has none. None means no header.
    header: Row | None

    @classmethod
    def find(cls, rows: list[Row], has_header: bool | None) -> Self:
        """From the `first_rows`. With `has_header=None` the cells show whether there is one."""
        if not rows:
            raise NNBoostError("it is empty")
        width, _ = usual_width(rows)
        if has_header is False:
            return cls(width, 0, None)
        n_used = max(sum(map(bool, row)) for row in rows if len(row) == width)

        def is_title(row: Row) -> bool:
            is_padded = not row[-1] and sum(map(bool, row)) <= n_used / 2
            return len(row) < width or is_padded or (len(row) > width and bool(row[-1]))

        first = next((i for i, row in enumerate(rows) if not is_title(row)), 0)
        if not is_header(rows[first], rows[first + 1 :]):
            if not (has_header or is_header(rows[0], rows[1:])):
                return cls(width, 0, None)
            first = 0
        return cls(width, first, _fitted(rows[first], width, "the header"))

    def frames(self, rows: Iterable[Row], n_cells: int | None) -> Iterator[pd.DataFrame]:
        """Yield the data as trimmed text, in frames of about `n_cells` or in one."""
        blocks = self._blocks(self._data_rows(rows), n_cells or _BLOCK_CELLS)
        if (first := next(blocks, None)) is None:
            raise NNBoostError("it has no rows of data")
        for piece in ([each] for each in chain([first], blocks)) if n_cells else [[first, *blocks]]:
            yield pa.Table.from_batches(piece).to_pandas(types_mapper=pd.ArrowDtype)

    def _data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows from below the header to the last that is filled."""
        width, n_above = self.width, self.n_titles + (self.header is not None)
        n_filled, n_gaps, last_name = 0, 0, self.header and self.header[-1]
        for row in rows:
            if not any(map(str.strip, row)):
                n_gaps += n_filled >= max(n_above, 1) and max(len(row), 1) >= width
            elif (n_filled := n_filled + 1) > n_above:
                while n_gaps:
                    n_gaps -= 1
                    yield [""] * width
                if row[-1].strip() == last_name and self._repeats_header(row):
                    raise NNBoostError(
                        f"data row {n_filled - n_above} repeats the header: delete it"
                    )
                is_usual = len(row) == width
                yield row if is_usual else _fitted(row, width, f"data row {n_filled - n_above}")

    def _repeats_header(self, row: Row) -> bool:
        """As in files that were joined. Among classes it would pass for one more."""
        cells = [cell.strip().strip("\ufeff") for cell in row]
        return len(cells) > 1 and cells == self.header and not any(map(is_value, cells))

    def _blocks(self, rows: Iterator[Row], n_cells: int) -> Iterator[pa.RecordBatch]:
        width = self.width
        while cells := list(chain.from_iterable(islice(rows, n_cells // width + 1))):
            by_column = np.arange(len(cells)).reshape(-1, width).T.ravel()
            text = pc.utf8_trim_whitespace(pa.array(cells, pa.string())).take(by_column)
            n_rows = len(cells) // width
            yield pa.record_batch({str(i): text.slice(i * n_rows, n_rows) for i in range(width)})


def first_rows(rows: Iterable[Row]) -> list[Row]:
    """The first rows that have anything in them, trimmed."""
    return list(islice(filter(any, ([cell.strip() for cell in row] for row in rows)), SAMPLE_ROWS))


def usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(len(rows), 1)


def with_full_header(rows: list[Row]) -> list[Row]:
    """Fill up a header that is one cell short.

    R's `write.table` gives the row names no heading, and some programs end every row but the
    header with a separator.
    """
    width, _ = usual_width(rows)
    start = next((i for i, row in enumerate(rows) if len(row) == width), 0)
    if start == 0 or len(header := rows[start - 1]) != width - 1:
        return rows
    data = [row for row in rows[start:] if len(row) == width]
    row_names = [row[0] for row in data]
    if not any(row[-1] for row in data):
        header = [*header, ""]
    elif len(set(row_names)) == len(data) and all(map(_is_row_name, row_names)):
        header = ["", *header]
    if is_header(data[0], data[1:]) or not is_header(header, data):
        return rows
    return [*rows[: start - 1], header, *rows[start:]]


def is_header(row: Row, below: list[Row]) -> bool:
    numbered = row if row[0] else row[1:]  # pandas' default names, perhaps after its index
    if len(row) > 3 and numbered == [str(i) for i in range(len(numbered))]:
        return True
    words = [i for i, cell in enumerate(row) if not is_value(cell) and not is_missing(cell)]
    if not any(map(is_value, row)):
        return bool(words)
    for i in words:
        cells = [other[i] for other in below if i < len(other) and not is_missing(other[i])]
        if cells and all(map(is_value, cells)):
            return True
    return False


def _is_row_name(cell: str) -> bool:
    return cell.isdecimal() or not (is_value(cell) or is_missing(cell))


def _fitted(row: Row, width: int, subject: str) -> Row:
    """The row without its empty margin."""
    if len(row) < width or any(map(str.strip, row[width:])):
        raise NNBoostError(
            f"{subject}, which starts with {row[0].strip()!r}, has {len(row)} cells where most "
            f"have {width}"
        )
    return row[:width]
