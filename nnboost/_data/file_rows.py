"""A file's rows as a model reads them, whole or in pieces."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from nnboost._data.frames import frame_table
from nnboost._data.layout import Layout
from nnboost._data.notation import AS_CATEGORIES
from nnboost._data.parsing import infer_file_typings, parse_frame
from nnboost._data.readers import TableFile, open_pieces, used_columns, without_margins
from nnboost._data.sources import from_libsvm
from nnboost._data.tables import Positions, Table
from nnboost._utils import logs
from nnboost.errors import NNBoostError

PIECE_CELLS = 1 << 20


def read_in_pieces(
    path: str | os.PathLike[str],
    schema: Layout,
    header: bool | None = None,
    n_cells: int | None = PIECE_CELLS,
    name_columns: Callable[[int], list[str]] | None = None,
) -> Iterator[tuple[TableFile, Table]]:
    """Yield each piece of a file as it is written, and as a table that `predict` takes.

    The pieces read just as the whole file does. To that end a long delimited file is read twice,
    so its errors come before the first piece. `name_columns` is given the width of a delimited
    file that has no header, and returns its names.
    """
    start = list(islice(open_pieces(path, header, n_cells), 2))
    first = start[0]
    if first.format == "libsvm":
        if first.data.shape[1] > len(schema.names):
            logs.warn(
                f"{path} has indices up to {first.data.shape[1] - 1}, and those past the "
                f"model's last, {len(schema.names) - 1}, are ignored. If the file counts from 1 "
                "and the training data did not, every column is misplaced"
            )
        yield first, from_libsvm(first.data)
        return
    if header is None and not first.has_header and _starts_with_names(first, schema):
        yield from read_in_pieces(path, schema, True, n_cells)
        return

    def raw_pieces() -> Iterator[TableFile]:
        return iter(start) if len(start) == 1 else open_pieces(path, header, n_cells)

    def pieces() -> Iterator[TableFile]:
        for piece in raw_pieces():
            piece = without_margins(piece, is_used)
            yield replace(piece, data=piece.data.set_axis(names, axis=1))

    is_used = used_columns(first)
    if not is_used.all():
        is_used = reduce(np.logical_or, map(used_columns, raw_pieces()))
    names, has_names = [str(name) for name in first.data.columns[is_used]], first.has_header
    if name_columns and not has_names:
        names, has_names = name_columns(len(names)), True
    positions, typings = _positions(schema, first, names, has_names), None
    if first.format == "delimited":
        known = {names[positions[i]]: typing for i, typing in schema.typings().items()}
        known = dict.fromkeys(names, AS_CATEGORIES) | known
        typings = infer_file_typings((piece.data for piece in pieces()), known, first.separator)
    n_empty_rows = 0
    for piece in pieces():
        frame: Any = piece.data if typings is None else parse_frame(piece.data, typings)
        n_empty_rows += piece.n_empty_rows
        yield piece, frame_table(frame.iloc[:, positions], named=False)
    if n_empty_rows:
        logs.warn(f"{path} has {n_empty_rows} empty rows, which get no prediction")


def _starts_with_names(piece: TableFile, schema: Layout) -> bool:
    """Whether the first row holds the model's names, which look like data: years, for instance."""
    names = set(schema.table_names or ())
    return len(names - {"0", "1", "2"}) > 1 and names <= set(piece.data.iloc[0])


def _positions(schema: Layout, piece: TableFile, names: list[str], has_names: bool) -> Positions:
    """Where each of the model's columns is in the file."""
    expected = set(schema.table_names or ())
    for new, name in piece.repeats.items():
        if name in expected and new not in expected:
            raise NNBoostError(f"The data has several columns {name!r}")
    index = set(map(str, piece.index_columns)) - expected
    places = np.flatnonzero([name not in index for name in names])
    if has_names and (found := schema.positions_by_name([names[i] for i in places])) is not None:
        return places[found]
    if len(places) == len(schema.names) + 1:  # it still has its label
        return np.delete(places, schema.conventions.label_position)
    return places[schema.positions(None, len(places))]
