"""The trainer of `gbnn`. Teams of chains take their steps in turn, and are then mixed anew."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.additive.cache import advanced
from nnboost._boosting.additive.effort import Ruling, learning_teams, next_efforts, standing
from nnboost._boosting.additive.jury import Jury
from nnboost._boosting.additive.round import Proposal
from nnboost._boosting.additive.teams import TeamsConfig
from nnboost._boosting.additive.trainer import AdditiveTrainer
from nnboost._boosting.level import level
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.prepared import PreparedRows
from nnboost._model.ensemble import Ensemble
from nnboost._model.mixture import Mixture
from nnboost._objectives.base import Objective
from nnboost._params import Params

#: The shares of a full step between which a team chooses, besides none.
_SHARES = (0.5, 1.0)
#: Newton steps towards large margins fall short. This share is taken if it gains so many times as
#: much as any other: a long step leaves less of the earlier networks to average with.
_LONG_SHARE, _LONG_LEAD = 1.4, 1.2
#: A chain's second step may also be this small. Rare classes can make it overshoot far.
_SMALL_SHARE = 0.15
#: Below this share of the loss removed, a model is on a plateau, for up to so many rounds.
_PLATEAU_GAIN, _PLATEAU_ROUNDS = 0.003, 7
#: If this many rounds have found nothing at all, the networks start again more boldly.
_BOLD_ROUND = 2


class GBNNTrainer(AdditiveTrainer):
    config_kind = TeamsConfig

    def _learning(self, model: Ensemble, config: TeamsConfig) -> list[int]:
        return learning_teams(model, config)

    def _round(
        self,
        model: Ensemble,
        rows: PreparedRows,
        shared: Derivatives | None,
        params: Params,
        config: TeamsConfig,
        objective: Objective,
    ) -> Ensemble:
        old, rulings = standing(model), {}
        started = np.flatnonzero(old.effort).tolist()
        jury = Jury(rows, objective, self._backend.peers) if rows.holdouts.exist else None
        for team in learning_teams(model, config):
            chains: Any = {member: model.members[member] for member in model.team(team)}
            first = min(chains)
            own = config.of_team(team, chains[first], old.effort[team], params)
            own = replace(own, is_bold=model.n_rounds == _BOLD_ROUND and not old.weights.any())
            this_round = self._additive_round(model, first, rows, params, own, objective)
            proposals = list(this_round.propose(chains, shared))
            rulings[team] = Ruling(float(bool(proposals)), has_holdouts=False)
            if jury and proposals:
                rulings[team] = self._judge(model, started, team, proposals, jury)
            model = self._stepped(model, proposals, rulings[team].share)
        self._warn_if_constant(model)

        weights = (old.effort > 0) / len(started)
        # Other rows than those that the model began with may be known to all of its members.
        is_fair = rows.inputs.encoder.fingerprint == self._fingerprint and not config.limit
        if jury and is_fair:
            teams = torch.stack([self._held_scores(model, team, jury) for team in started])
            weights[started] = jury.best_weights(teams, weights[started])
        elif old.weights.sum() > 0.5:  # lighter ones would keep the teams from learning the rows
            weights = old.weights
        mixture = replace(old, weights=weights, added=model.n_rounds + 1)
        mixture = next_efforts(model, mixture, rulings, config, may_call_reserves=is_fair)
        if not config.limit:
            mixture = replace(mixture, shift=self._shift(model, mixture, rows, objective, jury))
        if jury and objective.is_zero_at_best:
            held = (weights[team] * self._held_scores(model, team, jury) for team in started)
            mixture = replace(mixture, held_loss=jury.mean_loss(sum(held, next(held))))
        return replace(model, mixtures=(*model.mixtures, mixture))

    def _judge(
        self, model: Ensemble, started: list[int], team: int, proposals: list[Proposal], jury: Jury
    ) -> Ruling:
        """The step that is best for the mean of all the teams that have started."""
        scores = {each: self._held_scores(model, each, jury) / len(started) for each in started}
        before = torch.stack(list(scores.values())).sum(0)
        # A first network always counts. So does any on a plateau, where nothing pays at first.
        is_early = model.n_rounds < _PLATEAU_ROUNDS and not proposals[0].config.limit
        if not proposals[0].start.state.steps or (
            is_early and jury.gains(0 * before, [before])[0] < _PLATEAU_GAIN * jury.error(before)
        ):
            return Ruling(1.0)
        shares = [_SMALL_SHARE] * (len(proposals[0].start.state.steps) == 1) + [*_SHARES]
        # Past the Newton step, the earlier networks could change sign and break a constraint.
        shares += [_LONG_SHARE] * (_LONG_SHARE * proposals[0].config.shrinkage <= 1)
        moved = (self._held_scores(model, team, jury, proposals, share) for share in shares)
        candidates = [before - scores[team] + each / len(started) for each in moved]
        gains = {0.0: 0.0} | dict(zip(shares, jury.gains(before, candidates), strict=True))
        best = max(gains, key=lambda share: gains[share] / (_LONG_LEAD if share > 1 else 1))
        return Ruling(best, gains[best] / jury.error(before))

    def _stepped(self, model: Ensemble, proposals: list[Proposal], share: float) -> Ensemble:
        members: list[Any] = list(model.members)
        for proposal in proposals:
            if state := proposal.taken(share):
                member = proposal.start.member
                members[member] = replace(members[member], steps=state.steps)
                self._caches[member].follow(members[member], state)
        return replace(model, members=tuple(members))

    def _held_scores(
        self,
        model: Ensemble,
        team: int,
        jury: Jury,
        proposals: Sequence[Proposal] = (),
        share: float = 0.0,
    ) -> Tensor:
        """A team's scores for the jury's rows, after a share of any proposed steps."""
        proposed, parts = {each.start.member: each for each in proposals}, []
        for member, fold in zip(model.team(team), jury.folds, strict=False):
            scores = self._caches[member].scores(model.members[member])[fold]
            if proposal := proposed.get(member):
                outputs = proposal.outputs[fold.to(proposal.outputs.device)]
                scores = advanced(proposal.step(share), scores, outputs)
            parts.append(scores)
        return torch.cat(parts)

    def _shift(
        self,
        model: Ensemble,
        mixture: Mixture,
        rows: PreparedRows,
        objective: Objective,
        jury: Jury | None,
    ) -> NDArray[np.float64]:
        """The constant at which the gradients balance. A quantile's must do so on held rows."""
        weights = {team: weight for team, weight in enumerate(mixture.weights.tolist()) if weight}
        if not weights or (objective.needs_calibration and not jury):
            return np.zeros(model.n_outputs)
        if jury and objective.needs_calibration:
            parts = (w * self._held_scores(model, team, jury) for team, w in weights.items())
            scores, targets = jury.base + sum(parts, next(parts)), jury.targets
        else:
            scores, targets = rows.base.clone(), rows.targets
            for team, weight in weights.items():
                for member in model.team(team):
                    own = self._caches[member].scores(model.members[member])
                    scores.add_(own, alpha=weight / model.team_size)
        peers = self._backend.peers
        shift = level(scores, targets, objective, peers, rows.gradient_size)
        return peers.first(shift.numpy(force=True))
