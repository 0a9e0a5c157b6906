"""What an estimator learns from `y`: how to encode it, and the parameters that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from nnboost._params import parse
from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class LearningTask:
    """A default objective and metric, and a way to encode labels. These are numbers already."""

    default_objective: str | None
    #: Reported when the objective is a function.
    default_metric: str | None

    def encode(self, labels: NDArray[Any]) -> NDArray[Any]:
        return labels

    def class_weights(self, class_weight: Any, labels: NDArray[Any]) -> NDArray[np.float64]:
        """The weight of each row's class."""
        return compute_sample_weight(class_weight, self.encode(labels))

    def params(self, objective: str | Callable[..., Any]) -> dict[str, Any]:
        return {}

    def metric_name(self, name: str, objective: str | Callable[..., Any]) -> str:
        return name


@dataclass(frozen=True)
class Classification(LearningTask):
    """One class a row, of any type."""

    classes: NDArray[Any]

    @classmethod
    def of(cls, labels: NDArray[Any], known: NDArray[Any] | None = None) -> Self:
        """`known` are the classes of a model that is continued, which a batch may lack."""
        if (missing := np.flatnonzero(pd.isna(labels))).size:
            raise NNBoostError(f"y is missing (NaN) in row {missing[0]}")
        check_classification_targets(labels)
        classes = np.unique(labels) if known is None else known
        if len(classes) > 2:
            return cls("multiclass", "multi_logloss", classes)
        return cls("binary", "binary_logloss", classes)

    def encode(self, labels: NDArray[Any]) -> NDArray[Any]:
        codes = pd.Index(self.classes.astype(object)).get_indexer(labels.astype(object))
        if (unknown := np.flatnonzero(codes < 0)).size:
            raise NNBoostError(
                f"y contains previously unseen labels: {labels.tolist()[unknown[0]]!r} in row "
                f"{unknown[0]} is not a class of the training labels"
            )
        return codes

    def class_weights(self, class_weight: Any, labels: NDArray[Any]) -> NDArray[np.float64]:
        if not isinstance(class_weight, dict):
            return super().class_weights(class_weight, labels)
        classes = self.classes.tolist()
        unknown = [label for label in class_weight if label not in classes]
        # A fold may lack a class, which is no mistake if all of its own have a weight.
        if unknown and not all(label in class_weight for label in classes):
            raise NNBoostError(f"class_weight names {unknown[0]!r}, which is not a class of y")
        return np.array([class_weight.get(label, 1.0) for label in classes])[self.encode(labels)]

    def decode(self, probabilities: NDArray[np.float64]) -> NDArray[Any]:
        return self.classes[probabilities[:, : len(self.classes)].argmax(axis=1)]

    def params(self, objective: str | Callable[..., Any]) -> dict[str, Any]:
        return {"num_class": len(self.classes)} if self._is_multiclass(objective) else {}

    def metric_name(self, name: str, objective: str | Callable[..., Any]) -> str:
        """The form of a log loss or an error rate that suits the number of classes."""
        kind = name.removeprefix("binary_").removeprefix("multi_")
        if kind not in ("logloss", "error"):
            return name
        return f"multi_{kind}" if self._is_multiclass(objective) else f"binary_{kind}"

    def _is_multiclass(self, objective: str | Callable[..., Any]) -> bool:
        name = parse({"objective": objective}).objective_name
        return len(self.classes) > 2 or name in ("multiclass", "multiclassova")


@dataclass(frozen=True)
class MultiLabel(LearningTask):
    """A column of 0 and 1 for each label. The classes are the columns' positions."""

    classes: NDArray[Any]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, labels: NDArray[Any]) -> Self:
        if not np.isin(labels[~pd.isna(labels)], (0, 1)).all():
            raise NNBoostError("A y with several columns must hold only 0, 1 and missing entries")
        dtype = labels.dtype if labels.dtype.kind in "biu" else np.dtype(np.int64)
        return cls("binary", "binary_logloss", np.arange(labels.shape[1]), dtype)

    def decode(self, probabilities: NDArray[np.float64]) -> NDArray[Any]:
        return (probabilities > 0.5).astype(self.dtype)
