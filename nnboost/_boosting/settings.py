"""A preset, the user's parameters and the table's shape, resolved into one record."""

import math
from dataclasses import dataclass, replace

from nnboost._boosting.holdouts import N_FOLDS
from nnboost._boosting.presets import (
    HEADS,
    HEADS_FOR_LARGE_TABLES,
    PLAIN,
    PORTFOLIO,
    PRESETS,
    LearnerGroup,
    Preset,
)
from nnboost._boosting.schedule import Rules
from nnboost._encoding.block import Style
from nnboost._learners.mlp.learner import LARGE_TABLE_ROWS, USUAL_ROWS, NetworkLearner
from nnboost._model.weak_model import WeakModel
from nnboost._params import Params

#: The widest encoding, near enough, for a check that must come before there is one.
USUAL_WIDTH = 512
#: Fewer members are used past these counts of scores, and of values in ResFGB's representations.
_MAX_SCORES, _MAX_REPRESENTED = 60_000_000, 1 << 29
#: GrowNet keeps its last hidden layers for all rows. They narrow to stay within this many bytes.
MAX_STACKED_BYTES = 640_000_000
#: Below the first count of such units, members go instead. No layer has fewer than the second.
_FEW_UNITS, _FEWEST_UNITS = 32, 16
#: ResFGB's head has a penalty worth this many rows of the starting curvature, or the paper's.
_HEAD_ROWS, _PAPER_L2 = 300.0, 1e-3
#: From the first count of rows on, there are fewer lookup tables. Past the second count of scores
#: there are none, since their search keeps several copies of the scores.
_TABLES_ROWS, _MAX_LOOKUP_SCORES = 50_000, 1 << 22
#: In gbnn, a full step makes the next fit this much longer.
_GROWTH = 1.3
#: Smaller tables need more folds to validate on, and can afford them. Below each, groups double.
_SMALL_ROWS = (4000, 400)
#: Below this, unless the preset is `fast`, every row is held out by one member of each group.
_ALL_FOLDS_ROWS = 2000
#: Networks are narrow up to these. On tables of 6 to 26 classes that would cost 2% to 13%.
_FEW_OUTPUTS, _NARROW_ROWS = 2, 40_000


@dataclass(frozen=True)
class Settings:
    """All that a run's rounds need to know, with no choice left open."""

    #: The initial groups, and then the portfolio.
    groups: tuple[LearnerGroup, ...]
    n_initial_groups: int
    group_size: int
    rules: Rules
    #: Nothing is held out of fewer rows than these.
    min_holdout_rows: int
    #: The most that a round may move a raw score, or None.
    max_step: float | None
    #: The hidden units that GrowNet hands from one network to the next, or 0.
    stacked_width: int = 0
    #: ResFGB's penalty on its head.
    head_l2: float = 0.0
    max_tables: int = 0
    #: For members that began under another preset.
    fallback_groups: tuple[LearnerGroup, ...] = ()

    @property
    def styles(self) -> list[Style]:
        """Each member's encoding."""
        size = self.group_size
        return [group.styles[i % len(group.styles)] for group in self.groups for i in range(size)]

    @property
    def n_members(self) -> int:
        return len(self.groups) * self.group_size

    def group(self, index: int, latest: WeakModel | None) -> LearnerGroup:
        """The settings for a group that boosts, given the latest weak model of a member."""
        own = self.groups[index % self.n_initial_groups]
        if latest is None:
            return own
        return next(
            (g for g in (own, *self.fallback_groups) if g.learner.can_continue(latest)), own
        )


