"""Numbers of any size, brought to where float32 can tell them apart."""

import torch
from torch import Tensor

#: Scaled values stop here, so that their squares are finite in float32.
FARTHEST = 1e15
#: The periods, in seconds, whose phases are read from a date: day, week and year.
PERIODS = (86_400.0, 604_800.0, 31_556_952.0)


def soft_clip(values: Tensor) -> Tensor:
    """Nearly the identity around zero, and never beyond ±3."""
    return values * torch.rsqrt(1 + values * values / 9)


def with_calendar(numbers: Tensor, dates: Tensor) -> Tensor:
    """Append, for each column of seconds in `dates`, how far it is through each period."""
    if len(dates) == 0:
        return numbers
    seconds = numbers.index_select(1, dates)
    phases = [seconds - (seconds / period).floor() * period for period in PERIODS]
    return torch.cat([numbers, *phases], 1)


def centre_and_spread(numbers: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median and interquartile range, or another spread where that is zero."""
    finite = numbers.where(numbers.isfinite(), torch.nan)
    ordered = torch.from_numpy(finite.T.numpy().copy())
    ordered.numpy().sort()  # several times faster than torch's, and it also puts NaN last
    last = (finite.isfinite().sum(0) - 1).clamp(min=0)[:, None]
    places = (last * torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)).long()
    lower, centre, upper = ordered.gather(1, places).nan_to_num().T
    distances = (finite - centre).abs()
    distances = distances.where(distances > 0, torch.nan)
    # A mostly constant column is measured by its other values, whose outliers must not count.
    usual = distances.nanmedian(0).values
    spread = (upper - lower).where(upper > lower, usual)
    return centre.contiguous(), spread.where(spread.isfinite() & (spread > 0), 1.0)
