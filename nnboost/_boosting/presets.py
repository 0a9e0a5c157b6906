"""The one table of presets: which learners each method runs, how many, and for how long."""

from dataclasses import dataclass, replace

from nnboost._encoding.block import Style
from nnboost._learners.base import Learner
from nnboost._learners.mlp.architectures import Perceptron, SharedHeads
from nnboost._learners.mlp.learner import NetworkLearner
from nnboost._learners.mlp.one_shot import OneShotLearner
from nnboost._learners.mlp.periodic import EmbeddingShape


@dataclass(frozen=True)
class LearnerGroup:
    """Members that share a learner. Each holds out another fold of the training rows."""

    learner: Learner
    #: How numbers are encoded. The members take these in turn.
    styles: tuple[Style, ...]
    #: The full step, as a share of the Newton step, at the default `learning_rate`.
    shrinkage: float = 1.0
    #: The most of its member's score that a weak model learns again, and then replaces.
    relearn_fraction: float = 0.0
    #: A learner with fewer units, for a short table with few outputs. The benchmark's loss stays,
    #: and it takes a quarter off a fit and two fifths off a prediction.
    narrow: Learner | None = None


@dataclass(frozen=True)
class Preset:
    initial_groups: tuple[LearnerGroup, ...]
    group_size: int
    max_rounds: int
    #: A group stops when rounds remove less than this share of the held-out loss. With None,
    #: a member stops only when the line search rejects its steps.
    min_gain: float | None = None
    #: How many of the portfolio's groups are fitted when boosting has stopped. With None there is
    #: no portfolio, even where boosting keeps gaining.
    portfolio_size: int | None = None
    #: The most lookup tables in each of their two passes.
    max_tables: int = 0
    #: Whether groups take their `narrow` learner where it will do.
    may_narrow: bool = True


#: A style, a dropout and an L1 penalty for plain networks. No one setting suits every table.
_VARIANTS = (
    (Style(bins=16, thresholds=32, focus=0.3), 0.1, 0.0),
    (Style(bins=6, max_ramps=96, thresholds=16, waves=12, pair_share=0.5, focus=0.3), 0.1, 0.0),
    (Style(bins=32, ramp_gain=0.5, thresholds=32, focus=0.4), 0.03, 0.03),
    (Style(bins=12), 0.1, 0.0),
    (
        Style(
            bins=12, max_ramps=128, ramp_gain=0.7, thresholds=56, focus=0.4,
            waves=6, max_waves=40, wave_gain=0.25, frequency=25, pair_share=0.7,
        ),
        0.03,
        0.04,
    ),
    (Style(bins=24, ramp_gain=0.7, thresholds=16, focus=0.6, smooth_gain=2), 0.1, 0.0),
)  # fmt: skip

_HEADS = NetworkLearner(
    SharedHeads(4), (64, 64), batch_size=1024, rate=0.02, weight_decay=0.05, epochs=1.25,
    n_steps=10, damping=2.5,
)  # fmt: skip
HEADS = LearnerGroup(
    _HEADS,
    (Style(bins=24, max_ramps=128, thresholds=16, focus=0.3),),
    shrinkage=0.65,
    relearn_fraction=0.9,
    narrow=replace(_HEADS, hidden_widths=(32, 32), rate=0.024),
)
HEADS_FOR_LARGE_TABLES = replace(
    HEADS,
    learner=replace(_HEADS, architecture=SharedHeads(2)),
    styles=(Style(bins=24, max_ramps=96, thresholds=56, focus=0.4),),
)
_QUICK = replace(_HEADS, architecture=SharedHeads(2), epochs=1.5, rate=0.025)
_FAST_HEADS = replace(
    HEADS,
    learner=_QUICK,
    narrow=replace(_QUICK, hidden_widths=(32, 32), rate=0.032),
    styles=(Style(bins=16, max_ramps=64, thresholds=24, focus=0.4),),
    shrinkage=0.75,
)


def _plain(*variants: int) -> LearnerGroup:
    styles, dropout, sparsity = zip(*(_VARIANTS[i] for i in variants), strict=True)
    learner = NetworkLearner(
        Perceptron(), (96, 96), batch_size=768, rate=0.02, weight_decay=0.1, epochs=1.5,
        n_steps=10, dropout=dropout, sparsity=sparsity,
    )  # fmt: skip
    return LearnerGroup(learner, styles, shrinkage=0.55, relearn_fraction=0.7)


