"""The plain records into which another library's data set is read."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class ColumnBins(NamedTuple):
    """One column's bins. `values[i]` stands for numbers up to `edges[i]`, `missing` for NaN."""

    edges: NDArray[np.float64]
    values: NDArray[np.float64]
    missing: float | None


@dataclass
class CodedMatrix:
    """Features as a library stores them: a dense or CSR matrix, with categories as codes."""

    values: Any
    names: list[str] | None
    categories: dict[int, list[Any]] = field(default_factory=dict)
    #: Set where the values only stand for bins. Any categories of such a column are ordered.
    bins: dict[int, ColumnBins] = field(default_factory=dict)
    absent_is_missing: bool = False
    missing: float | None = None


@dataclass
class ForeignDataset:
    """The data, fields and settings of a `lightgbm.Dataset` or an `xgboost.DMatrix`."""

    #: The user's own table or path, or a `CodedMatrix`. None for a subset.
    data: Any
    #: Those of label, weight, init_score, group, position and the label's bounds that are set.
    fields: dict[str, Any]
    feature_name: Any = "auto"
    categorical_feature: Any = "auto"
    params: dict[str, Any] = field(default_factory=dict)
    #: For a subset: the rows that it was taken from, and which.
    parent: "ForeignDataset | None" = None
    used_indices: Any = None


def is_instance(value: object, library: str, name: str) -> bool:
    """`isinstance` without importing the library, which can crash beside torch."""
    return any(
        base.__name__ == name and base.__module__.partition(".")[0] == library
        for base in type(value).__mro__
    )
