"""The half of a Booster that needs no training data: predicting, describing and saving."""

import copy
import json
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from nnboost import _explain as explain
from nnboost._boosting.base import Model
from nnboost._boosting.newton import value_chunks
from nnboost._data.schema import Schema
from nnboost._export import torch_module as export
from nnboost._learners.backend import Backend
from nnboost._model import file as model_file
from nnboost._model.file import read_string
from nnboost._model.predictor import Predictor
from nnboost._objectives import Objective
from nnboost._params import given, main_name, parse
from nnboost._training.evaluation import to_array
from nnboost._utils import files, logs
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError

StrPath = str | os.PathLike[str]

#: A copy or a pickle takes the model in another way, and the data not at all.
_NOT_COPIED = ("_finished", "_training", "_backend", "train_set")


def _tree_only(name: str, instead: str) -> Callable[..., NoReturn]:
    message = f"{name} is only for trees, and this model is made of networks. {instead}"

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise NNBoostError(message)

    refuse.__name__, refuse.__doc__ = name, f"Raises, as there are no trees. {instead}"
    return refuse


class FittedModel:
    """LightGBM's methods on a predictor. `Booster` adds those that train."""

    params: dict[str, Any]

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
        if isinstance(data, pd.Series):  # one row, as `frame.iloc[i]` gives it
            data = data.to_frame().T.infer_objects()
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

    @property
    def _predictor(self) -> Predictor:
        return self._finished

    def _adopt(self, predictor: Predictor, backend: Backend | None = None) -> None:
        self.params = model_file.saved_params(predictor.params)
        if predictor.schema.categorical:
            self.params["categorical_feature"] = list(predictor.schema.categorical)
        self.best_iteration = -1
        self.best_score: dict[str, dict[str, float]] = {}
        self._finished, self._backend = predictor, backend or Backend()
        self._notes = dict(predictor.notes)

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

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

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
