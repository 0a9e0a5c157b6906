"""The schedule and the line search, as tables of what goes in and what comes out."""

from dataclasses import asdict, replace

import pytest
import torch

from nnboost._boosting.line_search import LineSearchResult, line_search
from nnboost._boosting.schedule import Outcome, Rules, active, first_state, next_state, restarted

GBNN = Rules(max_rounds=12, patience=2, min_gain=0.001, growth=1.3, portfolio=range(1, 9))
GROWNET = Rules(max_rounds=26, patience=3, underfit_rate=0.32)


def state(n_initial=1, count=1, **fields):
    return replace(first_state(n_initial, count), **fields)


def outcome(*results, has_holdouts=True, weights=(1.0, 0.0)):
    return Outcome(dict(enumerate(LineSearchResult(*r) for r in results)), has_holdouts, weights)


@pytest.mark.parametrize(
    ("fraction", "gain", "multiplier", "without_gain"),
    [
        (1.0, None, 2.6, 0),  # a step that was not validated
        (1.0, 0.03, 2.6, 0),
        (1.0, 0.01, 2.6, 0),
        (1.0, 0.0015, 2.6, 1),  # a round twice as long must gain twice as much
        (0.5, 0.015, 2.0, 0),
        (0.5, 0.005, 2.0, 2),  # half a step that gains little is the last
        (0.15, 0.005, 2.0, 0),
        (0.0, 0.0, 2.0, 2),
    ],
)
def test_a_groups_next_round_follows_its_line_search(fraction, gain, multiplier, without_gain):
    found = next_state(state(step_multipliers=(2.0,)), outcome((fraction, gain)), 3, GBNN)
    assert found.step_multipliers == pytest.approx((multiplier,))
    assert found.rounds_without_gain == (without_gain,)


@pytest.mark.parametrize(
    ("before", "has_holdouts", "after"), [(9.0, True, 10), (1.8, False, 2), (5.0, False, 5)]
)
def test_rounds_stop_growing(before, has_holdouts, after):
    result = outcome((1.0, None), has_holdouts=has_holdouts)
    assert next_state(state(step_multipliers=(before,)), result, 3, GBNN).step_multipliers == (
        after,
    )


@pytest.mark.parametrize(
    ("n_rounds", "result", "weights", "n_final", "expected"),
    [
        (4, (1.0, 0.03), (1, 0, 0), 0, [0]),
        (5, (1.0, 0.03), (1, 0, 0), 0, [0, 1]),  # a large gain so late
        (5, (1.0, 0.019), (1, 0, 0), 2, [0]),
        (5, (1.0, 0.03), None, 2, [0]),  # no held-out rows could weigh it
        (3, (0.0, 0.0), (1, 0, 0), 0, []),
        (3, (0.0, 0.0), (1, 0, 0), 2, [1]),  # boosting has stopped
        (12, (1.0, 0.01), (1, 0, 0), 2, [1]),
    ],
)
def test_when_the_portfolio_starts(n_rounds, result, weights, n_final, expected):
    rules = replace(GBNN, n_final_groups=n_final)
    found = next_state(state(1, 3), outcome(result, weights=weights), n_rounds, rules)
    assert active(found, n_rounds, rules) == expected


def test_each_group_of_the_portfolio_has_one_round():
    rules, found, rounds = replace(GBNN, n_final_groups=5), state(1, 3), []
    for n_rounds, results in enumerate([[(0.0, 0.0)], [], []], 3):
        found = next_state(found, outcome(*results, weights=(1, 0, 0)), n_rounds, rules)
        rounds.append(active(found, n_rounds, rules))
    assert rounds == [[1], [2], []]


@pytest.mark.parametrize(("gain", "without_gain"), [(0.004, 2), (0.006, 0), (None, 0)])
def test_beside_the_portfolio_a_small_gain_is_the_last(gain, without_gain):
    found = next_state(state(1, 2, n_fitted=1, n_due=1), outcome((1.0, gain)), 7, GBNN)
    assert found.rounds_without_gain[0] == without_gain


@pytest.mark.parametrize(("weight", "without_gain"), [(0.5, 0), (0.1, 1)])
def test_a_gain_counts_as_far_as_the_mixture_uses_the_group(weight, without_gain):
    result = outcome((1.0, 0.002), (1.0, 0.002), weights=(1 - weight, weight))
    assert next_state(state(2, 2), result, 7, GBNN).rounds_without_gain == (0, without_gain)


@pytest.mark.parametrize(
    ("fractions", "has_holdouts", "without_gain", "underfit"),
    [
        ((1.0, 1.0), True, (0, 0), 0.448),
        ((0.25, 0.0), True, (0, 3), 0.168),
        ((1.0, 1.0), False, (0, 0), 0.4),
    ],
)
def test_any_step_keeps_a_member_going(fractions, has_holdouts, without_gain, underfit):
    result = outcome(*((each,) for each in fractions), has_holdouts=has_holdouts, weights=None)
    found = next_state(state(2, 2, rounds_without_gain=(2, 2)), result, 4, GROWNET)
    assert found.rounds_without_gain == without_gain
    assert (found.step_multipliers, found.underfit) == ((1, 1), pytest.approx(underfit))


@pytest.mark.parametrize(("n_rounds", "expected"), [(11, [0, 1]), (12, [])])
def test_who_is_active(n_rounds, expected):
    assert active(state(3, 4, rounds_without_gain=(-1, 1, 2, 0)), n_rounds, GBNN) == expected


def test_a_restart_revives_those_that_had_started():
    ended = state(2, 3, step_multipliers=(8.0, 1.3, 0.0), rounds_without_gain=(2, 3, 0), underfit=1)
    assert asdict(restarted(ended)) == asdict(state(2, 3, step_multipliers=(2.0, 1.3, 0.0)))


class Parabola:
    def __init__(self, best):
        self.best = best

    def gains(self, scores, candidates):
        return [float((scores - self.best) ** 2 - (each - self.best) ** 2) for each in candidates]


@pytest.mark.parametrize(
    ("best", "may_reject", "expected"),
    [
        (-1.0, True, 0.0),
        (-1.0, False, 0.5),
        (0.25, True, 0.0),  # of equals, the shortest
        (0.6, True, 0.5),
        (3.0, True, 1.0),
    ],
)
def test_the_line_search_on_a_parabola(best, may_reject, expected):
    result = line_search(Parabola(best), torch.tensor, (0.5, 1.0), may_reject)
    assert result.fraction == expected
    assert result.gain == pytest.approx(best**2 - (expected - best) ** 2, abs=1e-6)
