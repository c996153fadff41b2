"""Rates with their intervals. Every run ends here, so nothing slow is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from statistics import NormalDist
from typing import Final

Z: Final = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Rate:
    """A rate and its 95% interval, in percent, and the number of units behind it. None where there is none."""

    value: float | None
    low: float | None
    high: float | None
    n: int


def wilson(share: float, n: float) -> tuple[float, float]:
    """The 95% Wilson interval, as fractions, of a share seen among `n` units."""
    centre = share + Z**2 / (2 * n)
    reach = Z * sqrt(share * (1 - share) / n + (Z / (2 * n)) ** 2)
    scale = 1 + Z**2 / n
    # Rounding must not move an end past a share of exactly 0 or 1.
    return (0.0 if share == 0 else (centre - reach) / scale, 1.0 if share == 1 else (centre + reach) / scale)


def rate(scores: Sequence[float]) -> Rate:
    """The mean of the prompts' scores, each being one prompt's mean over its scored epochs."""
    n = len(scores)
    if n == 0:
        return Rate(None, None, None, 0)
    share = fsum(scores) / n
    low, high = wilson(share, n)
    return Rate(100 * share, 100 * low, 100 * high, n)
