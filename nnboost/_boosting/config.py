"""The settings of a round, from the user's parameters and rules on the table's shape."""

import math
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Self, TypeVar

from nnboost._encoding.block import Style
from nnboost._learners.constraints import UNITS_PER_GROUP
from nnboost._learners.learner import Learner, Perceptron
from nnboost._model.mixture import Mixture
from nnboost._params import Params

T = TypeVar("T")

#: The widest encoding, near enough, for a check that must come before there is one.
USUAL_WIDTH = 512


@dataclass(frozen=True)
class MemberConfig:
    """A member's encoding and regularisation. No one setting suits every table."""

    style: Style
    dropout: float
    #: An L1 penalty on the input scales.
    sparsity: float = 0.0


MEMBERS = (
    MemberConfig(Style(bins=16, thresholds=32, focus=0.3), dropout=0.1),
    MemberConfig(
        Style(bins=6, max_ramps=96, thresholds=16, waves=12, pair_share=0.5, focus=0.3), 0.1
    ),
    MemberConfig(Style(bins=32, ramp_gain=0.5, thresholds=32, focus=0.4), 0.03, sparsity=0.03),
    MemberConfig(Style(bins=12), dropout=0.1),
    MemberConfig(
        Style(
            bins=12, max_ramps=128, ramp_gain=0.7, thresholds=56, focus=0.4,
            waves=6, max_waves=40, wave_gain=0.25, frequency=25, pair_share=0.7,
        ),
        dropout=0.03,
        sparsity=0.04,
    ),
    MemberConfig(Style(bins=24, ramp_gain=0.7, thresholds=16, focus=0.6, smooth_gain=2), 0.1),
)  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """The defaults of some members of one kind, for a table of the usual size."""

    learner: Learner
    members: tuple[MemberConfig, ...]
    hidden_size: int
    batch_size: int
    epochs: float
    rate: float
    weight_decay: float
    shrinkage: float
    relearned: float
    min_steps: int = 24
    #: Below each of these counts of rows, batches are half as large.
    halving_rows: tuple[int, ...] = (6_000, 1_500, 300)


@dataclass(frozen=True)
class Preset:
    n_members: int
    hidden_size: int
    epochs: float
    min_steps: int
    #: The learning ends after this many rounds at the default learning rate.
    n_rounds: int
    shrinkage: float


PRESETS = {
    "fast": Preset(2, 128, 1.5, 20, 14, 0.4),
    "default": Preset(4, 128, 2, 30, 26, 0.3),
    "best": Preset(8, 192, 2.2, 36, 36, 0.26),
}
#: Scores for more rows × outputs × members than this crowd memory, so fewer members are used.
MAX_SCORES = 60_000_000
#: GrowNet keeps its last hidden layers for all rows. They narrow to stay within this many bytes.
MAX_STACKED_BYTES = 640_000_000
#: Below the first count of such units, members go instead. No layer has fewer than the second.
_FEW_UNITS, _FEWEST_UNITS = 32, 16
USUAL_ROWS, VERY_MANY_ROWS = 16_000, 120_000


