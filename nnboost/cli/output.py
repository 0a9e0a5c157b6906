"""Writing a table that comes in pieces."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from nnboost._utils.files import replacing
from nnboost._utils.spreadsheet import to_csv
from nnboost.errors import NNBoostError

#: CSV under one of these names would not open.
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".gz", ".zip")


def write_pieces(pieces: Iterable[pd.DataFrame], out: Path | None) -> int:
    """Write to a file, whose suffix gives the format, or else print. Return the count of rows."""
    suffix, n_rows, writer = out.suffix.lower() if out else "", 0, None
    if suffix in _OTHER_FORMATS:
        raise NNBoostError(f"Cannot write {out}: --out takes a .csv, .tsv or .parquet file")
    with ExitStack() as stack:
        file = stack.enter_context(replacing(out)) if out else None
        for number, piece in enumerate(pieces):
            n_rows += len(piece)
            if suffix == ".parquet":
                table = pa.Table.from_pandas(piece, writer and writer.schema, preserve_index=False)
                schema = table.schema.remove_metadata()  # pandas cannot read all of its own
                writer = writer or stack.enter_context(ParquetWriter(file, schema))
                writer.write_table(table)
                continue
            text = to_csv(piece, "\t" if suffix == ".tsv" else ",", header=number == 0)
            if file:
                file.write(text.encode())
            else:
                print(text, end="", flush=True)
    return n_rows
