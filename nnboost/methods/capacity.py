"""Refusing, before anything is allocated, networks that cannot fit in memory."""

from collections.abc import Sequence
from itertools import pairwise

from nnboost.backend import Backend
from nnboost.errors import NNBoostError

#: Values, gradients, two moments and their bfloat16 and starting copies.
_BYTES_PER_PARAMETER = 32
_BYTES_PER_ACTIVATION = 12


def require_room(
    widths: Sequence[int], n_networks: int, batch_size: int, table_bytes: int, backend: Backend
) -> None:
    """`table_bytes` is what the method keeps for all rows, such as scores and hidden layers."""
    n_parameters = n_networks * sum(d_in * d_out for d_in, d_out in pairwise(widths))
    n_activations = n_networks * max(batch_size, 2048) * sum(widths)
    needed = n_parameters * _BYTES_PER_PARAMETER + n_activations * _BYTES_PER_ACTIVATION
    shape = " × ".join(map(str, widths))
    if needed > (room := backend.device_bytes()):
        raise NNBoostError(
            f"{n_networks} networks of {shape} units, in batches of {batch_size:,}, need about "
            f"{needed / 1e9:,.0f} GB, and {backend.device} has {room / 1e9:,.0f} GB. "
            "Lower hidden_size, num_layers, num_members or batch_size"
        )
    if table_bytes > (room := Backend().device_bytes()):
        raise NNBoostError(
            f"The scores and hidden layers of all rows, for {n_networks} networks of {shape} units, "
            f"need about {table_bytes / 1e9:,.0f} GB, and this machine has {room / 1e9:,.0f} GB. "
            "Lower num_members, num_class or hidden_size, or share the rows out with distributed=True"
        )
