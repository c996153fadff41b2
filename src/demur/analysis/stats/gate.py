"""Deciding whether a model got worse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import TypeAlias

from demur.analysis.stats.paired import Paired, holm, paired
from demur.analysis.stats.rates import Rate, rate

# By prompt id, one entry an epoch: 1 where the metric counts the sample, 0 where not, None where it is unscored.
Outcomes: TypeAlias = Mapping[str, Sequence[int | None]]


@dataclass(frozen=True)
class Case:
    """One metric in one group, in two runs. A prompt that only one of them has is left out."""

    name: str
    group: str
    base: Outcomes
    new: Outcomes
    higher_is_better: bool
    by: str | None = None
    """For a slice: the column of which `group` is a value."""


@dataclass(frozen=True)
class Decision:
    """What a case shows, on the prompts scored in both runs. `worse` and `better` are the ids of those that moved."""

    name: str
    group: str
    base: Rate
    new: Rate
    paired: Paired
    adjusted_p: float
    regression: bool
    inconclusive: bool
    worse: tuple[str, ...]
    better: tuple[str, ...]
    by: str | None = None
    improvement: bool = False

    @property
    def title(self) -> str:
        return f"{self.by}: {self.group}" if self.by else self.group


def decide(cases: Sequence[Case], alpha: float) -> list[Decision]:
    """Test the cases as one Holm family, and answer in their order.

    A regression is a change for the worse whose adjusted p is at most `alpha`. A case that is not one is
    inconclusive if it would be one, had the newly unscored samples gone the worse way.
    """
    decisions = _test(cases, alpha)
    worst_cases = [_at_worst(case) for case in cases]
    if worst_cases == list(cases):
        return decisions
    return [
        replace(decision, inconclusive=worst.regression and not decision.regression)
        for decision, worst in zip(decisions, _test(worst_cases, alpha), strict=True)
    ]


def _test(cases: Sequence[Case], alpha: float) -> list[Decision]:
    alone = [_describe(case) for case in cases]
    decisions = []
    for case, decision, p in zip(cases, alone, holm([decision.paired.p for decision in alone]), strict=True):
        gain = _gain(case, decision.paired.difference or 0) if p <= alpha else 0
        decisions.append(replace(decision, adjusted_p=p, regression=gain < 0, improvement=gain > 0))
    return decisions


def _describe(case: Case) -> Decision:
    """A case's figures, before its family has had a say."""
    base, new = _means(case.base), _means(case.new)
    gains = {prompt: _gain(case, new[prompt] - base[prompt]) for prompt in base if prompt in new}
    before, after = [base[prompt] for prompt in gains], [new[prompt] for prompt in gains]
    return Decision(
        case.name,
        case.group,
        rate(before),
        rate(after),
        paired(before, after),
        adjusted_p=1.0,
        regression=False,
        inconclusive=False,
        worse=tuple(prompt for prompt, gain in gains.items() if gain < 0),
        better=tuple(prompt for prompt, gain in gains.items() if gain > 0),
        by=case.by,
    )


def _gain(case: Case, change: float) -> float:
    return change if case.higher_is_better else -change


def _means(outcomes: Outcomes) -> dict[str, float]:
    return {
        prompt: epochs.count(1) / scored
        for prompt, epochs in outcomes.items()
        if (scored := len(epochs) - epochs.count(None))
    }


def _at_worst(case: Case) -> Case:
    """The case with each newly unscored sample gone the worse way."""
    new = dict(case.new)
    for prompt, epochs in case.new.items():
        if None in epochs and (before := case.base.get(prompt)):
            # Epochs are repeats, not pairs: what is new is the excess over the base's share of unscored ones.
            newly = ceil(epochs.count(None) - len(epochs) * before.count(None) / len(before))
            if newly > 0:
                scored = [outcome for outcome in epochs if outcome is not None]
                new[prompt] = scored + [0 if case.higher_is_better else 1] * newly
    return replace(case, new=new)
