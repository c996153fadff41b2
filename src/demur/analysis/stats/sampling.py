"""Drawing replies for people to label, and the rate that their labels give."""

import random
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import hypot, sqrt
from typing import TypeVar

from demur.analysis.stats.rates import Rate
from demur.core.errors import BadInput

K = TypeVar("K")


@dataclass(frozen=True)
class Stratum:
    """The samples that got one label from the judge: all of them, those that people labelled, and the events there."""

    size: int
    labelled: int
    events: int

    def __post_init__(self) -> None:
        if not 0 <= self.events <= self.labelled <= self.size:
            raise ValueError(f"Impossible counts: {self}")

    @property
    def weight(self) -> float:
        """How many samples each labelled one stands for."""
        return self.size / self.labelled


def draw(strata: Mapping[str, Sequence[K]], n: int, seed: int) -> dict[str, list[K]]:
    """Draw `n` members, or all if there are fewer, at random within each stratum and at least one from each.

    Shares follow the square root of a stratum's size: a rare label gets enough rows to show the judge's errors,
    and a common one, whose errors move the rate most, keeps the majority.
    """
    sizes = {label: len(members) for label, members in sorted(strata.items()) if members}
    if n < len(sizes):
        raise BadInput(f"A sample of {n} cannot cover the judge's {len(sizes)} labels: ask for at least {len(sizes)}.")
    shares = dict.fromkeys(sizes, 1)
    for _ in range(min(n, sum(sizes.values())) - len(sizes)):
        unfilled = (label for label in sizes if shares[label] < sizes[label])
        shares[max(unfilled, key=lambda label: sqrt(sizes[label]) / (shares[label] + 0.5))] += 1
    chooser = random.Random(seed)
    return {label: chooser.sample(list(strata[label]), shares.get(label, 0)) for label in sorted(strata)}


def corrected(strata: Sequence[Stratum]) -> Rate:
    """The rate that people would find if they labelled the whole run; `n` counts their labels.

    When all samples are labelled, the interval is that one value. When a stratum has no label, there is no value,
    and the interval allows for anything in that stratum.
    """
    seen = [stratum for stratum in strata if stratum.labelled]
    if not seen:
        return Rate(None, None, None, 0)
    size = sum(stratum.size for stratum in strata)
    unseen = size - sum(stratum.size for stratum in seen)
    totals, below, above = zip(*map(_events, seen), strict=True)
    events = sum(totals)
    # The strata's errors are independent, so their margins add in squares (Zou and Donner's MOVER).
    low, high = max(events - hypot(*below), 0), min(events + hypot(*above) + unseen, size)
    value = None if unseen else 100 * events / size
    return Rate(value, 100 * low / size, 100 * high / size, sum(stratum.labelled for stratum in seen))


@lru_cache(maxsize=4096)
def _events(stratum: Stratum) -> tuple[float, float, float]:
    """The estimated events in a whole stratum, and how far its exact 95% interval reaches below and above."""
    from scipy.stats import hypergeom

    size, labelled, events = stratum.size, stratum.labelled, stratum.events
    totals = range(events, size - (labelled - events) + 1)
    first = bisect_left(totals, True, key=lambda total: hypergeom.sf(events - 1, size, total, labelled) > 0.025)
    past = bisect_left(totals, True, key=lambda total: hypergeom.cdf(events, size, total, labelled) <= 0.025)
    estimate = size * events / labelled
    return estimate, max(estimate - totals[first], 0), max(totals[past - 1] - estimate, 0)
