"""The Booster, with LightGBM's methods. Each checks its arguments and calls a layer below."""

import copy
import hashlib
import json
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nnboost._data.fields import checked
from nnboost._data.sources import base_margin
from nnboost._data.views import TableColumns
from nnboost._encoding.cells import CHUNK_ROWS
from nnboost._explain.drift import FEWEST_CHECKED, drift, drifted_columns
from nnboost._explain.effects import effects_table
from nnboost._explain.explainer import Explainer
from nnboost._explain.parts import parts_of
from nnboost._export.function import ExportedFunction, input_matrix, refuse_unclear_codes
from nnboost._model import score_bands
from nnboost._model.file import (
    describe,
    dumps,
    loads,
    read_bytes,
    read_file,
    read_string,
    saved_params,
    to_string,
)
from nnboost._model.predictor import Predictor
from nnboost._model.representation import representation
from nnboost._model.summary import Summary
from nnboost._model.survival import survival
from nnboost._model.weighted_sum import WeightedSum
from nnboost._params import given, main_name, overridden, parse, warn_about_unused
from nnboost._utils import logs
from nnboost._utils.arrays import squeezed, value_chunks
from nnboost._utils.files import write_atomically
from nnboost._utils.hardware import Hardware
from nnboost._utils.peers import Peers
from nnboost.callback import EvalResult, Feval
from nnboost.dataset import Dataset, as_dataset, is_dataset
from nnboost.errors import NNBoostError, import_extra, nearest
from nnboost_adapters import tree_models

if TYPE_CHECKING:  # Training needs torch and predicting does not, so it is imported on first use.
    import torch

    from nnboost._training.state import TrainingState

_MOST_COLUMNS_IN_A_WARNING = 5
#: A copy or a pickle takes the model in another way, and the data not at all.
_NOT_COPIED = (
    "_finished",
    "_training",
    "_hardware",
    "_explained",
    "_drifted",
    "_checksum",
    "train_set",
)
StrPath = str | os.PathLike[str]


def _tree_only(name: str, instead: str) -> Callable[..., NoReturn]:
    message = f"{name} is only for trees, and this model is made of networks. {instead}"

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise NNBoostError(message)

    refuse.__name__ = name
    refuse.__doc__ = (
        f"Raise NNBoostError, as there are no trees. {instead}\n\n"
        "Args:\n    *args: LightGBM's arguments.\n    **kwargs: LightGBM's arguments."
    )
    return refuse


