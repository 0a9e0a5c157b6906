"""A run saved while it trains: a model file that also holds each round's evaluation results."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnboost._model import file as model_file
from nnboost._params import Params
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.state import TrainingState
from nnboost._utils import files, logs
from nnboost.callback import Checkpoint, EvalResult
from nnboost.errors import NNBoostError

#: A resumed run may change these and still be the same run.
_FREE_PARAMS = ("num_iterations", "early_stopping_round", "early_stopping_min_delta")
_SAMPLED_ROWS = 256


class SavedRun:
    """A checkpoint bound to one call of `train`. In a process group, rank 0 keeps the file."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        training: TrainingState,
        set_names: list[str],
        rounds: range,
        callbacks: Sequence[object],
    ) -> None:
        self._path, self._period = Path(checkpoint.path), checkpoint.period
        self._training, self._rounds, self._callbacks = training, rounds, callbacks
        self._peers = training.backend.peers
        self._history: list[list[EvalResult]] = []
        #: What makes this run this run, by the words that an error uses for it.
        self._identity = {
            "other parameters": _shaping(training.params),
            "other training data": self._peers.gather(_digest(training.train_set.rows)),
            "other validation sets": self._peers.gather(
                [set_names, *map(_digest, (each.rows for each in training.valid_sets))]
            ),
            "another init_model": rounds.start,
        }

    def resume(self, reset_parameter: Callable[[dict[str, Any]], object]) -> list[list[EvalResult]]:
        """Move the training to the file's last round, and return the results up to there."""
        saved = self._peers.gather(self._read() if self._peers.rank == 0 else None)[0]
        if saved is None:
            return []
        predictor, record = model_file.loads(saved, str(self._path))
        if 0 < self._rounds.start == predictor.n_rounds:
            return []  # The caller resumed by hand, with the file as `init_model`.
        if record is None:
            raise self._refusal("is a model but not a checkpoint")
        for difference, ours in json.loads(json.dumps(self._identity)).items():
            if record.identity.get(difference) != ours:
                raise self._refusal(f"is the checkpoint of a run with {difference}")
        if predictor.n_rounds != self._rounds.start + len(record.history):
            raise self._refusal("does not have the results of all its rounds")
        if predictor.n_rounds > self._rounds.stop:
            raise self._refusal(f"already has {predictor.n_rounds} rounds, more than are asked for")

        # Callbacks may have changed parameters along the way.
        first, latest = _shaping(self._training.params), _shaping(predictor.params)
        reset_parameter({k: v for k, v in latest.items() if v != first.get(k)})
        self._training.go_on_from(predictor)
        self._history = [[EvalResult(*row) for row in rows] for rows in record.history]
        if self._training.params.verbosity > 0 and self._peers.rank == 0:
            logs.info(f"Resuming from {self._path} after round {predictor.n_rounds}")
        return list(self._history)

    def __call__(self, env: Any) -> None:
        self._history.append(env.evaluation_result_list)
        is_due = len(self._history) % self._period == 0 or env.iteration == self._rounds[-1]
        if is_due and self._peers.rank == 0:
            # Early stopping, ours or LightGBM's, may yet go back to any of these rounds.
            best = [i + 1 for each in self._callbacks for i in getattr(each, "best_iter", ())]
            record = model_file.RunRecord.model_validate(
                {"identity": self._identity, "history": self._history}
            )
            saved = model_file.dumps(self._training.predictor.keeping(best), record)
            files.write_atomically(self._path, saved)

    def _read(self) -> bytes | None:
        if not self._path.parent.is_dir():
            raise NNBoostError(f"The checkpoint's folder {self._path.parent} does not exist")
        return self._path.read_bytes() if self._path.exists() else None

    def _refusal(self, reason: str) -> NNBoostError:
        return NNBoostError(
            f"{self._path} {reason}. Delete it to start afresh, or choose another path"
        )


def _shaping(params: Params) -> dict[str, Any]:
    return {k: v for k, v in model_file.saved_params(params).items() if k not in _FREE_PARAMS}


def _digest(rows: LabelledRows) -> str:
    """A hash of all the labels, weights and offsets, and of the features of some rows."""
    columns, targets = rows.columns, rows.targets
    sample = np.arange(0, columns.n_rows, max(columns.n_rows // _SAMPLED_ROWS, 1))
    numbers = columns.sparse_numbers(sample)
    tensors = (targets.label, targets.weight, targets.query, rows.init_score)
    arrays = [numbers.data, numbers.indices, columns.codes(sample)]
    arrays += [tensor.cpu().numpy() for tensor in tensors if tensor is not None]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
