"""Files to tables: the one reader behind `Dataset(path)`, `predict(path)` and the command line."""

import contextlib
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.frames import NOTATIONS, to_pandas
from nnboost._data.notation import AS_CATEGORIES, Notation, Typing
from nnboost._data.parsing import infer_file_typings, parse_frame
from nnboost._data.readers import delimited
from nnboost._data.readers.layout import FileLayout, Row, first_rows
from nnboost._data.readers.text import find_encoding, open_text
from nnboost._data.readers.totals import refuse_totals
from nnboost._data.readers.workbook import read_sheet
from nnboost._data.row_index import index_columns
from nnboost._data.tables import MOST_COLUMNS
from nnboost.errors import NNBoostError

_SAMPLE_BYTES = 1 << 22
_PARQUET_BUFFER_BYTES = 1 << 16
_LIBSVM_LINE = re.compile(r"[-+.\deE]+([ \t]+(qid|\d+):[-+.\w]+)+[ \t]*(#.*)?$", re.MULTILINE)
_ONLY_LABELS_AND_COMMENTS = re.compile(r"(?:[-+.\deE \t]*+(?:#.*+)?\n)*+[ \t]*+")
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or has a password: save it as .xlsx or CSV",
    rb"\x1f\x8b": "compressed: end its name with .gz",
    rb"______LightGBM_Binary": "LightGBM's binary format: pass lightgbm.Dataset(path)",
    rb"(?i)(\xef\xbb\xbf)?(\s*+%.*+)*+\s*+@relation\s": "an ARFF file: save the table as CSV",
}


@dataclass(frozen=True)
class TableFile:
    """The table in a file, or a piece of it. Delimited cells are text until `typed` is called."""

    #: A pandas frame, whose index counts the file's rows, or for LibSVM a sparse matrix.
    data: Any
    #: A workbook counts as delimited: its cells are text too.
    format: Literal["delimited", "parquet", "libsvm"]
    has_header: bool
    #: Only LibSVM sets these apart from the columns. The query is an id for each row.
    label: NDArray[np.float64] | None = None
    query: NDArray[np.int64] | None = None
    separator: str = ""
    #: For each row of a delimited file, whether it is in `data`: it has more than separators.
    is_filled: NDArray[np.bool_] | None = None
    #: A piece of a parquet file in its own types, which no gap or cell changes.
    stored: pa.Table | None = None
    #: The first columns, if the header has no names for them: that is how an index is saved.
    unnamed: tuple[str, ...] = ()
    #: For each column that repeats an earlier name, its new name and that name.
    repeats: Mapping[str, str] = field(default_factory=dict)

    @property
    def n_empty_rows(self) -> int:
        return 0 if self.is_filled is None else int((~self.is_filled).sum())

    @property
    def index_columns(self) -> list[Any]:
        """The columns in which pandas or R has saved a row index."""
        if self.format == "libsvm":
            return []
        named = index_columns(self.data)
        return [name for name in self.data.columns if name in self.unnamed or name in named]

    def typed(
        self, text_columns: Collection[str] = (), known: Mapping[str, Typing] | None = None
    ) -> Self:
        """Turn cells into numbers and dates, except in `text_columns`, for training.

        `known` has what an earlier table has decided. The frame's `attrs` keep what this one has.
        """
        if self.format != "delimited":
            return self
        known = {**(known or {}), **dict.fromkeys(text_columns, AS_CATEGORIES)}
        typings = infer_file_typings([self.data], known, self.separator)
        frame = parse_frame(self.data, typings)
        refuse_totals(self.data, frame)
        pairs = zip(frame.columns, typings, strict=True)
        if notations := {name: asdict(each) for name, (_, each) in pairs if each != Notation()}:
            frame.attrs[NOTATIONS] = notations
        return replace(self, data=frame)


def open_table(path: str | os.PathLike[str], header: bool | None = None) -> TableFile:
    """Read a CSV, TSV, xlsx, parquet or LibSVM file, told apart by content.

    With `header=None` the cells show whether the first row holds names.
    """
    (whole,) = open_pieces(path, header, None)
    return without_margins(whole, used_columns(whole))


def open_pieces(
    path: str | os.PathLike[str], header: bool | None, n_cells: int | None
) -> Iterator[TableFile]:
    """Read a file in pieces of about `n_cells`, or in one. Workbooks and LibSVM are one."""
    file = Path(path)
    if not file.is_file():
        raise NNBoostError(f"Cannot open {file}: there is no such file")
    try:
        with pa.input_stream(str(file)) as stream:
            sample = stream.read(_SAMPLE_BYTES)
        for signature, what in _OTHER_FORMATS.items():
            if re.match(signature, sample):
                raise NNBoostError(f"it is {what}")
        if sample.startswith(b"PAR1") and b"\0" in sample:
            yield from _read_parquet(file, n_cells)
        elif sample.startswith(b"PK\x03\x04"):
            rows = read_sheet(file)
            layout = FileLayout.find(first_rows(rows), header)
            yield from _text_pieces(layout, rows, "", None)
        elif _is_libsvm(file, encoding := find_encoding(file)):
            yield _read_libsvm(file, encoding)
        else:
            yield from _read_delimited(file, encoding, header, n_cells)
    except UnicodeError as error:
        raise NNBoostError(
            f"Cannot read {file}: it is not text in UTF-8, UTF-16 or Windows-1252. Save it as "
            "CSV UTF-8"
        ) from error
    except (OSError, OverflowError, ValueError, pa.ArrowException) as error:
        raise NNBoostError(f"Cannot read {file}: {error}") from error


