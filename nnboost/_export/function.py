"""What an export computes: all of `predict`, from one matrix, in the array API."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.conventions import Bins
from nnboost._data.names import match_columns
from nnboost._data.schema import Schema
from nnboost._encoding.block import FeatureBlock, TrainingTable
from nnboost._encoding.blocks.text import Text
from nnboost._encoding.cells import Cells
from nnboost._export.bisection import bisect
from nnboost._export.precision import float64_columns, lookup_tables
from nnboost._model.ensemble import Ensemble
from nnboost._model.link import Link
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import Term
from nnboost._utils.arrays import Array, Doubles, Indices, floats, namespace, squeezed, take_columns
from nnboost._utils.records import Record
from nnboost.errors import NNBoostError

#: Networks that run as one product. More would take more memory a row.
_MOST_AT_ONCE = 8


class MissingValueRules(Record):
    """What a schema makes missing or zero in the numeric columns and ordered categories."""

    is_numeric: Array
    #: Zero for a column that has none. An ordered column without categories is a constant.
    n_categories: Doubles
    missing: float | None
    missing_is_zero: bool

    @classmethod
    def of(cls, schema: Schema) -> Self:
        positions, conventions = range(matrix_width(schema)), schema.conventions
        n_categories = np.array([len(schema.vocabularies.get(i, ())) for i in positions], float)
        is_numeric = np.isin(positions, schema.numeric)
        return cls(is_numeric, n_categories, conventions.missing, conventions.missing_is_zero)

    def __call__(self, matrix: Array) -> Array:
        xp = namespace(matrix)
        is_missing = (self.n_categories > 0) & ((matrix < 0) | (matrix >= self.n_categories))
        if self.missing is not None:
            is_missing = is_missing | (floats(matrix) == self.missing)
        numbers = xp.where(is_missing, np.nan, matrix)
        if self.missing_is_zero:
            numbers = xp.where(xp.isnan(numbers), 0.0, numbers)
        return xp.where(self.is_numeric, numbers, matrix)


class BinLookup(Record):
    """Replaces each number x of some columns by `values[i]`, for the first `edges[i]` ≥ x."""

    columns: Indices
    #: All the columns' bins, end to end. Each column's last edge is infinite.
    edges: Doubles
    values: Doubles
    first: Indices
    last: Indices
    missing: Doubles
    #: Where each column is, once the new ones stand after the old.
    order: Indices
    depth: int
    #: Whether a bin holds its upper edge alone, and other numbers are missing.
    is_exact: bool

    @classmethod
    def of(cls, bins: Mapping[int, Bins], n_columns: int, is_exact: bool = False) -> Self:
        edges = np.concatenate([np.append(each.edges, np.inf) for each in bins.values()])
        values = np.concatenate([each.values for each in bins.values()])
        missing = np.array([each.missing for each in bins.values()], float)
        sizes = np.array([len(each.values) for each in bins.values()])
        columns, order, ends = np.array(list(bins)), np.arange(n_columns), sizes.cumsum()
        order[columns] = n_columns + np.arange(len(columns))
        depth = max(int(sizes.max() - 1).bit_length(), 1)
        return cls(columns, edges, values, ends - sizes, ends - 1, missing, order, depth, is_exact)

    def __call__(self, matrix: Array) -> Array:
        xp, numbers = namespace(matrix), take_columns(matrix, self.columns)
        index = bisect(self.edges, numbers, self.first, self.last, self.depth)
        is_missing = numbers != self.edges[index] if self.is_exact else xp.isnan(numbers)
        binned = xp.where(is_missing, self.missing, self.values[index])
        return take_columns(xp.concat([matrix, binned], axis=1), self.order)


class ColumnOrder(Record):
    """Puts the columns of a matrix in the order of one model of a sum."""

    positions: Indices

    def __call__(self, matrix: Array) -> Array:
        return take_columns(matrix, self.positions)


class ConstantScores(Record):
    """A model that has no rounds."""

    start: Doubles

    def __call__(self, matrix: Array) -> Array:
        return self.start


class ZeroFeatures(FeatureBlock):
    """Stands for a text in which training found no signal. `columns` has an entry a feature."""

    @classmethod
    def fit(cls, data: TrainingTable) -> list[Self]:
        return []

    def transform(self, cells: Cells) -> Array:
        numbers = cells.numbers(self.columns)
        xp = namespace(numbers)
        return xp.zeros(numbers.shape, dtype=xp.float32, device=numbers.device)


class ExportedFunction(Record):
    """Maps a matrix of shape (rows, n_columns), with categories as codes, to `predict`'s result.

    That is link(Σₖ weights[k] · terms[k](reader(matrix))), of shape (rows,) or (rows, n_outputs).
    Each step is any Record that can be called on an array of the array API.
    """

    #: Callable records that run one after another: first those that all terms share.
    reader: tuple[MissingValueRules, *tuple[Record, ...]]
    terms: tuple[tuple[Record, ...], ...]
    weights: tuple[float, ...]
    link: Link | None
    n_columns: int
    n_outputs: int
    #: The names of the columns for which a narrower type is refused.
    needs_float64: tuple[str, ...] = ()
    #: Their hashes are exact only in float64, whatever the input's type.
    has_lookup_tables: bool = False

    @classmethod
    def of(cls, predictor: Predictor, raw_score: bool) -> Self:
        schema, model = predictor.schema, predictor.model
        terms = tuple(_steps_of(term, schema) for term in model.terms)
        weights = tuple(float(term.weight) for term in model.terms)
        link = None if raw_score else predictor.without_data().link
        sizes = matrix_width(schema), model.n_outputs
        precision = float64_columns(predictor), any(map(lookup_tables, model.terms))
        return cls(_reader_of(schema), terms, weights, link, *sizes, *precision)

    def __call__(self, features: Array) -> Array:
        if features.ndim != 2 or features.shape[1] != self.n_columns:
            raise NNBoostError(
                f"Expected a matrix of {self.n_columns} columns, got shape {tuple(features.shape)}"
            )
        xp, shape = namespace(features), (features.shape[0], self.n_outputs)
        dtype = self.reader[0].n_categories.dtype  # float64, unless a module has been narrowed
        if self.needs_float64 and min(dtype.itemsize, features.dtype.itemsize) < 8:
            raise NNBoostError(
                f"Column {self.needs_float64[0]!r} needs float64: the model tells apart values "
                "that float32 would round. Use that type for the input, and for a torch module"
            )
        if self.has_lookup_tables and dtype.itemsize < 8:
            raise NNBoostError(
                "This model's lookup tables need float64, which the module loses by .float() or on "
                "an Apple GPU. Export it again and leave its type, or train with max_tables=0"
            )
        matrix = _apply_steps(self.reader, xp.astype(features, dtype))
        scores = xp.zeros(shape, dtype=dtype, device=features.device)
        for weight, steps in zip(self.weights, self.terms, strict=True):
            scores = scores + weight * _apply_steps(steps, matrix)
        return squeezed(scores if self.link is None else self.link(scores))


def matrix_width(schema: Schema) -> int:
    return len(schema.names) + sum(schema.vectors.values())


def input_matrix(schema: Schema, data: Any) -> NDArray[np.float64]:
    """The matrix that an export takes, from anything that `predict` does."""
    columns = schema.read(data)
    vectors = (columns.vectors(slice(None), i) for i in sorted(schema.vectors))
    return np.hstack([schema.to_matrix(columns), *vectors])


def refuse_unclear_codes(schema: Schema) -> None:
    """Raise for a column whose codes a user would get wrong without `input_matrix`."""
    for column, vocabulary in schema.lookups.items():
        if vocabulary.hashed:
            cause = "rare categories that the model knows only by a hash"
        elif any(not isinstance(c, str) and c != i for i, c in enumerate(vocabulary.categories)):
            cause = "numbers for categories, which a module would mistake for their codes"
        else:
            continue
        raise NNBoostError(
            f"Column {schema.names[column]!r} has {cause}. Call to_torch(codes=True), and give "
            "the module Booster.to_matrix(data)"
        )


def _vector_entries(schema: Schema) -> dict[int, range]:
    """Each vector's places in the matrix: after the last column, as its own has room for one."""
    entries, end = {}, len(schema.names)
    for column, length in sorted(schema.vectors.items()):
        entries[column], end = range(end, end + length), end + length
    return entries


