"""Files to tables: the one reader behind `Dataset(path)`, `predict(path)` and the command line."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.frames import NOTATIONS
from nnboost._data.notation import AS_LABELS, Notation, Typing
from nnboost._data.readers import cells
from nnboost._data.readers.delimited import read_cells
from nnboost.errors import NNBoostError

_SAMPLE_BYTES = 1 << 22
_PARQUET_BUFFER_BYTES = 1 << 16
_LIBSVM_LINE = re.compile(rb"^[-+.\deE]+([ \t]+(qid|\d+):[-+.\w]+)+[ \t]*(#.*)?\r?$", re.MULTILINE)
_ONLY_LABELS_AND_COMMENTS = re.compile(rb"(?:[-+.\deE \t]*+(?:#.*+)?\r?\n)*+")
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a workbook or a zip archive: save the table as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook: save the table as CSV",
    rb"______LightGBM_Binary": "LightGBM's binary format: pass lightgbm.Dataset(path)",
    rb"(?i)(\xef\xbb\xbf)?(\s*+%.*+)*+\s*+@relation\s": "an ARFF file: save the table as CSV",
}


@dataclass(frozen=True)
class TableFile:
    """The table in a file, or a piece of it. Delimited cells are text until `typed` is called."""

    #: A pandas frame, whose index counts the file's rows, or for LibSVM a sparse matrix.
    data: Any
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

    @property
    def n_empty_rows(self) -> int:
        return 0 if self.is_filled is None else int((~self.is_filled).sum())

    def typed(
        self, text_columns: Collection[str] = (), known: Mapping[str, Typing] | None = None
    ) -> Self:
        """Turn cells into numbers and dates, except in `text_columns`, for training.

        `known` has what an earlier table has decided. The frame's `attrs` keep what this one has.
        """
        if self.format != "delimited":
            return self
        known = {**(known or {}), **dict.fromkeys(text_columns, AS_LABELS)}
        typings = cells.settle([self.data], known, self.separator)
        frame = cells.typed(self.data, typings)
        cells.refuse_totals(self.data, frame)
        pairs = zip(frame.columns, typings, strict=True)
        if notations := {name: asdict(each) for name, (_, each) in pairs if each != Notation()}:
            frame.attrs[NOTATIONS] = notations
        return replace(self, data=frame)


def open_table(
    path: str | os.PathLike[str], header: bool | None = None, keep_empty_rows: bool = False
) -> TableFile:
    """Read a CSV, TSV, parquet or LibSVM file, told apart by content.

    With `header=None` the cells show whether the first row holds names. `keep_empty_rows` keeps
    rows of nothing but separators, as missing values.
    """
    (whole,) = open_pieces(path, header, None, keep_empty_rows)
    return without_margins(whole, used_columns(whole))


def open_pieces(
    path: str | os.PathLike[str],
    header: bool | None,
    n_cells: int | None,
    keep_empty_rows: bool = False,
) -> Iterator[TableFile]:
    """Read a file in pieces of about `n_cells`, or in one. A LibSVM file is always one."""
    file = Path(path)
    if not file.is_file():
        raise NNBoostError(f"Cannot open {file}: there is no such file")
    try:
        with pa.input_stream(str(file)) as stream:
            sample = stream.read(_SAMPLE_BYTES)
        for signature, what in _OTHER_FORMATS.items():
            if re.match(signature, sample):
                raise NNBoostError(f"it is {what}")
        preamble = _ONLY_LABELS_AND_COMMENTS.match(sample)
        if sample.startswith(b"PAR1") and b"\0" in sample:
            yield from _read_parquet(file, n_cells)
        elif preamble and _LIBSVM_LINE.match(sample, preamble.end()):
            yield _read_libsvm(file)
        else:
            yield from _read_delimited(file, header, n_cells, keep_empty_rows)
    except UnicodeError as error:
        raise NNBoostError(
            f"Cannot read {file}: it is not UTF-8 text. Save it as CSV UTF-8"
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
    file: Path, header: bool | None, n_cells: int | None, keep_empty_rows: bool
) -> Iterator[TableFile]:
    n_rows = 0
    for frame, has_header, separator in read_cells(file, header, n_cells):
        # With one column, an empty row is the only way to write a missing value.
        is_kept = frame.ne("").to_numpy(bool).any(axis=1) | keep_empty_rows | (frame.shape[1] == 1)
        frame = frame[is_kept].set_axis(pd.RangeIndex(n_rows, n_rows + is_kept.sum()))
        n_rows += len(frame)
        yield TableFile(frame, "delimited", has_header, separator=separator, is_filled=is_kept)


def _read_parquet(file: Path, n_cells: int | None) -> Iterator[TableFile]:
    from pyarrow.parquet import ParquetFile

    # By default, every byte that has been read would be kept.
    with ParquetFile(file, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False) as source:
        if n_cells is None or source.metadata.num_rows == 0:
            tables = iter([source.read()])
        else:
            n_rows = n_cells // max(source.metadata.num_columns, 1) + 1
            tables = map(pa.table, source.iter_batches(n_rows))
        for table in tables:
            stored = table if n_cells else None
            for i, field in enumerate(table.schema):
                if field.type in (pa.binary(), pa.large_binary()):  # as some writers keep text
                    with contextlib.suppress(pa.ArrowInvalid):
                        table = table.set_column(i, field.name, table[i].cast(pa.large_string()))
            frame = table.to_pandas(date_as_object=False)
            yield TableFile(frame, "parquet", has_header=True, stored=stored)


def _read_libsvm(file: Path) -> TableFile:
    from sklearn.datasets import load_svmlight_file

    # As in LightGBM, an index is the column's position, so a file that counts from 1 has an
    # empty first column. Guessing would shift a file whose first column happens to be empty.
    matrix, label, query = load_svmlight_file(file, zero_based=True, query_id=True)
    if 0 < len(query) < len(label):
        raise NNBoostError("only some of its rows have a qid")
    return TableFile(csr_array(matrix), "libsvm", False, label, query if len(query) else None)
