"""What identifies a run, so that no other run resumes from its checkpoint."""

import json
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._compat import identities
from nnboost._data import row_hashes
from nnboost._model import file as model_file
from nnboost._model.predictor import Predictor
from nnboost._objectives import make_objective
from nnboost._params import Params, parse
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.state import TrainingState
from nnboost._utils.hardware import Hardware
from nnboost.errors import NNBoostError
from nnboost_adapters.tree_models import TreeModel

#: A resumed run may change these and still be the same run.
_FREE_PARAMS = ("num_iterations", "early_stopping_round", "early_stopping_min_delta")
#: The keys of an identity, which are also the words of the error for a difference.
_PARAMS = "other parameters"
_TRAIN_SET, _VALID_SETS = "other training data", "other validation sets"
INIT_MODEL, _OBJECTIVE = "another init_model", "another custom objective"


def identity_of(
    training: TrainingState, set_names: list[str], start: Predictor | TreeModel | None
) -> dict[str, Any]:
    """JSON. In a process group it is the same however the rows are shared among the ranks."""
    rows, peers = training.train_set.rows, training.backend.peers
    return {
        _PARAMS: model_params(training.params),
        _TRAIN_SET: rows.fingerprint(peers),
        _VALID_SETS: [set_names, *(each.rows.fingerprint(peers) for each in training.valid_sets)],
        INIT_MODEL: start and model_digest(start),
        _OBJECTIVE: _objective_probe(training, rows.hashes),
    }


def released_identity_of(
    training: TrainingState,
    set_names: list[str],
    saved: Predictor,
    file_format: int,
) -> dict[str, Any]:
    """The identity in the form that a checkpoint of format 1 or 2 holds."""
    eval_sets, peers = (training.train_set, *training.valid_sets), training.backend.peers
    sets = [LabelledRows.read(each.rows.dataset, saved.schema) for each in eval_sets]
    train_set, valid_sets = identities.of_checkpoint_data(file_format, sets, set_names, peers)
    identity = {
        _PARAMS: model_params(training.params),
        _TRAIN_SET: train_set,
        _VALID_SETS: valid_sets,
    }
    if file_format == 1:
        params = model_params(parse(training.settings, saved.schema.names))
        identity[_PARAMS] = identities.format_1_params(params, training.settings)
        return identity | {INIT_MODEL: training.predictor.n_rounds}
    # The digest of a model was one of its saved form, which has changed, so scores are compared.
    if not all(peers.gather(_starts_alike(training, saved, sets[0]))):
        return identity | {INIT_MODEL: False}
    return identity | {_OBJECTIVE: _objective_probe(training, identities.hashes_of(sets[0]))}


def first_difference(ours: dict[str, Any], saved: dict[str, Any]) -> str | None:
    for name, value in json.loads(json.dumps(ours)).items():
        if not (
            _are_close(value, saved.get(name, []))
            if name == _OBJECTIVE
            else value == saved.get(name)
        ):
            return name
    return None


def model_params(params: Params) -> dict[str, Any]:
    return {k: v for k, v in model_file.saved_params(params).items() if k not in _FREE_PARAMS}


def model_digest(model: Predictor | TreeModel) -> str:
    if isinstance(model, TreeModel):
        return row_hashes.digest(model.settings, np.frombuffer(model.saved, np.uint8))
    about = model_file.describe(model, [0.0] * len(model.schema.names))
    tensors = {name: each for name, each in about["tensors"].items() if name.startswith("model/")}
    return row_hashes.digest([about["columns"], about["model"], tensors])


def _starts_alike(training: TrainingState, saved: Predictor, rows: LabelledRows) -> bool:
    """Whether a checkpoint's first rounds score `rows` as the run's `init_model` does."""
    start = training.predictor
    try:
        theirs = saved.between(0, start.n_rounds).scores(rows.columns, Hardware())
    except NNBoostError:  # GrowNet has changed those rounds since.
        return True
    ours = start.model.scores(training.train_set.rows.columns, Hardware())
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, 1e-5 * np.abs(ours).max())


def _objective_probe(training: TrainingState, hashes: row_hashes.Hashes) -> list[Any]:
    """A custom objective's derivatives at random scores, near zero and near the labels.

    Its code would not show a changed global or closure, and would differ for a mere comment.
    """
    if not callable(function := training.params.objective):
        return []
    rows, backend = training.train_set.rows, training.backend
    peers = backend.peers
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
