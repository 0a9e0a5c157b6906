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
from nnboost._data.roles import read_side_file
from nnboost._data.sources import from_libsvm
from nnboost._data.task.named_columns import find_names, read_numbers
from nnboost._model.survival import survival
from nnboost._params.objective import SURVIVAL
from nnboost._utils.arrays import chunks
from nnboost.cli.reasons import contribution_table, reason_table
from nnboost.errors import NNBoostError


def predict_file(booster: Any, args: Namespace) -> Iterator[pd.DataFrame]:
    if args.times and booster._predictor.params.objective_name not in SURVIVAL:
        raise NNBoostError("--times needs a model of the time to an event, as --event trains")
    name = None if args.no_offset else args.offset or booster._notes.get("offset")
    initial_scores = None if args.no_offset or name else _initial_scores(booster, args)
    n_rows = 0
    for piece, rows in _pieces(booster, args):
        start, n_rows = n_rows, n_rows + rows.n_rows
        offset = _offset_column(piece, name) if name else None
        offset = offset if initial_scores is None else initial_scores[start:n_rows]
        if offset is not None and len(offset) < rows.n_rows:
            break
        table = _predicted(booster, rows, offset, args)
        for position, kept in enumerate(find_names(piece.data, args.keep)):
            if kept in table:
                raise NNBoostError(f"Cannot keep {kept!r}: the output already has such a column")
            table.insert(position, kept, _kept(piece, kept))
        if args.keep_empty_rows and (is_filled := piece.is_filled) is not None:
            table = table.set_axis(np.flatnonzero(is_filled)).reindex(range(len(is_filled)))
        yield table
    if initial_scores is not None and len(initial_scores) != n_rows:
        raise NNBoostError(f"{args.data}.init does not have one line for each row of the data")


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


def _initial_scores(booster: Any, args: Namespace) -> pd.DataFrame | None:
    """The data's `.init` file, if the training file had one."""
    if "init_score" not in booster._notes.get("side_files", ()):
        return None
    if (scores := read_side_file(args.data, "init_score")) is None:
        raise NNBoostError(
            f"The model was trained on initial scores: it needs {args.data}.init, or --no-offset"
        )
    return pd.DataFrame(scores).rename(columns={0: "init_score"})


def _offset_column(piece: TableFile, name: str) -> pd.DataFrame:
    try:
        column = replace(piece, data=piece.data[find_names(piece.data, [name])])
    except NNBoostError as error:
        raise NNBoostError(
            f"{error}. It is the offset: name another, or give --no-offset"
        ) from None
    values = column.typed().data.iloc[:, 0]
    return pd.DataFrame({values.name: read_numbers(values, "offset")})


def _predicted(
    booster: Any, rows: Any, offset: pd.DataFrame | None, args: Namespace
) -> pd.DataFrame:
    predict, n_outputs = partial(booster.predict, rows), booster.num_model_per_iteration()
    scores = predict(raw_score=True).reshape(-1, n_outputs)
    if offset is not None:
        if offset.shape[1] != n_outputs:
            raise NNBoostError(f"The model has {n_outputs} outputs, the offset {offset.shape[1]}")
        scores += offset.to_numpy()
    classes = booster._notes.get("classes") or []
    linked = scores if args.raw_score else booster._predictor.link(scores)
    tables = [_as_table(linked, [] if args.raw_score else classes)]
    if args.times:
        model = booster._predictor
        chances = survival(model.curves, model.params, scores, args.times)
        tables.append(pd.DataFrame(chances, columns=[f"survival_{t:.15g}" for t in args.times]))
    if args.contributions or args.reasons:
        names = booster.feature_name()
        values = predict(pred_contrib=True)
        values = values.reshape(-1, n_outputs, len(names) + 1)
        if offset is not None:
            values = np.insert(values, -1, offset.to_numpy(), axis=2)
            names = [*names, offset.columns[0]]
        if args.reasons:
            params = booster._predictor.params
            tables.append(reason_table(values[:, :, :-1], scores, params, names, args.reasons))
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
