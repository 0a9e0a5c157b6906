"""Refusing, before anything is allocated, work that cannot fit in memory."""

from decimal import Decimal
from itertools import pairwise

from nnboost._boosting.settings import USUAL_WIDTH, Settings
from nnboost._learners.backend import Backend
from nnboost._learners.mlp.learner import NetworkLearner
from nnboost.errors import NNBoostError

#: Values, gradients, two moments and their bfloat16 and starting copies.
_BYTES_PER_PARAMETER = 32
_BYTES_PER_ACTIVATION = 12
#: A score, its two derivatives and a network's target, which every method holds at the least.
_BYTES_PER_SCORE = 32
#: A round's batches are drawn at once, as row numbers, and then copied into one table.
_BYTES_PER_DRAW = 16
_SHARE_OUT = "or share the rows out with distributed=True"


def require_room(settings: Settings, n_outputs: int, table_bytes: int, backend: Backend) -> None:
    """`table_bytes` is what the method keeps for all rows, such as scores and hidden layers."""
    if not isinstance(learner := settings.groups[0].learner, NetworkLearner):
        return
    widths = (USUAL_WIDTH, *learner.hidden_widths, n_outputs)
    n_networks = settings.n_initial_groups * settings.group_size  # The portfolio's come one by one.
    batch_size, n_steps = learner.batch_size, learner.n_steps
    n_parameters = n_networks * sum(d_in * d_out for d_in, d_out in pairwise(widths))
    n_activations = n_networks * max(batch_size // backend.peers.size, 2048) * sum(widths)
    networks = f"{n_networks} networks of {' × '.join(map(str, widths))} units"
    _require(
        n_parameters * _BYTES_PER_PARAMETER + n_activations * _BYTES_PER_ACTIVATION,
        backend,
        f"{networks}, in batches of {batch_size:,},",
        "Lower hidden_size, num_layers, num_members or batch_size",
    )
    _require(
        table_bytes,
        Backend(),
        f"The scores and hidden layers of all rows, for {networks},",
        f"Lower num_members, num_class or hidden_size, give resfgb encoding='plain', {_SHARE_OUT}",
    )
    _require(
        table_bytes + n_networks * n_steps * batch_size * _BYTES_PER_DRAW // backend.peers.size,
        Backend(),
        f"Rounds of {n_steps:,} batches",
        "Lower epochs_per_round",
    )


def require_room_for_classes(n_rows: int, n_classes: int) -> None:
    """This comes before an objective is fitted, which may already make a column for each class."""
    _require(
        n_rows * n_classes * _BYTES_PER_SCORE,
        Backend(),
        f"The scores of {n_rows:,} rows for {n_classes:,} classes",
        "Lower num_class, or use fewer rows",
    )


def _require(needed: int, backend: Backend, subject: str, remedy: str) -> None:
    if needed > (room := backend.device_bytes()):
        place = "this machine" if backend.device.type == "cpu" else backend.device
        gigabytes = Decimal(needed).scaleb(-9)  # an absurd size is too large for a float
        raise NNBoostError(
            f"{subject} need about {gigabytes:,.1f} GB, and {place} has {room / 1e9:,.1f} GB. "
            + remedy
        )
