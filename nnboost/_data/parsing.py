"""The one place where columns of strings become numbers, dates or vectors, in tables and files.

Both count their cells' formats in a `FormatCounts`, infer a `Typing`, and convert by it. They
differ in an ambiguous column: a file's is an error, and a table's stays categories, with a warning.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nnboost._data.notation import (
    AS_CATEGORIES,
    ENOUGH_CELLS,
    AmbiguousFormatError,
    FormatCounts,
    Notation,
    Typing,
    would_merge,
)
from nnboost._data.spelling import MISSING, Cell, Form, is_missing, parse_cell, parse_vector
from nnboost._data.tables import RowIndex, Table
from nnboost._utils import logs
from nnboost.errors import NNBoostError

Floats = NDArray[np.float64]

_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_FEW_CELLS = 32


def infer_typings(
    table: Table,
    positions: list[int],
    names: list[str],
    gather_each: Callable[[Callable[[], Any]], list[Any]],
) -> dict[int, Typing]:
    """Find the columns of strings that hold numbers, dates or vectors.

    `gather_each` calls a function on every rank and lists the results.
    """
    whole = table.whole  # so that all folds agree

    def count() -> dict[int, FormatCounts]:
        return {i: _counted(*whole.factorize(slice(None), i), names[i]) for i in positions}

    counts, *others = gather_each(count)
    for rank, i in product(others, positions):
        counts[i].merge(rank[i])
    forms = {i: counts[i].form for i in positions}
    marks = {counts[i].sure_mark for i, form in forms.items() if form == "numbers"}
    typings: dict[int, Typing] = {}
    for i, form in forms.items():
        if form == "vectors":
            typings[i] = form, Notation()
        elif form == "dates" or (form == "numbers" and not counts[i].would_merge_as_numbers):
            try:
                typings[i] = form, counts[i].notation(form, marks)
            except AmbiguousFormatError as error:
                logs.warn(
                    f"Column {names[i]!r} is read as categories: it has {error.cell!r} {error}"
                )
    return typings


def parse_column(table: Table, rows: RowIndex, position: int, typing: Typing, name: str) -> Floats:
    """Read a column as it was in training: shape (rows,), or (rows, length) for vectors.

    All of the column is converted at the first call, so that its stray words are named once.
    """
    form, notation = typing
    if table.kinds[position] == form == "vectors":
        return table.vectors(rows, position)
    if table.kinds[position] == form:
        values = table.numbers(rows, np.array([position]))[:, 0]
        return values if table.time_zone(position) else notation.to_utc(values, name)
    if (parsed := table.parsed.get((position, typing))) is None:
        index, cells = table.whole.factorize(slice(None), position)
        if form == "vectors":
            values = _parse_vectors(index, cells, name)
        else:
            values = _parse_values(index, cells, typing, name, bool(table.time_zone(position)))
            if any(map(_is_suspect, cells, values.tolist())):  # Most columns need no counting.
                _check(_counted(index, cells, name), typing)
        parsed = table.parsed[position, typing] = index, values
    index, values = parsed
    return values[index[table.rows_of_whole(rows)]]


def infer_file_typings(
    pieces: Iterable[pd.DataFrame], known: Mapping[str, Typing], separator: str
) -> list[Typing]:
    """Type each column by all of its cells. `known` is what the user or training has decided."""
    columns: list[FormatCounts] = []
    for piece in pieces:
        columns = columns or [FormatCounts(name) for name in piece.columns]
        for counts, (name, cells) in zip(columns, piece.items(), strict=True):
            if known.get(name) != AS_CATEGORIES:
                counts.add(_representatives(cells))
    forms = [known[each.name][0] if each.name in known else each.form for each in columns]
    marks = {each.sure_mark for each, form in zip(columns, forms, strict=True) if form == "numbers"}
    typings: list[Typing] = []
    for counts, form in zip(columns, forms, strict=True):
        notation, trained = Notation(), known[counts.name][1] if counts.name in known else None
        if form in ("numbers", "dates"):
            try:
                notation = counts.notation(form, marks, separator, trained)
            except AmbiguousFormatError as error:
                raise NNBoostError(
                    f"Column {counts.name!r} has {error.cell!r} in data row {error.row + 1}, "
                    f"{error}"
                ) from None
            counts.warn_of_strays(form)
        typings.append((form, notation))
    return typings


def holds_codes(cells: pd.Series) -> bool:
    """Whether a file's column has different codes that would become one number."""
    strings = _to_arrow(cells, MISSING).drop_null()
    if len(distinct := strings[: 4 * ENOUGH_CELLS].unique()) < ENOUGH_CELLS:
        distinct = strings.unique()
    return would_merge(distinct[:ENOUGH_CELLS].to_pylist(), len(strings))


def parse_frame(frame: pd.DataFrame, typings: list[Typing]) -> pd.DataFrame:
    """Convert a file's strings, as `infer_file_typings` has decided."""
    pairs = zip(frame.items(), typings, strict=True)
    columns = {i: _parse_series(cells, *typing) for i, ((_, cells), typing) in enumerate(pairs)}
    return pd.DataFrame(columns, frame.index).set_axis(frame.columns, axis=1)


def _counted(index: NDArray[np.int64], cells: list[Cell], name: str) -> FormatCounts:
    used, firsts, sizes = np.unique(index, return_index=True, return_counts=True)
    counts, each = FormatCounts(name), zip(used.tolist(), firsts.tolist(), sizes.tolist())  # noqa: B905
    counts.add((cells[i], row, n_rows) for i, row, n_rows in each if i >= 0)
    return counts


