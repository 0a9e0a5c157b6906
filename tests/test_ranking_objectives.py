import numpy as np
import pytest
import torch
from objective_cases import SIZES, draw_label, draw_scores, draw_targets, objective_for, targets_of
from torch.nn.functional import softplus
from torch.overrides import TorchFunctionMode

from nnboost import NNBoostError
from nnboost._objectives import ranking

NAMES = ["lambdarank", "ranknet", "rank_xendcg", "i_divergence"]


class Census(TorchFunctionMode):
    """Counts tensor operations, and keeps the size of the largest result."""

    calls = largest = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.calls += 1
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


def census(name, sizes):
    targets = targets_of(draw_label("grade", np.random.default_rng(0), sum(sizes)), sizes=sizes)
    objective, scores = objective_for(targets, objective=name), draw_scores(1, sum(sizes))
    with Census() as seen:
        objective.derivatives(scores, targets)
    return seen


def test_ranknet_is_the_sum_over_pairs():
    targets, scores = draw_targets("grade", weighted=False), draw_scores(1)

    def by_the_formula(scores):
        return sum(
            softplus(score[None] - score[:, None])[label[:, None] > label[None]].sum() / len(score)
            for score, label in zip(
                scores.split(SIZES), targets.label[:, 0].split(SIZES), strict=True
            )
        )

    objective = objective_for(targets, objective="ranknet")
    torch.testing.assert_close(objective.loss(scores, targets).sum(), by_the_formula(scores[:, 0]))
    hessian = torch.autograd.functional.hessian(by_the_formula, scores[:, 0], vectorize=True)
    torch.testing.assert_close(objective.derivatives(scores, targets)[1][:, 0], hessian.diagonal())


def test_xendcg_is_a_cross_entropy_of_gains():
    targets, scores = targets_of([0, 2, 1, 0, 0], sizes=[3, 2]), draw_scores(1, 5)
    wanted = torch.tensor([0.5 / 5.5, 3.5 / 5.5, 1.5 / 5.5, 0.5, 0.5], dtype=torch.float64)
    log_shares = torch.cat([part.log_softmax(0) for part in scores[:, 0].split([3, 2])])
    loss = objective_for(targets, objective="rank_xendcg").loss(scores, targets)
    torch.testing.assert_close(loss, -wanted * log_shares)


@pytest.mark.parametrize("name", NAMES)
def test_a_query_does_not_depend_on_the_others(name):
    targets, scores = draw_targets("grade"), draw_scores(1)
    objective = objective_for(targets, objective=name)
    g, h = objective.derivatives(scores, targets)
    rows = torch.cat([(targets.query == query).nonzero()[:, 0] for query in (8, 0, 5)])
    torch.testing.assert_close(
        objective.derivatives(scores[rows], targets.take(rows)), (g[rows], h[rows])
    )


@pytest.mark.parametrize("name", NAMES[:2])
def test_block_size_changes_nothing(name, monkeypatch):
    targets, scores = draw_targets("grade"), draw_scores(1)
    objective = objective_for(targets, objective=name)
    expected = objective.derivatives(scores, targets)
    monkeypatch.setattr(ranking, "_max_pairs", lambda scores: 250)
    torch.testing.assert_close(objective.derivatives(scores, targets), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_query_of_ten_thousand_rows_needs_little_memory(name):
    assert 10_000 <= census(name, [10_000, 3]).largest <= 2**17


@pytest.mark.parametrize("name", NAMES)
def test_more_queries_need_no_more_operations(name):
    assert census(name, [4, 12] * 400).calls == census(name, [4, 12] * 2).calls


@pytest.mark.parametrize("label", [-1, 0.5, 31])
def test_lambdarank_needs_a_gain_for_each_label(label):
    with pytest.raises(NNBoostError, match=r"row 1.*label_gain"):
        objective_for(targets_of([0, label], sizes=[2]), objective="lambdarank")