def resolve(params: Params, n_rows: int, n_outputs: int, follows_a_fit: bool = False) -> Settings:
    """`follows_a_fit` says that another method has already been fitted to these very rows."""
    preset = PRESETS[params.boosting][params.preset]
    resolved = _gbnn if params.boosting == "gbnn" else _grownet_or_resfgb
    settings = resolved(preset, params, n_rows, n_outputs)
    if not follows_a_fit:
        return settings

    # What is left is mostly noise, and no holdout can show it.
    def halved(groups: tuple[LearnerGroup, ...]) -> tuple[LearnerGroup, ...]:
        return tuple(replace(each, shrinkage=each.shrinkage / 2) for each in groups)

    max_rounds = params.sample_splits or settings.rules.max_rounds / 3
    return replace(
        settings,
        groups=halved(settings.groups),
        fallback_groups=halved(settings.fallback_groups),
        rules=replace(settings.rules, max_rounds=max_rounds),
    )


def _gbnn(preset: Preset, params: Params, n_rows: int, n_outputs: int) -> Settings:
    initial = preset.initial_groups
    n_portfolio = n_final = _n_final_groups(preset, params)
    if preset.portfolio_size == 0 and params.portfolio_size is None:
        # For tables on which boosting keeps gaining. On the smallest it only doubled the time.
        n_portfolio = int(n_rows >= _SMALL_ROWS[-1])
    if n_members := params.num_members:
        initial = (HEADS, PLAIN) if n_members > 2 and n_members % 2 == 0 else (HEADS,)
        size, n_portfolio = n_members // len(initial), 0
    else:
        size = min(preset.group_size * 2 ** sum(n_rows < each for each in _SMALL_ROWS), N_FOLDS)
        if n_rows < _ALL_FOLDS_ROWS and preset.group_size > 1:
            size = N_FOLDS
        if n_rows >= LARGE_TABLE_ROWS:  # there is less noise to average away
            initial = tuple(HEADS_FOR_LARGE_TABLES if g is HEADS else g for g in initial)
            size = max(size // 2, 1)
        most_groups = _MAX_SCORES // (size * n_rows * n_outputs)
        n_portfolio = max(min(n_portfolio, most_groups - len(initial)), 0)
        if most_groups < len(initial):
            initial, size = (PLAIN,), 1
    max_step = _max_step(params)
    rules = Rules(
        max_rounds=math.inf if max_step else preset.max_rounds,
        patience=2,
        # More rows tell a smaller gain from chance.
        min_gain=(preset.min_gain or 0) * min(USUAL_ROWS / n_rows, 1) ** 0.5,
        growth=_GROWTH,
        portfolio=range(len(initial), len(initial) + n_portfolio),
        n_final_groups=min(n_final, n_portfolio),
    )
    chosen = initial + PORTFOLIO[:n_portfolio]
    # Interaction constraints share the units out, so they need them all.
    may_narrow = preset.may_narrow and not (params.hidden_size or params.interaction_constraints)
    if may_narrow and n_outputs <= _FEW_OUTPUTS and n_rows < _NARROW_ROWS:
        chosen = tuple(map(_narrowed, chosen))
    # A network that cannot start from the one before seldom relearns its score well enough.
    others = (HEADS, *PRESETS["gbnn"]["fast"].initial_groups)
    groups, fallbacks = (
        tuple(_configured(group, params, n_rows) for group in each)
        for each in (chosen, (*others, *map(_narrowed, others), PLAIN))
    )
    max_tables = round(preset.max_tables * min(_TABLES_ROWS / n_rows, 1) ** 0.5)
    max_tables = max_tables if params.max_tables is None else params.max_tables
    if max_step or n_rows * n_outputs > _MAX_LOOKUP_SCORES:
        max_tables = 0
    return Settings(
        groups=groups,
        n_initial_groups=len(initial),
        group_size=size,
        rules=rules,
        min_holdout_rows=16,  # Pooled, even these tell a signal from none.
        max_step=max_step,
        max_tables=max_tables,
        fallback_groups=fallbacks,
    )


def _narrowed(group: LearnerGroup) -> LearnerGroup:
    return replace(group, learner=group.narrow or group.learner)


def _n_final_groups(preset: Preset, params: Params) -> int:
    if params.portfolio_size is not None:
        return min(params.portfolio_size, len(PORTFOLIO))
    if params.preset == "best" and params.time_limit:
        return len(PORTFOLIO)
    return preset.portfolio_size or 0


def _grownet_or_resfgb(preset: Preset, params: Params, n_rows: int, n_outputs: int) -> Settings:
    (usual,), is_grownet = preset.initial_groups, params.boosting == "grownet"
    n_seen = math.ceil(n_rows / (params.sample_splits or 1))
    group, max_step = _configured(usual, params, n_seen), _max_step(params)
    most = _MAX_SCORES // (n_seen * n_outputs)
    if not is_grownet:
        most = min(most, _MAX_REPRESENTED // (n_rows * (USUAL_WIDTH + n_outputs)))
    size = preset.group_size // (1 + (n_seen >= LARGE_TABLE_ROWS))
    size, stacked_width = params.num_members or min(size, max(most, 1)), 0
    if is_grownet and params.stacked_features:
        group, size, stacked_width = _stacked(group, size, params, n_rows, n_outputs)

    follows_the_paper = is_grownet or params.formulation == "paper" or params.step_rule == "fixed"
    is_endless = max_step or (params.holdout == "none" and follows_the_paper)
    max_rounds = preset.max_rounds * max(usual.shrinkage / group.shrinkage, 1)
    rules = Rules(
        max_rounds=params.sample_splits or (math.inf if is_endless else max_rounds),
        patience=params.sample_splits or 3,
        # Small steps are easily accepted, so they say less of underfitting.
        underfit_rate=0.32 * min(group.shrinkage / 0.3, 1) * is_grownet,
    )
    head_l2 = params.head_l2 or (
        _PAPER_L2 if params.formulation == "paper" else _HEAD_ROWS / n_rows
    )
    return Settings(
        groups=(group,),
        n_initial_groups=1,
        group_size=size,
        rules=rules,
        min_holdout_rows=160,  # Each member has only its own fold.
        max_step=max_step,
        stacked_width=stacked_width,
        head_l2=head_l2,
    )


def _configured(group: LearnerGroup, params: Params, n_rows: int) -> LearnerGroup:
    # The power takes the default rate of 0.1 to the group's shrinkage, and leaves 1 at 1.
    shrinkage = min(params.learning_rate, 1) ** -math.log10(group.shrinkage)
    shrinkage *= max(params.learning_rate, 1)
    given = params.relearn_fraction
    relearn_fraction = min(group.relearn_fraction if given is None else given, 1 / shrinkage)
    return LearnerGroup(
        group.learner.configured(params, n_rows),
        (Style(),) if params.encoding == "plain" else group.styles,
        shrinkage,
        0.0 if _max_step(params) else relearn_fraction,
    )


def _max_step(params: Params) -> float | None:
    return params.max_delta_step * params.learning_rate if params.max_delta_step > 0 else None


def _stacked(
    group: LearnerGroup, n_members: int, params: Params, n_rows: int, n_outputs: int
) -> tuple[LearnerGroup, int, int]:
    """The group, its size and its last hidden width, within `MAX_STACKED_BYTES` if that is open."""

    def room(n_members: int) -> int:
        return MAX_STACKED_BYTES // (n_rows * bytes_per_stacked_unit(n_members)) // 8 * 8

    learner = group.learner
    assert isinstance(learner, NetworkLearner)
    *earlier, last = learner.hidden_widths
    if params.hidden_size is None and earlier:
        while params.num_members is None and n_members > 1 and room(n_members) < _FEW_UNITS:
            n_members -= 1
        last = min(last, max(room(n_members), _FEWEST_UNITS, 2 * n_outputs))
    return replace(group, learner=replace(learner, hidden_widths=(*earlier, last))), n_members, last


def bytes_per_stacked_unit(n_members: int) -> int:
    """Each member keeps two float32 layers, and one member's corrective step needs three more."""
    return 4 * (2 * n_members + 3)
