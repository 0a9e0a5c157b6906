"""How a model's predictions were spread when it was made, so that their drift can be measured."""

from typing import Any

import numpy as np

from nnboost._data.views import TableColumns
from nnboost._model.predictor import Predictor
from nnboost._utils.bands import PRECISION, TENTHS, Floats, band_edges, band_of
from nnboost._utils.hardware import Hardware
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

NOTE = "score_bands"
#: A sample of this size adds about 0.002 to a population stability index.
_MOST_ROWS = 4096


def of_scores(
    predictor: Predictor, scores: Floats, peers: Peers, is_fitted: bool = False
) -> dict[str, Any]:
    """The model's note: for each output, the edges of about ten bands and the rows in each."""
    own = np.sort(predictor.link(scores[_sample(len(scores), peers)]), axis=0)
    edges, counts = [], []
    for values in np.concatenate(peers.gather(own)).T:
        found = band_edges(values, TENTHS, tolerance=PRECISION * values.std())
        edges.append(found.tolist())
        counts.append(np.bincount(band_of(values, found)).tolist())
    found_on = {"rounds": predictor.n_rounds, "is_fitted": is_fitted}
    return {NOTE: found_on | {"edges": edges, "counts": counts}}


def of_rows(
    predictor: Predictor, columns: TableColumns, hardware: Hardware, peers: Peers, is_fitted: bool
) -> dict[str, Any]:
    """The note for rows that are still to be scored, apart from those of weight zero."""
    rows = np.arange(columns.n_rows) if columns.weight is None else np.flatnonzero(columns.weight)
    table = columns.table.take(rows[_sample(len(rows), peers)])
    sample = TableColumns(columns.layout, table, columns.positions)
    return of_scores(predictor, predictor.model.scores(sample, hardware), peers, is_fitted)


def _sample(n_rows: int, peers: Peers) -> Any:
    size = round(n_rows * min(_MOST_ROWS / max(sum(peers.gather(n_rows)), 1), 1))
    return np.sort(random_stream(0, "score bands").choice(n_rows, size, replace=False))