def _parse_values(
    index: NDArray[np.int64], cells: list[Cell], typing: Typing, name: str, is_utc: bool = False
) -> Floats:
    """The value of each distinct cell, and then NaN for the index −1."""
    (form, notation), values = typing, np.empty(len(cells) + 1)
    values[-1] = np.nan
    for i, cell in enumerate(cells):
        try:
            values[i] = notation.read(cell, form)
        except ValueError:
            raise _unlike_training(name, typing, int(np.argmax(index == i)), cell) from None
    if form == "dates" and notation.zone and not is_utc:
        local = [i for i, cell in enumerate(cells) if not parse_cell(cell)[0].zone]
        values[local] = notation.to_utc(values[local], name)
    return values


def _is_suspect(cell: Cell, value: float) -> bool:
    """Whether it is a stray word, or a percentage that may stand beside a bare number."""
    return not is_missing(str(cell).strip()) if math.isnan(value) else "%" in str(cell)


def _check(counts: FormatCounts, typing: Typing) -> None:
    """Name stray words, or refuse them."""
    try:
        counts.check(*typing)
    except AmbiguousFormatError as error:
        raise _unlike_training(counts.name, typing, error.row, error.cell) from None
    counts.warn_of_strays(typing[0])


def _unlike_training(name: str, typing: Typing, row: int, cell: Cell) -> NNBoostError:
    return NNBoostError(
        f"Column {name!r} held {typing[0]}{typing[1]} in training, but row {row} has {cell!r}"
    )


def _parse_vectors(index: NDArray[np.int64], cells: list[Cell], name: str) -> Floats:
    """Shape (distinct cells + 1, length). A missing cell, and the last row, are all NaN."""
    values = np.empty((len(cells) + 1, 0))
    for i, cell in enumerate(str(each).strip() for each in cells):
        if is_missing(cell):
            continue
        if (vector := parse_vector(cell) or []) and not values.size:
            values = np.full((len(values), len(vector)), np.nan)
        if not vector or len(vector) != values.shape[1]:
            raise NNBoostError(
                f"Column {name!r} must hold vectors of numbers of one length, but row "
                f"{np.argmax(index == i)} has {cell!r:.60}"
            )
        values[i] = vector
    return values


def _parse_series(cells: pd.Series, form: Form, notation: Notation) -> Any:
    if form in ("words", "vectors"):  # "NA" and "None" may well be categories
        return _to_arrow(cells, ("",)).to_pandas().array
    if form != "dates" and not notation.dash_is_zero:
        strings = _to_arrow(cells, MISSING)
        if form == "booleans":
            return pd.array(pc.equal(pc.ascii_lower(strings), "true").to_pandas(), "boolean")
        if (plain := _as_plain_numbers(strings, notation.choice)) is not None:
            return plain
    index, distinct = pd.factorize(cells)
    typing = form, notation
    values = _parse_values(index, pa.array(distinct).to_pylist(), typing, str(cells.name))[index]
    if form != "dates":
        return values
    dates = pd.array((values * 1e6).round().astype("datetime64[us]"))
    return dates.tz_localize("UTC") if notation.zone else dates


def _to_arrow(cells: pd.Series, missing: tuple[str, ...]) -> pa.Array:
    """The cells, with nulls for `missing`. Arrow's functions cost much less than through pandas."""
    strings = pa.chunked_array(pa.array(cells)).combine_chunks()
    is_null = pc.is_in(pc.ascii_lower(strings), pa.array(missing))
    return pc.if_else(is_null, None, strings) if is_null.true_count else strings


def _as_plain_numbers(strings: pa.Array, mark: str) -> Any:
    """Convert digits with at most a sign, a mark and an exponent: the usual case, and quick."""
    try:
        for part in (strings[:_FEW_CELLS], strings):  # A cast goes on after it has failed, slowly.
            if mark == "," and pc.match_substring(part, ".").true_count:
                return None
            floats = (pc.replace_substring(part, ",", ".") if mark == "," else part).cast("double")
    except pa.ArrowInvalid:
        return None
    numbers = floats.to_numpy(zero_copy_only=False, writable=True)
    if strings.null_count and (np.abs(numbers) >= 2**53).any():
        with contextlib.suppress(pa.ArrowInvalid):
            return pd.Int64Dtype().__from_arrow__(strings.cast(pa.int64()))
    if (numbers == np.floor(numbers)).all():
        with contextlib.suppress(pa.ArrowInvalid):
            return strings.cast(pa.int64()).to_numpy(zero_copy_only=False, writable=True)
    return numbers


def _representatives(cells: pd.Series) -> Iterable[tuple[str, int, int]]:
    """At least one cell of each format, with its first row and the rows that it stands for."""
    text = _to_arrow(cells, MISSING)
    text, rows = text.drop_null(), cells.index[np.asarray(text.is_valid())]
    if mark := next((each for each in ".," if _as_plain_numbers(text, each) is not None), None):
        for row, cell in zip(rows, text[:_FEW_CELLS].to_pylist(), strict=False):
            if mark in cell and not re.fullmatch(_AMBIGUOUS_NUMBER, cell):  # It decides alone.
                return [(cell, row, len(text))]
        has_mark, is_long = pc.match_substring(text, mark), pc.greater(pc.binary_length(text), 1)
        traits = [has_mark, is_long, pc.starts_with(text, "0"), pc.starts_with(text, "-")]
        if has_mark.true_count:
            traits.append(pc.match_substring_regex(text, _AMBIGUOUS_NUMBER))
        index = sum(np.asarray(trait) << i for i, trait in enumerate(traits))
    else:
        index = text.dictionary_encode().indices.to_numpy()
    _, firsts, counts = np.unique(pd.factorize(index)[0], return_index=True, return_counts=True)
    return zip(text.take(firsts).to_pylist(), rows[firsts].tolist(), counts.tolist(), strict=True)
