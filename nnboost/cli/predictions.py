"""A file's predictions, piece by piece, with class labels and a row for each of the input's."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.file_rows import PIECE_CELLS, read_in_pieces
from nnboost._data.readers import TableFile
from nnboost._data.sources import from_libsvm
from nnboost._data.task import find_columns, read_numbers
from nnboost._utils.arrays import chunks
from nnboost.cli.reasons import contribution_table, reason_table
from nnboost.errors import NNBoostError


def predict_file(booster: Any, args: Namespace) -> Iterator[pd.DataFrame]:
    for piece, rows in _pieces(booster, args):
        table = _predicted(booster, rows, _offset(booster, piece, args), args)
        for position, name in enumerate(find_columns(piece.data, args.keep)):
            if name in table:
                raise NNBoostError(f"Cannot keep {name!r}: the output already has such a column")
            table.insert(position, name, _kept(piece, name))
        if args.keep_empty_rows and (is_filled := piece.is_filled) is not None:
            table = table.set_axis(np.flatnonzero(is_filled)).reindex(range(len(is_filled)))
        yield table


def _pieces(booster: Any, args: Namespace) -> Iterator[tuple[TableFile, Any]]:
    names = partial(_names, booster) if booster._notes.get("columns") else None
    schema = booster._predictor.schema
    for piece, rows in read_in_pieces(args.data, schema, None, PIECE_CELLS, names):
        if piece.format == "libsvm" and (args.contributions or args.reasons):  # they are dense
            for part in chunks(rows.n_rows, 1 + PIECE_CELLS // len(schema.names)):
                yield piece, from_libsvm(piece.data[part])
        else:
            yield piece, rows


def _names(booster: Any, width: int) -> list[str]:
    """A file with no header is laid out like the training file, or holds the features alone."""
    columns, target = booster._notes["columns"], booster._notes["target"]
    for names in (columns, [name for name in columns if name != target], booster.feature_name()):
        if len(names) == width:
            return names
    raise NNBoostError(
        f"The data has no header and {width} columns, where the training file had "
        f"{len(columns)}: add a row of names"
    )


def _offset(booster: Any, piece: TableFile, args: Namespace) -> pd.Series | None:
    if args.no_offset or not (name := args.offset or booster._notes.get("offset")):
        return None
    try:
        column = replace(piece, data=piece.data[find_columns(piece.data, [name])])
    except NNBoostError as error:
        raise NNBoostError(
            f"{error}. It is the offset: name another, or give --no-offset"
        ) from None
    values = column.typed().data.iloc[:, 0]
    return pd.Series(read_numbers(values, "offset"), name=values.name)


def _predicted(booster: Any, rows: Any, offset: pd.Series | None, args: Namespace) -> pd.DataFrame:
    predict, n_outputs = partial(booster.predict, rows), booster.num_model_per_iteration()
    scores = predict(raw_score=True).reshape(-1, n_outputs)
    if offset is not None:
        if n_outputs > 1:
            raise NNBoostError(f"An offset needs a model of one output, not {n_outputs}")
        scores += offset.to_numpy()[:, None]
    classes = booster._notes.get("classes") or []
    linked = scores if args.raw_score else booster._predictor.link(scores)
    tables = [_as_table(linked, [] if args.raw_score else classes)]
    if args.contributions or args.reasons:
        names = booster.feature_name()
        values = predict(pred_contrib=True)
        values = values.reshape(-1, n_outputs, len(names) + 1)
        if offset is not None:
            values = np.insert(values, -1, offset.to_numpy()[:, None], axis=2)
            names = [*names, offset.name]
        if args.reasons:
            output = scores.argmax(axis=1) if booster._predictor.params.num_class > 1 else 0
            own = values[np.arange(len(values)), output, :-1]
            tables.append(reason_table(own, names, args.reasons))
        if args.contributions:
            tables.append(contribution_table(values, names, classes))
    return pd.concat(tables, axis=1)


def _as_table(predicted: np.ndarray, classes: list[Any]) -> pd.DataFrame:
    is_one = predicted.shape[1] == 1
    if not classes:
        table = pd.DataFrame(predicted).add_prefix("prediction_")
        return table.set_axis(["prediction"], axis=1) if is_one else table
    by_class = np.column_stack([1 - predicted, predicted]) if is_one else predicted
    table = pd.DataFrame(by_class, columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", pd.array(classes)[by_class.argmax(axis=1)])
    return table


def _kept(piece: TableFile, name: str) -> Any:
    if piece.stored is None:
        return piece.data[name].array
    return pd.arrays.ArrowExtensionArray(piece.stored[name])
