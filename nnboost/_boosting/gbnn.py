"""The round of `gbnn`, the default method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._boosting.intercept import best_intercept
from nnboost._boosting.line_search import LineSearchResult, line_search
from nnboost._boosting.lookup import MOST_FOLDS, LookupStage, has_hidden_groups
from nnboost._boosting.mixing import sparse_weights
from nnboost._boosting.portfolio import PortfolioFit
from nnboost._boosting.proposals import Proposal, Proposer
from nnboost._boosting.round import PreparedRows, Round
from nnboost._boosting.schedule import Outcome
from nnboost._boosting.settings import Settings
from nnboost._boosting.trainer import Trainer
from nnboost._boosting.validation import PooledValidation
from nnboost._model.ensemble import Ensemble
from nnboost._model.mixture import Mixture
from nnboost._params import Params
from nnboost._utils import logs

#: The fractions of the full step between which a learner group chooses.
_FRACTIONS = (0.5, 1.0)
#: With rare classes a second step overshoots, so it may be as short as this.
_SHORT_FRACTION = 0.15
#: Below this share of the loss removed, a model is on a plateau, for up to so many rounds.
_PLATEAU_GAIN, _PLATEAU_ROUNDS = 0.003, 7
#: If this many rounds have found nothing at all, the learners start afresh.
_RESTART_ROUND = 2


class GBNNTrainer(Trainer):
    """In a round, each active learner group in turn proposes a step for each of its members.

    A line search on the pooled holdouts takes one fraction of those steps. If a group of the
    portfolio is due, it is fitted whole. Last, the groups' weights and the intercept are refitted.
    """

    schedules_groups = True
    #: With the rows that it was made for.
    _lookup: tuple[PreparedRows, LookupStage | None] | None = None

    def _round(self, model: Ensemble, this_round: Round) -> tuple[Ensemble, Outcome]:
        multipliers, results = this_round.progress.step_multipliers, {}
        validation = PooledValidation(this_round) if this_round.rows.holdouts.exist else None
        mixes = validation is not None and not this_round.settings.max_step
        # Until the weights are refitted, a group of the portfolio that has none takes no part.
        started = np.flatnonzero(np.add(multipliers, model.mixture.weights)).tolist()
        restarts = model.n_rounds == _RESTART_ROUND and not model.mixture.weights.any()
        for index in (each for each in this_round.active if multipliers[each]):
            chains: Any = {member: model.members[member] for member in model.group(index)}
            group = this_round.settings.group(index, chains[min(chains)].latest)
            advice = {"step_multiplier": multipliers[index], "restarts": restarts}
            proposals = list(Proposer(this_round, group, self._caches).propose(chains, **advice))
            results[index] = LineSearchResult(float(bool(proposals)))
            if validation and proposals:
                results[index] = self._search(model, started, index, proposals, validation)
            model = self._stepped(model, proposals, results[index].fraction)

        due = this_round.active[-1]
        if validation and mixes and not multipliers[due] and due not in started:
            model = self._with_portfolio_group(model, started, due, this_round, validation)
        else:
            mixture = self._mixture(model, started, this_round, validation, mixes)
            model = replace(model, mixtures=(*model.mixtures, mixture))
        weights = model.mixture.weights.tolist() if mixes else None
        return model, Outcome(results, validation is not None, weights)

    def _with_portfolio_group(
        self,
        model: Ensemble,
        started: list[int],
        index: int,
        this_round: Round,
        validation: PooledValidation,
    ) -> Ensemble:
        """The model with a new mixture, and with the group's networks if that gives them weight."""
        weights, places = model.mixture.weights, model.group(index)
        parts = [weights[i] * self._held_scores(model, i, validation) for i in started]
        held = torch.stack(parts).sum(0)
        fold_scores = (self._mixed_scores(model, weights, [i]) for i in range(model.group_size))
        fit = PortfolioFit(this_round, places, validation, held)
        members: list[Any] = list(model.members)
        if steps := fit.steps(this_round.settings.groups[index], fold_scores):
            for member, step in zip(places, steps, strict=True):
                members[member] = replace(members[member], steps=(*members[member].steps, step))
            started = [*started, index]
        larger = replace(model, members=tuple(members))
        mixture = self._mixture(larger, started, this_round, validation, fits_weights=True)
        this_round.rows.inputs.release(places[0])
        model = larger if mixture.weights[index] else model
        return replace(model, mixtures=(*model.mixtures, mixture))

    def _check(self, params: Params, settings: Settings) -> None:
        super()._check(params, settings)
        n_kinds, model = settings.rules.n_final_groups, self.model
        is_unweighed = settings.max_step or params.holdout == "none" or self._rows.offset_is_fitted
        if params.portfolio_size and (is_unweighed or not n_kinds):
            logs.warn(
                "portfolio_size has no effect beside num_members, max_delta_step or "
                "holdout='none', after trees or another method, or on too many rows × outputs"
            )
        elif model.members and n_kinds and not is_unweighed:
            n_encoded = self._progress(model, settings).step_multipliers.count(0)
            if n_encoded < n_kinds:
                logs.warn(
                    f"The model's first round encoded the rows for only {n_encoded} of the "
                    f"portfolio's {n_kinds} kinds of network. To try them all, train a new model"
                )

    def _corrected(self, model: Ensemble, this_round: Round, is_last: bool) -> Ensemble:
        """Until the last round, tables only remember what the holdouts hide from the networks."""
        rows, weights = this_round.rows, model.mixture.weights
        if not (this_round.settings.max_tables and rows.holdouts.exist):
            return model
        if not (is_last or has_hidden_groups(this_round)):
            return model
        if self._lookup is None or self._lookup[0] is not rows:
            self._lookup = rows, LookupStage.of(self._rows.columns, this_round)
        if (stage := self._lookup[1]) is None:
            return model
        folds = range(min(model.group_size, MOST_FOLDS) * is_last)
        fold_scores = [self._mixed_scores(model, weights, [fold]) for fold in folds]
        scores = self._mixed_scores(model, weights, range(model.group_size))
        mixture = stage.fit(model.mixture, fold_scores, scores, this_round)
        return replace(model, mixtures=(*model.mixtures[:-1], mixture))

    def _mixed_scores(
        self, model: Ensemble, weights: NDArray[np.float64], folds: Sequence[int]
    ) -> Tensor:
        """All rows' scores, from the members that hold out these folds."""
        total = torch.zeros_like(self._caches[0].scores(model.members[0]))
        for index in np.flatnonzero(weights).tolist():
            for member in (model.group(index)[fold] for fold in folds):
                own = self._caches[member].scores(model.members[member])
                total.add_(own, alpha=weights[index] / len(folds))
        return total

    def _search(
        self,
        model: Ensemble,
        started: list[int],
        index: int,
        proposals: list[Proposal],
        validation: PooledValidation,
    ) -> LineSearchResult:
        """The step that is best for the mean of all the groups that have started."""
        scores = {i: self._held_scores(model, i, validation) / len(started) for i in started}
        before, first = torch.stack(list(scores.values())).sum(0), proposals[0]
        if not (n_earlier := len(first.start.state.steps)):
            return LineSearchResult(1.0)
        remaining = validation.remaining_loss(before)
        may_be_on_plateau = model.n_rounds < _PLATEAU_ROUNDS and not first.max_step
        # On a plateau nothing pays at first, so steps are taken as they come.
        if (
            may_be_on_plateau
            and validation.gains(0 * before, [before])[0] < _PLATEAU_GAIN * remaining
        ):
            return LineSearchResult(1.0)
        fractions = [_SHORT_FRACTION] * (n_earlier == 1) + [*_FRACTIONS]

        def scores_at(fraction: float) -> Tensor:
            moved = self._held_scores(model, index, validation, proposals, fraction)
            return before - scores[index] + moved / len(started)

        result = line_search(validation, scores_at, fractions)
        return replace(result, gain=(result.gain or 0) / remaining)

    def _stepped(self, model: Ensemble, proposals: list[Proposal], fraction: float) -> Ensemble:
        members: list[Any] = list(model.members)
        for proposal in proposals:
            if state := proposal.taken(fraction):
                member = proposal.start.member
                members[member] = replace(members[member], steps=state.steps)
                self._caches[member].follow(members[member], state)
        return replace(model, members=tuple(members))

    def _held_scores(
        self,
        model: Ensemble,
        index: int,
        validation: PooledValidation,
        proposals: Sequence[Proposal] = (),
        fraction: float = 0.0,
    ) -> Tensor:
        """A group's out-of-fold scores, after a fraction of any proposed steps."""
        proposed = {each.start.member: each for each in proposals}
        parts = [
            proposed[member].scores(fold, fraction)
            if member in proposed
            else self._caches[member].scores(model.members[member])[fold]
            for member, fold in zip(model.group(index), validation.folds, strict=False)
        ]
        return torch.cat(parts)

    def _mixture(
        self,
        model: Ensemble,
        started: list[int],
        this_round: Round,
        validation: PooledValidation | None,
        fits_weights: bool,
    ) -> Mixture:
        old, objective = model.mixture, this_round.objective
        weights = np.isin(np.arange(len(old.weights)), started) / len(started)
        if not fits_weights and old.weights.sum() > 0.5:
            weights = old.weights  # Lighter ones would keep the groups from learning the rows.
        held = None
        if validation:
            groups = torch.stack([self._held_scores(model, i, validation) for i in started])
            if fits_weights:
                is_optional = np.equal(this_round.progress.step_multipliers, 0)[started]
                weights[started] = sparse_weights(validation, groups, is_optional)
            held = torch.tensordot(groups.new_tensor(weights[started]), groups, 1)
        mixture = Mixture(weights, old.shift, this_round.number)
        if not this_round.settings.max_step:
            shift = self._shift(model, weights, this_round, validation, held)
            mixture = replace(mixture, shift=shift)
        if validation and held is not None and objective.is_zero_at_best:
            mixture = replace(mixture, held_loss=validation.mean_loss(held))
        return mixture

    def _shift(
        self,
        model: Ensemble,
        weights: NDArray[np.float64],
        this_round: Round,
        validation: PooledValidation | None,
        held: Tensor | None,
    ) -> NDArray[np.float64]:
        """The constant at which the gradients sum to zero: for a quantile, on held-out rows."""
        rows, objective, peers = this_round.rows, this_round.objective, this_round.peers
        if not weights.any() or (objective.needs_calibration and not validation):
            return np.zeros(model.n_outputs)
        if validation and held is not None and objective.needs_calibration:
            scores, targets = validation.base + held, validation.targets
        else:
            scores = self._mixed_scores(model, weights, range(model.group_size)).add_(rows.base)
            targets = rows.targets
        shift = best_intercept(scores, targets, objective, peers, 1e-3 * rows.gradient_size)
        return peers.first(shift.numpy(force=True))
