"""What the steps taken so far say about the next round: who still learns, and how boldly.

Both are read from the model alone, so a resumed run goes on as an uninterrupted one would.
"""

from dataclasses import replace

from nnboost._boosting.additive.model import AdditiveModel
from nnboost._boosting.recipe import RoundConfig
from nnboost._params import Params

#: Boldness runs from 0 to 1. It rises while holdouts take more than `_EVEN_SHARE` of the full
#: step, which shows that the networks still underfit, and falls when they take less.
_FIRST_BOLDNESS, _EVEN_SHARE, _RESPONSE = 0.4, 0.85, 0.32
#: Factors on the recipe, at the least and at the most boldness.
_STEPS, _DECAY, _DROPOUT = (0.35, 1.35), (2.0, 0.35), (1.2, 0.75)


def learning_members(model: AdditiveModel, recipe: RoundConfig) -> list[int]:
    if model.n_rounds - model.course_start >= recipe.max_rounds:
        return []
    last_steps = (
        max(model.course_start, chain[-1].added if chain else 0) for chain in model.chains
    )
    return [m for m, last in enumerate(last_steps) if model.n_rounds - last < recipe.patience]


def paced(
    recipe: RoundConfig, model: AdditiveModel, params: Params, has_holdouts: bool
) -> RoundConfig:
    """Noisy tables get short, well regularised rounds, and clean ones long and free ones."""
    boldness = _boldness(model, recipe) if has_holdouts else _FIRST_BOLDNESS

    def factor(ends: tuple[float, float], given: float | None) -> float:
        return ends[0] ** (1 - boldness) * ends[1] ** boldness if given is None else 1.0

    dropout = factor(_DROPOUT, params.input_dropout)
    return replace(
        recipe,
        n_steps=round(recipe.n_steps * factor(_STEPS, params.epochs_per_round)),
        weight_decay=recipe.weight_decay * factor(_DECAY, params.weight_decay),
        members=tuple(replace(each, dropout=each.dropout * dropout) for each in recipe.members),
    )


def _boldness(model: AdditiveModel, recipe: RoundConfig) -> float:
    shares_by_member = [{each.added: each.share for each in chain} for chain in model.chains]
    boldness = _FIRST_BOLDNESS
    for number in range(model.course_start + 1, model.n_rounds + 1):
        recent = range(number - recipe.patience, number)
        shares = [
            own.get(number, 0.0)
            for own in shares_by_member
            if any(earlier in own or earlier == model.course_start for earlier in recent)
        ]
        # Small steps are easily accepted, so they count for less.
        vote = (sum(shares) / max(len(shares), 1) - _EVEN_SHARE) * min(recipe.shrinkage / 0.3, 1)
        boldness = min(max(boldness + _RESPONSE * vote, 0), 1)
    return boldness
