"""Infers, from every rank's training rows, what each column is and which labels it has."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from nnboost._data.contents import DatasetContents
from nnboost._data.labels import Label, folded, in_order, shortened
from nnboost._data.notation import AS_VECTORS, Notation
from nnboost._data.parsing import infer_typings, parse_column
from nnboost._data.prose import reads_as_text
from nnboost._data.ranks import Gather, on_every_rank
from nnboost._data.tables import LABELLED, TYPED, Kind, Table, other_than_numbers
from nnboost._utils import logs
from nnboost.errors import NNBoostError

_BLOCK_CELLS = 1 << 20
#: Among more labels, keys differ in letter case by chance.
_MOST_LABELS_COMPARED = 1000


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
    #: The columns that had no value. They count as numbers, and anything else in them is missing.
    empty: frozenset[int] = frozenset()


def infer_column_types(
    contents: DatasetContents, names: list[str], gather: Gather, only: Set[int] | None = None
) -> tuple[ColumnTypes, dict[int, Notation]]:
    """Find the type, labels and notation of each column, from the rows of all ranks together.

    With `only`, the other columns are not looked at.
    """
    table = contents.table
    kinds = _agreed_kinds(table, names, gather)
    listed = {*contents.categorical_positions(kinds), *(contents.text or ())}
    if only is not None:
        kinds = [kind if i in only else Kind.NUMBER for i, kind in enumerate(kinds)]
        listed &= only
    kind_of = other_than_numbers(kinds)
    unlisted = [i for i, kind in kind_of.items() if kind is Kind.TEXT and i not in listed]
    written = infer_typings(table, unlisted, names, partial(on_every_rank, gather))
    kind_of |= {i: Kind(form) for i, (form, _) in written.items()}
    categorical = listed | {i for i, kind in kind_of.items() if kind in (Kind.TEXT, Kind.VECTOR)}

    types = ColumnTypes(vectors=_agreed_lengths(table, kind_of, names, gather))
    types.categories = observed_labels(table, sorted(categorical - {*types.vectors}), names, gather)
    types.categories = dict(sorted((types.categories | {i: [] for i in types.vectors}).items()))
    for i, labels in types.categories.items():
        is_named = contents.text is not None and i in contents.text
        if is_named and i in types.vectors:
            raise NNBoostError(f"text_feature names {names[i]!r}, which holds vectors")
        if is_named or (contents.text is None and reads_as_text(labels, kinds[i] in TYPED)):
            types.text.append(i)
            types.categories[i] = in_order(shortened(labels))
        elif i in unlisted:
            _report_letter_case(labels, names[i])
    types.dates = [i for i, kind in kind_of.items() if kind is Kind.DATE and i not in categorical]
    typed = [i for i, kind in kind_of.items() if kind in TYPED]
    ranks = gather({i: table.declared(i) if table.kinds[i] in TYPED else [] for i in typed})
    for i in typed:
        must_keep_order = kinds[i] is Kind.ORDERED and i not in categorical
        types.declared[i] = merged([rank[i] for rank in ranks], names[i], must_keep_order)
        if i in types.text:
            types.declared[i] = list(dict.fromkeys(shortened(types.declared[i])))
    types.ordinals = {i: types.declared[i] for i in typed if i not in categorical}
    empty = frozenset.intersection(*on_every_rank(gather, lambda: _empty_columns(table, only)))
    types.empty = empty.difference(categorical, kind_of)
    notations = {i: notation for i, (_, notation) in written.items() if notation != Notation()}
    return types, gather(table.conventions.notations)[0] | notations


def observed_labels(
    table: Table, positions: list[int], names: Mapping[int, str] | list[str], gather: Gather
) -> dict[int, list[Label]]:
    """Return the labels that any rank has in each of these columns, in order."""
    seen = on_every_rank(gather, lambda: [_observed(table, i, names[i]) for i in positions])
    return {i: in_order(chain(*ranks)) for i, *ranks in zip(positions, *seen, strict=True)}


def _empty_columns(table: Table, only: Set[int] | None) -> frozenset[int]:
    """Find the columns of numbers that have none, and so could hold anything later."""
    if table.is_sparse:
        return frozenset()
    candidates = range(table.n_columns) if only is None else sorted(only)
    empty = np.array([i for i in candidates if table.kinds[i] is Kind.NUMBER], np.int64)
    start = 0
    while len(empty) and start < table.n_rows:
        stop = start + 1 + min(8 * start, _BLOCK_CELLS // len(empty))
        empty, start = empty[np.isnan(table.numbers(slice(start, stop), empty)).all(axis=0)], stop
    return frozenset(empty.tolist())


def _report_letter_case(labels: list[Label], name: str) -> None:
    first: dict[str, str] = {}
    for label in labels if len(labels) <= _MOST_LABELS_COMPARED else ():
        if isinstance(label, str) and (other := first.setdefault(folded(label), label)) != label:
            logs.warn(
                f"Column {name!r} has both {other!r} and {label!r}, which are learned as different "
                "labels. If that is meant, name the column as categorical"
            )
            return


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
    table: Table, kinds: dict[int, Kind], names: list[str], gather: Gather
) -> dict[int, int]:
    """Return the length of each column of vectors, having checked every cell."""

    def own(position: int) -> set[int]:
        typing, name = AS_VECTORS, names[position]
        blocks = (parse_column(table, rows, position, typing, name) for rows in table.blocks(4096))
        return {block.shape[1] for block in blocks} - {0}

    lengths = {}
    for i in (i for i, kind in kinds.items() if kind is Kind.VECTOR):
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


def merged(lists: list[list[Label]], name: str, must_keep_order: bool) -> list[Label]:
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
