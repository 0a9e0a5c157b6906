"""The features that a model has learned, for another model to read."""

from functools import partial

import numpy as np

from nnboost._data.columns import Columns
from nnboost._encoding.cells import TableCells
from nnboost._encoding.encoder import read_features
from nnboost._model.ensemble import Ensemble
from nnboost._model.weighted_sum import Scores, WeightedSum
from nnboost._utils.arrays import chunks
from nnboost._utils.hardware import Hardware

_ROWS_AT_ONCE = 2048


def representation(model: WeightedSum, columns: Columns, hardware: Hardware) -> Scores:
    """Every member's features, side by side, and then the raw scores unless all are ResFGB's."""
    parts = []
    for term in model.terms:
        if isinstance(term.model, Ensemble) and term.model.encoder:
            width = _width(term.model)
            parts.append(term.apply(partial(_of_table, term.model, hardware), width, columns))
    if not parts or any(term.method != "resfgb" for term in model.terms):
        parts.append(model.scores(columns, hardware))
    return np.hstack(parts)


def _width(model: Ensemble) -> int:
    assert model.encoder is not None
    pairs = zip(model.members, model.encoder.expansions, strict=True)
    return sum(m.features(np.zeros((1, len(e.gain)), np.float32)).shape[1] for m, e in pairs)


def _of_table(model: Ensemble, hardware: Hardware, columns: Columns) -> Scores:
    encoder = model.encoder
    assert encoder is not None
    results = np.empty((columns.n_rows, _width(model)))

    def fill(part: tuple[slice, Scores]) -> None:
        rows, features = part
        pairs = zip(model.members, encoder.expansions, strict=True)
        results[rows] = np.hstack([member.features(e.transform(features)) for member, e in pairs])

    slices = chunks(columns.n_rows, _ROWS_AT_ONCE)
    hardware.run(fill, ((r, read_features(encoder.blocks, TableCells(columns, r))) for r in slices))
    return results