def used_columns(piece: TableFile) -> NDArray[np.bool_]:
    """Which columns have a name or a cell. Spreadsheets save the margins around a table too."""
    is_used = np.ones(piece.data.shape[1], bool)
    if piece.format == "delimited" and piece.has_header:
        for i, name in enumerate(piece.data.columns):
            is_used[i] = name != f"Column_{i}" or piece.data.iloc[:, i].ne("").any()
    return is_used


def without_margins(piece: TableFile, is_used: NDArray[np.bool_]) -> TableFile:
    return piece if is_used.all() else replace(piece, data=piece.data.loc[:, is_used])


def _read_delimited(
    file: Path, encoding: str, header: bool | None, n_cells: int | None
) -> Iterator[TableFile]:
    with open_text(file, encoding) as lines, delimited.long_cells():
        separator, sample = delimited.sniff(lines)
    mark = separator if isinstance(separator, str) else " "
    with open_text(file, encoding) as lines:
        rows = delimited.split(lines, separator)
        pieces = _text_pieces(FileLayout.find(sample, header), rows, mark, n_cells)
        while True:
            with delimited.long_cells():  # but not while the caller works on a piece
                if (piece := next(pieces, None)) is None:
                    return
            yield piece


def _text_pieces(
    layout: FileLayout, rows: Iterable[Row], separator: str, n_cells: int | None
) -> Iterator[TableFile]:
    header = layout.header or [""] * layout.width
    names, repeats = _unique([name or f"Column_{i}" for i, name in enumerate(header)])
    n_unnamed = len(list(takewhile("".__eq__, header))) if layout.header else 0
    blank = TableFile(None, "delimited", layout.header is not None, separator=separator)
    blank, n_rows = replace(blank, unnamed=tuple(names[:n_unnamed]), repeats=repeats), 0
    for frame in layout.frames(rows, n_cells):
        # With one column, an empty row is the only way to write a missing value.
        is_kept = frame.ne("").to_numpy(bool).any(axis=1) | (frame.shape[1] == 1)
        frame = frame[is_kept].set_axis(pd.RangeIndex(n_rows, n_rows + is_kept.sum()))
        n_rows += len(frame)
        yield replace(blank, data=frame.set_axis(names, axis=1), is_filled=is_kept)


def _unique(names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Number repeated names as pandas does: "a", "a.1". Return all names, and the repeats."""
    unique: dict[str, str] = {}
    taken, numbers = set(names), {name: count(1) for name in names}
    for name in names:
        others = (new for n in numbers[name] if (new := f"{name}.{n}") not in taken)
        unique[next(others) if name in unique else name] = name
    return list(unique), {new: name for new, name in unique.items() if new != name}


def _read_parquet(file: Path, n_cells: int | None) -> Iterator[TableFile]:
    from pyarrow.parquet import ParquetFile

    # By default, every byte that has been read would be kept.
    with ParquetFile(file, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False) as source:
        if n_cells is None or source.metadata.num_rows == 0:
            tables = iter([source.read()])
        else:
            n_rows = n_cells // max(source.metadata.num_columns, 1) + 1
            tables = map(pa.table, source.iter_batches(n_rows))
        names, repeats = _unique(source.schema_arrow.names)
        for table in tables:
            stored = table.rename_columns(names) if n_cells else None
            for i, column in enumerate(table.schema):
                if column.type in (pa.binary(), pa.large_binary()):  # as some writers keep text
                    with contextlib.suppress(pa.ArrowInvalid):
                        table = table.set_column(i, column.name, table[i].cast(pa.large_string()))
            frame = to_pandas(table.rename_columns(names) if repeats else table)
            yield TableFile(frame, "parquet", has_header=True, stored=stored, repeats=repeats)


def _is_libsvm(file: Path, encoding: str) -> bool:
    with open_text(file, encoding) as lines:
        sample = lines.read(_SAMPLE_BYTES)
    preamble = _ONLY_LABELS_AND_COMMENTS.match(sample)
    return bool(preamble and _LIBSVM_LINE.match(sample, preamble.end()))


def _read_libsvm(file: Path, encoding: str) -> TableFile:
    from sklearn.datasets import load_svmlight_file

    too_wide = NNBoostError(f"it has an index past the limit of {MOST_COLUMNS:,} columns")
    stream = pa.transcoding_input_stream(pa.input_stream(str(file)), encoding, "utf-8")
    with io.BufferedReader(stream) as lines:
        # As in LightGBM, an index is the column's position, so a file that counts from 1 has an
        # empty first column. Guessing would shift a file whose first column happens to be empty.
        try:
            matrix, label, query = load_svmlight_file(lines, zero_based=True, query_id=True)
        except OverflowError:
            raise too_wide from None
    if matrix.shape[1] > MOST_COLUMNS:
        raise too_wide
    if 0 < len(query) < len(label):
        raise NNBoostError("only some of its rows have a qid")
    return TableFile(csr_array(matrix), "libsvm", False, label, query if len(query) else None)