@dataclass(frozen=True)
class RoundConfig:
    """How some members learn. `of` gives the settings of GrowNet and ResFGB."""

    members: tuple[MemberConfig, ...]
    hidden_widths: tuple[int, ...]
    n_steps: int
    batch_size: int
    rate: float
    weight_decay: float
    #: The full step, as a share of the Newton step.
    shrinkage: float
    #: The most of its chain's score that a network learns again.
    relearned: float
    limit: float | None
    #: A member stops after `patience` rounds without a step, and all stop after `max_rounds`.
    patience: int
    max_rounds: float
    is_stacked: bool
    learner: Learner = Perceptron()  # noqa: RUF009 (stateless)
    #: The strength of Muon, from 0 to 1.
    muon: float = 0.0
    #: Whether networks start anew, and far from linear, to get off a plateau.
    is_bold: bool = False
    #: Nothing is held out of fewer rows than these, where one fold would say too little.
    fewest_rows: int = 160

    @classmethod
    def of(cls, params: Params, n_rows: int, n_outputs: int, follows_a_fit: bool) -> Self:
        preset = PRESETS[params.preset]
        # More rows get fewer and wider members, as there is less noise to average away.
        n_members = preset.n_members // (1 + (n_rows >= VERY_MANY_ROWS))
        n_members = params.num_members or min(n_members, max(1, MAX_SCORES // (n_rows * n_outputs)))
        recipe = Recipe(
            Perceptron(),
            tuple(islice(cycle(MEMBERS), n_members)),
            preset.hidden_size,
            batch_size=256,
            epochs=preset.epochs,
            rate=0.01,
            weight_decay=0.2,
            shrinkage=preset.shrinkage,
            relearned=0.0,
            min_steps=preset.min_steps,
            halving_rows=(6_000,),
        )
        config = cls.following(recipe, params, n_rows)
        is_endless = config.limit or (params.boosting == "grownet" and params.holdout == "none")
        max_rounds = preset.n_rounds * max(preset.shrinkage / config.shrinkage, 1)
        config = replace(config, max_rounds=math.inf if is_endless else max_rounds)
        if config.is_stacked and params.hidden_size is None and params.num_layers != 1:
            config = config._narrowed(n_rows, n_outputs, params.num_members is None)
        return config.after_a_fit() if follows_a_fit else config

    @classmethod
    def following(cls, recipe: Recipe, params: Params, n_rows: int) -> Self:
        """The recipe, where the user's parameters leave the choice."""
        members = recipe.members
        if params.encoding == "plain":
            members = tuple(replace(each, style=Style(), sparsity=0.0) for each in members)
        if params.input_dropout is not None:
            members = tuple(replace(each, dropout=params.input_dropout) for each in members)

        # Larger tables get larger batches, and fewer passes in a round.
        growth = max(n_rows / USUAL_ROWS, 1)
        batch_size = recipe.batch_size * min(round(growth**0.4), 4)
        batch_size //= 2 ** sum(n_rows < each for each in recipe.halving_rows)
        batch_size = min(params.batch_size or batch_size, n_rows)
        n_steps = max(
            recipe.min_steps, round(recipe.epochs * growth**-0.25 * 7 / 8 * n_rows / batch_size)
        )
        if params.epochs_per_round is not None:
            n_steps = math.ceil(params.epochs_per_round * n_rows / batch_size)
        hidden_size = params.hidden_size or recipe.hidden_size * (1 + (n_rows >= VERY_MANY_ROWS))
        width = max(hidden_size, UNITS_PER_GROUP * len(params.interaction_constraints))
        # A step moves every weight by about the rate, so a unit with more inputs moves further.
        rate = recipe.rate * min(recipe.hidden_size / hidden_size, 1)

        # The power takes the default rate of 0.1 to the recipe's shrinkage, and leaves 1 at 1.
        shrinkage = min(params.learning_rate, 1) ** -math.log10(recipe.shrinkage)
        shrinkage *= max(params.learning_rate, 1)
        limit = params.max_delta_step * params.learning_rate if params.max_delta_step > 0 else None
        relearned = _given(params.relearn_fraction, recipe.relearned)
        return cls(
            members=members,
            hidden_widths=(width,) * (params.num_layers or 2),
            n_steps=n_steps,
            batch_size=batch_size,
            rate=_given(params.optimizer_rate, rate),
            weight_decay=_given(params.weight_decay, recipe.weight_decay),
            shrinkage=shrinkage,
            relearned=0.0 if limit else min(relearned, 1 / shrinkage),
            limit=limit,
            patience=3,
            max_rounds=math.inf,
            is_stacked=params.boosting == "grownet" and params.stacked_features,
            learner=recipe.learner,
        )

    def after_a_fit(self) -> Self:
        """On top of a fitted model, what is left is mostly noise, and no holdout can tell."""
        return replace(self, shrinkage=self.shrinkage / 2, max_rounds=self.max_rounds / 3)

    def _narrowed(self, n_rows: int, n_outputs: int, may_drop_members: bool) -> Self:
        def room(n_members: int) -> int:
            return MAX_STACKED_BYTES // (n_rows * _bytes_per_stacked_unit(n_members)) // 8 * 8

        members, (*earlier, last) = self.members, self.hidden_widths
        while may_drop_members and len(members) > 1 and room(len(members)) < _FEW_UNITS:
            members = members[:-1]
        last = min(last, max(room(len(members)), _FEWEST_UNITS, 2 * n_outputs))
        return replace(self, members=members, hidden_widths=(*earlier, last))

    @property
    def team_size(self) -> int:
        return len(self.members)

    def first_mixtures(self, n_outputs: int) -> tuple[Mixture, ...]:
        return ()

    def bytes_per_row(self, width: int, n_outputs: int) -> int:
        """Each member's scores, targets and hidden layers, and one member's derivatives."""
        n_members, n_units = len(self.members), self.hidden_widths[-1] * self.is_stacked
        return (16 * n_members + 32) * n_outputs + n_units * _bytes_per_stacked_unit(n_members)


def _bytes_per_stacked_unit(n_members: int) -> int:
    """Each member keeps two float32 layers, and one member's corrective step needs three more."""
    return 4 * (2 * n_members + 3)


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
