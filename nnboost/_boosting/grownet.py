"""The round of `grownet` (Badirli et al., 2020)."""

from dataclasses import replace
from typing import Any

from nnboost._boosting.chain_cache import ChainState
from nnboost._boosting.corrective import CorrectiveStep
from nnboost._boosting.line_search import MEMBER_FRACTIONS, LineSearchResult, line_search
from nnboost._boosting.proposals import Proposal, Proposer
from nnboost._boosting.round import Round
from nnboost._boosting.schedule import Outcome
from nnboost._boosting.settings import Settings
from nnboost._boosting.trainer import Trainer
from nnboost._boosting.validation import Subset
from nnboost._model.ensemble import Ensemble
from nnboost._params import Params
from nnboost._utils import logs

#: As a share of the Newton step.
_LATE_STEP = 0.9


class GrowNetTrainer(Trainer):
    """In a round, each active member adds a network that also reads the last one's hidden layer.

    It chooses its step on its own holdout, and then retrains its latest networks on the real loss.
    """

    def _round(self, model: Ensemble, this_round: Round) -> tuple[Ensemble, Outcome]:
        members: list[Any] = list(model.members)
        params, (group,) = this_round.params, this_round.settings.groups
        window = params.corrective_window or model.n_rounds + 2
        n_open = window - 1 if params.corrective_interval else 0
        chains = {m: replace(members[m], n_open=n_open) for m in this_round.active}
        results = dict.fromkeys(chains, LineSearchResult(0.0))
        proposer = Proposer(this_round, group, self._caches)
        for proposal in proposer.propose(chains, underfit=this_round.progress.underfit):
            member = proposal.start.member
            result, state = self._step(proposal, this_round)
            if state:
                results[member], chains[member] = result, replace(chains[member], steps=state.steps)
                self._caches[member].follow(chains[member], state)
        model = replace(model, members=tuple((dict(enumerate(members)) | chains).values()))
        return model, Outcome(results, this_round.rows.holdouts.exist)

    def _step(
        self, proposal: Proposal, this_round: Round
    ) -> tuple[LineSearchResult, ChainState | None]:
        """The member's chain after its best step and any corrective step, or None for no step."""
        start, rows, interval = (
            proposal.start,
            this_round.rows,
            this_round.params.corrective_interval,
        )
        assert start.derivatives is not None
        result, held = LineSearchResult(1.0), None
        # Once the time is up, no later round or corrective step takes the rest of the Newton step.
        is_late = this_round.deadline.has_passed()
        fractions = (*MEMBER_FRACTIONS, *[_LATE_STEP / proposal.shrinkage] * is_late)
        if rows.holdouts.exist:
            held = Subset.of(rows.holdouts.of(start.member), start.derivatives, this_round)
            base, places = rows.base[held.rows], held.rows
            # A chain's first network always counts, so that no model stays untrained by chance.
            result = line_search(
                held,
                lambda fraction: base + proposal.scores(places, fraction),
                fractions,
                may_reject=bool(start.state.steps),
            )
        state = proposal.taken(result.fraction)
        if state and interval and this_round.number % interval == 0 and not is_late:
            state = CorrectiveStep(this_round, start).apply(state, self._caches[start.member], held)
        return result, state

    def _check(self, params: Params, settings: Settings) -> None:
        super()._check(params, settings)
        if settings.max_step and params.corrective_interval and params.corrective_window != 1:
            logs.warn(
                "max_delta_step bounds each network, but a corrective step also moves earlier "
                "ones. To bound each round, set corrective_window=1"
            )
