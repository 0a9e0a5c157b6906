"""What a run is asked to do, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Part:
    """Some rows of a data set."""

    #: What nnboost reads: the user's frame, or a CSR matrix.
    features: Any
    #: The same with floats and integer categories, but for texts and vectors. See `for_trees`.
    tree_features: Any
    label: np.ndarray
    #: Query ids that count up from 0. Outside ranking they are all zero.
    query: np.ndarray
    #: Above zero, and equal within a query.
    weight: np.ndarray | None = None
    #: Group ids, if the split is by groups other than queries.
    holdout_group: np.ndarray | None = None
    #: The positions of the columns of texts and of vectors.
    texts: tuple[int, ...] = ()
    vectors: tuple[int, ...] = ()

    def take(self, rows: np.ndarray) -> "Part":
        """Some rows, of which each query's are adjacent."""
        taken = {
            name: getattr(values, "iloc", values)[rows]
            for name in ("features", "tree_features", "label", "weight", "holdout_group")
            if (values := getattr(self, name)) is not None
        }
        query = np.cumsum(np.diff(self.query[rows], prepend=self.query[rows[0]]) != 0)
        return replace(self, query=query, **taken)


@dataclass(frozen=True)
class RunConfig:
    """The settings that all contenders share on a data set. Its `repr` names stored runs."""

    task: str
    n_classes: int
    metric: str
    num_boost_round: int
    early_stopping_rounds: int
    fit_timeout: float | None
    threads: int
    seed: int


@dataclass(frozen=True)
class Fold:
    """The three parts of one split, and the block of each test row for the jackknife."""

    config: RunConfig
    train: Part
    valid: Part
    test: Part
    test_blocks: np.ndarray
    #: What it took to prepare the training and validation parts for a contender, and the test part.
    seconds_before_fit: float = 0.0
    seconds_before_predict: float = 0.0


@dataclass(frozen=True)
class Budget:
    """The limits on tuning one contender in one fold. Its `repr` names stored runs."""

    trials: int | None
    timeout: float | None


@dataclass(frozen=True)
class Outcome:
    """What one run measured. Its fields are those of a stored run's JSON."""

    #: Every metric of the task, on test rows.
    scores: dict[str, float]
    #: The main metric with each block of test rows left out.
    jackknife: list[float]
    valid_score: float
    #: Pairs of a round and its validation score.
    curve: list[tuple[int, float]]
    params: dict[str, Any]
    rounds: int
    fit_seconds: float
    predict_seconds_per_1000_rows: float
    model_bytes: int
    #: Whether the clock ended the fit before early stopping could.
    out_of_time: bool
    trials: int = 0
    tuning_seconds: float = 0.0


@dataclass(frozen=True)
class FinishedRun:
    """A run's outcome, and a temporary path for its model. A reused run has no model there."""

    contender: str
    outcome: Outcome
    model_path: Path


@dataclass(frozen=True)
class Job:
    """The request for one run: one contender on one fold, tuned if there is a budget."""

    contender: str
    fold: Fold
    params: dict[str, Any]
    model_path: Path
    budget: Budget | None = None
    #: The run at the defaults, which is tuning's first trial, or the runs that a blend weights.
    earlier: Sequence[FinishedRun] = ()
