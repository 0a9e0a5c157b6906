"""How a compact model reads a table: its schema, feature blocks and one small expansion."""

from dataclasses import replace
from functools import partial

import numpy as np

from nnboost._data.categories import is_hashed
from nnboost._data.columns import Columns, RowIndex
from nnboost._data.schema import Schema
from nnboost._data.translation import is_same
from nnboost._encoding.block import FeatureBlock, Style
from nnboost._encoding.blocks.target_encoding import TargetEncoding
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.projection import Projection
from nnboost._model.constraints import Constraints, require_ordered
from nnboost._model.ensemble import Ensemble
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import Scores
from nnboost._training.continuation import networks_schema
from nnboost._training.student import fit_student_encoder
from nnboost._utils.privacy import MIN_ROWS

_STYLE = Style(bins=32, max_ramps=144, thresholds=32, focus=0.4)


def student_schema(predictor: Predictor, table: Columns, rows: RowIndex) -> Schema:
    """That of the networks, if they read every column.

    Otherwise it is the predictor's, which has every category that its trees were trained on. Only
    those that `MIN_ROWS` of these rows share are kept.
    """
    shared, terms = predictor.schema, predictor.model.terms
    schema = networks_schema(shared, terms)
    if any(term.schema(shared) is schema for term in terms if isinstance(term.model, Ensemble)):
        return schema
    columns = dict(shared.special)
    for i, codes in zip(shared.categorical, table.codes(rows).T, strict=True):
        categories, declared = columns[i].categories, columns[i].declared
        counts = zip(categories, np.bincount(codes + 1, None, len(categories) + 1)[1:], strict=True)
        kept = dict.fromkeys(each for each, n in counts if n >= MIN_ROWS or is_hashed(each))
        declared = declared and [each for each in declared if each in kept]
        columns[i] = replace(columns[i], categories=[*kept], declared=declared)
    return Schema(shared.names, shared.table_names, columns, shared.conventions)


def student_encoder(
    predictor: Predictor, schema: Schema, table: Columns, scores: Scores, weight: Scores
) -> Encoder:
    """An encoder for a table under `schema`. `scores` are the predictor's there.

    A model with one encoder is a function of its features, so those are kept. Of several encoders
    none knows all, and keeping each would make every month's model larger than the last, so the
    features are fitted anew. Only projections stay: the rows are too few to find them again.
    """
    known = _known_blocks(predictor, schema)
    blocks = [block for _, own_blocks in known for block in own_blocks]
    constraints = Constraints.of(predictor.model.terms, predictor.schema)
    require_ordered(constraints.monotone_constraints, schema)
    fitted = partial(
        fit_student_encoder, table, scores, weight, constraints, predictor.params, _STYLE
    )
    if len(known) == 1 and is_same(known[0][0], schema):
        return fitted(blocks)
    encoder = fitted()
    projections = [
        block
        for own, own_blocks in known
        if (own.names, own.text, own.vectors) == (schema.names, schema.text, schema.vectors)
        for block in own_blocks
        if isinstance(block, Projection)
    ]
    others = [block for block in encoder.blocks if not isinstance(block, Projection)]
    return fitted([*others, *projections]) if projections else encoder


def _known_blocks(predictor: Predictor, schema: Schema) -> list[tuple[Schema, list[FeatureBlock]]]:
    """The schema and the feature blocks of each term that has networks."""
    known = []
    for term in predictor.model.terms:
        if isinstance(model := term.model, Ensemble) and (encoder := model.encoder):
            own = term.schema(predictor.schema)
            known.append((own, [_shared(block, model.group_size) for block in encoder.blocks]))
    return known


def _shared(block: FeatureBlock, group_size: int) -> FeatureBlock:
    """The block with one feature in place of each member's own."""
    if not isinstance(block, TargetEncoding):
        return block
    return replace(block, table=block.table.reshape(len(block.table), group_size, -1).mean(1))
