"""A file's predictions as a table, with class labels and a row for each of the input's."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nnboost._data.readers import TableFile, open_table
from nnboost._data.task import find_columns
from nnboost.errors import NNBoostError


def predict_file(booster: Any, args: Namespace) -> pd.DataFrame:
    file, data = open_table(args.data), args.data
    if file.format == "delimited" and not file.has_header and booster._notes.get("columns"):
        file = _with_names(file, booster)
        unread = set(file.data.columns) - set(booster.feature_name())
        data = file.typed(unread | set(booster._notes["text_columns"])).data
    kept = find_columns(file.data, args.keep)
    predicted = booster.predict(data, raw_score=args.raw_score, num_threads=args.threads or 0)
    table = _as_table(predicted, [] if args.raw_score else booster._notes.get("classes"))
    for position, name in enumerate(kept):
        if name in table:
            raise NNBoostError(f"Cannot keep {name!r}: the output already has such a column")
        table.insert(position, name, file.data[name].array)
    if args.keep_empty_rows and file.n_empty_rows:
        is_filled = open_table(args.data, keep_empty_rows=True).data.ne("").any(axis=1)
        table = table.set_axis(np.flatnonzero(is_filled)).reindex(range(len(is_filled)))
    return table


def _with_names(file: TableFile, booster: Any) -> TableFile:
    """A file with no header is laid out like the training file, or holds the features alone."""
    columns, target = booster._notes["columns"], booster._notes["target"]
    layouts = [columns, [name for name in columns if name != target], booster.feature_name()]
    for names in layouts:
        if len(names) == file.data.shape[1]:
            return replace(file, data=file.data.set_axis(names, axis=1))
    raise NNBoostError(
        f"The data has no header and {file.data.shape[1]} columns, where the training file had "
        f"{len(columns)}: add a row of names"
    )


def _as_table(predicted: np.ndarray, classes: list[Any] | None) -> pd.DataFrame:
    if not classes:
        if predicted.ndim == 1:
            return pd.DataFrame({"prediction": predicted})
        return pd.DataFrame(predicted).add_prefix("prediction_")
    by_class = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
    table = pd.DataFrame(by_class, columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", pd.array(classes)[by_class.argmax(axis=1)])
    return table
