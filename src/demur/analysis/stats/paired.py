"""The difference between two runs on the same prompts.

scipy.stats and statsmodels take longer to import than a comparison takes to run, so the tests check against them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import lcm, sqrt
from typing import Final

import numpy as np
from numpy.typing import NDArray

from demur.analysis.stats.rates import Z

# The smallest p is then 1e-5, and Holm at 0.01 over 60 tests asks for 1.7e-4.
RESAMPLES: Final = 99_999
_EXACT_STEPS: Final = 50_000_000
_DECIMALS: Final = 12


@dataclass(frozen=True)
class Paired:
    """New minus base, with its 95% interval, in points (None for no prompt), and the two-sided p."""

    difference: float | None
    low: float | None
    high: float | None
    p: float
    n: int


def paired(base: Sequence[float], new: Sequence[float]) -> Paired:
    """Compare two runs, given each prompt's mean score from 0 to 1, in the same order."""
    if len(base) != len(new):
        raise ValueError("Both runs need a score for each prompt.")
    n = len(base)
    if n == 0:
        return Paired(None, None, None, 1.0, 0)
    changes = np.subtract(new, base, dtype=float)
    # Rounding makes 1/3 - 0 and 1 - 2/3 the same change, and changes that cancel sum to 0.
    difference = round(float(changes.mean()), _DECIMALS) + 0.0
    # Bonett and Price's interval: one imagined flip each way keeps it open when few or none were seen.
    padded = np.append(changes, [-1, 1])
    centre, reach = float(padded.mean()), Z * float(padded.std()) / sqrt(n + 2)
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    return Paired(100 * difference, 100 * low, 100 * high, _sign_flip(changes.round(_DECIMALS)), n)


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the given order."""
    adjusted = [0.0] * len(ps)
    highest = 0.0
    for rank, at in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[at] = highest = max(highest, min(1.0, (len(ps) - rank) * ps[at]))
    return adjusted


def _sign_flip(changes: NDArray[np.float64]) -> float:
    """The chance of so lopsided a sum, were each change as likely to have gone the other way."""
    sizes, counts = np.unique(np.abs(changes[changes != 0]), return_counts=True)
    lesser = float(min(changes[changes > 0].sum(), -changes[changes < 0].sum()))
    if len(sizes) == 0:
        return 1.0
    if len(sizes) == 1:  # As with scores of 0 and 1, where this is McNemar's exact test.
        from scipy.special import bdtr

        return min(1.0, 2 * float(bdtr(round(lesser / sizes[0]), counts[0], 0.5)))
    # Means over epochs are whole multiples of one small step, which makes the sums countable.
    fractions = [Fraction(size).limit_denominator(10_000) for size in sizes]
    scale = lcm(*(fraction.denominator for fraction in fractions))
    on_grid = np.allclose(sizes, np.array(fractions, dtype=float), rtol=0, atol=10 ** (1 - _DECIMALS))
    if on_grid and scale < _EXACT_STEPS and lesser * scale * counts.sum() < _EXACT_STEPS:
        tail = _exact_tail(np.repeat([int(fraction * scale) for fraction in fractions], counts), round(lesser * scale))
        return min(1.0, 2 * tail)
    return _sampled(sizes, counts, lesser)


def _exact_tail(steps: NDArray[np.int64], most: int) -> float:
    """The chance that the steps, each taken or not by a fair coin, sum to at most `most`."""
    chances = np.zeros(most + 1)
    chances[0] = 1
    for step in steps:
        chances[step:] += chances[:-step]
        chances /= 2
    return float(chances.sum())


def _sampled(sizes: NDArray[np.float64], counts: NDArray[np.intp], lesser: float) -> float:
    random = np.random.default_rng(0)
    rises = np.zeros(RESAMPLES)
    for size, count in zip(sizes, counts, strict=True):
        rises += size * random.binomial(count, 0.5, RESAMPLES)
    as_lopsided = np.minimum(rises, sizes @ counts - rises) <= lesser + 1e-7
    return (int(as_lopsided.sum()) + 1) / (RESAMPLES + 1)
