"""The trainer of `grownet`. Each member chooses its own step, and then corrects its chain."""

from dataclasses import replace
from typing import Any

from nnboost._boosting.additive.cache import ChainState, advanced
from nnboost._boosting.additive.corrective import Correction
from nnboost._boosting.additive.pacing import paced
from nnboost._boosting.additive.round import AdditiveRound, Proposal
from nnboost._boosting.additive.trainer import AdditiveTrainer
from nnboost._boosting.config import RoundConfig
from nnboost._boosting.fitter import STEP_SHARES
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.prepared import PreparedRows
from nnboost._boosting.sample import Holdout, Sample
from nnboost._model.ensemble import Ensemble
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs


class GrowNetTrainer(AdditiveTrainer):
    def _round(
        self,
        model: Ensemble,
        rows: PreparedRows,
        shared: Derivatives | None,
        params: Params,
        config: RoundConfig,
        objective: Objective,
    ) -> Ensemble:
        members: list[Any] = list(model.members)
        window = params.corrective_window or model.n_rounds + 2
        n_open = window - 1 if params.corrective_interval else 0
        chains = {m: replace(members[m], n_open=n_open) for m in self._learning(model, config)}
        config = paced(config, model, params, rows.holdouts.exist)
        this_round = self._additive_round(model, 0, rows, params, config, objective)
        for proposal in this_round.propose(chains, shared):
            if state := _settled(proposal, this_round):
                member = proposal.start.member
                chains[member] = replace(chains[member], steps=state.steps)
                self._caches[member].follow(chains[member], state)
        model = replace(model, members=tuple((dict(enumerate(members)) | chains).values()))
        self._warn_if_constant(model)
        return model

    def _check(self, params: Params, config: RoundConfig) -> None:
        super()._check(params, config)
        if config.limit and params.corrective_interval and params.corrective_window != 1:
            logs.warn(
                "max_delta_step bounds each network, but a corrective step also moves earlier "
                "ones. To bound each round, set corrective_window=1"
            )


def _settled(proposal: Proposal, this_round: AdditiveRound) -> ChainState | None:
    """The member's chain after its best step and any corrective step, or None for no step."""
    start, rows, fitter = proposal.start, this_round.rows, this_round.fitter
    assert start.derivatives is not None
    share, holdout = 1.0, None
    if rows.holdouts.exist:
        known = (start.derivatives, rows.targets, this_round.objective, fitter.backend.peers)
        sample = Sample.of(rows.holdouts.of(start.member), *known)
        holdout, scores = Holdout(sample, rows.base[sample.rows]), start.state.scores[sample.rows]
        moves = proposal.outputs[sample.rows.to(proposal.outputs.device)]
        # A chain's first network always counts, so that no model stays untrained by chance.
        shares = (0.0, *STEP_SHARES) if start.state.steps else STEP_SHARES
        share = shares[holdout.best([advanced(proposal.step(s), scores, moves) for s in shares])]
    state, interval = proposal.taken(share), fitter.params.corrective_interval
    if state and interval and fitter.round_number % interval == 0:
        learned = (this_round.objective, start.derivatives, start.unit, start.seen)
        correction = Correction(rows, start.member, fitter, *learned)
        return correction.apply(state, this_round.caches[start.member], holdout)
    return state
