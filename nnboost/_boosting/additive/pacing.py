"""How boldly the next round learns, given the steps that the holdouts have taken so far.

This is read from the model alone, so a resumed run goes on as an uninterrupted one would.
"""

from dataclasses import replace

from nnboost._boosting.config import RoundConfig
from nnboost._model.chain import Chain
from nnboost._model.ensemble import Ensemble
from nnboost._params import Params

#: Boldness runs from 0 to 1. It rises while holdouts take more than `_EVEN_SHARE` of the full
#: step, which shows that the networks still underfit, and falls when they take less.
_FIRST_BOLDNESS, _EVEN_SHARE, _RESPONSE = 0.4, 0.85, 0.32
#: Factors on the config, at the least and at the most boldness.
_STEPS, _DECAY, _DROPOUT = (0.35, 1.35), (2.0, 0.35), (1.2, 0.75)


def paced(config: RoundConfig, model: Ensemble, params: Params, has_holdouts: bool) -> RoundConfig:
    """Noisy tables get short, well regularised rounds, and clean ones long and free ones."""
    boldness = _boldness(model, config) if has_holdouts else _FIRST_BOLDNESS

    def factor(ends: tuple[float, float], given: float | None) -> float:
        return ends[0] ** (1 - boldness) * ends[1] ** boldness if given is None else 1.0

    dropout = factor(_DROPOUT, params.input_dropout)
    return replace(
        config,
        n_steps=round(config.n_steps * factor(_STEPS, params.epochs_per_round)),
        weight_decay=config.weight_decay * factor(_DECAY, params.weight_decay),
        members=tuple(replace(each, dropout=each.dropout * dropout) for each in config.members),
    )


def _boldness(model: Ensemble, config: RoundConfig) -> float:
    chains = (each for each in model.members if isinstance(each, Chain))
    shares_by_member = [{step.added: step.share for step in chain.steps} for chain in chains]
    boldness = _FIRST_BOLDNESS
    for number in range(model.course_start + 1, model.n_rounds + 1):
        recent = range(number - config.patience, number)
        shares = [
            own.get(number, 0.0)
            for own in shares_by_member
            if any(earlier in own or earlier == model.course_start for earlier in recent)
        ]
        # Small steps are easily accepted, so they count for less.
        vote = (sum(shares) / max(len(shares), 1) - _EVEN_SHARE) * min(config.shrinkage / 0.3, 1)
        boldness = min(max(boldness + _RESPONSE * vote, 0), 1)
    return boldness
