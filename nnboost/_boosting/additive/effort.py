"""How the effort of `gbnn` follows the signal: which teams go on, and for how long a round.

All of this is kept in the model's mixtures, so a resumed run goes on as an uninterrupted one would.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnboost._boosting.additive.teams import TeamsConfig
from nnboost._model.ensemble import Ensemble
from nnboost._model.mixture import Mixture

#: A team's next round is this much longer if its full step was taken.
_GROWTH = 1.3
#: Rounds that no holdout judges stop growing at this effort, and none grow beyond the other.
_MOST_BLIND_EFFORT, _MOST_EFFORT = 2.0, 10.0
#: A round that removes this share of the loss gains much. One that removes half of that, or less,
#: with half a step is the team's last.
_MUCH = 0.02
#: The reserves start if, after this many rounds, a round still gains much.
_TRIAL_ROUNDS = 5
#: They need this many rounds to catch up, in which they do not count as stalled.
_CATCHING_UP = 3


@dataclass(frozen=True)
class Ruling:
    """What the holdouts made of a team's round."""

    #: Of the full step.
    share: float
    #: The share of their loss that it removed, or None if the step was taken unjudged.
    progress: float | None = None
    has_holdouts: bool = True


def standing(model: Ensemble) -> Mixture:
    """The latest mixture. New rows or parameters give every team a new chance."""
    mixture = model.mixture
    if mixture.added > model.course_start:
        return mixture
    return replace(
        mixture, effort=mixture.effort.clip(max=_MOST_BLIND_EFFORT), stalls=0 * mixture.stalls
    )


def learning_teams(model: Ensemble, config: TeamsConfig) -> list[int]:
    if model.n_rounds - model.course_start >= config.max_rounds:
        return []
    mixture = standing(model)
    return np.flatnonzero((mixture.effort > 0) & (mixture.stalls < config.patience)).tolist()


def next_efforts(
    model: Ensemble,
    mixture: Mixture,
    rulings: dict[int, Ruling],
    config: TeamsConfig,
    may_call_reserves: bool,
) -> Mixture:
    """The mixture of the round that has just been judged, with each team's next effort."""
    effort, stalls = mixture.effort.copy(), mixture.stalls.copy()
    for team, ruling in rulings.items():
        most = _MOST_EFFORT if ruling.has_holdouts else _MOST_BLIND_EFFORT
        if ruling.share >= 1:
            effort[team] = max(effort[team], min(effort[team] * _GROWTH, most))
        progress = ruling.progress or 0
        if ruling.share == 0 or (ruling.share == 0.5 and progress < _MUCH / 2):
            stalls[team] += 2
        elif progress > _MUCH:
            # If the next step fails, it has more likely overshot than overfitted.
            stalls[team] = -1
        elif ruling.progress is not None and not _is_catching_up(model, team):
            # What a team gains counts only as far as the mixture has a use for it, and a
            # longer round must gain more.
            use = min(mixture.weights[team] * np.count_nonzero(effort), 1)
            stalls[team] += progress * use < config.least_progress * mixture.effort[team]
    age = model.n_rounds + 1 - model.course_start
    progress = sum(each.progress or 0 for each in rulings.values())
    is_time = _TRIAL_ROUNDS <= age <= config.max_rounds - _CATCHING_UP - 1
    if may_call_reserves and is_time and progress > _MUCH:
        effort[effort == 0] = effort.max()
    return replace(mixture, effort=effort, stalls=stalls)


def _is_catching_up(model: Ensemble, team: int) -> bool:
    return any(each.effort[team] == 0 for each in model.mixtures[-_CATCHING_UP - 1 :])
