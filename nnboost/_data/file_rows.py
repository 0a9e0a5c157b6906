"""A file's rows as a model reads them, whole or in pieces."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from nnboost._data.frames import Frame
from nnboost._data.notation import AS_LABELS
from nnboost._data.readers import TableFile, cells, open_pieces, used_columns, without_margins
from nnboost._data.schema import Schema
from nnboost._data.sources import from_libsvm
from nnboost._data.tables import Positions, Table
from nnboost._utils import logs

PIECE_CELLS = 1 << 20


def read_in_pieces(
    path: str | os.PathLike[str],
    schema: Schema,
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
    positions, typings = _positions(schema, names, has_names), None
    if first.format == "delimited":
        known = {names[positions[i]]: typing for i, typing in schema.typings().items()}
        known = dict.fromkeys(names, AS_LABELS) | known
        typings = cells.settle((piece.data for piece in pieces()), known, first.separator)
    n_empty_rows = 0
    for piece in pieces():
        frame: Any = piece.data if typings is None else cells.typed(piece.data, typings)
        n_empty_rows += piece.n_empty_rows
        yield piece, Frame(frame.iloc[:, positions], named=False)
    if n_empty_rows:
        logs.warn(f"{path} has {n_empty_rows} empty rows, which get no prediction")


def _positions(schema: Schema, names: list[str], has_names: bool) -> Positions:
    """Where each of the model's columns is in the file."""
    if has_names and (positions := schema.positions_by_name(names)) is not None:
        return positions
    if len(names) == len(schema.names) + 1:  # it still has its label
        return np.delete(np.arange(len(names)), schema.conventions.label_position)
    return schema.positions(None, len(names))
