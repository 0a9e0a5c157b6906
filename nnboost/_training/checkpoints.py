"""A run saved while it trains: a model file that also holds each round's evaluation results.

That of `cv` is a CVBooster's file, with one such model for each fold.
"""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnboost._model import file as model_file
from nnboost._model.predictor import Predictor
from nnboost._training import run_identity
from nnboost._training.state import TrainingState
from nnboost._utils import files, logs
from nnboost.callback import Callback, Checkpoint, EvalResult
from nnboost.errors import NNBoostError
from nnboost_adapters.tree_models import TreeModel

#: One round's results, for each model of the run.
RoundResults = list[list[EvalResult]]


@dataclass(frozen=True)
class RunModel:
    """The one model of `train`, or a fold's."""

    training: TrainingState
    set_names: list[str]
    reset_parameter: Callable[[dict[str, Any]], object]


class RunHistory:
    """The results of one call of `train` or `cv`, which its checkpoint, if it has one, keeps.

    In a process group, rank 0 keeps the file.
    """

    def __init__(
        self, models: Sequence[RunModel], callbacks: list[Callback], n_rounds: int, is_cv: bool
    ) -> None:
        self._checkpoints = [each for each in callbacks if isinstance(each, Checkpoint)]
        if len(self._checkpoints) > 1:
            raise NNBoostError("A run takes one checkpoint callback at most")
        #: The run's callbacks, with the saving in the checkpoint's place.
        self.callbacks = [self._save if each in self._checkpoints else each for each in callbacks]
        #: The caller adds each round's results.
        self.history: list[RoundResults] = []
        self._models, self._n_rounds, self._is_cv = models, n_rounds, is_cv
        self._first_round = models[0].training.predictor.n_rounds
        self._peers = models[0].training.backend.peers
        self._identities: list[dict[str, Any]] = []

    def resume(self, start: Predictor | TreeModel | None) -> None:
        """Move the models to the file's last round, and take its results up to there."""
        if not self._checkpoints:
            return
        self._identities = [
            run_identity.identity_of(each.training, each.set_names, start) for each in self._models
        ]
        saved = self._peers.gather(self._read() if self._peers.rank == 0 else None)[0]
        if saved is None:
            return
        histories = []
        for model, ours, part in zip(
            self._models, self._identities, self._split(saved), strict=True
        ):
            predictor, record = model_file.loads(part, str(self._path))
            init_model = ours[run_identity.INIT_MODEL]
            if not self._is_cv and run_identity.model_digest(predictor) == init_model:
                return  # The caller resumed by hand, with the file as `init_model`.
            if record is None:
                raise self._refusal("is a model but not a checkpoint")
            if (file_format := files.format_of(part)) <= 2:
                ours = run_identity.released_identity_of(
                    model.training, model.set_names, predictor, file_format
                )
            if difference := run_identity.first_difference(ours, record.identity):
                raise self._refusal(f"is the checkpoint of a run with {difference}")
            self._restore(model, predictor, len(record.history))
            histories.append([[EvalResult(*row) for row in rows] for rows in record.history])
        self.history += map(list, zip(*histories, strict=True))
        if self._models[0].training.params.verbosity > 0 and self._peers.rank == 0:
            logs.info(f"Resuming from {self._path} after round {predictor.n_rounds}")

    @property
    def _path(self) -> Path:
        return Path(self._checkpoints[0].path)

    def _restore(self, model: RunModel, saved: Predictor, n_done: int) -> None:
        if saved.n_rounds != self._first_round + n_done:
            raise self._refusal("does not have the results of all its rounds")
        if n_done > self._n_rounds:
            raise self._refusal(f"already has {saved.n_rounds} rounds, more than are asked for")
        # Callbacks may have changed parameters along the way.
        first, latest = map(run_identity.model_params, (model.training.params, saved.params))
        changes = {name: value for name, value in latest.items() if value != first.get(name)}
        if "alpha" in changes:  # That spelling could be taken for XGBoost's penalty.
            changes["quantile_alpha"] = changes.pop("alpha")
        model.reset_parameter(changes)
        model.training.resume_from(saved)

    def _save(self, env: Any) -> None:
        is_last = env.iteration + 1 == env.end_iteration
        is_due = is_last or len(self.history) % self._checkpoints[0].period == 0
        if not is_due or self._peers.rank != 0:
            return
        # Early stopping, ours or LightGBM's, may yet go back to any of these rounds.
        shift = self._first_round - env.begin_iteration + 1
        best = [i + shift for each in self.callbacks for i in getattr(each, "best_iter", ())]
        parts = []
        for i, (model, identity) in enumerate(zip(self._models, self._identities, strict=True)):
            record = model_file.RunRecord.model_validate(
                {"identity": identity, "history": [results[i] for results in self.history]}
            )
            parts.append(model_file.dumps(model.training.predictor.keeping(best), record))
        files.write_atomically(self._path, self._joined(parts))

    def _joined(self, parts: list[bytes]) -> bytes:
        if not self._is_cv:
            return parts[0]
        strings = [model_file.to_string(part) for part in parts]
        return json.dumps({"boosters": strings, "best_iteration": -1}).encode()

    def _split(self, saved: bytes) -> list[bytes]:
        if not self._is_cv:
            return [saved]
        try:
            parts = [base64.b64decode(string) for string in json.loads(saved)["boosters"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._refusal("is not a checkpoint of cv, or is cut short") from None
        if len(parts) != len(self._models):
            raise self._refusal(f"is the checkpoint of a run with {len(parts)} folds")
        return parts

    def _read(self) -> bytes | None:
        if not self._path.parent.is_dir():
            raise NNBoostError(f"The checkpoint's folder {self._path.parent} does not exist")
        return self._path.read_bytes() if self._path.exists() else None

    def _refusal(self, reason: str) -> NNBoostError:
        return NNBoostError(
            f"{self._path} {reason}. Delete it to start afresh, or choose another path"
        )
