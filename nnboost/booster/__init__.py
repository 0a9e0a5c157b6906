"""The Booster: a fitted model that can also train and measure itself."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from nnboost._model.file import read_file, read_string
from nnboost._model.predictor import Predictor
from nnboost._params import given, overridden, parse, warn_about_unused
from nnboost._utils.hardware import Hardware
from nnboost.booster._base import StrPath
from nnboost.booster._compacting import CompactingMixin
from nnboost.booster._describing import DescribingMixin
from nnboost.booster._examining import ExaminingMixin
from nnboost.booster._predicting import PredictingMixin
from nnboost.booster._saving import SavingMixin
from nnboost.callback import EvalResult, Feval
from nnboost.dataset import Dataset, is_dataset
from nnboost.errors import NNBoostError
from nnboost_adapters import tree_models

if TYPE_CHECKING:  # Training needs torch and predicting does not, so it is imported on first use.
    from nnboost._training.state import TrainingState


class Booster(PredictingMixin, DescribingMixin, ExaminingMixin, CompactingMixin, SavingMixin):
    """A model, with the methods of `lightgbm.Booster`. Threads may predict with it at once.

    `nnboost.train` makes one. Loading one and predicting with it need no torch.

    Args:
        params: The parameters of training. A loaded model heeds only `device` and `num_threads`,
            and runs on the CPU unless they say otherwise.
        train_set: A Dataset on which `update` will train.
        model_file: The path of a saved model or a checkpoint.
        model_str: A string from `model_to_string`.

    Attributes:
        best_iteration (int): The round that early stopping chose, counted from 1; else 0 or less.
        best_score (dict): The metrics of that round or the last, by data set and metric.
        params (dict): The parameters that were set.

    Example:
        >>> import numpy as np, nnboost
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> booster = nnboost.Booster({"verbosity": -1}, nnboost.Dataset(X, X[:, 0]))
        >>> booster.update()
        False
        >>> nnboost.Booster(model_str=booster.model_to_string())
        <Booster: gbnn, objective regression, 1 rounds, 3 columns>
    """

    #: The user's own object. It is absent after `free_dataset`, and from a loaded model.
    train_set: Any
    name_valid_sets: list[str]
    _training: "TrainingState | None"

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
            from nnboost._training.process_group import find_peers
            from nnboost._training.state import TrainingState

            _check_dataset(train_set, "Training")
            warn_about_unused(params, parsed)
            self._attach(TrainingState(params, train_set, None, find_peers(parsed.distributed)))
            return
        if model_file is not None:
            self._adopt(read_file(model_file), Hardware())
        elif model_str is not None:
            self._adopt(read_string(model_str), Hardware())
        else:
            raise TypeError(
                "Need at least one training dataset or model file or model string to create "
                "Booster instance"
            )
        self._hardware = self._hardware_for(params, "a loaded model")

    def update(self, train_set: Any = None, fobj: Callable[..., Any] | None = None) -> bool:
        """Add one round. If it fails, the booster stays as it was.

        Args:
            train_set: Other rows to train on from here on. Their new categories, words and ranges
                of numbers are learned too.
            fobj: A custom objective, `(raw scores, dataset) -> (grad, hess)`.

        Returns:
            True if the learning has ended, so that this round changed nothing.
        """
        training = self._active()
        with self._all_or_nothing():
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
                self.train_set = train_set
                self._notes = self._notes | dict(training.predictor.notes)
            return training.boost()

    def rollback_one_iter(self) -> Self:
        """Undo the last round. Those of an `init_model` stay.

        Returns:
            This booster.
        """
        self._active().roll_back()
        return self

    def reset_parameter(self, params: Mapping[str, Any]) -> Self:
        """Change parameters for the rounds to come. If one is refused, none changes.

        Args:
            params: The new values. A finished booster heeds only `device` and `num_threads`.

        Returns:
            This booster.
        """
        with self._all_or_nothing():
            if (training := self._training) is None:
                self._hardware = self._hardware_for(params, "a booster that no longer trains")
            else:
                training.reset(params)
                self._hardware = training.backend.hardware
                new = {name: value for name, value in params.items() if name not in self.params}
                warn_about_unused(new, training.params)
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
        """Adapt to new data, by mixing this model with one that is trained on it afresh.

        The fresh model has this one's columns, parameters and number of rounds, and learns the new
        categories, words and ranges of numbers too.

        Args:
            data: The new rows, as a `Dataset` takes them.
            label: Their labels.
            decay_rate: This model's share of the raw score, from 0 to 1.
            reference: As in `Dataset`.
            weight: As in `Dataset`.
            group: As in `Dataset`.
            init_score: As in `Dataset`.
            feature_name: As in `Dataset`.
            categorical_feature: As in `Dataset`.
            dataset_params: The Dataset's `params`.
            free_raw_data: As in `Dataset`.
            validate_features: Has no effect: named columns are always matched by name.
            **kwargs: `device` and `num_threads`.

        Returns:
            A new booster. This one stays as it is.
        """
        from nnboost._training.state import refit

        old = self._predictor
        if old.params.objective_name == "custom":
            raise NNBoostError("Cannot refit due to null objective function.")
        if not 0 <= decay_rate <= 1:
            raise NNBoostError(f"decay_rate must be from 0 to 1, not {decay_rate}")
        hardware = self._hardware_for(kwargs, "refit")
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
        old = replace(old, notes=self._notes)
        refitted = Booster._of(refit(old, dataset, decay_rate, hardware), hardware)
        refitted.params, refitted._notes = dict(self.params), dict(self._notes)
        refitted._notes.pop("added_loss", None)
        refitted.train_set = dataset
        return refitted

    def add_valid(self, data: Any, name: str) -> Self:
        """Add a set for `eval_valid` to measure.

        Args:
            data: A Dataset with labels.
            name: Its name in the results.

        Returns:
            This booster.
        """
        _check_dataset(data, "Validation")
        self._active().add_valid(data)
        self.name_valid_sets = [*self.name_valid_sets, name]
        return self

    def set_train_data_name(self, name: str) -> Self:
        """Name the training set in evaluation results.

        Args:
            name: The name, which is `training` at first.

        Returns:
            This booster.
        """
        self._train_data_name = name
        return self

    def eval(self, data: Any, name: str, feval: Feval = None) -> list[EvalResult]:
        """Measure a Dataset. One that is new joins the validation sets.

        Args:
            data: A Dataset with labels.
            name: Its name in the results.
            feval: Your own metrics, as in `train`.

        Returns:
            One result for each metric.
        """
        if not is_dataset(data):
            raise TypeError("Can only eval for Dataset instance")
        training = self._active()
        for eval_set in (training.train_set, *training.valid_sets):
            if eval_set.given is data:
                return training.evaluate(eval_set, name, feval)
        with self._all_or_nothing():
            return self.add_valid(data, name).eval(data, name, feval)

    def eval_train(self, feval: Feval = None) -> list[EvalResult]:
        """Measure the training set.

        Args:
            feval: Your own metrics, as in `train`.

        Returns:
            One result for each metric.
        """
        training = self._active()
        return training.evaluate(training.train_set, self._train_data_name, feval)

    def eval_valid(self, feval: Feval = None) -> list[EvalResult]:
        """Measure every validation set.

        Args:
            feval: Your own metrics, as in `train`.

        Returns:
            One result for each metric and each set.
        """
        if self._training is None:
            return []
        named = zip(self._training.valid_sets, self.name_valid_sets, strict=True)
        return [
            result for each, name in named for result in self._training.evaluate(each, name, feval)
        ]

    @property
    def valid_sets(self) -> list[Any]:
        """The validation sets, until `free_dataset`."""
        return [eval_set.given for eval_set in self._active(AttributeError).valid_sets]

    def free_dataset(self) -> Self:
        """Let go of the data. The booster still predicts, and can be an `init_model`.

        Returns:
            This booster.
        """
        self._finished, self._training = self._predictor.without_data(), None
        vars(self).pop("train_set", None)
        return self

    def set_network(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise NNBoostError, as several machines meet through `torch.distributed`.

        Args:
            *args: LightGBM's arguments.
            **kwargs: LightGBM's arguments.
        """
        raise NNBoostError(
            "set_network is not supported: call torch.distributed.init_process_group() and pass "
            "distributed=True"
        )

    def free_network(self) -> Self:
        """Do nothing, since the process group is the caller's to destroy.

        Returns:
            This booster.
        """
        return self

    @classmethod
    def _in_training(cls, training: "TrainingState") -> Self:
        booster = cls.__new__(cls)
        booster._attach(training)
        return booster

    @property
    def _predictor(self) -> Predictor:
        training = self._training
        return self._finished if training is None else training.predictor

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A block that leaves the booster as it was if it raises."""
        before = dict(vars(self))
        try:
            with self._training.all_or_nothing() if self._training else nullcontext():
                yield
        except BaseException:
            vars(self).update(before)
            raise

    def _finish(self) -> None:
        """Keep only the rounds up to the best, and no data."""
        self.free_dataset()
        self._finished = self._rounds(None)

    def _adopt(self, predictor: Predictor, hardware: Hardware) -> None:
        super()._adopt(predictor, hardware)
        vars(self).pop("train_set", None)
        self.name_valid_sets = []
        self._training = None
        self._train_data_name = "training"
        self._needs_fobj = False

    def _attach(self, training: "TrainingState") -> None:
        self._adopt(training.predictor, training.backend.hardware)
        self._training, self.train_set = training, training.train_set.given
        of_dataset = training.train_set.rows.dataset.get_params()
        self.params = _shown(overridden(of_dataset, training.settings))

    def _active(self, error: type[Exception] = NNBoostError) -> "TrainingState":
        if self._training is None:
            raise error(
                "This booster has no training data. Train with keep_training_booster=True, or go "
                "on from it with train(..., init_model=booster)"
            )
        return self._training


def starting_point(init_model: Any) -> Predictor | tree_models.TreeModel | None:
    """What `init_model` stands for, with all of its rounds."""
    if init_model is None:
        return None
    if isinstance(init_model, str | os.PathLike):
        return read_file(init_model)
    booster = getattr(init_model, "booster_", init_model)
    if isinstance(booster, Booster):
        return replace(booster._predictor, notes=booster._notes)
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