class Booster:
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
    params: dict[str, Any]
    name_valid_sets: list[str]
    _training: "TrainingState | None"
    _notes: dict[str, Any]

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
            content = read_bytes(model_file)
            self._adopt(loads(content, str(model_file))[0], Hardware())
            self._checksum = hashlib.sha256(content).hexdigest()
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
        from nnboost._training.refit import refit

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
        refitted._note_scores(dataset, is_fitted=True)
        refitted.train_set = dataset
        return refitted

    def recalibrate(
        self, data: Any, label: Any, weight: Any = None, init_score: Any = None
    ) -> Self:
        """Refit the intercepts to recent rows, so that intervals cover as they should again.

        Each quantile moves until its share of these labels lies below it, as in split conformal
        prediction. A normal model's mean moves, and its deviation is scaled. Any other model loses
        its bias on these rows, and a survival model's curves are fitted to them.

        Give the rows in the order of time. An interval then follows a bias that lasts through them,
        and widens for one that comes and goes.

        Args:
            data: At least 30 rows that the model was not trained on, as a `Dataset` takes them.
            label: Their labels.
            weight: As in `Dataset`.
            init_score: As in `Dataset`.

        Returns:
            A new booster, with the rounds up to `best_iteration`. This one stays as it is.
        """
        from nnboost._training.recalibration import recalibrated

        dataset = Dataset(data, label, weight=weight, init_score=init_score)
        old = replace(self._rounds(None).without_data(), notes=self._notes)
        new = self._of(recalibrated(old, dataset, self._hardware), self._hardware)
        new.params, new.best_iteration = dict(self.params), self.best_iteration
        new._note_scores(dataset)
        return new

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
        """Predict the rows of a table or a file.

        It warns, once for each column, if most of 100 or more rows are missing, unseen or outside
        the training range there, or if 10 or more rows all lack a column that training had.

        Args:
            data: Any table or file that a `Dataset` takes, or one row as a Series or a dict.
                A DMatrix's `base_margin` is added, except under `raw_score` and `pred_contrib`.
            start_iteration: Leave out what the model had learned after this many rounds.
            num_iteration: Rounds to use. None means up to `best_iteration`, and 0 or less all.
            raw_score: Skip the objective's link.
            pred_leaf: Refused, as there are no trees. `transform` gives learned features.
            pred_contrib: Give each column's contribution to the raw score, and then the bias.
                They are Shapley values, measured from the training distribution.
            data_has_header: Say that a text file's first row holds names. It is found unasked.
            validate_features: Has no effect: named columns are always matched by name.
            **kwargs: `device` and `num_threads`, for this call, and XGBoost's `output_margin`,
                which gives the raw score with any `base_margin`.

        Returns:
            float64 of shape (rows,), or (rows, outputs) with several outputs. Contributions have
            shape (rows, outputs × (columns + 1)); for sparse data, a sparse matrix for each output.

        Example:
            >>> import numpy as np, nnboost
            >>> X = np.random.default_rng(0).normal(size=(200, 3))
            >>> params = {"objective": "binary", "verbosity": -1}
            >>> booster = nnboost.train(params, nnboost.Dataset(X, X[:, 0] > 0), 3)
            >>> booster.predict([[2.0, 0.0, 0.0], [-2.0, 0.0, 0.0]]).round()
            array([1., 0.])
        """
        if pred_leaf:
            raise NNBoostError(
                "pred_leaf is only for trees. For learned features, use Booster.transform; "
                "to explain predictions, use pred_contrib=True"
            )
        if isinstance(data, Dataset):
            raise TypeError(
                "Cannot use Dataset instance for prediction, please use raw data instead"
            )
        output_margin = kwargs.pop("output_margin", False)
        predictor, hardware = self._predictor, self._hardware_for(kwargs, "predict")
        columns = predictor.schema.read(data, data_has_header or None)
        if columns.n_rows >= FEWEST_CHECKED:
            if columns.n_rows <= CHUNK_ROWS:  # the check would double the cost of each column
                columns.keep_codes()
            self._warn_about_drift(predictor.summary, columns)
        model = predictor.between(*self._span(predictor, num_iteration, start_iteration))
        if pred_contrib:
            return self._explainer(model, hardware).contributions(columns, like=data)
        scores = model.scores(columns, hardware)
        # Programs add the margin to a raw score themselves, as they do LightGBM's init_score.
        if (output_margin or not raw_score) and (margin := base_margin(data)) is not None:
            if margin.shape != scores.shape:
                raise NNBoostError(f"base_margin has shape {margin.shape}, not {scores.shape}")
            scores += margin
        for rows in () if raw_score or output_margin else value_chunks(scores):
            scores[rows] = predictor.link(scores[rows])
        return squeezed(scores)

    def predict_survival(
        self, data: Any, times: Any, num_iteration: int | None = None, init_score: Any = None
    ) -> NDArray[np.float64]:
        """Give each row's chance that its event comes after each of some times.

        Args:
            data: Rows, as `predict` takes them.
            times: A list of times, in the label's units.
            num_iteration: Rounds to use, as in `predict`.
            init_score: Each row's starting raw score, if the model was trained with one. By default
                it is a DMatrix's `base_margin`.

        Returns:
            An array of shape (rows, times).

        Raises:
            NNBoostError: The objective is neither `survival:aft` nor `survival:cox`.
        """
        scores = self.predict(data, num_iteration=num_iteration, raw_score=True)
        init_score = base_margin(data) if init_score is None else init_score
        if (offset := checked("init_score", init_score, len(scores))) is not None:
            if offset.ndim > 1:
                raise NNBoostError("init_score must have one number for each row")
            scores += offset
        predictor = self._rounds(num_iteration)
        return survival(predictor.curves, predictor.params, scores[:, None], times)

    def transform(self, data: Any, num_iteration: int | None = None) -> NDArray[np.float64]:
        """Give the features that the model has learned, in place of LightGBM's `pred_leaf`.

        Args:
            data: Rows, as `predict` takes them.
            num_iteration: Rounds to use, as in `predict`.

        Returns:
            An array of shape (rows, width). It holds each member's last hidden layer, and then the
            raw scores. Of a ResFGB model it holds the representations that the linear heads read.
        """
        predictor = self._rounds(num_iteration)
        return representation(predictor.model, predictor.schema.read(data), self._hardware)

    def __repr__(self) -> str:
        predictor = self._predictor
        methods = dict.fromkeys(term.method for term in predictor.model.terms)
        return (
            f"<Booster: {' + '.join(methods) or predictor.params.boosting}, objective "
            f"{predictor.params.objective_name}, {predictor.n_rounds} rounds, "
            f"{len(predictor.schema.names)} columns>"
        )

    def current_iteration(self) -> int:
        """Count the rounds.

        Returns:
            The number of rounds, with those of an `init_model`.
        """
        return self._predictor.n_rounds

    def num_model_per_iteration(self) -> int:
        """Count the raw scores of each row.

        Returns:
            The number of classes, targets or quantiles, or 1.
        """
        return self._predictor.model.n_outputs

    def num_trees(self) -> int:
        """Count the trees that LightGBM would have.

        Returns:
            `current_iteration() * num_model_per_iteration()`.
        """
        return self.current_iteration() * self.num_model_per_iteration()

    def num_feature(self) -> int:
        """Count the columns.

        Returns:
            The number of columns in the training table.
        """
        return len(self._predictor.schema.names)

    def feature_name(self) -> list[str]:
        """Name the columns.

        Returns:
            Their names in order. Columns that had none are `Column_0`, `Column_1` and so on.
        """
        return list(self._predictor.schema.names)

    @property
    def pandas_categorical(self) -> list[list[Any]] | None:
        """For each column of a categorical type, the categories that five training rows share."""
        return self._predictor.schema.pandas_categorical

    @property
    def blend_weights(self) -> list[float] | None:
        """The weight of each model that was given to `blend`, or None if this is no blend."""
        return self._notes.get("blend_weights")

    def feature_importance(
        self, importance_type: str = "split", iteration: int | None = None
    ) -> NDArray[Any]:
        """Measure each column's importance, from its contributions to the raw score.

        Args:
            importance_type: `"split"` for its share of all absolute contributions, in
                ten-thousandths, or `"gain"` for the variance of its contribution.
            iteration: Rounds to use, as `num_iteration` in `predict`.

        Returns:
            One value for each column: int32 for `"split"`, and float64 for `"gain"`.
        """
        return self._explainer(self._rounds(iteration).model, self._hardware).importance(
            importance_type
        )

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
        object_hook: Callable[[dict[str, Any]], Any] | None = None,
    ) -> dict[str, Any]:
        """Describe the model as JSON.

        Args:
            num_iteration: Rounds to describe, as in `predict`.
            start_iteration: Rounds to leave out first, as in `predict`.
            importance_type: The kind of `feature_importances`, as in `feature_importance`.
            object_hook: Applied to each dict, as in `json.loads`.

        Returns:
            LightGBM's general keys, then the model file's header and a list of its arrays.
        """
        predictor = self._rounds(num_iteration, start_iteration)
        importances = self._of(predictor, self._hardware).feature_importance(importance_type)
        description = describe(predictor, importances.tolist())
        return json.loads(json.dumps(description), object_hook=object_hook)

    trees_to_dataframe = _tree_only("trees_to_dataframe", "Use dump_model or feature_importance.")
    get_leaf_output = _tree_only("get_leaf_output", "Use to_torch to reach the weights.")
    set_leaf_output = _tree_only("set_leaf_output", "Use refit, or to_torch to reach the weights.")
    get_split_value_histogram = _tree_only(
        "get_split_value_histogram", "Use shape_functions to see where a column acts."
    )
    shuffle_models = _tree_only("shuffle_models", "Use another seed for another model.")
    lower_bound = _tree_only("lower_bound", "Take the minimum of predict(raw_score=True).")
    upper_bound = _tree_only("upper_bound", "Take the maximum of predict(raw_score=True).")

    def explain(self, data: Any, background: Any = None, interactions: bool = False) -> Any:
        """Split each raw score among the columns, for shap's plots. This needs the extra `shap`.

        Args:
            data: The rows to explain, as `predict` takes them.
            background: Rows to measure from, in place of the training distribution.
            interactions: Give each row a matrix of columns by columns, whose lines add up to the
                plain values.

        Returns:
            A `shap.Explanation`. Its values have shape (rows, columns), or (rows, columns, columns)
            with `interactions`, and then an axis for the outputs if there are several.
        """
        from nnboost._explain.cells import output_names
        from nnboost._explain.explanation import explanation

        predictor = self._rounds(None)
        schema, explainer = predictor.schema, self._explainer(predictor.model, self._hardware)
        if background is not None:
            explainer = explainer.against(schema.read(background))
        outputs = output_names(replace(predictor, notes=self._notes))
        return explanation(explainer, schema, schema.read(data), bool(interactions), outputs)

    def shape_functions(self, columns: Sequence[str] | str | None = None) -> pd.DataFrame:
        """Tabulate what each column adds to the raw score, over its values.

        An additive model's raw score is the bias plus one effect for each column. Of another model
        this gives the partial dependence. Texts and vectors have no such table.

        Args:
            columns: The names of the columns. By default all that can have a table.

        Returns:
            A frame of `column`, `value` and `effect`, or `effect_0`, `effect_1` and so on for
            several outputs. The first row, with no column, is the bias. The values are a column's
            categories, or its training quantiles and extremes, and last None for a missing cell.
        """
        predictor = self._rounds(None)
        schema = predictor.schema
        shapeless = {*schema.text, *schema.vectors}
        positions = {name: i for i, name in enumerate(schema.names) if i not in shapeless}
        chosen = [i for i in predictor.summary.measured.tolist() if i not in shapeless]
        if columns is not None:
            names = [columns] if isinstance(columns, str) else list(map(str, columns))
            for name in (name for name in names if name not in positions):
                raise NNBoostError(
                    f"The model has no column of numbers, dates or categories named {name!r}"
                    + nearest(name, positions)
                )
            chosen = [positions[name] for name in names]
        return effects_table(self._explainer(predictor.model, self._hardware), schema, chosen)

    def drift(self, data: Any) -> pd.DataFrame:
        """Measure how far each column has moved from the training rows.

        Args:
            data: Rows, as `predict` takes them.

        Returns:
            A frame with a row for each column, indexed by its name. `psi` is the population
            stability index, in which missing and unseen values are bins of their own. `missing`,
            `unseen` and `out_of_range` are shares of the rows. A category counts as unseen unless
            five training rows had it.
        """
        return drift(self._predictor.summary, self._predictor.schema.read(data))

    def report(
        self, data: Any = None, path: StrPath = "report.html", *, label: Any = None, by: Any = None
    ) -> Path:
        """Write one HTML page about the model, which needs no network.

        It has the model's checksum, columns, settings, importances, effects, interactions and the
        words that matter. Data adds the drift of the predictions and the columns. Labels add
        metrics with intervals, cut-offs, calibration or residuals, and lift.

        Args:
            data: Rows, as `predict` takes them, or a Dataset, whose labels, weights, queries and
                initial scores count. With None the page shows what the model alone can.
            path: Where to write.
            label: The rows' labels, as a Dataset takes them, or the name of their column in `data`.
            by: A column's name, or a value for each row, to give the metrics for each segment too.

        Returns:
            The path.
        """
        from nnboost._report import Report

        predictor = replace(self._rounds(None), notes=self._notes)
        checksum = self._checksum
        if not checksum or predictor.n_rounds < self._predictor.n_rounds:
            checksum = hashlib.sha256(self._dumps(predictor)).hexdigest()
        explainer = self._explainer(predictor.model, self._hardware)
        report = Report(predictor, checksum, explainer, self._hardware, data, label, by)
        write_atomically(path, report.html().encode(errors="replace"))
        return Path(path)

    def compact(self, data: Any, tolerance: float = 0.01) -> Self:
        """Make one small network that gives nearly this model's scores, and is cheap to serve.

        The result keeps the monotone and interaction constraints, holds no trees, and can be an
        `init_model`. It has no earlier rounds.

        Args:
            data: A Dataset of the training rows or others. The small model learns only what such
                rows show, so they should cover all that it will be asked. They need labels, except
                for most `gbnn` models of a squared error or of classes.
            tolerance: The most loss that may be added, as a share of this model's loss on new
                rows. A squared error counts by its root.

        Returns:
            The smallest model that was found within the tolerance, with its `added_loss`. If there
            is none, this booster, with a warning.
        """
        from nnboost._compaction import compact

        if not is_dataset(data):
            raise TypeError(f"compact takes a Dataset, not {type(data).__name__}")
        if not (isinstance(tolerance, Real) and float(tolerance) >= 0):
            raise NNBoostError(f"tolerance must be a share of 0 or more, not {tolerance!r}")
        original = self._rounds(None).without_data()
        best = compact(original, as_dataset(data), float(tolerance), self._hardware)
        if best is None:
            return self
        small = self._of(best.predictor, self._hardware)
        small.params, small.best_iteration = dict(self.params), self.best_iteration
        small._notes = self._notes | {"added_loss": best.added_loss}
        small._notes.pop("blend_weights", None)
        return small

    @property
    def added_loss(self) -> float | None:
        """The share of loss that `compact` estimated it to add, or None for any other model."""
        return self._notes.get("added_loss")

    def save_model(
        self,
        filename: StrPath,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write the model to a file. A failed write leaves an earlier file whole.

        Args:
            filename: Where to write. `.nnb` is the usual suffix.
            num_iteration: Rounds to save. None means up to `best_iteration`, and 0 or less all.
            start_iteration: Leave out what the model had learned after this many rounds.
            importance_type: Has no effect: importances are computed when they are asked for.

        Returns:
            This booster.
        """
        write_atomically(filename, self._dumps(self._rounds(num_iteration, start_iteration)))
        return self

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> str:
        """Give the model as text.

        Args:
            num_iteration: Rounds to keep, as in `save_model`.
            start_iteration: Rounds to leave out first, as in `save_model`.
            importance_type: Has no effect.

        Returns:
            The base64 of what `save_model` would write.
        """
        return to_string(self._dumps(self._rounds(num_iteration, start_iteration)))

    def model_from_string(self, model_str: str) -> Self:
        """Replace the model with a saved one.

        Args:
            model_str: A string from `model_to_string`.

        Returns:
            This booster.
        """
        self._adopt(read_string(model_str), self._hardware)
        return self

    def to_matrix(self, data: Any) -> NDArray[np.float64]:
        """Read rows as `predict` does, into the matrix that a torch module or an ONNX graph takes.

        Args:
            data: Anything that `predict` takes.

        Returns:
            A row for each, with categories as codes, dates as seconds since 1970, NaN for a missing
            or unseen value, and the entries of any vectors after the last column.
        """
        return input_matrix(self._predictor.schema, data)

    def to_torch(
        self, *, num_iteration: int | None = None, raw_score: bool = False, codes: bool = False
    ) -> "torch.nn.Module":
        """Copy the model into a torch module, which is differentiable in the numeric columns.

        Args:
            num_iteration: Rounds to use, as in `predict`.
            raw_score: Leave out the objective's link.
            codes: Confirm that the categories' codes will come from `to_matrix`. This is needed if
                some are hashed, or are numbers such as 10 and 20, which could pass for codes.

        Returns:
            A module from the tensor of `to_matrix(data)` to what `predict(data)` returns.

        Raises:
            NNBoostError: The model holds trees or reads text.
        """
        from nnboost._export.torch_module import ExportedModule

        function = ExportedFunction.of(self._rounds(num_iteration), raw_score)
        if not codes:
            refuse_unclear_codes(self._predictor.schema)
        return ExportedModule(function).eval()

    def to_onnx(
        self,
        path: StrPath,
        *,
        num_iteration: int | None = None,
        raw_score: bool = False,
        dtype: str | None = None,
        inputs: str | None = None,
    ) -> Self:
        """Write the model as an ONNX file of up to 2 GB. This needs the extra `onnx`, not torch.

        Args:
            path: Where to write.
            num_iteration: Rounds to use, as in `predict`.
            raw_score: Leave out the objective's link.
            dtype: The matrix's type, `"float32"` or `"float64"`. None means the first, unless it
                would round what the model reads, such as dates.
            inputs: `"matrix"` for one input, `features`, as from `to_matrix`. `"columns"` for an
                input of shape (rows,) under each column's name: strings for categories, and
                float64 for numbers and for dates, as seconds since 1970. A column of vectors has
                shape (rows, length). None means columns if the model has categories and no
                `dtype` is given.

        Returns:
            This booster.

        Raises:
            NNBoostError: The model holds trees, reads text, or needs more than `dtype` keeps.
        """
        import_extra("onnx", "onnx")
        from nnboost._export.onnx_file import onnx_bytes

        write_atomically(path, onnx_bytes(self._rounds(num_iteration), raw_score, inputs, dtype))
        return self

    def __getstate__(self) -> dict[str, Any]:
        saved = self._dumps(self._predictor.keeping([self.best_iteration]))
        return self._attributes() | {"_saved": saved, "_n_threads": self._hardware.n_threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        predictor, _ = loads(attributes.pop("_saved"), "The pickle")
        self._adopt(predictor, Hardware(n_threads=attributes.pop("_n_threads")))
        vars(self).update(attributes)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        twin = self._of(self._predictor.without_data(), self._hardware)  # which never changes
        vars(twin).update(copy.deepcopy(self._attributes(), memo))
        return twin

    __copy__ = __deepcopy__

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

    def _warn_about_drift(self, summary: Summary, columns: TableColumns) -> None:
        found = drifted_columns(summary, columns)
        news = [
            f"{columns.layout.names[column]!r} {what}"
            for column, what in found.items()
            if column not in self._drifted
        ]
        self._drifted.update(found)
        if news:
            n_more = len(news) - _MOST_COLUMNS_IN_A_WARNING
            listed = "; ".join(news[:_MOST_COLUMNS_IN_A_WARNING])
            more = f"; and so on for {n_more} more columns" if n_more > 0 else ""
            logs.warn(f"In most of these rows, {listed}{more}. Booster.drift(data) shows more")

    def _note_scores(self, dataset: Dataset, is_fitted: bool = False) -> None:
        """Make these rows' predictions the ones from which a report measures drift."""
        predictor, columns = self._predictor, self._predictor.schema.read(dataset)
        self._notes |= score_bands.of_rows(predictor, columns, self._hardware, Peers(), is_fitted)

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

    def _dumps(self, predictor: Predictor) -> bytes:
        return dumps(replace(predictor, notes=self._notes))

    @classmethod
    def _of(cls, predictor: Predictor, hardware: Hardware) -> Self:
        booster = cls.__new__(cls)
        booster._adopt(predictor, hardware)
        return booster

    def _adopt(self, predictor: Predictor, hardware: Hardware) -> None:
        self.params = saved_params(predictor.params)
        if predictor.schema.categorical:
            self.params["categorical_feature"] = list(predictor.schema.categorical)
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self._finished, self._hardware, self._notes = predictor, hardware, dict(predictor.notes)
        #: Of the file that the model came from, whose format may not be the one written today.
        self._checksum = ""
        #: The columns that `predict` has warned about.
        self._drifted: set[int] = set()
        self._explained: tuple[WeightedSum, Hardware, Explainer] | None = None
        vars(self).pop("train_set", None)
        self.name_valid_sets = []
        self._training = None
        self._train_data_name = "training"
        self._needs_fobj = False

    def _explainer(self, model: WeightedSum, hardware: Hardware) -> Explainer:
        """The last one is kept, since its first row costs as much as hundreds of later ones."""
        last, summary = self._explained, self._predictor.summary
        if not (last and last[0] is model and last[1] == hardware and last[2].summary is summary):
            score = partial(model.scores, hardware=hardware)
            explainer = Explainer(score, summary, parts=partial(parts_of, model, hardware))
            last = self._explained = model, hardware, explainer
        return last[2]

    def _rounds(self, num_iteration: int | None, start_iteration: int = 0) -> Predictor:
        predictor = self._predictor
        return predictor.only(*self._span(predictor, num_iteration, start_iteration))

    def _span(self, predictor: Predictor, count: int | None, start: int) -> tuple[int, int]:
        """`num_iteration` and `start_iteration`, read as LightGBM does, as two rounds."""
        start, n_rounds = max(operator.index(start), 0), predictor.n_rounds
        if count is None:
            count = self.best_iteration if start == 0 else 0
        return start, min(start + count, n_rounds) if operator.index(count) > 0 else n_rounds

    def _hardware_for(self, params: Mapping[str, Any], use: str) -> Hardware:
        """Apply `device` and `num_threads`, the only parameters that a finished model heeds."""
        if not params:
            return self._hardware
        if params == {"num_threads": 1}:  # a server's call, in which parsing would show
            return Hardware(self._hardware.device, 1)
        heeded = ("device", "num_threads", "verbosity")
        if ignored := [
            k for k, v in params.items() if main_name(k) not in heeded and v is not None
        ]:
            logs.warn(f"These parameters have no effect on {use}: {', '.join(ignored)}")
        chosen = {name: value for name, value in given(params).items() if name in heeded}
        current = {"device": self._hardware.device, "num_threads": self._hardware.n_threads}
        parsed = parse(current | chosen)
        return Hardware.named(parsed.device, parsed.num_threads)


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
