"""The trainer of `gbnn` and `grownet`."""

from dataclasses import replace
from typing import Any

from nnboost._boosting.additive.cache import ChainCache
from nnboost._boosting.additive.pacing import paced
from nnboost._boosting.additive.round import AdditiveRound
from nnboost._boosting.config import RoundConfig
from nnboost._boosting.fitter import LearnerFitter
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.rows import PreparedRows
from nnboost._boosting.trainer import Trainer, learning_members
from nnboost._encoding.encoder import Encoder
from nnboost._model.chain import Chain
from nnboost._model.ensemble import Ensemble
from nnboost._objectives.base import Objective
from nnboost._params import Params
from nnboost._utils import logs


class AdditiveTrainer(Trainer):
    cache_kind = ChainCache

    def _new_member(self, encoder: Encoder, derivatives: Derivatives, params: Params) -> Chain:
        return Chain()

    def _round(
        self,
        model: Ensemble,
        rows: PreparedRows,
        shared: Derivatives | None,
        params: Params,
        config: RoundConfig,
        objective: Objective,
    ) -> tuple[Chain, ...]:
        old: Any = model.members
        n_open = (params.corrective_window or model.n_rounds + 2) - 1 if _corrects(params) else 0
        chains = {m: replace(old[m], n_open=n_open) for m in learning_members(model, config)}
        config, encoder = paced(config, model, params, rows.holdouts.exist), rows.inputs.encoder
        hidden = config.hidden_widths
        widths = (encoder.width + hidden[-1] * config.is_stacked, *hidden, model.n_outputs)
        fitter = LearnerFitter(encoder, widths, model.n_rounds + 1, params, config, self._backend)
        chains = dict(enumerate(old)) | AdditiveRound(rows, self._caches, fitter, objective).run(
            chains, shared
        )
        if model.n_rounds == model.course_start and not any(each.steps for each in chains.values()):
            logs.warn(
                "The first round learned nothing, so the model is a constant. The label may be "
                "constant, the penalties too strong, or optimizer_rate far too high or low"
            )
        return tuple(chains.values())

    def _check(self, params: Params, config: RoundConfig) -> None:
        if config.limit and params.relearn_fraction:
            logs.warn("relearn_fraction has no effect beside max_delta_step")
        if config.limit and _corrects(params) and params.corrective_window != 1:
            logs.warn(
                "max_delta_step bounds each network, but a corrective step also moves earlier "
                "ones. To bound each round, set corrective_window=1"
            )


def _corrects(params: Params) -> bool:
    return params.boosting == "grownet" and params.corrective_interval > 0
