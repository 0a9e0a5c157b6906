"""Who goes on learning, and for how long a round. State and outcome in, next state out.

An index is that of a learner group in gbnn, and of a member in GrowNet and ResFGB.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nnboost._boosting.line_search import LineSearchResult
from nnboost._model.progress import Progress

#: The largest step multipliers, with holdouts and without.
_MAX_MULTIPLIER, _MAX_UNVALIDATED_MULTIPLIER = 10.0, 2.0
#: As a share of the held-out loss.
LARGE_RELATIVE_GAIN = 0.02
#: Boosting stops at a gain below these, after a half step and beside a group of the portfolio.
#: With twice the second, four clean tables lost 2.5%.
_LEAST_HALF_GAIN, _LEAST_LATE_GAIN = 0.01, 0.005
#: The portfolio's first group is due at once if, from this round on, a round's gain is still large.
_FIRST_EARLY_ROUND = 5
#: `underfit` starts at the first, and rises while the mean step fraction is above the second.
_FIRST_UNDERFIT, _NEUTRAL_FRACTION = 0.4, 0.85


@dataclass(frozen=True)
class Rules:
    """The schedule's settings. Rounds count from the last change of rows or parameters."""

    max_rounds: float
    #: A group or member stops after this many rounds without gain.
    patience: int
    #: The least relative gain that counts. With None, any step counts, and restores the patience.
    min_gain: float | None = None
    #: A full step multiplies the length of the next fit by this.
    growth: float = 1.0
    #: How quickly `underfit` follows the step fractions.
    underfit_rate: float = 0.0
    #: The indices that these parameters have portfolio learners for. A model may have others.
    portfolio: range = range(0)
    #: So many of the portfolio's groups are fitted, one in each round, when boosting has stopped.
    n_final_groups: int = 0


@dataclass(frozen=True)
class Outcome:
    """What a round's line searches found."""

    #: By index of those that boost, with each gain as a share of the held-out loss.
    results: Mapping[int, LineSearchResult]
    has_holdouts: bool
    #: Each group's weight in the mixture, if held-out rows chose it.
    weights: Sequence[float] | None = None


def first_state(n_initial: int, count: int) -> Progress:
    multipliers, zeros = tuple(float(i < n_initial) for i in range(count)), (0,) * count
    return Progress(multipliers, zeros, 0, 0, _FIRST_UNDERFIT, added=0)


def restarted(state: Progress) -> Progress:
    """New rows or parameters give everyone that has started a new chance."""
    return replace(
        state,
        step_multipliers=tuple(min(m, _MAX_UNVALIDATED_MULTIPLIER) for m in state.step_multipliers),
        rounds_without_gain=(0,) * len(state.rounds_without_gain),
        underfit=_FIRST_UNDERFIT,
    )


def active(state: Progress, n_rounds: int, rules: Rules) -> list[int]:
    """The indices that learn in the round after `n_rounds`."""
    return _boosting(state, n_rounds, rules) + _next_of_portfolio(state, rules)


def _next_of_portfolio(state: Progress, rules: Rules) -> list[int]:
    portfolio = [i for i, multiplier in enumerate(state.step_multipliers) if not multiplier]
    return [i for i in portfolio[state.n_fitted : state.n_due][:1] if i in rules.portfolio]


def _boosting(state: Progress, n_rounds: int, rules: Rules) -> list[int]:
    if n_rounds >= rules.max_rounds:
        return []
    pairs = enumerate(zip(state.step_multipliers, state.rounds_without_gain, strict=True))
    return [i for i, (multiplier, n_idle) in pairs if multiplier and n_idle < rules.patience]


def next_state(state: Progress, outcome: Outcome, n_rounds: int, rules: Rules) -> Progress:
    """The state after round `n_rounds`, which had this outcome."""
    multipliers, without_gain = list(state.step_multipliers), list(state.rounds_without_gain)
    most = _MAX_MULTIPLIER if outcome.has_holdouts else _MAX_UNVALIDATED_MULTIPLIER
    for i, result in outcome.results.items():
        without_gain[i] = _rounds_without_gain(state, i, outcome, rules)
        if result.fraction >= 1:
            multipliers[i] = max(multipliers[i], min(multipliers[i] * rules.growth, most))

    underfit = state.underfit
    if outcome.has_holdouts and outcome.results:
        fractions = [each.fraction for each in outcome.results.values()]
        underfit += rules.underfit_rate * (sum(fractions) / len(fractions) - _NEUTRAL_FRACTION)
    underfit = min(max(underfit, 0.0), 1.0)
    n_fitted = state.n_fitted + len(_next_of_portfolio(state, rules))
    state = Progress(
        tuple(multipliers), tuple(without_gain), n_fitted, state.n_due, underfit, state.added
    )
    return replace(state, n_due=max(state.n_due, _n_due(state, outcome, n_rounds, rules)))


def _n_due(state: Progress, outcome: Outcome, n_rounds: int, rules: Rules) -> int:
    if outcome.weights is None:  # Only held-out rows can stop such a fit, and weigh it.
        return 0
    # A schedule of rates starts the count again in every round, so the model's own count decides.
    n_rounds = max(n_rounds, state.added + 1)
    gain = sum(each.gain or 0 for each in outcome.results.values())
    n_early = int(n_rounds >= _FIRST_EARLY_ROUND and gain > LARGE_RELATIVE_GAIN)
    n_final = 0 if _boosting(state, n_rounds, rules) else rules.n_final_groups
    return min(max(n_early, n_final), state.step_multipliers.count(0))


def _rounds_without_gain(state: Progress, i: int, outcome: Outcome, rules: Rules) -> int:
    count, result = state.rounds_without_gain[i], outcome.results[i]
    if rules.min_gain is None:
        return 0 if result.fraction else count + 1
    gain = result.gain or 0
    is_late = state.n_fitted and result.gain is not None and gain < _LEAST_LATE_GAIN
    if result.fraction == 0 or (result.fraction == 0.5 and gain < _LEAST_HALF_GAIN) or is_late:
        return count + 2
    if gain > LARGE_RELATIVE_GAIN:
        return 0
    if result.gain is None:
        return count
    if outcome.weights is not None:  # A gain counts as far as the mixture uses the group.
        gain *= min(outcome.weights[i] * sum(map(bool, outcome.weights)), 1)
    return count + (gain < rules.min_gain * state.step_multipliers[i])
