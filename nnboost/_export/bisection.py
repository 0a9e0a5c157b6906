"""Binary search in the array API's plainest operations, since ONNX has no operator for it."""

from nnboost._utils.arrays import Array, namespace


def bisect(edges: Array, values: Array, first: Array, last: Array, n_steps: int) -> Array:
    """For each value, the first place from `first` to `last` whose edge is not below it.

    `edges[first : last + 1]` must rise and be shorter than `2**n_steps`, or no longer if it ends
    with infinity. A value above them all gives `last + 1`, and NaN gives `first`.
    """
    xp, index = namespace(values), first
    for step in (2**power for power in reversed(range(n_steps))):
        is_above = values > edges[xp.minimum(index + (step - 1), last)]
        index = xp.where(is_above, index + step, index)
    return xp.minimum(index, last + 1)