def _of_the_papers(width: int, epochs: float, n_steps: int, shrinkage: float) -> LearnerGroup:
    styles, dropout, sparsity = zip(*_VARIANTS, strict=True)
    learner = NetworkLearner(
        Perceptron(), (width, width), batch_size=256, rate=0.01, weight_decay=0.2, epochs=epochs,
        n_steps=n_steps, dropout=dropout, sparsity=sparsity, uses_muon=False, halving_rows=(6_000,),
    )  # fmt: skip
    return LearnerGroup(learner, styles, shrinkage)


PLAIN = _plain(1, 2, 0, 4)

_SCALED, _RAMPS = (Style(),), HEADS.styles
_PERIODIC = OneShotLearner(
    (96, 96, 96), n_steps=400, batch_size=512, rate=0.012, weight_decay=0.1, activation="silu",
    hidden_dropout=0.05, muon=1.0, embedding=EmbeddingShape(turns=2.0),
)  # fmt: skip
_NARROW_PERIODIC = replace(_PERIODIC, hidden_widths=(64, 64, 64), rate=0.016, hidden_dropout=0.03)
_DROPOUT = OneShotLearner(
    (64, 64), n_steps=600, batch_size=256, rate=0.004, weight_decay=0.3,
    input_dropout=0.15, hidden_dropout=0.4,
)  # fmt: skip
_SPARSE = replace(_DROPOUT, input_dropout=0.3, hidden_dropout=0.3, sparsity=0.2)
_NARROW = replace(_SPARSE, hidden_widths=(32,), rate=0.005, sparsity=0.05)
_SMOOTH = OneShotLearner(
    (128, 128, 128), n_steps=600, batch_size=256, rate=0.003, weight_decay=0.05,
    hidden_dropout=0.1, embedding=EmbeddingShape(turns=0.5),
)  # fmt: skip
_DECAYED = replace(
    _PERIODIC, activation="relu", hidden_dropout=0.1, rate=0.006, weight_decay=0.6,
    embedding=EmbeddingShape(turns=2.0, n_waves=8, width=8),
)  # fmt: skip
_DEEP = replace(
    _DROPOUT, hidden_widths=(96, 96, 96), n_steps=400, batch_size=512, rate=0.006,
    input_dropout=0.05, hidden_dropout=0.25, muon=1.0,
)  # fmt: skip
_ON_WAVES = replace(
    _DEEP, hidden_widths=(96, 96), rate=0.012, activation="silu", hidden_dropout=0.15
)
_SHALLOW = replace(
    _DROPOUT, hidden_widths=(64,), input_dropout=0.1, hidden_dropout=0.3, sparsity=0.1,
    embedding=EmbeddingShape(turns=0.3, n_waves=8),
)  # fmt: skip
#: Groups that are each fitted once, in this order. Beside each: of 15 of TabArena's tables, those
#: on which it kept a weight.
PORTFOLIO = (
    LearnerGroup(_PERIODIC, _SCALED, narrow=_NARROW_PERIODIC),  # 7
    LearnerGroup(_SPARSE, _RAMPS),  # 10
    LearnerGroup(_DEEP, _SCALED),  # 8
    LearnerGroup(_ON_WAVES, (_VARIANTS[4][0],)),  # 8
    LearnerGroup(_SMOOTH, _SCALED),  # 6
    LearnerGroup(_NARROW, _RAMPS),  # 8
    LearnerGroup(_SHALLOW, _SCALED),  # 6
    LearnerGroup(_DECAYED, _SCALED),  # 5
    LearnerGroup(_DROPOUT, _SCALED),  # 4
)

_PAPERS = {
    "fast": Preset((_of_the_papers(128, 1.5, 20, 0.4),), group_size=2, max_rounds=14),
    "default": Preset((_of_the_papers(128, 2, 30, 0.3),), group_size=4, max_rounds=26),
    "best": Preset((_of_the_papers(192, 2.2, 36, 0.26),), group_size=8, max_rounds=36),
}
#: By `boosting`, and then by `preset`.
PRESETS = {
    "gbnn": {
        "fast": Preset((_FAST_HEADS,), group_size=1, max_rounds=7, min_gain=0.002, max_tables=8),
        "default": Preset(
            (HEADS,),
            group_size=2,
            max_rounds=12,
            min_gain=0.0006,
            portfolio_size=0,
            max_tables=400,
        ),
        "best": Preset(
            (HEADS,),
            group_size=8,
            max_rounds=12,
            min_gain=0.0006,
            portfolio_size=7,
            max_tables=800,
            may_narrow=False,
        ),
    },
    "grownet": _PAPERS,
    "resfgb": _PAPERS,
}
