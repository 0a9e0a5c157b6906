"""The Booster: LightGBM's face on a predictor and, while it trains, on its training."""

import copy
import json
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from nnboost import explain, export, files, logs, model_file
from nnboost.backend import Backend, Peers
from nnboost.dataset import Dataset
from nnboost.distributed import find_peers
from nnboost.errors import NNBoostError
from nnboost.evaluation import EvalResult, Feval, to_array
from nnboost.features.schema import Schema
from nnboost.labelled_rows import is_dataset
from nnboost.methods.base import Model
from nnboost.methods.newton import value_chunks
from nnboost.model_file import read_file, read_string
from nnboost.objectives import Objective
from nnboost.params import given, main_name, overridden, parse, warn_about_unused
from nnboost.predictor import Predictor
from nnboost.training import Training, refit
from nnboost_adapters import tree_models

StrPath = str | os.PathLike[str]


def _tree_only(name: str, instead: str) -> Callable[..., NoReturn]:
    message = f"{name} is only for trees, and this model is made of networks. {instead}"

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise NNBoostError(message)

    refuse.__name__, refuse.__doc__ = name, f"Raises, as there are no trees. {instead}"
    return refuse


class Booster:
    """A model, with the methods of `lightgbm.Booster`. Threads may predict with it at once.

    Give `train_set` to train it with `update`, or `model_file` or `model_str` to load one. A loaded
    model runs on the CPU unless `params` names a `device`.
    """

    params: dict[str, Any]
    _training: Training | None

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        train_set: Any = None,
        model_file: StrPath | None = None,
        model_str: str | None = None,
    ) -> None:
        params = {} if params is None else params
        parsed = parse(params)
        if train_set is not None:
            _check_dataset(train_set, "Training")
            warn_about_unused(params, parsed)
            self._attach(Training(params, train_set, None, find_peers(parsed.distributed)))
            return
        if model_file is not None:
            self._adopt(read_file(model_file))
        elif model_str is not None:
            self._adopt(read_string(model_str))
        else:
            raise TypeError(
                "Need at least one training dataset or model file or model string to create "
                "Booster instance"
            )
        self._backend = self._backend_for(params, "a loaded model")

    # Predicting

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict a table or a file. Named columns are always matched by name.

        Args:
            start_iteration: Leave out what the model had learned after this many rounds.
            num_iteration: Rounds to use. None means up to `best_iteration`, and 0 or less all.
            raw_score: Skip the objective's link.
            pred_contrib: Give each column's contribution to the raw score, and then the bias.
            **kwargs: `device` and `num_threads`, for this call.
        """
        if pred_leaf:
            raise NNBoostError(
                "pred_leaf is only for trees. For learned features, use Booster.transform with "
                "boosting='resfgb'; to explain predictions, use pred_contrib=True"
            )
        if isinstance(data, Dataset):
            raise TypeError(
                "Cannot use Dataset instance for prediction, please use raw data instead"
            )
        predictor = self._predictor
        backend = self._backend_for(kwargs, "predict") if kwargs else self._backend
        columns = predictor.schema.read(data, header=data_has_header or None)
        with backend.active():
            model = predictor.between(*self._span(predictor, num_iteration, start_iteration))
            if pred_contrib:
                score = partial(model.scores, backend=backend)
                return explain.contributions(score, columns, predictor.summary, like=data)
            scores = model.scores(columns, backend)
            for rows in () if raw_score else value_chunks(scores):
                scores[rows] = predictor.objective.link(scores[rows])
            return to_array(scores)

    def transform(self, data: Any, num_iteration: int | None = None) -> NDArray[np.float64]:
        """The representation that a ResFGB model has learned, of shape (rows, its width)."""
        with self._backend.active():
            predictor = self._rounds(num_iteration)
            return predictor.model.representation(predictor.schema.read(data), self._backend)

    def feature_importance(
        self, importance_type: str = "split", iteration: int | None = None
    ) -> NDArray[Any]:
        """Each column's importance, from its contributions to the raw score.

        "split" is its share of all absolute contributions, in ten-thousandths; "gain" is the
        variance of its contribution.
        """
        with self._backend.active():
            predictor = self._rounds(iteration)
            score = partial(predictor.model.scores, backend=self._backend)
            return explain.importance(score, predictor.summary, importance_type)

    def to_torch(
        self, *, num_iteration: int | None = None, raw_score: bool = False
    ) -> torch.nn.Module:
        """A module from a matrix of the model's columns, categories as codes, to predictions."""
        return export.to_torch(*self._exported(num_iteration), raw_score)

    def to_onnx(
        self,
        path: StrPath,
        *,
        num_iteration: int | None = None,
        raw_score: bool = False,
        dtype: str = "float32",
    ) -> Self:
        """Write `to_torch`'s function as an ONNX file whose input matrix has this `dtype`."""
        export.to_onnx(*self._exported(num_iteration), raw_score, path, dtype)
        return self

    # Describing

    def current_iteration(self) -> int:
        """The number of rounds."""
        return self._predictor.n_rounds

    def num_model_per_iteration(self) -> int:
        """The number of raw scores for each row."""
        return self._predictor.model.n_outputs

    def num_trees(self) -> int:
        """Rounds × `num_model_per_iteration()`, as LightGBM counts."""
        return self.current_iteration() * self.num_model_per_iteration()

    def num_feature(self) -> int:
        """The number of columns."""
        return len(self._predictor.schema.names)

    def feature_name(self) -> list[str]:
        """The columns' names."""
        return list(self._predictor.schema.names)

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        """The categories of each column that had a categorical type in training."""
        return self._predictor.schema.pandas_categorical

    @property
    def blend_weights(self) -> list[float] | None:
        """The weight of each model that was given to `blend`, or None if this is no blend."""
        return self._notes.get("blend_weights")

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        object_hook: Callable[[dict[str, Any]], Any] | None = None,
    ) -> dict[str, Any]:
        """Describe the model: LightGBM's general keys, the file's header and its tensors."""
        predictor = self._rounds(num_iteration, start_iteration)
        importances = self._of(predictor, self._backend).feature_importance(importance_type)
        description = model_file.describe(predictor, importances.tolist())
        return json.loads(json.dumps(description), object_hook=object_hook)

    # Training

    def update(self, train_set: Any = None, fobj: Callable[..., Any] | None = None) -> bool:
        """Add a round, on other data or by a custom objective. True if the learning has ended."""
        training = self._active()
        if fobj is not None:
            if fobj is not training.params.objective:
                training.reset({"objective": fobj})
                self.params = overridden(self.params, {"objective": "none"})
            self._needs_fobj = True
        elif self._needs_fobj:
            raise NNBoostError("Cannot update due to null objective function.")
        if train_set is not None and train_set is not self.train_set:
            _check_dataset(train_set, "Training")
            training.replace_train_set(train_set)
        return training.boost()

    def rollback_one_iter(self) -> Self:
        """Undo the last round. Those of an `init_model` stay."""
        self._active().roll_back()
        return self

    def reset_parameter(self, params: Mapping[str, Any]) -> Self:
        """Change parameters for the rounds to come."""
        if self._training is None:
            self._backend = self._backend_for(params, "a booster that no longer trains")
        else:
            self._training.reset(params)
            self._backend = replace(self._training.backend, peers=Peers())
            checked = self._training.params
            warn_about_unused({k: v for k, v in params.items() if k not in self.params}, checked)
        self.params = overridden(self.params, _shown(params))
        return self

    def refit(
        self,
        data: Any,
        label: Any,
        decay_rate: float = 0.9,
        reference: Dataset | None = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        dataset_params: dict[str, Any] | None = None,
        free_raw_data: bool = True,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> "Booster":
        """Adapt to new data: a new booster of `decay_rate` × this model + the rest × a fresh one.

        The fresh model has this one's columns, parameters and number of rounds.
        """
        old = self._predictor
        if old.params.objective_name == "custom":
            raise NNBoostError("Cannot refit due to null objective function.")
        if not 0 <= decay_rate <= 1:
            raise NNBoostError(f"decay_rate must be from 0 to 1, not {decay_rate}")
        backend = self._backend_for(kwargs, "refit")
        dataset = Dataset(
            data,
            label,
            reference,
            weight,
            group,
            init_score,
            feature_name,
            categorical_feature,
            dataset_params,
            free_raw_data,
        )
        refitted = Booster._of(refit(old, dataset, decay_rate, backend), backend)
        refitted.params, refitted._notes = dict(self.params), dict(self._notes)
        return refitted

    def add_valid(self, data: Any, name: str) -> Self:
        """Add a set for `eval_valid` to measure."""
        _check_dataset(data, "Validation")
        self._active().add_valid(data)
        self.name_valid_sets.append(name)
        return self

    def set_train_data_name(self, name: str) -> Self:
        """Name the training set in evaluation results."""
        self._train_data_name = name
        return self

    def eval(self, data: Any, name: str, feval: Feval = None) -> list[EvalResult]:
        """Measure a Dataset. One that is new joins the validation sets."""
        if not is_dataset(data):
            raise TypeError("Can only eval for Dataset instance")
        training = self._active()
        for watched in (training.train_set, *training.valid_sets):
            if watched.given is data:
                return training.evaluate(watched, name, feval)
        return self.add_valid(data, name).eval(data, name, feval)

    def eval_train(self, feval: Feval = None) -> list[EvalResult]:
        """Measure the training set."""
        training = self._active()
        return training.evaluate(training.train_set, self._train_data_name, feval)

    def eval_valid(self, feval: Feval = None) -> list[EvalResult]:
        """Measure every validation set."""
        if self._training is None:
            return []
        named = zip(self._training.valid_sets, self.name_valid_sets, strict=True)
        return [
            result for each, name in named for result in self._training.evaluate(each, name, feval)
        ]

    @property
    def train_set(self) -> Any:
        """The training set, until `free_dataset`."""
        return self._active(AttributeError).train_set.given

    @property
    def valid_sets(self) -> list[Any]:
        """The validation sets, until `free_dataset`."""
        return [watched.given for watched in self._active(AttributeError).valid_sets]

    def free_dataset(self) -> Self:
        """Let go of the data. The booster still predicts, and can be an `init_model`."""
        self._finished, self._training = self._predictor.without_data(), None
        return self

    def set_network(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises: several machines meet through `torch.distributed`."""
        raise NNBoostError(
            "set_network is not supported: call torch.distributed.init_process_group() and pass "
            "distributed=True"
        )

    def free_network(self) -> Self:
        """Does nothing, since the process group is the caller's to destroy."""
        return self

    trees_to_dataframe = _tree_only("trees_to_dataframe", "Use dump_model or feature_importance.")
    get_leaf_output = _tree_only("get_leaf_output", "Use to_torch to reach the weights.")
    set_leaf_output = _tree_only("set_leaf_output", "Use refit, or to_torch to reach the weights.")
    get_split_value_histogram = _tree_only(
        "get_split_value_histogram", "Use predict(pred_contrib=True) to see where a column acts."
    )
    shuffle_models = _tree_only("shuffle_models", "Use another seed for another model.")
    lower_bound = _tree_only("lower_bound", "Take the minimum of predict(raw_score=True).")
    upper_bound = _tree_only("upper_bound", "Take the maximum of predict(raw_score=True).")

    # Saving

    def save_model(
        self,
        filename: StrPath,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write the model, by default up to its best round. A failed write changes nothing."""
        files.write_atomically(filename, self._dumps(self._rounds(num_iteration, start_iteration)))
        return self

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> str:
        """The base64 of what `save_model` would write."""
        return model_file.to_string(self._dumps(self._rounds(num_iteration, start_iteration)))

    def model_from_string(self, model_str: str) -> Self:
        """Replace the model with one from `model_to_string`."""
        self._adopt(read_string(model_str), self._backend)
        return self

    def __getstate__(self) -> dict[str, Any]:
        saved = self._dumps(self._predictor.keeping([self.best_iteration]))
        return self._attributes() | {"_saved": saved, "_n_threads": self._backend.n_threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        predictor, _ = model_file.loads(attributes.pop("_saved"), "The pickle")
        self._adopt(predictor, Backend(n_threads=attributes.pop("_n_threads")))
        vars(self).update(attributes)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        twin = self._of(self._predictor.without_data(), self._backend)  # A predictor never changes.
        vars(twin).update(copy.deepcopy(self._attributes(), memo))
        return twin

    __copy__ = __deepcopy__

    # For nnboost's other modules

    @classmethod
    def _of(cls, predictor: Predictor, backend: Backend) -> Self:
        booster = cls.__new__(cls)
        booster._adopt(predictor, backend)
        return booster

    @classmethod
    def _in_training(cls, training: Training) -> Self:
        booster = cls.__new__(cls)
        booster._attach(training)
        return booster

    @property
    def _predictor(self) -> Predictor:
        training = self._training
        return self._finished if training is None else training.predictor

    def _finish(self) -> None:
        """Keep only the rounds up to the best, and no data."""
        self.free_dataset()
        with self._backend.active():
            self._finished = self._rounds(None)

    def _rounds(self, num_iteration: int | None, start_iteration: int = 0) -> Predictor:
        predictor = self._predictor
        return predictor.only(*self._span(predictor, num_iteration, start_iteration))

    def _exported(self, num_iteration: int | None) -> tuple[Model, Schema, Objective]:
        predictor = self._rounds(num_iteration)
        return cast(Model, predictor.model), predictor.schema, predictor.objective

    def _span(self, predictor: Predictor, count: int | None, start: int) -> tuple[int, int]:
        """`num_iteration` and `start_iteration`, read as LightGBM does, as two rounds."""
        start, n_rounds = max(operator.index(start), 0), predictor.n_rounds
        if count is None:
            count = self.best_iteration if start == 0 else 0
        return start, min(start + count, n_rounds) if operator.index(count) > 0 else n_rounds

    def _adopt(self, predictor: Predictor, backend: Backend | None = None) -> None:
        self.params = model_file.saved_params(predictor.params)
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self.name_valid_sets: list[str] = []
        self._finished, self._backend = predictor, backend or Backend()
        self._training = None
        self._train_data_name = "training"
        self._needs_fobj = False
        self._notes = dict(predictor.notes)

    def _attach(self, training: Training) -> None:
        self._adopt(training.predictor, replace(training.backend, peers=Peers()))
        self._training, self.params = training, _shown(training.settings)

    def _active(self, error: type[Exception] = NNBoostError) -> Training:
        if self._training is None:
            raise error(
                "This booster has no training data. Train with keep_training_booster=True, or go "
                "on from it with train(..., init_model=booster)"
            )
        return self._training

    def _attributes(self) -> dict[str, Any]:
        model = ("_finished", "_training", "_backend")
        return {name: value for name, value in vars(self).items() if name not in model}

    def _dumps(self, predictor: Predictor) -> bytes:
        with self._backend.active():
            return model_file.dumps(replace(predictor, notes=self._notes))

    def _backend_for(self, params: Mapping[str, Any], use: str) -> Backend:
        """Apply `device` and `num_threads`, the only parameters that a finished model heeds."""
        heeded = ("device", "num_threads", "verbosity")
        if ignored := [
            k for k, v in params.items() if main_name(k) not in heeded and v is not None
        ]:
            logs.warn(f"These parameters have no effect on {use}: {', '.join(ignored)}")
        chosen = {name: value for name, value in given(params).items() if name in heeded}
        current = {"device": str(self._backend.device), "num_threads": self._backend.n_threads}
        parsed = parse(current | chosen)
        return Backend.named(parsed.device, parsed.num_threads)


def starting_point(init_model: Any) -> Predictor | tree_models.TreeModel | None:
    """What `init_model` stands for, with all of its rounds."""
    if init_model is None:
        return None
    if isinstance(init_model, str | os.PathLike):
        return read_file(init_model)
    booster = getattr(init_model, "booster_", init_model)
    if isinstance(booster, Booster):
        return booster._predictor
    trees = tree_models.copy_of(init_model, all_rounds=True)
    if trees is None:
        raise TypeError(
            "init_model must be a path or a booster of nnboost, LightGBM or XGBoost, not "
            f"{type(init_model).__name__}"
        )
    return trees


def _check_dataset(data: object, role: str) -> None:
    if not is_dataset(data):
        raise TypeError(f"{role} data should be Dataset instance, met {type(data).__name__}")


def _shown(params: Mapping[str, Any]) -> dict[str, Any]:
    """A copy as LightGBM leaves it in `params`: no function, and the chief ones by main name."""
    chosen = given(params)
    chief = ("objective", "num_iterations", "early_stopping_round")
    renamed = {name: chosen[name] for name in chief if name in chosen}
    if callable(renamed.get("objective")):
        renamed["objective"] = "none"
    return copy.deepcopy(overridden(params, renamed))
