"""Imports a LightGBM or XGBoost model, for a blend or as `init_model`, and checks the copy."""

import warnings

import numpy as np
from numpy.typing import NDArray

from nnboost._data.schema import Schema
from nnboost._data.translation import Translation, shared_schema
from nnboost._model.link import Link
from nnboost._model.trees import Trees, schema_of
from nnboost._params import Params, parse
from nnboost._training.continuation import warn_of_other_link
from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError
from nnboost_adapters.tree_models import TreeModel

_CHECKED_ROWS = 256
_CHECKED_CELLS = 1 << 20
_LARGEST = 1e38  # XGBoost refuses what float32 cannot hold


def import_trees(
    model: TreeModel, dataset: Dataset, data_schema: Schema, peers: Peers, params: Params
) -> tuple[Schema, Trees]:
    """How the model reads the data's columns, and its trees, whose scores `params` will link."""
    schema = schema_of(model, data_schema.read(dataset))
    if model.n_rounds:
        matrix = _first_rows(dataset, shared_schema(data_schema, [schema]), schema)
        scores, link = model.raw_scores(matrix, model.n_rounds, 1), _link_of(model)
        _require_own_predictions(model, matrix, scores, link)
        if link is not None:
            warn_of_other_link(link, params)
    has_offset = any(peers.gather(dataset.get_init_score() is not None))
    return schema, Trees(model, model.n_rounds, has_offset)


def _first_rows(dataset: Dataset, shared: Schema, schema: Schema) -> NDArray[np.float64]:
    _, block = next(Translation(shared, schema).blocks(shared.read(dataset)))
    n_rows = min(block.n_rows, _CHECKED_ROWS, _CHECKED_CELLS // len(schema.names) + 1)
    return schema.to_matrix(block, slice(0, n_rows)).clip(-_LARGEST, _LARGEST)


def _link_of(model: TreeModel) -> Link | None:
    """None if its predictions are classes, or those of an objective that nnboost lacks."""
    if model.objective["objective"] == "multi:softmax":
        return None
    try:
        params = parse(model.objective)
    except NNBoostError:
        return None
    return Link(params.objective_name, params)


def _require_own_predictions(
    model: TreeModel, matrix: NDArray[np.float64], scores: NDArray[np.float64], link: Link | None
) -> None:
    assert model.ask_original is not None
    with warnings.catch_warnings(action="ignore"):  # about a matrix without column names
        answer = model.ask_original(matrix, link is None)
    # A binary classifier gives the other class's probability first.
    own = np.asarray(answer, np.float64).reshape(len(matrix), -1)[:, -model.n_outputs :]
    ours = scores if link is None else link(scores)
    if not _are_alike(ours, own):
        raise NNBoostError(
            f"The {model.library} model's own predict differs from what its trees give, by up to "
            f"{np.abs(ours - own).max():.3g}, so nnboost cannot stand in for it. If an estimator "
            "changes its booster's predictions, pass the booster"
        )


def _are_alike(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> bool:
    """Up to float32's rounding, and to the order of quantiles that cross."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    return np.allclose(ours, theirs, rtol=1e-4, atol=1e-6 * np.abs(theirs).max(), equal_nan=True)
