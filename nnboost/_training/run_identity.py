"""What makes a run this run, so that no other goes on from its checkpoint."""

import hashlib
import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._boosting import row_hashes
from nnboost._data.schema import Schema
from nnboost._model import file as model_file
from nnboost._model.predictor import Predictor
from nnboost._objectives import make_objective
from nnboost._params import Params, given, parse
from nnboost._params.objective import REPORTED_AS
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.state import TrainingState
from nnboost._utils.peers import Peers
from nnboost_adapters.tree_models import TreeModel

#: A resumed run may change these and still be the same run.
_FREE_PARAMS = ("num_iterations", "early_stopping_round", "early_stopping_min_delta")
_FORMAT_1_ROWS = 256
_OBJECTIVE = "another custom objective"


def identity_of(
    training: TrainingState, set_names: list[str], start: Predictor | TreeModel | None
) -> dict[str, Any]:
    """JSON, under the words that an error uses for a difference.

    In a group it is the same however the rows are shared among the ranks.
    """
    sets = [each.rows for each in (training.train_set, *training.valid_sets)]
    own, *valid = (_rows_digest(rows, training.backend.peers) for rows in sets)
    return {
        "other parameters": shaping(training.params),
        "other training data": own,
        "other validation sets": [set_names, *valid],
        "another init_model": start and model_digest(start),
        _OBJECTIVE: _answers(training),
    }


def format_1_identity_of(
    training: TrainingState, set_names: list[str], first_round: int, schema: Schema
) -> dict[str, Any]:
    """The identity as format 1 has it, of rows that are read as that file's model reads them."""
    sets = (training.train_set, *training.valid_sets)
    own, *valid = (_format_1_digest(LabelledRows.read(each.rows.dataset, schema)) for each in sets)
    gather = training.backend.peers.gather
    return {
        "other parameters": _format_1_params(training.settings, schema),
        "other training data": gather(own),
        "other validation sets": gather([set_names, *valid]),
        "another init_model": first_round,
    }


def first_difference(ours: dict[str, Any], saved: dict[str, Any]) -> str | None:
    for name, value in json.loads(json.dumps(ours)).items():
        if not (
            _are_close(value, saved.get(name, []))
            if name == _OBJECTIVE
            else value == saved.get(name)
        ):
            return name
    return None


def shaping(params: Params) -> dict[str, Any]:
    return {k: v for k, v in model_file.saved_params(params).items() if k not in _FREE_PARAMS}


def model_digest(model: Predictor | TreeModel) -> str:
    if isinstance(model, TreeModel):
        return _digest(model.settings, [np.frombuffer(model.saved, np.uint8)])
    about = model_file.describe(model, [0.0] * len(model.schema.names))
    tensors = {name: each for name, each in about["tensors"].items() if name.startswith("model/")}
    return _digest([about["columns"], about["model"], tensors], [])


def _rows_digest(rows: LabelledRows, peers: Peers) -> str:
    schema = rows.columns.layout
    assert isinstance(schema, Schema)
    header = [schema.names, list(schema.vocabularies.items()), schema.categorical, schema.dates]
    hashes = _hashes(rows)
    total = row_hashes.total(row_hashes.of_queries(hashes, rows.targets), peers)
    # One process resumes to the very same model, which takes the same order of rows.
    return _digest([header, total], [] if peers.is_group else [hashes])


def _hashes(rows: LabelledRows) -> row_hashes.Hashes:
    fields = rows.targets, rows.init_score, rows.dataset.holdout_group
    return row_hashes.of_rows(rows.columns, *fields)


def _fields(rows: LabelledRows) -> list[NDArray[Any]]:
    tensors = (rows.targets.label, rows.targets.weight, rows.targets.query, rows.init_score)
    return [tensor.numpy() for tensor in tensors if tensor is not None]


def _digest(header: object, arrays: Iterable[NDArray[Any]]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def _format_1_params(settings: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """There, XGBoost's names were mere aliases of LightGBM's, with LightGBM's defaults."""
    params = shaping(parse(settings, schema.names))
    if "metric" in params:
        params["metric"] = list(dict.fromkeys(REPORTED_AS.get(m, m) for m in params["metric"]))
    if "alpha" not in given(settings):
        params.pop("alpha", None)
    return params


def _format_1_digest(rows: LabelledRows) -> str:
    columns = rows.columns
    sample = np.arange(0, columns.n_rows, max(columns.n_rows // _FORMAT_1_ROWS, 1))
    numbers = columns.sparse_numbers(sample)
    arrays = [numbers.data, numbers.indices, columns.codes(sample), *_fields(rows)]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def _answers(training: TrainingState) -> list[Any]:
    """A custom objective's derivatives at made-up scores, near zero and near the labels.

    Its code would not show a changed global or closure, and would differ for a mere comment.
    """
    if not callable(function := training.params.objective):
        return []
    rows, backend = training.train_set.rows, training.backend
    peers, hashes = backend.peers, _hashes(rows)
    targets, of_all = rows.targets.to(backend.device), rows.targets_of_all(peers)
    with backend.active(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        objective = make_objective(training.params, of_all, dataset=rows.dataset)

        def answer(scores: NDArray[np.float64]) -> list[float] | None:
            sketch = None
            with suppress(Exception):  # Training may never reach such scores, so this is no fault.
                parts = objective.derivatives(torch.tensor(scores, device=backend.device), targets)
                sketch = _sketch(torch.cat(parts, 1).numpy(force=True), hashes)
            sketches: list[Any] = peers.gather(sketch)
            return None if None in sketches else np.sum(sketches, 0).tolist()

        noise = row_hashes.noise(hashes, range(objective.n_outputs))
        label = rows.targets.label[:, : objective.n_outputs].nan_to_num().numpy()
        near_label = label + noise * of_all.label.nan_to_num().numpy().std()
        first, again, second = map(answer, (2 * noise, 2 * noise, near_label))
    # One that draws random numbers, or counts its calls, can be known only by its name.
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return [first, second] if _are_close([first], [again]) else [name]


def _sketch(values: NDArray[np.float64], hashes: row_hashes.Hashes) -> list[float]:
    """A few sums that any one entry moves, and that another machine's rounding hardly does."""
    tamed, width = np.arcsinh(np.nan_to_num(values)), values.shape[1]
    streams = (range(i * width, (i + 1) * width) for i in range(1, 5))
    return [float(np.vdot(tamed, row_hashes.noise(hashes, each))) for each in streams]


def _are_close(ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(
        np.allclose(one, other, rtol=0, atol=1e-5 * np.abs(one).max())
        if isinstance(one, list) and isinstance(other, list)
        else one == other
        for one, other in zip(ours, theirs, strict=True)
    )
