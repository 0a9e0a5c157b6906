"""Infers, from every rank's training rows, each column's kind and vocabulary."""

from collections.abc import Set
from dataclasses import replace
from functools import partial

import numpy as np

from nnboost._data.contents import DatasetContents
from nnboost._data.fingerprints import canonical
from nnboost._data.layout import Column
from nnboost._data.notation import AS_VECTORS, ENOUGH_CELLS, Notation, would_merge
from nnboost._data.parsing import infer_typings, parse_column
from nnboost._data.prose import reads_as_text
from nnboost._data.ranks import Gather, on_every_rank
from nnboost._data.spelling import is_free_text
from nnboost._data.tables import (
    CATEGORICAL,
    TYPED,
    DenseTable,
    Kind,
    Positions,
    Table,
    other_than_numbers,
)
from nnboost._data.vocabularies import (
    Counts,
    common_categories,
    count_categories,
    declared_orders,
    merged,
    with_hashes,
)
from nnboost._utils import logs
from nnboost._utils.privacy import MIN_ROWS
from nnboost.errors import NNBoostError

_BLOCK_CELLS = 1 << 20
#: Among more categories, keys differ in letter case by chance.
_MOST_COMPARED = 1000


def infer_columns(
    contents: DatasetContents, names: list[str], gather: Gather, only: Set[int] | None = None
) -> dict[int, Column]:
    """Return a record for each column that is not a plain number, from the rows of all ranks.

    With `only`, the other columns are not looked at.
    """
    table = contents.table
    kinds = _agreed_kinds(table, names, gather)
    listed = {*contents.categorical_positions(kinds), *(contents.text or ())}
    notations = dict(gather(table.conventions.notations)[0])
    if only is not None:
        kinds = [kind if i in only else Kind.NUMBER for i, kind in enumerate(kinds)]
        listed, notations = listed & only, {i: notations[i] for i in only & notations.keys()}
    ignored = gather(table.conventions.ignored)[0]
    kind_of = {i: kind for i, kind in other_than_numbers(kinds).items() if i not in ignored}
    unlisted = [i for i, kind in kind_of.items() if kind is Kind.TEXT and i not in listed]
    written = infer_typings(table, unlisted, names, partial(on_every_rank, gather))
    for i, (form, notation) in written.items():
        kind_of[i] = Kind(form)
        if notation != Notation():
            notations[i] = notation
    for i, notation in sorted(notations.items()):
        if is_free_text(notation.unit) and _count_amounts(contents, i, notation, gather) < MIN_ROWS:
            listed.add(i)
            del notations[i]
    listed |= set.union(*on_every_rank(gather, lambda: merging_ids(table.whole, only)))
    listed -= ignored
    lengths = _agreed_lengths(table, kind_of, names, gather)
    for i in lengths.keys() & (contents.text or ()):
        raise NNBoostError(f"text_feature names {names[i]!r}, which holds vectors")
    coded = listed.union(i for i, kind in kind_of.items() if kind in CATEGORICAL) - lengths.keys()
    empty = frozenset.intersection(*on_every_rank(gather, lambda: _empty_columns(table, only)))

    columns = {i: Column(names[i], "empty") for i in empty.difference(kind_of)}
    columns |= {i: Column(names[i], "date") for i, kind in kind_of.items() if kind is Kind.DATE}
    columns |= {i: Column(names[i], "vector", length=n) for i, n in lengths.items()}
    for i, counts in count_categories(contents, sorted(coded), names, gather).items():
        column = Column(names[i], "category", common_categories(counts))
        is_ordered = kinds[i] is Kind.ORDERED and i not in listed
        if kinds[i] in TYPED:
            orders = declared_orders(table, i, column.categories, gather)
            column = replace(column, declared=merged(orders, names[i], is_ordered))
        if is_ordered:
            column = replace(column, kind="ordered category", categories=column.declared or [])
        elif is_text(contents, i, counts, kinds[i] in TYPED):
            column = replace(column, kind="text")
        elif i in unlisted:
            _report_letter_case(column)
        columns[i] = column if is_ordered else with_hashes(column, contents, i, counts, gather)
    for i, notation in notations.items():
        columns[i] = replace(columns.get(i, Column(names[i])), notation=notation)
    return columns


def is_text(contents: DatasetContents, position: int, counts: Counts, is_declared: bool) -> bool:
    """Whether a column of strings is also read by its words."""
    if contents.text is not None:
        return position in contents.text
    return reads_as_text(sorted(each for each in counts if isinstance(each, str)), is_declared)


def _empty_columns(table: Table, only: Set[int] | None) -> frozenset[int]:
    """Find the columns of numbers that have none, and so could hold anything later."""
    if table.is_sparse:
        return frozenset()
    empty, start = _numeric(table, only), 0
    while len(empty) and start < table.n_rows:
        stop = start + 1 + min(8 * start, _BLOCK_CELLS // len(empty))
        empty, start = empty[np.isnan(table.numbers(slice(start, stop), empty)).all(axis=0)], stop
    return frozenset(empty.tolist())


def _count_amounts(
    contents: DatasetContents, position: int, notation: Notation, gather: Gather
) -> int:
    """Count the rows that state a column's unit, which could be a private word. Zeros need not."""

    def own() -> int:
        table, weight = contents.table, contents.fields.get("weight")
        name = (contents.names or [])[position]
        values = parse_column(table, slice(None), position, ("numbers", notation), name)
        stated = np.nan_to_num(values if weight is None else values[weight > 0])
        return int(np.count_nonzero(stated))

    return sum(on_every_rank(gather, own))


def merging_ids(table: Table, only: Set[int] | None = None) -> set[int]:
    """Find the columns of long integers, some of which would be the same float."""
    if not isinstance(table, DenseTable) or not len(numeric := _numeric(table, only)):
        return set()
    spread = np.arange(0, table.n_rows, 1 + table.n_rows // ENOUGH_CELLS)
    sample = table.numbers(spread[:: 1 + len(spread) * len(numeric) // _BLOCK_CELLS], numeric)
    rows = np.union1d(spread, np.arange(len(spread)))
    return {
        i
        for i in numeric[(np.abs(sample) >= 2**53).any(axis=0)].tolist()
        if would_merge([*map(str, table.factorize(rows, i)[1])], len(rows))
    }


def _numeric(table: Table, only: Set[int] | None) -> Positions:
    candidates = range(table.n_columns) if only is None else sorted(only)
    return np.array([i for i in candidates if table.kinds[i] is Kind.NUMBER], np.int64)


def _report_letter_case(column: Column) -> None:
    first: dict[str, str] = {}
    for each in column.categories if len(column.categories) <= _MOST_COMPARED else ():
        if isinstance(each, str) and (other := first.setdefault(canonical(each), each)) != each:
            logs.warn(
                f"Column {column.name!r} has both {other!r} and {each!r}, which are learned as "
                "different categories. If that is meant, name the column as categorical"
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
        if len(votes) > 1 and not votes <= set(CATEGORICAL):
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
