"""Figures as people read them, the same in a terminal and on a page."""

import math
from collections.abc import Iterable
from itertools import pairwise


def aligned(value: float, reference: float) -> str:
    """To the decimal place that gives `reference` four digits, so that a column lines up."""
    decimals = 3 - math.floor(math.log10(abs(float(f"{reference:.4g}")) or 1.0))
    return f"{value:,.{max(decimals, 0)}f}" if -9 < decimals < 9 else f"{value:.3e}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def roughly(value: float, span: float) -> str:
    """To its first digit, or to that of the span of its column if that is finer, as for a year."""
    if not 0 < abs(value) < 1e300:
        return f"{value:.0g}"
    size = min(abs(value), span) if span > 0 else abs(value)
    rounded = round(float(value), -math.floor(math.log10(size)))
    return "≈" * (rounded != float(value)) + number(rounded)


def exact(value: float) -> str:
    """With every digit, for a threshold that a reader may apply."""
    return f"{value:,.15g}"


def bands(edges: Iterable[float]) -> list[str]:
    """The names of the bands about these edges, each of which belongs to the band above it."""
    if not (ends := list(map(exact, edges))):
        return ["all"]
    between = (f"{low} to <{high}" for low, high in pairwise(ends))
    return [f"<{ends[0]}", *between, f"≥{ends[-1]}"]


def four_digits(value: float) -> str:
    return number(value) if abs(value) >= 1e3 else f"{value:#.4g}"


def percent(share: float) -> str:
    return f"{share:.2%}" if abs(share) < 0.01 else f"{share:.1%}"


def share(part: float) -> str:
    """A share of some rows, in which none at all looks different from a few."""
    return "0" if part == 0 else "<0.1%" if part < 0.001 else f"{part:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ratio(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    return f"{_short(seconds)} s" if seconds >= 0.1 else f"{_short(1000 * seconds)} ms"


def size(n_bytes: float) -> str:
    return f"{_short(n_bytes / 1e6)} MB" if n_bytes >= 1e6 else f"{_short(n_bytes / 1e3)} kB"


def printable(text: str) -> str:
    """Keep control characters in users' names from acting on the terminal."""
    return "".join(each if each.isprintable() else " " for each in text)


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}".rstrip(".")
