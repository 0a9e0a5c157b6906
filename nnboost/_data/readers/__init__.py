"""Files to tables: the one reader behind `Dataset(path)`, `predict(path)` and the command line."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nnboost._data.readers.cells import typed_columns
from nnboost._data.readers.delimited import read_cells
from nnboost.errors import NNBoostError

_SAMPLE_BYTES = 1 << 22
_LIBSVM_LINE = re.compile(rb"^[-+.\deE]+([ \t]+(qid|\d+):[-+.\w]+)+[ \t]*(#.*)?\r?$", re.MULTILINE)
_ONLY_LABELS_AND_COMMENTS = re.compile(rb"(?:[-+.\deE \t]*+(?:#.*+)?\r?\n)*+")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive: save the table as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the table as CSV",
    b"______LightGBM_Binary": "LightGBM's binary format: pass lightgbm.Dataset(path)",
}


@dataclass(frozen=True)
class TableFile:
    """The table in a file. The cells of a delimited file are text until `typed` is called."""

    #: A pandas frame, or for LibSVM a sparse matrix.
    data: Any
    format: Literal["delimited", "parquet", "libsvm"]
    has_header: bool
    #: Only LibSVM sets these apart from the columns. The query is an id for each row.
    label: NDArray[np.float64] | None = None
    query: NDArray[np.int64] | None = None
    separator: str | None = None
    #: Rows of nothing but separators, between rows of data, that were left out.
    n_empty_rows: int = 0

    def typed(self, text_columns: Collection[str] = ()) -> Self:
        """Turn cells of text into numbers and dates, except in `text_columns`."""
        if self.format != "delimited":
            return self
        return replace(self, data=typed_columns(self.data, set(text_columns), self.separator))


def open_table(
    path: str | os.PathLike[str], header: bool | None = None, keep_empty_rows: bool = False
) -> TableFile:
    """Read a CSV, TSV, parquet or LibSVM file, told apart by content.

    With `header=None` the cells show whether the first row holds names. `keep_empty_rows` keeps
    rows of nothing but separators, as missing values.
    """
    file = Path(path)
    if not file.is_file():
        raise NNBoostError(f"Cannot open {file}: there is no such file")
    try:
        with pa.input_stream(str(file)) as stream:
            sample = stream.read(_SAMPLE_BYTES)
        for signature, what in _OTHER_FORMATS.items():
            if sample.startswith(signature):
                raise NNBoostError(f"it is {what}")
        if sample.startswith(b"PAR1") and b"\0" in sample:
            from pyarrow.parquet import ParquetFile

            frame = ParquetFile(file).read().to_pandas(date_as_object=False)
            return TableFile(frame, "parquet", has_header=True)
        preamble = _ONLY_LABELS_AND_COMMENTS.match(sample)
        if preamble and _LIBSVM_LINE.match(sample, preamble.end()):
            return _read_libsvm(file)
        frame, has_header, separator, n_empty_rows = read_cells(file, header, keep_empty_rows)
    except UnicodeError as error:
        raise NNBoostError(
            f"Cannot read {file}: it is not UTF-8 text. Save it as CSV UTF-8"
        ) from error
    except (OSError, OverflowError, ValueError, pa.ArrowException) as error:
        raise NNBoostError(f"Cannot read {file}: {error}") from error
    return TableFile(frame, "delimited", has_header, separator=separator, n_empty_rows=n_empty_rows)


def _read_libsvm(file: Path) -> TableFile:
    from sklearn.datasets import load_svmlight_file

    # As in LightGBM, an index is the column's position, so a file that counts from 1 has an
    # empty first column. Guessing would shift a file whose first column happens to be empty.
    matrix, label, query = load_svmlight_file(file, zero_based=True, query_id=True)
    if 0 < len(query) < len(label):
        raise NNBoostError("only some of its rows have a qid")
    return TableFile(csr_array(matrix), "libsvm", False, label, query if len(query) else None)
