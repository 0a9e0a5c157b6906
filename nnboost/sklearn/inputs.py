"""The arguments of `fit` and `predict`, checked as scikit-learn's users expect."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d

from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError
from nnboost.sklearn.learning_tasks import LearningTask


def is_frame(X: Any) -> bool:
    """Whether this is a dict or a pandas, polars or Arrow table, whose names must be kept."""
    return hasattr(X, "columns") or (isinstance(X, dict) and not issparse(X))


def checked_table(X: Any, min_rows: int = 1) -> Any:
    if is_frame(X):
        return X
    return check_array(
        X,
        input_name="X",
        dtype=object if _holds_text(X) else "numeric",
        accept_sparse=["csr", "csc"],
        ensure_all_finite=False,
        ensure_min_samples=min_rows,
    )


def _holds_text(X: Any) -> bool:
    cells = np.asarray(X)
    if cells.dtype == object:
        return any(isinstance(cell, str) for cell in cells.flat)
    return cells.dtype.kind == "U"


def label_array(y: Any) -> NDArray[Any]:
    """One dimension for a single target, and two for several."""
    if y is None:
        raise NNBoostError("fit requires y to be passed, but the target y is None")
    labels = y.toarray() if issparse(y) else np.asarray(y)
    return labels if labels.ndim == 2 and labels.shape[1] > 1 else column_or_1d(labels, warn=True)


def row_fields(
    task: LearningTask, peers: Peers, y: Any, sample_weight: Any, class_weight: Any, **others: Any
) -> dict[str, Any]:
    """A Dataset's `label`, `weight` and others. Classes are balanced over all the ranks' rows."""
    labels, weight = label_array(y), sample_weight
    if weight is not None:
        weight = np.asarray(weight, dtype=np.float64)
        if weight.shape not in [(), (len(labels),)]:
            raise NNBoostError(f"sample_weight has shape {weight.shape} for {len(labels)} rows")
        weight = np.broadcast_to(weight, len(labels)).copy()
    if class_weight is not None:
        by_rank = peers.gather(labels)
        start = sum(map(len, by_rank[: peers.rank]))
        of_all = task.class_weights(class_weight, np.concatenate(by_rank))
        weight = of_all[start : start + len(labels)] * (1 if weight is None else weight)
    return {"label": task.encode(labels), "weight": weight} | others


def validation_pairs(eval_set: Any, eval_X: Any, eval_y: Any) -> list[tuple[Any, Any]]:
    if eval_set is not None:
        if eval_X is not None or eval_y is not None:
            raise NNBoostError("Specify either 'eval_set' or 'eval_X' and 'eval_y', but not both.")
        return [eval_set] if isinstance(eval_set, tuple) else list(eval_set)
    if (eval_X is None) != (eval_y is None):
        raise NNBoostError("You must specify eval_X and eval_y, not just one of them.")
    if not isinstance(eval_X, tuple) and not isinstance(eval_y, tuple):
        return [] if eval_X is None else [(eval_X, eval_y)]
    if type(eval_X) is not type(eval_y) or len(eval_X) != len(eval_y):
        raise NNBoostError(
            "If eval_X is a tuple, y_val must be a tuple of same length, and vice versa."
        )
    return list(zip(eval_X, eval_y, strict=True))


def for_each_set(n_sets: int, **arguments: Any) -> list[dict[str, Any]]:
    """Each validation set's entries in the `eval_` arguments, by their names without the prefix."""
    entries = {name: _by_position(f"eval_{name}", values) for name, values in arguments.items()}
    if arguments["group"] is not None and n_sets and len(entries["group"]) != n_sets:
        raise NNBoostError(
            f"Length of eval_group ({len(entries['group'])}) not equal to length of eval_set "
            f"({n_sets})"
        )
    return [{name: values.get(i) for name, values in entries.items()} for i in range(n_sets)]


def _by_position(name: str, values: Any) -> dict[int, Any]:
    """An argument that has an entry for each validation set, or only for some."""
    if values is None:
        return {}
    if not isinstance(values, dict | list | tuple):
        raise TypeError(f"{name} should be dict or list")
    return values if isinstance(values, dict) else dict(enumerate(values))


@dataclass(frozen=True)
class LabelsFirst:
    """Lets `train` call a function of `(y_true, y_pred[, weight[, group]])`."""

    function: Callable[..., Any]

    def __call__(self, predictions: NDArray[np.float64], dataset: Dataset) -> Any:
        n_arguments = len(signature(self.function).parameters)
        if n_arguments not in (2, 3, 4):
            raise TypeError(
                f"A custom objective or metric should have 2, 3 or 4 arguments, got {n_arguments}"
            )
        arguments = dataset.get_label(), predictions, dataset.get_weight(), dataset.get_group()
        return self.function(*arguments[:n_arguments])
