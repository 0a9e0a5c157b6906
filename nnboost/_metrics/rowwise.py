"""Metrics that need all the outputs of a row, or all the rows of a query."""

import math
from itertools import combinations

import torch
from torch import Tensor

from nnboost._metrics.base import average
from nnboost._metrics.columnwise import Formula, auc
from nnboost._objectives.base import Targets
from nnboost._objectives.normal import standard_crps
from nnboost._objectives.queries import Queries, discounts
from nnboost._params.objective import ObjectiveParams
from nnboost.errors import NNBoostError


def multi_logloss(probabilities: Tensor, targets: Targets) -> Tensor:
    own = probabilities.gather(1, targets.label.long())[:, 0]
    return -average(own.clamp(min=1e-15).log(), targets.weight)


def multi_error(probabilities: Tensor, targets: Targets, top_k: int) -> Tensor:
    """A tie counts against the row."""
    place = (probabilities >= probabilities.gather(1, targets.label.long())).sum(1)
    return average((place > top_k).double(), targets.weight)


def confusion_costs(params: ObjectiveParams) -> Tensor | None:
    if not params.auc_mu_weights:
        return None
    if len(params.auc_mu_weights) != params.num_class**2:
        raise NNBoostError(
            f"auc_mu_weights must have num_class² = {params.num_class**2} entries, "
            f"not {len(params.auc_mu_weights)}"
        )
    costs = torch.tensor(params.auc_mu_weights, dtype=torch.float64).view(params.num_class, -1)
    if not (costs + torch.eye(params.num_class) > 0).all():
        raise NNBoostError("auc_mu_weights must be above zero except on the diagonal")
    return costs.fill_diagonal_(0)


def auc_mu(scores: Tensor, targets: Targets, costs: Tensor | None) -> float:
    """Kleiman and Page's mean AUC over the pairs of classes that occur."""
    label = targets.label[:, 0].long()
    utility = scores if costs is None else -scores @ costs.T
    rows_of = {int(k): (label == k).nonzero()[:, 0] for k in label[targets.weight > 0].unique()}
    areas = []
    for first, second in combinations(rows_of, 2):
        rows = torch.cat([rows_of[first], rows_of[second]])
        margin = utility[rows, first] - utility[rows, second]
        areas.append(float(auc(margin, label[rows] == first, targets.weight[rows])))
    return sum(areas) / len(areas) if areas else 1.0


def normal_nll(prediction: Tensor, targets: Targets) -> Tensor:
    z, deviation = _standardise(prediction, targets)
    return average(z.square() / 2 + deviation.log(), targets.weight) + math.log(2 * math.pi) / 2


def crps(prediction: Tensor, targets: Targets) -> Tensor:
    z, deviation = _standardise(prediction, targets)
    return average(deviation * standard_crps(z), targets.weight)


def ndcg(scores: Tensor, targets: Targets, cut: int, gain_table: Tensor, if_none: int) -> Tensor:
    """`if_none` is the score of a query with no relevant row."""
    queries = Queries(targets)
    gains, positions = gain_table[targets.label[:, 0].long()], queries.positions()
    discount = discounts(positions) * (positions < cut)
    found = queries.reduce(gains[queries.order(scores[:, 0])] * discount)
    ideal = queries.reduce(gains[queries.order(gains)] * discount)
    return average(torch.where(ideal > 0, found / ideal, if_none), queries.weight)


def mean_average_precision(scores: Tensor, targets: Targets, cut: int, if_none: int) -> Tensor:
    queries = Queries(targets)
    hits, positions = (
        (targets.label[queries.order(scores[:, 0]), 0] > 0.5).double(),
        queries.positions(),
    )
    n_relevant = queries.reduce(hits)
    hits_so_far = hits.cumsum(0) - (n_relevant.cumsum(0) - n_relevant)[queries.of_row]
    precision = queries.reduce(hits * (positions < cut) * hits_so_far / (positions + 1))
    by_query = torch.where(n_relevant > 0, precision / n_relevant.clamp(max=cut), if_none)
    return average(by_query, queries.weight)


def precision_at(scores: Tensor, targets: Targets, cut: int) -> Tensor:
    queries = Queries(targets)
    hits = (targets.label[queries.order(scores[:, 0]), 0] > 0.5).double()
    n_found = queries.reduce(hits * (queries.positions() < cut))
    return average(n_found / queries.sizes.clamp(max=cut), queries.weight)


def one_versus_rest(probabilities: Tensor, targets: Targets, formula: Formula) -> float:
    """The mean over the classes that occur."""
    label = targets.label[:, 0].long()
    classes = label[targets.weight > 0].unique()
    values = [float(formula(probabilities[:, k], label == k, targets.weight)) for k in classes]
    return sum(values) / len(values)


def _standardise(prediction: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    mean, deviation = prediction.unbind(1)
    return (targets.label[:, 0] - mean) / deviation, deviation
