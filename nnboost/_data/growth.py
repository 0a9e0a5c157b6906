"""Extends a model's schema by what later training rows have and the first ones lacked."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from nnboost._data.column_types import (
    ColumnTypes,
    Gather,
    infer_column_types,
    merged,
    observed_labels,
    on_every_rank,
)
from nnboost._data.labels import Label, shortened
from nnboost._data.prose import reads_as_text
from nnboost._data.schema import Schema
from nnboost._data.tables import Kind
from nnboost.errors import NNBoostError


def extended(schema: Schema, dataset: Any, gather: Gather) -> Schema:
    """Return the schema with a Dataset's new levels, and with types for its empty columns.

    New levels come last, so that every code keeps its meaning. With nothing to add, the result is
    the very same schema.
    """
    first, *others = on_every_rank(gather, lambda: schema.read(dataset).positions)
    if any(not np.array_equal(first, other) for other in others):
        raise NNBoostError("The ranks differ in the order of their columns")
    contents, table = dataset._contents(), schema.read(dataset).table
    place = {i: int(first[i]) for i in {*schema.vocabularies, *schema.types.empty}}
    unread = schema.conventions.ignored | schema.vectors.keys()
    place = {i: p for i, p in sorted(place.items()) if i not in unread}
    place = {i: p for i, p in place.items() if p not in table.conventions.ignored}
    names = {position: schema.names[i] for i, position in place.items()}
    old = schema.types
    types = replace(old, categories=dict(old.categories), ordinals=dict(old.ordinals))
    types.text, types.declared = list(old.text), dict(old.declared)

    categorical = [i for i in place if i in old.categories]
    seen = observed_labels(table, [place[i] for i in categorical], names, gather)
    for i in categorical:
        if not (new := _new_labels(schema, i, seen[place[i]])):
            continue
        types.categories[i] = old.categories[i] + new
        if i in old.declared:
            types.declared[i] = list(dict.fromkeys(old.declared[i] + new))
        if i not in old.text and (
            reads_as_text(seen[place[i]], i in old.declared)
            if contents.text is None
            else place[i] in contents.text
        ):
            types.text.append(i)
    for i in sorted(place.keys() & old.ordinals.keys()):
        own = table.declared(place[i]) if table.kinds[place[i]] is Kind.ORDERED else []
        with contextlib.suppress(NNBoostError):  # an order that contradicts the old one
            orders = [old.ordinals[i], *gather(own)]
            types.ordinals[i] = types.declared[i] = merged(orders, schema.names[i], True)

    conventions = schema.conventions
    if empty := {place[i]: i for i in old.empty & place.keys()}:
        contents = replace(contents, table=table)
        found, notations = infer_column_types(contents, contents.names, gather, empty.keys())
        _take_over(types, found, empty)
        written = {empty[p]: notation for p, notation in notations.items() if p in empty}
        conventions = replace(conventions, notations=conventions.notations | written)
    return schema if types == old else Schema(schema.names, schema.table_names, types, conventions)


def _new_labels(schema: Schema, column: int, seen: list[Label]) -> list[Label]:
    vocabulary = schema.lookups[column]
    if column in schema.text:
        seen = list(dict.fromkeys(shortened(seen)))
    if vocabulary.labels and str not in map(type, seen) and not vocabulary.has_numbers:
        return []  # They are codes in place of labels, which reading the rows refuses.
    codes = vocabulary.codes(seen, np.arange(len(seen)))
    return [seen[i] for i in np.flatnonzero(codes < 0).tolist()]


def _take_over(types: ColumnTypes, found: ColumnTypes, column_at: dict[int, int]) -> None:
    """Give columns the types that were found for their positions in a table."""
    types.categories |= {column_at[p]: labels for p, labels in found.categories.items()}
    types.ordinals |= {column_at[p]: labels for p, labels in found.ordinals.items()}
    types.declared |= {column_at[p]: labels for p, labels in found.declared.items()}
    types.vectors = types.vectors | {column_at[p]: n for p, n in found.vectors.items()}
    types.dates = sorted([*types.dates, *(column_at[p] for p in found.dates)])
    types.text += [column_at[p] for p in found.text]
    types.empty -= {i for p, i in column_at.items() if p not in found.empty}
