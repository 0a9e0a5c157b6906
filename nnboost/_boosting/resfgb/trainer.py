"""The trainer of `resfgb`. A round fits a network, adds it as a layer, and refits the head."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnboost._boosting import sampling
from nnboost._boosting.fitter import LearnerFitter
from nnboost._boosting.newton import DAMPING, Derivatives
from nnboost._boosting.prepared import PreparedRows
from nnboost._boosting.resfgb.config import ResFGBConfig
from nnboost._boosting.resfgb.member import LayerTargets, TowerBuilder
from nnboost._boosting.resfgb.representation import Representation
from nnboost._boosting.resfgb.units import measure_units, resting_weight
from nnboost._boosting.sample import Sample
from nnboost._boosting.trainer import Trainer
from nnboost._encoding.encoder import Encoder
from nnboost._learners.fitting import FitTargets, take
from nnboost._model.ensemble import Ensemble
from nnboost._model.tower import Head, Tower, Units
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs
from nnboost.errors import NNBoostError


class ResFGBTrainer(Trainer):
    config_kind, cache_kind = ResFGBConfig, Representation

    def _new_member(self, encoder: Encoder, derivatives: Derivatives, params: Params) -> Tower:
        ones = np.ones(self.model.n_outputs)
        units = Units(ones, ones, is_paper=True)
        if params.formulation != "paper":
            units = measure_units(derivatives, self._rows.targets.weight, self._backend.peers)
        return Tower((), (Head(resting_weight(units, encoder.width), 0 * ones, added=0),), units)

    def _round(
        self,
        model: Ensemble,
        rows: PreparedRows,
        shared: Derivatives | None,
        params: Params,
        config: ResFGBConfig,
        objective: Objective,
    ) -> Ensemble:
        towers: list[Any] = list(model.members)
        widths = (towers[0].width, *config.hidden_widths, model.n_outputs)
        fitter = LearnerFitter(rows, widths, model.n_rounds + 1, params, config, self._backend)
        indices, peers = self._learning(model, config), self._backend.peers

        def begin(index: int) -> TowerBuilder:
            scores = self._caches[index].scores(towers[index]).add_(rows.base)
            now = shared or Derivatives.at(scores, rows.targets, objective)
            if not objective.has_loss:  # where h vanishes, the quadratic model has no bottom
                weight = rows.targets.weight[:, None]
                mean = peers.total(now.curvature.sum(0)) / peers.total(weight.sum())
                now = replace(now, curvature=now.curvature + DAMPING * weight * mean)
            sample = partial(
                Sample.of, origin=now, targets=rows.targets, objective=objective, peers=peers
            )
            is_held = rows.holdouts.of(index)
            is_seen = ~is_held & sampling.bag(
                rows.targets, params, model.n_rounds, index, peers.rank
            )
            if params.sample_splits:
                shares = sampling.shares(rows.targets, params, index, peers.rank)
                is_seen &= shares == model.n_rounds - model.course_start
            samples = sample(is_seen), sample(is_held) if rows.holdouts.exist else None
            builder = TowerBuilder(
                towers[index], self._caches[index], now.scores, *samples, config, fitter
            )
            if not builder.tower.head.added:
                builder.refit_head(sample(~is_held))
            return builder

        builders = [begin(index) for index in indices]
        targets = [builder.targets() for builder in builders]
        previous = {i: towers[i].layers[-1].network if towers[i].layers else None for i in indices}
        networks = fitter.fit(previous, self._fit_targets(rows, builders, targets))
        for index, network in zip(indices, networks, strict=True):
            builder = builders.pop(0)  # so that its tables can be freed
            if builder.add_layer(network, targets.pop(0)) and model.n_rounds < config.head_rounds:
                builder.refit_head(builder.seen)
            towers[index] = builder.tower
        if model.n_rounds == model.course_start and not any(tower.layers for tower in towers):
            logs.warn(
                "The first round added no layer, so the model is at most linear. The label may "
                "be constant, the penalties too strong, or a rate too high"
            )
        return replace(model, members=tuple(towers))

    def _fit_targets(
        self, rows: PreparedRows, builders: list[TowerBuilder], targets: list[LayerTargets]
    ) -> FitTargets:
        shape, home = (2, len(builders), *rows.base.shape), rows.inputs.home
        weight, weighted = torch.zeros(shape, dtype=torch.float32, device=home)
        for i, target in enumerate(each.network for each in targets):
            places = target.sample.rows.to(home)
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
            return torch.stack([take(t, batches[:, i]).to(dtype) for i, t in enumerate(tables)], 1)

        return FitTargets(inputs, weight, weighted, seen)

    def _check(self, params: Params, config: ResFGBConfig) -> None:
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
