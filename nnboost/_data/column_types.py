"""Infers, from every rank's training rows, what each column is and which labels it has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from nnboost._data.labels import Label, in_order, shortened
from nnboost._data.prose import reads_as_text
from nnboost._data.tables import LABELLED, TYPED, DatasetContents, Kind, Table
from nnboost._utils import logs
from nnboost.errors import NNBoostError

T = TypeVar("T")
Gather = Callable[[Any], list[Any]]


@dataclass
class ColumnTypes:
    """The type and labels of every column that is not a plain number, by position."""

    dates: list[int] = field(default_factory=list)
    categories: dict[int, list[Label]] = field(default_factory=dict)
    #: Columns of labels that count as numbers, by their place in this order.
    ordinals: dict[int, list[Label]] = field(default_factory=dict)
    #: The categories that a column's type lists, used or not.
    declared: dict[int, list[Label]] = field(default_factory=dict)
    #: The columns of categories that are also read by their words.
    text: list[int] = field(default_factory=list)
    #: The length of each column of vectors. It is also among the categories, with no labels.
    vectors: dict[int, int] = field(default_factory=dict)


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


def infer_column_types(contents: DatasetContents, names: list[str], gather: Gather) -> ColumnTypes:
    """Find the type and labels of each column, from the rows that all ranks hold together."""
    table = contents.table
    kinds = _agreed_kinds(table, names, gather)
    categorical = sorted({*contents.categorical_positions(kinds), *(contents.text or ())})
    typed = [i for i, kind in enumerate(kinds) if kind in TYPED]
    seen = on_every_rank(gather, lambda: {i: _observed(table, i, names[i]) for i in categorical})
    listed = gather({i: table.declared(i) if table.kinds[i] in TYPED else [] for i in typed})
    types = ColumnTypes()
    types.categories = {i: in_order(label for rank in seen for label in rank[i]) for i in seen[0]}
    types.vectors = _agreed_lengths(table, kinds, names, gather)
    for i, labels in types.categories.items():
        is_named = contents.text is not None and i in contents.text
        if is_named and i in types.vectors:
            raise NNBoostError(f"text_feature names {names[i]!r}, which holds vectors")
        if is_named or (contents.text is None and reads_as_text(labels, kinds[i] in TYPED)):
            types.text.append(i)
            types.categories[i] = in_order(shortened(labels))
    types.dates = [i for i, kind in enumerate(kinds) if kind is Kind.DATE and i not in seen[0]]
    for i in typed:
        must_keep_order = kinds[i] is Kind.ORDERED and i not in types.categories
        types.declared[i] = _merged([rank[i] for rank in listed], names[i], must_keep_order)
        if i in types.text:
            types.declared[i] = list(dict.fromkeys(shortened(types.declared[i])))
    types.ordinals = {i: types.declared[i] for i in typed if i not in types.categories}
    return types


def _agreed_kinds(table: Table, names: list[str], gather: Gather) -> list[Kind]:
    """Return each column's kind. Where ranks differ, one whose column is empty has no say."""
    ranks = gather(table.kinds)
    kinds = list(ranks[0])
    if all(theirs == kinds for theirs in ranks):
        return kinds
    disputed = [i for i, kind in enumerate(kinds) if any(theirs[i] != kind for theirs in ranks)]
    filled = on_every_rank(gather, lambda: [table.has_values(i) for i in disputed])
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


def _agreed_lengths(
    table: Table, kinds: list[Kind], names: list[str], gather: Gather
) -> dict[int, int]:
    """Return the length of each column of vectors, having checked every cell."""

    def own(position: int) -> set[int]:
        blocks = table.blocks(1 << 12) if table.kinds[position] is Kind.VECTOR else ()
        return {table.vectors(rows, position).shape[1] for rows in blocks}

    lengths = {}
    for i in (i for i, kind in enumerate(kinds) if kind is Kind.VECTOR):
        lengths[i], *others = set.union(*on_every_rank(gather, partial(own, i)))
        if others:
            raise NNBoostError(f"The ranks differ in the length of the vectors in {names[i]!r}")
    return lengths


def _observed(table: Table, position: int, name: str) -> list[Label]:
    if table.kinds[position] is Kind.VECTOR:
        return []
    seen = {label: None for rows in table.blocks() for label in table.levels(rows, position)[1]}
    if table.kinds[position] is not Kind.NUMBER:
        return list(seen)
    labels: list[Label] = [label for label in seen if not isinstance(label, str) and label >= 0]
    if len(labels) < len(seen):
        logs.warn(
            f"Negative or infinite values in the categorical column {name!r} count as missing"
        )
    return labels


def _merged(lists: list[list[Label]], name: str, must_keep_order: bool) -> list[Label]:
    """Return one list of declared categories, in an order that contradicts no rank's."""
    longest = max(lists, key=len)
    if all(labels == longest for labels in lists):
        return longest
    union = in_order(label for labels in lists for label in labels)
    for candidate in (longest, union):
        if all(_keeps_order(labels, candidate) for labels in lists):
            return candidate
    if must_keep_order:
        raise NNBoostError(f"The ranks order the categories of column {name!r} differently")
    return union


def _keeps_order(labels: list[Label], whole: list[Label]) -> bool:
    remaining = iter(whole)
    return all(label in remaining for label in labels)
