"""The settings of a round, from the user's parameters and rules on the table's shape."""

import math
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from nnboost._encoding.block import Style
from nnboost._learners.learner import Learner, Perceptron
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
class Preset:
    n_members: int
    hidden_size: int
    epochs: float
    min_steps: int
    batch_size: int
    #: The learning ends after this many rounds at the default learning rate.
    n_rounds: int
    shrinkage: float

    def for_rows(self, n_rows: int, is_default_method: bool) -> Self:
        """Fewer and wider members for more rows, where there is less noise to average away."""
        if n_rows >= _VERY_MANY_ROWS:
            members, width = 1 / 3, 8 / 3
        elif not is_default_method:
            members, width = 2 / 3, 4 / 3
        elif n_rows >= _MANY_ROWS:
            members, width = 1 / 2, 4 / 3
        else:
            return self
        n_members = math.ceil(self.n_members * members)
        return replace(self, n_members=n_members, hidden_size=round(self.hidden_size * width))


PRESETS = {
    "fast": Preset(2, 96, 1.5, 20, 256, 14, 0.4),
    "default": Preset(6, 96, 2, 30, 256, 26, 0.3),
    "best": Preset(12, 144, 2.2, 36, 256, 36, 0.26),
}
#: Scores for more rows × outputs × members than this crowd memory, so fewer members are used.
_MAX_SCORES = 60_000_000
_FEW_ROWS, _USUAL_ROWS, _MANY_ROWS, _VERY_MANY_ROWS = 6_000, 16_000, 24_000, 120_000


@dataclass(frozen=True)
class RoundConfig:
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

    @classmethod
    def of(cls, params: Params, n_rows: int, n_outputs: int, follows_a_fit: bool) -> Self:
        preset, is_default_method = PRESETS[params.preset], params.boosting == "gbnn"
        sized = preset.for_rows(n_rows, is_default_method)
        n_members = min(sized.n_members, max(1, _MAX_SCORES // (n_rows * n_outputs)))
        members = [MEMBERS[i % len(MEMBERS)] for i in range(params.num_members or n_members)]
        if params.encoding == "plain":
            members = [replace(member, style=Style(), sparsity=0.0) for member in members]
        if params.input_dropout is not None:
            members = [replace(member, dropout=params.input_dropout) for member in members]

        # Larger tables get larger batches, and fewer passes in a round.
        growth = max(n_rows / _USUAL_ROWS, 1)
        batch_size = sized.batch_size * min(round(growth**0.4), 4) // (1 + (n_rows < _FEW_ROWS))
        batch_size = min(params.batch_size or batch_size, n_rows)
        hidden_size = params.hidden_size or sized.hidden_size
        # AdamW moves every weight by about its rate, so a unit with more inputs moves further.
        usual_width = preset.for_rows(_USUAL_ROWS, is_default_method).hidden_size
        rate = (0.015 if is_default_method else 0.01) * min(usual_width / hidden_size, 1)
        n_steps = max(
            sized.min_steps, round(sized.epochs * growth**-0.25 * 7 / 8 * n_rows / batch_size)
        )
        if params.epochs_per_round is not None:
            n_steps = math.ceil(params.epochs_per_round * n_rows / batch_size)

        # The power takes the default rate of 0.1 to the preset's shrinkage, and leaves 1 at 1.
        shrinkage = min(params.learning_rate, 1) ** -math.log10(sized.shrinkage)
        shrinkage *= max(params.learning_rate, 1)
        limit = params.max_delta_step * params.learning_rate if params.max_delta_step > 0 else None
        relearned = _given(params.relearn_fraction, 0.7 if is_default_method else 0.0)
        is_endless = limit or (params.boosting == "grownet" and params.holdout == "none")
        max_rounds: float = sized.n_rounds * max(sized.shrinkage / shrinkage, 1)
        if follows_a_fit:  # what is left of the loss is mostly noise, and no holdout can tell
            shrinkage, max_rounds = shrinkage / 2, max_rounds / 3
        return cls(
            members=tuple(members),
            hidden_widths=(hidden_size,) * (params.num_layers or 2),
            n_steps=n_steps,
            batch_size=batch_size,
            rate=_given(params.optimizer_rate, rate),
            weight_decay=_given(params.weight_decay, 0.2),
            shrinkage=shrinkage,
            relearned=0.0 if limit else min(relearned, 1 / shrinkage),
            limit=limit,
            patience=3,
            max_rounds=math.inf if is_endless else max_rounds,
            is_stacked=params.boosting == "grownet" and params.stacked_features,
        )

    def bytes_per_row(self, width: int, n_outputs: int) -> int:
        """Each member's scores, targets and hidden layers, and one member's derivatives."""
        each = 16 * n_outputs + 12 * self.hidden_widths[-1] * self.is_stacked
        return len(self.members) * each + 32 * n_outputs


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
