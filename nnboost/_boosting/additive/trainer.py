"""What the trainers of `gbnn` and `grownet` share."""

from nnboost._boosting.additive.cache import ChainCache
from nnboost._boosting.additive.round import AdditiveRound
from nnboost._boosting.config import RoundConfig
from nnboost._boosting.fitter import LearnerFitter
from nnboost._boosting.newton import Derivatives
from nnboost._boosting.prepared import PreparedRows
from nnboost._boosting.trainer import Trainer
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

    def _additive_round(
        self,
        model: Ensemble,
        member: int,
        rows: PreparedRows,
        params: Params,
        config: RoundConfig,
        objective: Objective,
    ) -> AdditiveRound:
        """The round of the members whose inputs are as wide as this one's."""
        encoder, hidden = rows.inputs.encoder, config.hidden_widths
        n_inputs = len(encoder.expansions[member].gain) + hidden[-1] * config.is_stacked
        widths, number = (n_inputs, *hidden, model.n_outputs), model.n_rounds + 1
        fitter = LearnerFitter(rows, widths, number, params, config, self._backend)
        return AdditiveRound(rows, self._caches, fitter, objective)

    def _warn_if_constant(self, model: Ensemble) -> None:
        if model.n_rounds == model.course_start and not any(m.last_change for m in model.members):
            logs.warn(
                "The first round learned nothing, so the model is a constant. The label may be "
                "constant, the penalties too strong, or optimizer_rate far too high or low"
            )

    def _check(self, params: Params, config: RoundConfig) -> None:
        if config.limit and params.relearn_fraction:
            logs.warn("relearn_fraction has no effect beside max_delta_step")
