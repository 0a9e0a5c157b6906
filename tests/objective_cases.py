"""Small seeded problems for every objective."""

import numpy as np
import torch

from nnboost._objectives import Targets, make_objective
from nnboost._params.objective import ObjectiveParams

SIZES = [1, 2, 3, 5, 9, 10, 11, 17, 40, 41, 61]
N_ROWS = sum(SIZES)


def targets_of(label, weight=None, sizes=None):
    label = torch.tensor(np.asarray(label, dtype=float)).reshape(len(label), -1)
    weight = np.ones(len(label)) if weight is None else np.asarray(weight, dtype=float)
    query = None if sizes is None else torch.tensor(np.repeat(np.arange(len(sizes)), sizes))
    return Targets(label, torch.tensor(weight), query)


def objective_for(targets, **params):
    return make_objective(ObjectiveParams(**params), targets)


def draw_label(kind, rng, n_rows=N_ROWS):
    """Exact in float32, which is how LightGBM keeps labels."""
    if kind.endswith("_columns"):
        label = np.stack([draw_label(kind.removesuffix("_columns"), rng) for _ in range(3)], axis=1)
        return np.where(rng.random(label.shape) < 0.2, np.nan, label)
    if kind in ("time", "bounds"):  # with ties, and with every kind of censoring
        time, how = rng.integers(1, 40, n_rows) / 8, rng.integers(4, size=n_rows)
        bounds = [time * (how != 1), np.choose(how, [np.inf, time, time, 2 * time])]
        return np.column_stack(bounds) if kind == "bounds" else np.where(how, time, -time)
    label = {
        "real": rng.normal(1, 3, n_rows),
        "positive": rng.gamma(2, size=n_rows),
        "count": rng.poisson(1.5, n_rows),
        "binary": rng.random(n_rows) < 0.3,
        "chance": rng.random(n_rows),
        "class": rng.choice(3, n_rows, p=[0.6, 0.3, 0.1]),
        "grade": rng.choice(4, n_rows, p=[0.6, 0.2, 0.1, 0.1]),
    }[kind]
    return label.astype(np.float32).astype(float)


def draw_targets(kind, weighted=True, seed=0):
    rng = np.random.default_rng(seed)
    label = draw_label(kind, rng)
    weight = rng.integers(1, 9, N_ROWS) / 4 if weighted else None
    return targets_of(label, weight, SIZES if kind == "grade" else None)


def draw_scores(n_outputs, n_rows=N_ROWS, seed=1):
    return torch.tensor(np.random.default_rng(seed).normal(size=(n_rows, n_outputs)))


def boost_cells(objective, targets, cell, n_rounds=40):
    """The trainer's loop, with a learner that fits a constant to each cell of rows exactly."""
    scores = objective.starting_score().repeat(len(cell), 1)
    cell = torch.as_tensor(cell)
    for _ in range(n_rounds):
        g, h = objective.derivatives(scores, targets)
        totals = scores.new_zeros(int(cell.max()) + 1, scores.shape[1])
        step = -totals.index_add(0, cell, g) / totals.index_add(0, cell, h + 0.01 * h.mean(0))
        tried = [scores + 0.3 * share * step[cell] for share in (0, 0.25, 0.5, 1)]
        scores = min(tried, key=lambda each: objective.loss(each, targets).sum())
    return objective.link(scores).numpy()