def _apply_steps(steps: tuple[Array, ...], values: Array) -> Array:
    for step in steps:
        values = step(values)
    return values


def _reader_of(schema: Schema) -> tuple[MissingValueRules, *tuple[Record, ...]]:
    bins = {i: b for i, b in schema.conventions.bins.items() if i not in schema.categorical}
    return MissingValueRules.of(schema), *(
        [BinLookup.of(bins, matrix_width(schema))] if bins else []
    )


def _steps_of(term: Term, shared: Schema) -> tuple[Record, ...]:
    if not isinstance(model := term.model, Ensemble):
        raise NNBoostError(
            f"This model holds {term.method}'s trees, which torch and ONNX cannot run. "
            "Booster.compact makes a model of networks alone from it"
        )
    translation = _translation(shared, term.translation.target) if term.translation else ()
    if model.encoder:
        blocks = tuple(_exported(block, term.schema(shared)) for block in model.encoder.blocks)
        model = replace(model, encoder=replace(model.encoder, blocks=blocks))
    return *translation, scoring_step(model)


def _exported(block: FeatureBlock, schema: Schema) -> FeatureBlock:
    if not isinstance(block, Text):
        return block.exported(schema)
    if block.coefficients.any() or block.components.any():
        raise NNBoostError(
            f"Column {schema.names[block.columns[0]]!r} is read as text, which torch and ONNX "
            "cannot split into words. Serve the model file, or train with text_feature=False to "
            "read the column as a category"
        )
    return ZeroFeatures(block.origins())


def scoring_step(model: Ensemble) -> Record:
    return ConstantScores(model.start) if model.encoder is None else model.function(_MOST_AT_ONCE)


def _translation(shared: Schema, own: Schema) -> tuple[Record, ...]:
    """The steps from a matrix that `shared` has read to the one that `own` would have."""
    positions = match_columns(shared.names, own.names)
    bins = {i: _recoding(shared, positions[i], own, i) for i in own.vocabularies}
    entries = _vector_entries(shared)
    positions = [*positions, *(at for i in sorted(own.vectors) for at in entries[positions[i]])]
    recoding = [BinLookup.of(bins, len(positions), is_exact=True)] if bins else []
    return ColumnOrder(np.array(positions)), *recoding, *_reader_of(own)


def _recoding(shared: Schema, position: int, own: Schema, column: int) -> Bins:
    """Bins that give `own`'s code for each of `shared`'s codes or numbers."""
    if (categories := shared.vocabularies.get(position)) is not None:
        keys = np.arange(len(categories), dtype=float)
    elif own.lookups[column].hashed:
        raise NNBoostError(
            f"Column {own.names[column]!r} is a number to one model of this sum, and to another an "
            "id that it knows by a hash, which an export cannot find from a number. "
            "Booster.compact makes one model of them"
        )
    else:
        keys = np.unique([k for k in own.vocabularies[column] if not isinstance(k, str)]) * 1.0
        categories = keys.tolist()
    codes = own.lookups[column].codes(categories, np.arange(len(categories)))
    return Bins(keys, np.append(np.where(codes < 0, np.nan, codes), np.nan), None)
