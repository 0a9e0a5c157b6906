"""What comes before a trainer's first round: holdouts, an encoder and the rows' readings."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from nnboost._boosting.base import TrainingRows
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.newton import Derivatives
from nnboost._encoding import Encoder, EncodingTarget, Readings, Style, fit_encoder, reread
from nnboost._learners.backend import Peers
from nnboost._objectives.base import Objective
from nnboost._params import Params, details
from nnboost._utils import logs
from nnboost.errors import NNBoostError

#: The widest encoding, near enough, for a check that must come before there is one.
USUAL_WIDTH = 512


@dataclass(frozen=True, eq=False)
class Preparation:
    encoder: Encoder
    readings: Readings
    holdouts: Holdouts
    #: The starting score and the offset: (rows, outputs), to which a member's scores are added.
    base: Tensor
    #: The derivatives at `base`, for a new model alone.
    position: Derivatives | None


def prepare(
    rows: TrainingRows,
    fingerprint: str,
    start: Tensor,
    encoder: Encoder | None,
    styles: Sequence[Style],
    params: Params,
    objective: Objective,
    peers: Peers,
) -> Preparation:
    """Read the rows with a model's encoder or, if it has none yet, with a new one."""
    holdouts = Holdouts.draw(
        "none" if rows.offset_is_fitted else params.holdout,
        encoder.n_members if encoder else len(styles),
        rows.targets,
        objective,
        params.seed,
        peers,
    )
    if params.holdout == "blocks" and not holdouts.exist:
        logs.warn(
            "holdout='blocks' has no effect: no rows are held out of a very small table, or after "
            "an init_model whose networks cannot be continued"
        )
    base = start.expand(rows.columns.n_rows, -1)
    base = base if rows.offset is None else base + rows.offset
    position = signal = None
    if encoder is None or encoder.fingerprint == fingerprint:
        position = Derivatives.at(base, rows.targets, objective)
        signal = EncodingTarget.of(position.gradient, rows.targets.weight, holdouts.is_held, peers)
    if encoder is not None:
        readings = reread(encoder, rows.columns, signal, peers)
        return Preparation(encoder, readings, holdouts, base, None)
    assert signal is not None
    encoder, readings = fit_encoder(
        rows.columns,
        signal,
        styles,
        directions=params.monotone_constraints,
        fingerprint=fingerprint,
        seed=params.seed,
        peers=peers,
    )
    if not any(expansion.gain.any() for expansion in encoder.expansions):
        logs.warn("No column varies among the training rows, so the model will be a constant")
    return Preparation(encoder, readings, holdouts, base, position)


def without_other_methods(params: Params) -> Params:
    """Shared code reads some parameters of other methods, which are to have no effect."""
    defaults = {
        name: field.default
        for name, field in Params.model_fields.items()
        if params.boosting not in (details(name)["methods"] or [params.boosting])
    }
    return params.model_copy(update=defaults)


def refuse_changes(encoder: Encoder | None, params: Params) -> None:
    """Raise if the parameters contradict what a model's first round settled."""
    if encoder and params.monotone_constraints != encoder.directions:
        raise NNBoostError(
            "monotone_constraints cannot change once a model has rounds: its networks were "
            f"trained under {list(encoder.directions) or 'none'}"
        )
    if encoder and params.num_members not in (None, encoder.n_members):
        raise NNBoostError(
            f"num_members cannot change once a model has rounds: it has {encoder.n_members}"
        )
    if encoder and params.encoding == "plain" and not encoder.is_plain:
        raise NNBoostError("encoding cannot change once a model has rounds: it has the full one")
