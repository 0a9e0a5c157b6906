"""The trainer of `resfgb`. A round fits a network, adds it as a layer, and refits the head."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.line_search import LineSearchResult
from nnboost._boosting.newton import DAMPING, Derivatives
from nnboost._boosting.resfgb.member import LayerTargets, TowerBuilder
from nnboost._boosting.resfgb.representation import Representation
from nnboost._boosting.resfgb.units import measure_units, resting_weight
from nnboost._boosting.round import PreparedRows, Round
from nnboost._boosting.schedule import Outcome
from nnboost._boosting.settings import Settings
from nnboost._boosting.trainer import Trainer
from nnboost._boosting.validation import Subset
from nnboost._encoding.encoder import Encoder
from nnboost._learners.base import WeightedTargets
from nnboost._model.ensemble import Ensemble
from nnboost._model.tower import Head, Tower, Units
from nnboost._params import Params
from nnboost._utils import logs
from nnboost._utils.arrays import take_rows
from nnboost.errors import NNBoostError


class ResFGBTrainer(Trainer):
    """A member's score is a linear head on φ. A round moves φ down the loss's gradient."""

    cache_kind = Representation

    def _new_member(self, encoder: Encoder, derivatives: Derivatives, params: Params) -> Tower:
        ones = np.ones(self.model.n_outputs)
        units = Units(ones, ones, is_paper=True)
        if params.formulation != "paper":
            units = measure_units(derivatives, self._rows.targets.weight, self._backend.peers)
        return Tower((), (Head(resting_weight(units, encoder.width), 0 * ones, added=0),), units)

    def _round(self, model: Ensemble, this_round: Round) -> tuple[Ensemble, Outcome]:
        towers: list[Any] = list(model.members)
        params, indices = this_round.params, this_round.active
        builders = [self._builder(model, index, this_round) for index in indices]
        targets = [builder.targets() for builder in builders]
        networks: list[Any] = this_round.fit(
            this_round.settings.groups[0],
            self._fit_targets(this_round.rows, builders, targets),
            {i: towers[i].layers[-1].network if towers[i].layers else None for i in indices},
            towers[0].width,
        )
        refits = not params.sample_splits
        if params.head_rounds is not None:
            refits = model.n_rounds < params.head_rounds
        for index, network in zip(indices, networks, strict=True):
            builder = builders.pop(0)  # so that its tables can be freed
            if builder.add_layer(network, targets.pop(0)) and refits:
                builder.refit_head(builder.seen)
            towers[index] = builder.tower
        if model.n_rounds == model.config_start and not any(tower.layers for tower in towers):
            logs.warn(
                "The first round added no layer, so the model is at most linear. The label may "
                "be constant, the penalties too strong, or a rate too high"
            )
        changed = {i: float(towers[i].last_change == this_round.number) for i in indices}
        results = {i: LineSearchResult(fraction) for i, fraction in changed.items()}
        return replace(model, members=tuple(towers)), Outcome(
            results, this_round.rows.holdouts.exist
        )

    def _builder(self, model: Ensemble, index: int, this_round: Round) -> TowerBuilder:
        rows, params, peers = this_round.rows, this_round.params, this_round.peers
        tower: Any = model.members[index]
        now = this_round.derivatives(self._caches[index].scores(tower).add_(rows.base))
        if not this_round.objective.has_loss:  # where h vanishes, the quadratic model has no bottom
            weight = rows.targets.weight[:, None]
            mean = peers.total(now.curvature.sum(0)) / peers.total(weight.sum())
            now = replace(now, curvature=now.curvature + DAMPING * weight * mean)
        is_held = rows.holdouts.of(index)
        is_seen = ~is_held & sampling.bag(rows.targets, params, model.n_rounds, index, peers.rank)
        if params.sample_splits:
            shares = sampling.shares(rows.targets, params, index, peers.rank)
            is_seen &= shares == model.n_rounds - model.config_start
        seen = Subset.of(is_seen, now, this_round)
        held = Subset.of(is_held, now, this_round) if rows.holdouts.exist else None
        builder = TowerBuilder(tower, self._caches[index], now.scores, seen, held, this_round)
        if not tower.head.added:
            builder.refit_head(Subset.of(~is_held, now, this_round))
        return builder

    def _bytes_per_row(self, settings: Settings, width: int) -> int:
        """Each member's representation, scores, derivatives and targets, and one's workings."""
        n_outputs = self.model.n_outputs
        return settings.n_members * (4 * width + 92 * n_outputs) + 80 * n_outputs

    def _fit_targets(
        self, rows: PreparedRows, builders: list[TowerBuilder], targets: list[LayerTargets]
    ) -> WeightedTargets:
        shape, home = (2, len(builders), *rows.base.shape), rows.inputs.home
        weight, weighted = torch.zeros(shape, dtype=torch.float32, device=home)
        for i, target in enumerate(each.network for each in targets):
            places = target.subset.rows.to(home)
            weight[i, places], weighted[i, places] = (
                target.weight.to(home),
                target.weighted.to(home),
            )
        seen = [each.seen.rows[each.seen.targets.weight > 0].numpy(force=True) for each in builders]
        tables, dtype = (
            [each.representation.table for each in builders],
            self._backend.fitting_dtype,
        )

        def inputs(batches: Tensor) -> Tensor:
            return torch.stack(
                [take_rows(t, batches[:, i]).to(dtype) for i, t in enumerate(tables)], 1
            )

        return WeightedTargets(inputs, weight, weighted, seen)

    def _check(self, params: Params, settings: Settings) -> None:
        towers: Any = self.model.members
        if towers and towers[0].units.is_paper != (params.formulation == "paper"):
            raise NNBoostError("formulation cannot change once a model has rounds")
        query = self._rows.targets.query
        n_units = self._rows.columns.n_rows if query is None else len(query.unique_consecutive())
        if params.sample_splits > (most := max(self._backend.peers.gather(n_units))):
            raise NNBoostError(
                f"sample_splits={params.sample_splits} is more than the {most} "
                f"{'rows' if query is None else 'queries'} that there are to share out"
            )
