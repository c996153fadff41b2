"""Figures as text."""

from demur.core.scales import Measure
from demur.store.records import Metric


def interval(value: float | None, low: float | None, high: float | None, form: str = ".1f") -> str:
    if value is None or low is None or high is None:
        return "none"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def rate(metric: Metric | None) -> str:
    return f"{interval(metric.value, metric.low, metric.high)} n={metric.n}" if metric else ""


def direction(measure: Measure) -> str:
    return f"{measure.better} is better" if measure.better else "no direction is better"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.{2 if cost == 0 or cost >= 1 else 4}f}"
