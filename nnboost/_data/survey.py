"""Deciding, from every rank's training rows, what each column is and which labels it has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from nnboost._data.labels import Label, in_order
from nnboost._data.tables import LABELLED, TYPED, Kind, Table
from nnboost._utils import logs
from nnboost.errors import NNBoostError

T = TypeVar("T")
Gather = Callable[[Any], list[Any]]


@dataclass(frozen=True)
class Source:
    """Training rows, and what the user said of their columns."""

    table: Table
    names: list[str] | None = None
    #: Positions of the categorical columns, or None to go by the columns' types.
    categorical: frozenset[int] | None = None

    def is_categorical(self, position: int, kind: Kind) -> bool:
        """LightGBM's rule, and text too, which could be nothing else."""
        if self.categorical is None:
            return kind in (Kind.TEXT, Kind.CATEGORY)
        return kind is Kind.TEXT or position in self.categorical

    def categorical_positions(self) -> list[int]:
        return [i for i, kind in enumerate(self.table.kinds) if self.is_categorical(i, kind)]


@dataclass
class ColumnTypes:
    """Every column that is not a plain number, by position."""

    dates: list[int] = field(default_factory=list)
    categories: dict[int, list[Label]] = field(default_factory=dict)
    #: Columns of labels that count as numbers, by their place in this order.
    ordinals: dict[int, list[Label]] = field(default_factory=dict)
    #: The categories that a column's type lists, used or not.
    declared: dict[int, list[Label]] = field(default_factory=dict)


def on_every_rank(gather: Gather, compute: Callable[[], T]) -> list[T]:
    """Gather each rank's result. If one rank fails all do, so that none is left waiting."""
    try:
        result = compute()
    except (NNBoostError, TypeError, OSError) as error:
        gather((None, str(error)))
        raise
    outcomes = gather((result, None))
    for rank, (_, message) in enumerate(outcomes):
        if message is not None:
            raise NNBoostError(f"Rank {rank} has bad data: {message}")
    return [result for result, _ in outcomes]


def survey(source: Source, names: list[str], gather: Gather) -> ColumnTypes:
    table = source.table
    kinds = _agreed_kinds(table, names, gather)
    categorical = [i for i, kind in enumerate(kinds) if source.is_categorical(i, kind)]
    typed = [i for i, kind in enumerate(kinds) if kind in TYPED]

    def local_labels() -> tuple[list[list[Label]], list[list[Label]]]:
        return (
            [_observed(table, i, names[i]) for i in categorical],
            [table.declared(i) if table.kinds[i] in TYPED else [] for i in typed],
        )

    ranks = on_every_rank(gather, local_labels)
    found = ColumnTypes()
    for i, position in enumerate(categorical):
        found.categories[position] = in_order(label for seen, _ in ranks for label in seen[i])
    for i, position in enumerate(typed):
        is_ordinal = position not in found.categories
        lists = [declared[i] for _, declared in ranks]
        found.declared[position] = _merged(lists, names[position], kinds[position], is_ordinal)
        if is_ordinal:
            found.ordinals[position] = found.declared[position]
    found.dates = [
        i for i, kind in enumerate(kinds) if kind is Kind.DATE and i not in found.categories
    ]
    return found


def _agreed_kinds(table: Table, names: list[str], gather: Gather) -> list[Kind]:
    """Where ranks differ, one whose column is empty has no say."""
    ranks = gather(table.kinds)
    kinds = list(ranks[0])
    if all(theirs == kinds for theirs in ranks):
        return kinds
    disputed = [i for i, kind in enumerate(kinds) if any(theirs[i] != kind for theirs in ranks)]
    filled = on_every_rank(gather, lambda: [_has_values(table, i) for i in disputed])
    for i, position in enumerate(disputed):
        votes = {theirs[position] for theirs, has in zip(ranks, filled, strict=True) if has[i]}
        if len(votes) > 1 and not votes <= set(LABELLED):
            raise NNBoostError(
                f"Column {names[position]!r} differs between ranks: it holds "
                + " on one and ".join(sorted(votes))
                + " on another"
            )
        kinds[position] = Kind.TEXT if len(votes) > 1 else next(iter(votes), kinds[position])
    return kinds


def _has_values(table: Table, position: int) -> bool:
    if table.kinds[position] in (Kind.NUMBER, Kind.DATE):
        column = np.array([position])
        return any(not np.isnan(table.numbers(rows, column)).all() for rows in table.blocks())
    return any(table.levels(rows, position)[1] for rows in table.blocks())


def _observed(table: Table, position: int, name: str) -> list[Label]:
    seen = {label: None for rows in table.blocks() for label in table.levels(rows, position)[1]}
    if table.kinds[position] is not Kind.NUMBER:
        return list(seen)
    labels: list[Label] = [label for label in seen if not isinstance(label, str) and label >= 0]
    if len(labels) < len(seen):
        logs.warn(
            f"Negative or infinite values in the categorical column {name!r} count as missing"
        )
    return labels


def _merged(lists: list[list[Label]], name: str, kind: Kind, is_ordinal: bool) -> list[Label]:
    """One list of declared categories, in an order that contradicts no rank's."""
    longest = max(lists, key=len)
    if all(labels == longest for labels in lists):
        return longest
    union = in_order(label for labels in lists for label in labels)
    for candidate in (longest, union):
        if all(_keeps_order(labels, candidate) for labels in lists):
            return candidate
    if is_ordinal and kind is Kind.ORDERED:
        raise NNBoostError(f"The ranks order the categories of column {name!r} differently")
    return union


def _keeps_order(labels: list[Label], whole: list[Label]) -> bool:
    remaining = iter(whole)
    return all(label in remaining for label in labels)
