"""What makes a run this run, so that no other goes on from its checkpoint."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost._data.schema import Schema
from nnboost._model import file as model_file
from nnboost._model.predictor import Predictor
from nnboost._objectives import make_objective
from nnboost._params import Params, given, parse
from nnboost._params.objective import REPORTED_AS
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.state import TrainingState
from nnboost_adapters.tree_models import TreeModel

#: A resumed run may change these and still be the same run.
_FREE_PARAMS = ("num_iterations", "early_stopping_round", "early_stopping_min_delta")
_BLOCK_CELLS = 1 << 20
_SPARSE_BLOCK_ROWS = 1 << 14
_FORMAT_1_ROWS = 256
_OBJECTIVE = "another custom objective"


def identity_of(
    training: TrainingState, set_names: list[str], start: Predictor | TreeModel | None
) -> dict[str, Any]:
    """JSON, under the words that an error uses for a difference."""
    gather = training.backend.peers.gather
    return {
        "other parameters": shaping(training.params),
        "other training data": gather(_rows_digest(training.train_set.rows)),
        "other validation sets": gather(
            [set_names, *(_rows_digest(each.rows) for each in training.valid_sets)]
        ),
        "another init_model": start and model_digest(start),
        _OBJECTIVE: [answer for of_rank in gather(_answers(training)) for answer in of_rank],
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


def _rows_digest(rows: LabelledRows) -> str:
    schema = rows.columns.layout
    assert isinstance(schema, Schema)
    header = [schema.names, list(schema.vocabularies.items()), schema.categorical, schema.dates]
    return _digest(header, _all_cells(rows))


def _all_cells(rows: LabelledRows) -> Iterator[NDArray[Any]]:
    columns = rows.columns
    layout = columns.layout
    width = len(layout.numeric) + len(layout.categorical) + sum(layout.vectors.values())
    step = _SPARSE_BLOCK_ROWS if columns.is_sparse else _BLOCK_CELLS // width + 1
    for start in range(0, columns.n_rows, step):
        block = slice(start, min(start + step, columns.n_rows))
        if columns.is_sparse:
            cells = columns.sparse_numbers(block).sorted_indices()
            yield from (cells.data, cells.indices.astype(np.int64), cells.indptr.astype(np.int64))
        else:
            yield columns.numbers(block)
        yield columns.codes(block)
        for column in layout.text:  # A text that training did not see has no code.
            index, strings = columns.texts(block, column)
            yield from (index, np.frombuffer(json.dumps(strings).encode(), np.uint8))
        yield from (columns.vectors(block, column) for column in layout.vectors)
    yield from _fields(rows)
    if rows.dataset.holdout_group is not None:
        yield rows.dataset.holdout_group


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
    targets, label = rows.targets.to(backend.device), rows.targets.label.nan_to_num().numpy()
    with backend.active(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        objective = make_objective(training.params, rows.targets, dataset=rows.dataset)

        def answer(scores: NDArray[np.float64]) -> list[float] | None:
            try:
                parts = objective.derivatives(torch.tensor(scores, device=backend.device), targets)
            except Exception:  # Training may never reach such scores, so this is no fault.
                return None
            return _sketch(torch.cat(parts).numpy(force=True).ravel())

        noise = np.random.default_rng(0).normal(size=(len(label), objective.n_outputs))
        near_label = label[:, : objective.n_outputs] + noise * label.std()
        first, again, second = map(answer, (2 * noise, 2 * noise, near_label))
    # One that draws random numbers, or counts its calls, can be known only by its name.
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return [first, second] if _are_close([first], [again]) else [name]


def _sketch(values: NDArray[np.float64]) -> list[float]:
    """A few numbers that any one entry moves, and that another machine's rounding hardly does."""
    tamed, rng = np.arcsinh(np.nan_to_num(values)), np.random.default_rng(1)
    return [float(tamed @ rng.normal(size=len(tamed))) for _ in range(4)]


def _are_close(ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(
        np.allclose(one, other, rtol=0, atol=1e-5 * np.abs(one).max())
        if isinstance(one, list) and isinstance(other, list)
        else one == other
        for one, other in zip(ours, theirs, strict=True)
    )
