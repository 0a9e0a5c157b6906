"""Turns a file's cells into numbers, dates and labels, with no silent guess."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nnboost._data.frames import column_array
from nnboost._data.notation import AS_LABELS, DoubtError, Notation, Survey, Typing
from nnboost._data.spelling import MISSING, Form
from nnboost.errors import NNBoostError

_IN_DOUBT = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_FEW_CELLS = 32


def settle(
    pieces: Iterable[pd.DataFrame], known: Mapping[str, Typing], separator: str
) -> list[Typing]:
    """Type each column by all of its cells. `known` is what the user or training has decided."""
    surveys: list[Survey] = []
    for piece in pieces:
        surveys = surveys or [Survey(name) for name in piece.columns]
        for survey, (name, cells) in zip(surveys, piece.items(), strict=True):
            if known.get(name) != AS_LABELS:
                survey.add(_distinct(cells))
    forms = [known[each.name][0] if each.name in known else each.form for each in surveys]
    marks = {each.sure_mark for each, form in zip(surveys, forms, strict=True) if form == "numbers"}
    typings: list[Typing] = []
    for survey, form in zip(surveys, forms, strict=True):
        trained = known[survey.name][1] if survey.name in known else None
        try:
            is_written = form in ("numbers", "dates")
            notation = (
                survey.notation(form, marks, separator, trained) if is_written else Notation()
            )
        except DoubtError as doubt:
            raise NNBoostError(
                f"Column {survey.name!r} has {doubt.cell!r} in data row {doubt.row + 1}, {doubt}"
            ) from None
        typings.append((form, notation))
    return typings


def typed(frame: pd.DataFrame, typings: list[Typing]) -> pd.DataFrame:
    """Convert the cells, as `settle` has decided."""
    pairs = zip(frame.items(), typings, strict=True)
    columns = {i: _values(cells, *typing) for i, ((_, cells), typing) in enumerate(pairs)}
    return pd.DataFrame(columns, frame.index).set_axis(frame.columns, axis=1)


def refuse_totals(cells: pd.DataFrame, values: pd.DataFrame) -> None:
    """Raise if the last row adds up the others: in two columns, or in one beside "Total"."""
    n_sums = 0
    for i in (i for i, dtype in enumerate(values.dtypes) if dtype.kind in "if"):
        numbers = column_array(values, i).astype(float)
        with np.errstate(all="ignore"):
            is_sum = np.isclose(np.nansum(numbers[:-1]), numbers[-1], 1e-4, 0)
        # Small whole numbers and amounts that cancel can add up by chance.
        n_sums += bool(is_sum and (abs(numbers[:-1]) < abs(numbers[-1]) / 2).mean() > 0.5)
    is_named = any("total" in cell.lower() or cell.lower() == "sum" for cell in cells.iloc[-1])
    if n_sums and (is_named or (n_sums > 1 and len(values) > 10)):
        raise NNBoostError(
            f"The last row, data row {len(values)}, holds the totals of the others: delete it"
        )


def _text(cells: pd.Series, gaps: tuple[str, ...]) -> pa.Array:
    """The cells, with nulls for gaps. Arrow's own functions cost much less than through pandas."""
    text = pa.chunked_array(pa.array(cells)).combine_chunks()
    is_gap = pc.is_in(pc.ascii_lower(text), pa.array(gaps))
    return pc.if_else(is_gap, None, text) if is_gap.true_count else text


def _as_plain_numbers(text: pa.Array, mark: str) -> NDArray[Any] | None:
    """Convert digits with at most a sign, a mark and an exponent: the usual case, and quick."""
    try:
        for part in (text[:_FEW_CELLS], text):  # A cast goes on after it has failed, slowly.
            if mark == "," and pc.match_substring(part, ".").true_count:
                return None
            floats = (pc.replace_substring(part, ",", ".") if mark == "," else part).cast("double")
    except pa.ArrowInvalid:
        return None
    numbers = floats.to_numpy(zero_copy_only=False, writable=True)
    if (numbers == np.floor(numbers)).all():
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.int64()).to_numpy(zero_copy_only=False, writable=True)
    return numbers


def _distinct(cells: pd.Series) -> Iterable[tuple[str, int, int]]:
    """The cells that a survey must see, each with its first row and its number of rows."""
    text = _text(cells, MISSING)
    text, rows = text.drop_null(), cells.index[np.asarray(text.is_valid())]
    if mark := next((each for each in ".," if _as_plain_numbers(text, each) is not None), None):
        for row, cell in zip(rows, text[:_FEW_CELLS].to_pylist(), strict=False):
            if mark in cell and not re.fullmatch(_IN_DOUBT, cell):  # No other cell can add to it.
                return [(cell, row, len(text))]
        has_mark, is_long = pc.match_substring(text, mark), pc.greater(pc.binary_length(text), 1)
        traits = [has_mark, is_long, pc.starts_with(text, "0"), pc.starts_with(text, "-")]
        if has_mark.true_count:
            traits.append(pc.match_substring_regex(text, _IN_DOUBT))
        index = sum(np.asarray(trait) << i for i, trait in enumerate(traits))
    else:
        index = text.dictionary_encode().indices.to_numpy()
    _, firsts, counts = np.unique(pd.factorize(index)[0], return_index=True, return_counts=True)
    return zip(text.take(firsts).to_pylist(), rows[firsts].tolist(), counts.tolist(), strict=True)


def _values(cells: pd.Series, form: Form, notation: Notation) -> Any:
    if form == "words":  # "NA" and "None" may well be labels
        return _text(cells, ("",)).to_pandas().array
    if form != "dates" and not notation.dash_is_zero:
        text = _text(cells, MISSING)
        if form == "truth values":
            return pd.array(pc.equal(pc.ascii_lower(text), "true").to_pandas(), "boolean")
        if (plain := _as_plain_numbers(text, notation.choice)) is not None:
            return plain
    index, distinct = pd.factorize(cells)
    values = np.array([notation.read(cell, form) for cell in pa.array(distinct).to_pylist()])[index]
    return (values * 1e6).round().astype("datetime64[us]") if form == "dates" else values
