"""What a run is asked to do, and what it reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Part:
    """Rows in a form that every contender accepts."""

    features: Any  # a frame of floats and categories, or a CSR matrix
    label: np.ndarray
    #: Rising query ids. Outside ranking they are all zero.
    query: np.ndarray

    @property
    def query_sizes(self) -> np.ndarray:
        return np.unique(self.query, return_counts=True)[1]

    def take(self, rows: np.ndarray) -> "Part":
        """Some rows, of which each query's are adjacent."""
        is_frame = hasattr(self.features, "iloc")
        features = self.features.iloc[rows] if is_frame else self.features[rows]
        query = self.query[rows]
        return Part(features, self.label[rows], np.cumsum(np.diff(query, prepend=query[0]) != 0))


@dataclass(frozen=True)
class Rules:
    """What is the same for every contender on a data set."""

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
    rules: Rules
    train: Part
    valid: Part
    test: Part
    test_blocks: np.ndarray


@dataclass(frozen=True)
class Budget:
    """For tuning one contender on one fold."""

    trials: int | None
    timeout: float | None


@dataclass(frozen=True)
class Outcome:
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
class Saved:
    """A finished run that another builds on."""

    contender: str
    outcome: Outcome
    model_path: Path


@dataclass(frozen=True)
class Job:
    contender: str
    fold: Fold
    params: dict[str, Any]
    outcome_path: Path
    model_path: Path
    #: To tune: the budget, and the run at the defaults, which is the first trial.
    tuning: tuple[Budget, Saved] | None = None
    #: To blend: the runs whose models are weighted.
    ingredients: list[Saved] = field(default_factory=list)
