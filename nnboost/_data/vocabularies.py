"""Chooses, from every rank's training rows, the categories that a model may store."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.categories import Category, can_be_hashed, hashed, in_order
from nnboost._data.contents import DatasetContents
from nnboost._data.layout import Column
from nnboost._data.ranks import Gather, on_every_rank
from nnboost._data.tables import TYPED, Kind, Table
from nnboost._utils import logs
from nnboost._utils.privacy import MIN_ROWS
from nnboost.errors import NNBoostError

#: Rare categories are worth an effect if their rows' labels agree by this many standard errors.
_MIN_Z_SCORE = 3.0

#: The training rows that have each category. Missing cells are counted under None.
Counts = Counter[Category | None]


def count_categories(
    contents: DatasetContents,
    positions: list[int],
    names: Mapping[int, str] | list[str],
    gather: Gather,
) -> dict[int, Counts]:
    """Count each category's rows, over all ranks. A row of weight zero is not trained on."""
    ranks = on_every_rank(gather, lambda: [_count(contents, i, names[i]) for i in positions])
    by_column = zip(positions, *ranks, strict=True)
    return {i: sum(others, first) for i, first, *others in by_column}


def common_categories(counts: Counts) -> list[Category]:
    """The categories that a model may store. A constant column is of no use, and keeps none."""
    if len(counts) < 2:
        return []
    return in_order(each for each, n in counts.items() if n >= MIN_ROWS and each is not None)


def declared_orders(
    table: Table, position: int, kept: list[Category], gather: Gather
) -> list[list[Category]]:
    """The `kept` categories in the order of each rank's type."""
    declared, is_kept = table.declared(position) if table.kinds[position] in TYPED else [], {*kept}
    return gather([each for each in declared if each in is_kept])


def unknown(column: Column, cells: list[Category]) -> list[Category]:
    """The cells for which the column has no code."""
    codes = column.vocabulary.codes(column.cut(cells), np.arange(len(cells)))
    return [cells[i] for i in np.flatnonzero(codes < 0).tolist()]


def with_hashes(
    column: Column, contents: DatasetContents, position: int, counts: Counts, gather: Gather
) -> Column:
    """Add hashes of the rare categories that repeat, if they say something about the label."""
    repeating = (each for each, n in counts.items() if each is not None and 1 < n < MIN_ROWS)
    if not (rare := unknown(column, [*filter(can_be_hashed, repeating)])):
        return column
    ranks = on_every_rank(gather, lambda: _labelled_rows(contents, position, rare))
    if any(labels is None for _, labels in ranks):
        return column
    if _agreement(*map(np.concatenate, zip(*ranks, strict=True))) < _MIN_Z_SCORE:
        return column
    # Models that are blended must hash alike, so the salt follows from the column's name.
    salt = column.salt or 1 + zlib.crc32(column.name.encode(errors="surrogatepass"))
    return replace(column, categories=column.categories + in_order(hashed(rare, salt)), salt=salt)


def merged(lists: list[list[Category]], name: str, must_keep_order: bool) -> list[Category]:
    """Return one list of declared categories, in an order that contradicts no rank's."""
    longest = max(lists, key=len)
    if all(each == longest for each in lists):
        return longest
    union = in_order(category for each in lists for category in each)
    for candidate in (longest, union):
        if all(_keeps_order(each, candidate) for each in lists):
            return candidate
    if must_keep_order:
        raise NNBoostError(f"The ranks order the categories of column {name!r} differently")
    return union


def _keeps_order(categories: list[Category], whole: list[Category]) -> bool:
    remaining = iter(whole)
    return all(each in remaining for each in categories)


def _count(contents: DatasetContents, position: int, name: str) -> Counts:
    table, weight = contents.table, contents.fields.get("weight")
    counts: Counts = Counter()
    for rows in table.blocks():
        index, cells = table.factorize(rows, position)
        index = index if weight is None else index[weight[rows] > 0]
        n_rows = np.bincount(index + 1, minlength=len(cells) + 1).tolist()
        for cell, n in zip([None, *cells], n_rows, strict=True):
            counts[cell] += n
    if table.kinds[position] is Kind.NUMBER and (
        invalid := [each for each in counts if isinstance(each, str) or (each or 0) < 0]
    ):
        logs.warn(
            f"Negative or infinite values in the categorical column {name!r} count as missing"
        )
        counts[None] += sum(map(counts.pop, invalid))
    return +counts


def _labelled_rows(
    contents: DatasetContents, position: int, categories: list[Category]
) -> tuple[NDArray[np.int64], NDArray[np.float64] | None]:
    """The rows that have one of these categories: the place of each one's, and their labels."""
    index, cells = contents.table.factorize(slice(None), position)
    places = {each: i for i, each in enumerate(categories)}
    codes = np.array([*(places.get(each, -1) for each in cells), -1])[index]
    label, weight = contents.fields.get("label"), contents.fields.get("weight")
    rows = codes >= 0 if weight is None else (codes >= 0) & (weight > 0)
    return codes[rows], None if label is None else label[rows]


def _agreement(codes: NDArray[np.int64], labels: NDArray[np.float64]) -> float:
    """A z-score: Σ rᵢrⱼ over the pairs of rows with one code, where r is a label's centred rank."""
    ranks = pd.DataFrame(labels).rank()
    total = variance = 0.0
    for r in (ranks - ranks.mean()).fillna(0).to_numpy().T:
        sums, squares = np.bincount(codes, r), np.bincount(codes, r**2)
        total += sums @ sums - squares.sum()
        variance += 2 * (squares @ squares - (r**4).sum())
    return total / variance**0.5 if variance > 0 else 0.0
