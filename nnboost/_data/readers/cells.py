"""Turns a file's cells into numbers, dates and labels, with no silent guess."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from nnboost._data.notation import AS_LABELS, DoubtError, Notation, Survey, Typing
from nnboost._data.spelling import MISSING, Form
from nnboost.errors import NNBoostError

_IN_DOUBT = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def settle(
    pieces: Iterable[pd.DataFrame], known: Mapping[str, Typing], separator: str
) -> list[Typing]:
    """Type each column by all of its cells. `known` is what the user or training has decided."""
    surveys: list[Survey] = []
    for piece in pieces:
        surveys = surveys or [Survey(name) for name in piece.columns]
        for survey, (name, cells) in zip(surveys, piece.items(), strict=True):
            if known.get(name) != AS_LABELS:
                survey.add(_distinct(_present(cells)))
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
    for _, column in values.select_dtypes("number").items():
        numbers = column.to_numpy(float)
        with np.errstate(all="ignore"):
            is_sum = np.isclose(np.nansum(numbers[:-1]), numbers[-1], 1e-4, 0)
        # Small whole numbers and amounts that cancel can add up by chance.
        n_sums += bool(is_sum and (abs(numbers[:-1]) < abs(numbers[-1]) / 2).mean() > 0.5)
    is_named = any("total" in cell.lower() or cell.lower() == "sum" for cell in cells.iloc[-1])
    if n_sums and (is_named or (n_sums > 1 and len(values) > 10)):
        raise NNBoostError(
            f"The last row, data row {len(values)}, holds the totals of the others: delete it"
        )


def _present(cells: pd.Series) -> pd.Series:
    return cells[~cells.str.lower().isin(MISSING)]


def _as_plain_numbers(cells: pd.Series, mark: str) -> NDArray[Any] | None:
    """Convert digits with at most a sign, a mark and an exponent: the usual case, and quick."""
    if mark == ",":
        if cells.str.contains(".", regex=False).any():
            return None
        cells = cells.str.replace(",", ".")
    try:
        numbers = pa.array(cells).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if (numbers != np.floor(numbers)).any():  # a cast that fails is slow
        return numbers
    try:
        return pa.array(cells).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return numbers


def _distinct(cells: pd.Series) -> Iterable[tuple[str, int, int]]:
    """The cells that a survey must see, each with its first row and its number of rows."""
    if any(_as_plain_numbers(cells, mark) is not None for mark in ".,"):
        patterns = (_IN_DOUBT, r".*[.,].*", r"0\d+", r"\d+")
        traits = sum(cells.str.fullmatch(p).to_numpy(bool) << i for i, p in enumerate(patterns))
        index = pd.factorize(traits)[0]  # one of each spelling will do
    else:
        index = pd.factorize(cells)[0]
    _, firsts, counts = np.unique(index, return_index=True, return_counts=True)
    shown = cells.iloc[firsts]
    return zip(pa.array(shown).to_pylist(), shown.index.tolist(), counts.tolist(), strict=True)


def _values(cells: pd.Series, form: Form, notation: Notation) -> pd.Series:
    if form == "words":  # "NA" and "None" may well be labels
        return pd.Series(pa.array(cells.mask(cells == "")).to_pandas()).set_axis(cells.index)
    if form != "dates" and not notation.dash_is_zero:
        present = _present(cells)
        if form == "truth values":
            return (present.str.lower() == "true").astype("boolean")
        if (plain := _as_plain_numbers(present, notation.choice)) is not None:
            return pd.Series(plain, present.index)
    index, distinct = pd.factorize(cells)
    values = np.array([notation.read(cell, form) for cell in pa.array(distinct).to_pylist()])[index]
    if form == "dates":
        values = (values * 1e6).round().astype("datetime64[us]")
    return pd.Series(values, cells.index)
