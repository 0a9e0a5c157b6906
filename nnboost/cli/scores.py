"""What `train` says of its model: each metric on held-out rows, beside a constant's."""

from typing import Any

import torch

from nnboost._boosting.intercept import best_intercept
from nnboost._metrics import make_metrics
from nnboost._objectives import restore_objective
from nnboost._params.objective import SURVIVAL
from nnboost._training.labelled_rows import LabelledRows
from nnboost._utils.peers import Peers
from nnboost._utils.streams import random_stream

#: Metrics that need no units to be understood.
_OF_TASK = {"binary": ["auc"], "multiclass": ["multi_error", "auc_mu"], "regression": ["r2"]}
_OF_OBJECTIVE = {"quantile": [], **{name: ["concordance"] for name in SURVIVAL}}
#: auc_mu compares every pair of classes.
_MOST_PAIRED_CLASSES = 30
_N_RANDOM_ORDERS = 10


def score_lines(booster: Any, task: str, valid_sets: list[Any]) -> list[str]:
    """On the validation set, or else on the rows that training held out, if there are any."""
    training, predictor = booster._training, booster._rounds(None)
    params, n_outputs = predictor.params, predictor.model.n_outputs
    if valid_sets:
        rows = LabelledRows.read(valid_sets[0], predictor.schema, params.objective_name)
        held = slice(None)
        scores = torch.from_numpy(predictor.model.scores(rows.columns, booster._hardware))
    elif found := training.holdout_scores(predictor.n_rounds):
        rows, (held, scores) = training.train_set.rows, found
    else:
        return []
    targets, offset = rows.targets.take(held), rows.offset(n_outputs)
    offset = torch.zeros_like(scores) if offset is None else offset[held]
    objective = restore_objective(params, predictor.objective)
    plain = _OF_OBJECTIVE.get(params.objective_name, _OF_TASK.get(task, []))
    plain = plain[:1] if n_outputs > _MOST_PAIRED_CLASSES else plain
    metrics = make_metrics(params, objective)
    metrics += make_metrics(params.model_copy(update={"metric": plain or ["none"]}), objective)
    with training.backend.active():
        if task == "ranking":  # ties would keep the file's order, which may be by the label
            noise = random_stream(0, "orders").random((_N_RANDOM_ORDERS, *scores.shape))
            rival, baselines = "a random order", list(torch.from_numpy(noise))
        else:
            start = offset + torch.tensor(
                predictor.objective["learned"]["start"], dtype=torch.float64
            )
            rival = "a constant with the offset" if offset.any() else "a constant"
            baselines = [start + best_intercept(start, targets, objective, Peers())]
        lines = []
        for name, metric in {each.name: each for each in metrics}.items():
            baseline = sum(metric(each, targets) for each in baselines) / len(baselines)
            baseline = round(baseline, 6) + 0.0 if name == "r2" else baseline
            lines.append(
                f"{'Validation' if valid_sets else 'Holdout'} {name}: "
                f"{metric(scores + offset, targets):.6g} ({rival} scores {baseline:.6g})"
            )
    return lines
