"""The settings of `gbnn`: its teams, and how their effort follows the signal."""

import math
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Self

from nnboost._boosting.config import (
    MAX_SCORES,
    MEMBERS,
    USUAL_ROWS,
    VERY_MANY_ROWS,
    MemberConfig,
    Recipe,
    RoundConfig,
)
from nnboost._boosting.holdouts import N_FOLDS
from nnboost._encoding.block import Style
from nnboost._learners.learner import Perceptron, SharedHeads
from nnboost._model.chain import Chain
from nnboost._model.mixture import Mixture
from nnboost._params import Params

_HEADS = Recipe(
    SharedHeads(4),
    (MemberConfig(Style(bins=24, max_ramps=128, thresholds=16, focus=0.3), dropout=0.0),),
    hidden_size=64,
    batch_size=1024,
    min_steps=10,
    epochs=1.5,
    rate=0.02,
    weight_decay=0.05,
    shrinkage=0.65,
    relearned=0.8,
)
_FEWER_HEADS = replace(
    _HEADS,
    learner=SharedHeads(2),
    members=(MemberConfig(Style(bins=16, max_ramps=64, thresholds=24, focus=0.4), dropout=0.0),),
    epochs=1.8,
    rate=0.025,
    shrinkage=0.75,
)
_HEADS_FOR_MANY_ROWS = replace(
    _HEADS,
    learner=SharedHeads(2),
    members=(MemberConfig(Style(bins=24, max_ramps=96, thresholds=56, focus=0.4), dropout=0.0),),
)
_PLAIN = Recipe(
    Perceptron(),
    (MEMBERS[1], MEMBERS[2], MEMBERS[0], MEMBERS[4]),
    hidden_size=96,
    batch_size=768,
    min_steps=10,
    epochs=1.5,
    rate=0.02,
    weight_decay=0.1,
    shrinkage=0.55,
    relearned=0.7,
)
_MORE_PLAIN = replace(_PLAIN, members=(MEMBERS[4], MEMBERS[0], MEMBERS[5], MEMBERS[3]))


@dataclass(frozen=True)
class Lineup:
    #: The teams that start at once, and those that join if the table proves worth it.
    starters: tuple[Recipe, ...]
    reserves: tuple[Recipe, ...]
    team_size: int
    n_rounds: int
    #: A team's round is progress if it removes this share of the holdouts' loss, times its effort.
    least_progress: float


LINEUPS = {
    "fast": Lineup((_FEWER_HEADS,), (), 1, 7, 0.002),
    "default": Lineup((_HEADS,), (_PLAIN,), 2, 12, 0.0006),
    "best": Lineup((_HEADS, _PLAIN, _MORE_PLAIN), (), 4, 13, 0.0002),
}
#: Smaller tables need more folds to judge by, and can afford them. Below each size, teams double.
_SMALL_ROWS = (4000, 400)
#: Pooled, the holdouts of even this few rows tell a signal from none.
_FEWEST_ROWS = 16
#: A team stops after this many rounds without progress. A rejected step counts as two.
_PATIENCE = 2
#: Muon grows with the effort, up to this one. In full, it would fit noise from the first round.
_FULL_MUON_EFFORT = 2.8


@dataclass(frozen=True)
class TeamsConfig(RoundConfig):
    """Each team's settings. The inherited ones are the first team's, but with all the members."""

    teams: tuple[RoundConfig, ...] = ()
    #: The settings for chains of either kind that began under another line-up.
    kinds: tuple[RoundConfig, ...] = ()
    n_starters: int = 1
    least_progress: float = 0.0

    @classmethod
    def of(cls, params: Params, n_rows: int, n_outputs: int, follows_a_fit: bool) -> Self:
        lineup = _lineup(params, n_rows, n_outputs)

        def settings(recipe: Recipe) -> RoundConfig:
            members = tuple(islice(cycle(recipe.members), lineup.team_size))
            team = RoundConfig.following(replace(recipe, members=members), params, n_rows)
            team = replace(team, max_rounds=math.inf if team.limit else lineup.n_rounds)
            return team.after_a_fit() if follows_a_fit else team

        teams = tuple(map(settings, lineup.starters + lineup.reserves))
        members = tuple(each for team in teams for each in team.members)
        return cls(
            **vars(
                replace(teams[0], members=members, patience=_PATIENCE, fewest_rows=_FEWEST_ROWS)
            ),
            teams=teams,
            kinds=(settings(_HEADS), settings(_PLAIN)),
            n_starters=len(lineup.starters),
            # More rows tell a smaller gain from chance.
            least_progress=lineup.least_progress * min(USUAL_ROWS / n_rows, 1) ** 0.5,
        )

    @property
    def team_size(self) -> int:
        return len(self.teams[0].members)

    def first_mixtures(self, n_outputs: int) -> tuple[Mixture, ...]:
        return (Mixture.even(self.n_starters, len(self.teams), n_outputs),)

    def of_team(self, index: int, chain: Chain, effort: float, params: Params) -> RoundConfig:
        """The settings of a team's next round, given one of its chains."""
        team = self.teams[index % len(self.teams)]
        if chain.steps and (n_heads := len(chain.steps[-1].network.scale)) != team.learner.n_heads:
            team = self.kinds[n_heads == 1]
        n_steps = team.n_steps if params.epochs_per_round else round(team.n_steps * effort)
        return replace(team, n_steps=n_steps, muon=min(effort / _FULL_MUON_EFFORT, 1))


def _lineup(params: Params, n_rows: int, n_outputs: int) -> Lineup:
    lineup = LINEUPS[params.preset]
    if n_members := params.num_members:
        starters = (_HEADS, _PLAIN) if n_members > 2 and n_members % 2 == 0 else (_HEADS,)
        return replace(lineup, starters=starters, reserves=(), team_size=n_members // len(starters))
    size = min(lineup.team_size * 2 ** sum(n_rows < each for each in _SMALL_ROWS), N_FOLDS)
    if n_rows < _SMALL_ROWS[-1]:
        lineup = replace(lineup, reserves=())
    if n_rows >= VERY_MANY_ROWS:  # there is less noise to average away
        leaner = tuple(_HEADS_FOR_MANY_ROWS if r is _HEADS else r for r in lineup.starters)
        lineup, size = replace(lineup, starters=leaner), max(size // 2, 1)
    if size * len(lineup.starters + lineup.reserves) * n_rows * n_outputs > MAX_SCORES:
        return replace(lineup, starters=(_PLAIN,), reserves=(), team_size=1)
    return replace(lineup, team_size=size)
