"""Extends a model's schema by what later training rows have and the first ones lacked."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from nnboost._data.column_types import infer_columns, is_text
from nnboost._data.contents import DatasetContents
from nnboost._data.layout import Column
from nnboost._data.ranks import Gather, on_every_rank
from nnboost._data.schema import Schema
from nnboost._data.tables import Kind
from nnboost._data.vocabularies import (
    Counts,
    common_categories,
    count_categories,
    declared_orders,
    merged,
    unknown,
    with_hashes,
)
from nnboost.errors import NNBoostError


def extended(schema: Schema, dataset: Any, gather: Gather, used: Collection[int] = ()) -> Schema:
    """Return the schema with a Dataset's new categories, and with kinds for its empty columns.

    If `used` names any columns, only those grow. With nothing to add, the result is the very same
    schema.
    """
    first, *others = on_every_rank(gather, lambda: schema.read(dataset).positions)
    if any(not np.array_equal(first, other) for other in others):
        raise NNBoostError("The ranks differ in the order of their columns")
    contents = replace(dataset._contents(), table=schema.read(dataset).table)
    # The model's column at each of the table's positions.
    at = {int(first[i]): i for i in schema.special if i not in schema.conventions.ignored}
    ignored = contents.table.conventions.ignored
    at = {p: i for p, i in at.items() if p not in ignored and (i in used or not used)}
    coded = {p: schema.names[i] for p, i in at.items() if i in schema.lookups}
    coded = {p: name for p, name in coded.items() if at[p] not in schema.vectors}

    columns = dict(schema.special)
    for position, counts in count_categories(contents, list(coded), coded, gather).items():
        column = columns[at[position]]
        grow = _with_new_categories if column.is_categorical else _with_new_order
        columns[at[position]] = grow(column, contents, position, counts, gather)
    if empty := {p for p, i in at.items() if schema[i].kind == "empty"}:
        found = infer_columns(contents, contents.names, gather, empty)
        for p in empty:
            columns[at[p]] = replace(found.get(p, Column("")), name=schema.names[at[p]])
    if columns == schema.special:
        return schema
    return Schema(schema.names, schema.table_names, columns, schema.conventions)


def _with_new_categories(
    column: Column, contents: DatasetContents, position: int, counts: Counts, gather: Gather
) -> Column:
    """New categories come last, so that every code keeps its meaning."""
    cells = [each for each in counts if each is not None]
    # Codes in place of categories are refused when the rows are read.
    are_codes = column.vocabulary.has_only_words and str not in map(type, cells)
    if are_codes or not unknown(column, cells):
        return column
    new = unknown(column, common_categories(counts))
    declared = None if column.declared is None else list(dict.fromkeys(column.declared + new))
    kind = "text" if is_text(contents, position, counts, declared is not None) else column.kind
    column = replace(column, kind=kind, categories=column.categories + new, declared=declared)
    return with_hashes(column, contents, position, counts, gather)


def _with_new_order(
    column: Column, contents: DatasetContents, position: int, counts: Counts, gather: Gather
) -> Column:
    """New ordered categories go where the table's type puts them."""
    is_ordered = contents.table.kinds[position] is Kind.ORDERED
    kept = column.categories + common_categories(counts) if is_ordered else []
    orders = [column.categories, *declared_orders(contents.table, position, kept, gather)]
    with contextlib.suppress(NNBoostError):  # an order that contradicts the old one
        order = merged(orders, column.name, must_keep_order=True)
        return replace(column, categories=order, declared=order)
    return column
