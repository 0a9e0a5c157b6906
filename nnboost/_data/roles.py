"""The roles of a file's columns and side files, for `Dataset(path)` and the command line alike."""

import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.contents import DatasetContents
from nnboost._data.layout import Layout
from nnboost._data.names import default_names
from nnboost._data.notation import Typing
from nnboost._data.options import find_columns
from nnboost._data.parsing import holds_codes
from nnboost._data.readers import TableFile
from nnboost._data.readers.text import find_encoding, open_text
from nnboost._utils import logs
from nnboost.errors import NNBoostError

#: LightGBM reads these fields from files that are named like the data, plus a suffix.
SIDE_FILES = {
    "weight": ".weight",
    "group": ".query",
    "init_score": ".init",
    "position": ".position",
}
_MIN_COUNTED_ROWS = 20


@dataclass(frozen=True)
class Roles:
    """The columns that LightGBM's parameters name, each by its name in the file's frame."""

    label: Any
    weight: Any
    group: Any
    ignored: list[Any]
    #: All but the label. As in LightGBM, the other parameters count and name columns among these.
    others: list[Any]
    other_names: list[str]


def find_roles(file: TableFile, options: Mapping[str, Any], label: Any = None) -> Roles:
    """Resolve `label_column`, `weight_column`, `group_column` and `ignore_column`.

    `label` is the label's column where the options name none.
    """
    columns = list(file.data.columns)
    if "label_column" in options:
        label = _one_column("label_column", options, columns, [*map(str, columns)])
        if label in file.index_columns and str(label) not in str(options["label_column"]):
            raise NNBoostError(
                f"label_column={options['label_column']!r} is the file's row index: name the "
                "label, as in label_column='name:price'"
            )
    if label in file.repeats.values():
        raise NNBoostError(f"More than one column is named {label!r}, so it cannot be the label")
    others = [column for column in columns if column != label]
    names = [*map(str, others)] if file.has_header else default_names(len(others))
    weight = _one_column("weight_column", options, others, names)
    group = _one_column("group_column", options, others, names)
    ignored = find_columns("ignore_column", options.get("ignore_column", []), names)
    return Roles(label, weight, group, [others[i] for i in ignored], others, names)


def _one_column(
    setting: str, options: Mapping[str, Any], columns: list[Any], names: list[str]
) -> Any:
    positions = find_columns(setting, options.get(setting, []), names)
    if setting in options and len(positions) != 1:
        raise NNBoostError(f"{setting} must name one column, not {options[setting]!r}")
    return columns[positions[0]] if positions else None


def typings_like(
    reference: DatasetContents | Layout | None, columns: list[Any], has_names: bool
) -> dict[Any, Typing]:
    """How `reference` read each of these columns."""
    if reference is None:
        return {}
    own = columns_like(reference, columns, has_names)
    return {own[i]: typing for i, typing in reference.typings().items() if i in own}


def columns_like(
    reference: DatasetContents | Layout, columns: list[Any], has_names: bool
) -> dict[int, Any]:
    """The file's column for each position of `reference`. Without names, their order decides."""
    if not has_names:
        return dict(enumerate(columns))
    if isinstance(reference, Layout):
        positions = reference.positions_by_name([*map(str, columns)])
        return {} if positions is None else {i: columns[p] for i, p in enumerate(positions)}
    by_name = {str(column): column for column in columns}
    theirs = reference.table_names or reference.names or []
    return {i: by_name[name] for i, name in enumerate(theirs) if name in by_name}


def training_frame(
    file: TableFile, as_text: Iterable[Any], as_numbers: Set[Any], known: Mapping[Any, Typing]
) -> pd.DataFrame:
    """The file's values. Codes stay strings, as they do in a frame, and so does `as_text`.

    `as_numbers` are the label and the like, where "1.5" and "1.50" mean the same.
    """
    if file.format != "delimited":
        return file.data
    codes = [name for name, cells in file.data.items() if name not in known and holds_codes(cells)]
    return file.typed({*as_text, *codes} - as_numbers, known).data


def unused_index(file: TableFile, reference: DatasetContents | Layout | None) -> list[Any]:
    """The file's row index, unless `reference` has read it as a feature."""
    index = file.index_columns
    if not (file.has_header or reference) and _counts_rows(file.data.iloc[:, 0]):
        logs.warn(
            "The file has no header, and its first column only counts the rows. If that is a row "
            "index, save the file without it: it would be read as the label or as a feature"
        )
    if not (index and reference and reference.table_names):
        return index
    used = {reference.table_names[i] for i in reference.typings()}
    return [column for column in index if str(column) not in used]


def _counts_rows(cells: pd.Series) -> bool:
    start = 1 if cells.iloc[0] == "1" else 0
    return len(cells) >= _MIN_COUNTED_ROWS and all(
        cell == str(number) for number, cell in enumerate(cells, start)
    )


def read_side_file(path: str | os.PathLike[str], field: str) -> NDArray[np.float64] | None:
    """One of `SIDE_FILES`, of shape (lines, values in a line), or None if there is no such file."""
    side = Path(os.fspath(path) + SIDE_FILES[field])
    if not side.is_file():
        return None
    try:
        with open_text(side, find_encoding(side)) as lines:
            return np.loadtxt(lines, ndmin=2)
    except ValueError as error:
        raise NNBoostError(f"Cannot read {side}: {error}") from error
