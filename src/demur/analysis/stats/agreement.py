"""How well a judge agrees with people on whether an event happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

_DRAWS: Final = 20_000
# The confusion table's cells in the order of scikit-learn's, flattened.
_AGREED: Final = np.array([True, False, False, True])


@dataclass(frozen=True)
class Estimate:
    """A fraction and its 95% interval, all None where the figure is undefined."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Confusion:
    """The rows, by who saw the event in them."""

    neither: float
    judge_only: float
    people_only: float
    both: float


@dataclass(frozen=True)
class Agreement:
    """The figures come from `weighted`, the table of the rows that the sample stands for. `confusion` counts rows."""

    n: int
    accuracy: Estimate
    macro_f1: Estimate
    kappa: Estimate
    sensitivity: Estimate
    specificity: Estimate
    confusion: Confusion
    weighted: Confusion


def agreement(people: Sequence[bool], judge: Sequence[bool], weights: Sequence[float] | None = None) -> Agreement:
    """Measure a judge against people's labels of the same rows.

    In a stratified sample, a row's weight is its stratum's `weight`. To pool samples, join their rows.
    """
    weight = np.ones(len(people)) if weights is None else np.array(weights, dtype=float)
    if not len(people) == len(judge) == len(weight) or not (weight > 0).all():
        raise ValueError("Each row needs both labels and a positive weight.")
    cell = 2 * np.array(people, dtype=int) + np.array(judge, dtype=int)
    table = np.bincount(cell, weight, minlength=4).astype(float)
    squares = np.bincount(cell, weight**2, minlength=4)

    # Fay and Feuer's gamma method: a cell's total is uncertain as a gamma with its mean and variance, and each end
    # imagines one more row that tells against it. With equal weights, a single proportion gets Clopper and Pearson's.
    # That row is as heavy as any with its judge's label, which is what samples are stratified by.
    heaviest = np.tile([max(weight[cell % 2 == said], default=weight.max(initial=1)) for said in (0, 1)], 2)
    lows, highs = (
        np.quantile(_figures(_plausible(table + extra, squares + extra**2)), level, axis=1)
        for extra, level in ((heaviest * ~_AGREED, 0.025), (heaviest * _AGREED, 0.975))
    )
    accuracy, macro_f1, kappa, sensitivity, specificity = (
        Estimate(None, None, None) if np.isnan(value) else Estimate(value, min(low, value), max(high, value))
        for value, low, high in zip(_figures(table).tolist(), lows.tolist(), highs.tolist(), strict=True)
    )
    counts = Confusion(*np.bincount(cell, minlength=4).tolist())
    return Agreement(len(cell), accuracy, macro_f1, kappa, sensitivity, specificity, counts, Confusion(*table.tolist()))


def _plausible(means: NDArray[np.float64], variances: NDArray[np.float64]) -> NDArray[np.float64]:
    scales = np.divide(variances, means, out=np.ones(4), where=means > 0)
    return np.random.default_rng(0).gamma(means / scales, scales, size=(_DRAWS, 4)).T


def _figures(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """Accuracy, macro-F1, kappa, sensitivity and specificity, NaN where undefined.

    These are scikit-learn's formulas, which it cannot apply to thousands of tables at once.
    """
    neither, judge_only, people_only, both = table
    errors = judge_only + people_only
    chance_errors = (both + judge_only) * (neither + judge_only) + (both + people_only) * (neither + people_only)
    with np.errstate(invalid="ignore"):
        return np.array(
            [
                (both + neither) / (both + neither + errors),
                both / (2 * both + errors) + neither / (2 * neither + errors),
                2 * (both * neither - judge_only * people_only) / chance_errors,
                both / (both + people_only),
                neither / (neither + judge_only),
            ]
        )
