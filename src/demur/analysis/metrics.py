"""The aggregate stage's arithmetic: from labels to rates."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from demur.analysis.stats.rates import rate
from demur.core.scales import TOTAL, Measure

if TYPE_CHECKING:
    import pyarrow as pa

Outcomes = dict[str, list[int | None]]


def outcomes_by_group(verdicts: "pa.Table", measure: Measure) -> dict[str, Outcomes]:
    """By group, with the total last, then by prompt: for each epoch 1 if it counts, 0 if not, None if unscored."""
    groups: dict[str, Outcomes] = {}
    everything: Outcomes = {}
    columns = (verdicts[name].to_pylist() for name in ("id", "group", measure.column))
    for prompt, group, label in zip(*columns, strict=True):
        epochs = groups.setdefault(group, {}).setdefault(prompt, everything.setdefault(prompt, []))
        epochs.append(None if label is None else int(label in measure.counts))
    return {**{group: groups[group] for group in sorted(groups) if group != TOTAL}, TOTAL: everything}


def aggregate_verdicts(verdicts: "pa.Table", measures: Sequence[Measure], undecided: float = 0) -> list[dict[str, Any]]:
    """`undecided` is how many more prompts there may be for each one here. It widens the total's floor and ceiling."""
    return [
        {"name": measure.name, "group": group, **figures(list(outcomes.values()), undecided if group == TOTAL else 0)}
        for measure in measures
        for group, outcomes in outcomes_by_group(verdicts, measure).items()
    ]


def figures(prompts: list[list[int | None]], undecided: float = 0) -> dict[str, Any]:
    scores: list[float] = []
    lowest: list[float] = []
    highest: list[float] = []
    # Few prompts differ in their outcomes, so each kind is worked out once.
    for epochs, count in Counter(map(tuple, prompts)).items():
        if scored := len(epochs) - epochs.count(None):
            scores += [epochs.count(1) / scored] * count
        lowest += [epochs.count(1) / len(epochs)] * count
        highest += [1 - epochs.count(0) / len(epochs)] * count
    return {
        **vars(rate(scores)),
        "floor": 100 * fmean(lowest) / (1 + undecided),
        "ceiling": 100 * ((fmean(highest) + undecided) / (1 + undecided)),
    }
