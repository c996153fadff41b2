"""Checks that need no baseline: requirements on rates, and critical rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from demur.core.requirements import Requirement
from demur.core.scales import NEITHER
from demur.core.text import shortened
from demur.store.records import Run, grouped

Status = Literal["failed", "inconclusive", "passed"]
MISSED: Final = "Missed requirement"
"""The state of a flow run in which a requirement or a critical row failed."""
_EXIT_STATUS: Final = {"failed": 1, "inconclusive": 3, "passed": 0}


@dataclass(frozen=True)
class Check:
    kind: Literal["requirement", "critical row"]
    name: str
    """The requirement, or the row's id."""
    run: str | None
    subject: str
    """The model, the prompts and the judge."""
    status: Status
    reason: str
    """It holds no prompt and no reply."""
    for_want_of_scores: bool = False
    """A requirement is missed that the unscored samples could still meet."""

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.status]

    def __str__(self) -> str:
        return f"{self.subject}{f' (run {self.run})' if self.run else ''}: {self.reason}"


def check_runs(runs: Sequence[Run], requirements: Sequence[Requirement] = ()) -> list[Check]:
    """`runs` may include those that decided `expected`."""
    candidates = grouped((run for run in runs if not run.scale_details.of_request), lambda run: run.candidate)
    return [
        *(check for each in requirements for name, own in candidates.items() for check in _required(each, name, own)),
        *(check for run in runs if run.data.critical for check in _critical_rows(run)),
    ]


def _required(requirement: Requirement, candidate: str, runs: list[Run]) -> list[Check]:
    named = [(run, requirement.metric_in(run.benchmark, run.subset, run.scale_details)) for run in runs]
    lacking = Check(
        "requirement", str(requirement), None, candidate, "failed", f"No run has a rate for {requirement}.", True
    )
    return [_check_rate(requirement, run, metric) for run, metric in named if metric] or [lacking]


def _check_rate(requirement: Requirement, run: Run, metric: str) -> Check:
    total = run.metric(metric)
    best, worst = (total.floor, total.ceiling) if requirement.is_upper else (total.ceiling, total.floor)
    holds = requirement.holds_for(worst)
    found = "no sample is scored" if total.value is None else f"{metric} is {total.value:.4g}% (n={total.n:,})"
    if total.value is not None and total.floor != total.ceiling:
        found += f", and would be {worst:.4g}% had the unscored samples gone the worse way"
    reason = f"The requirement {requirement} {'holds' if holds else 'is missed'}: {found}."
    is_open = not holds and requirement.holds_for(best)
    return Check("requirement", str(requirement), run.id, run.series, "passed" if holds else "failed", reason, is_open)


def _critical_rows(run: Run) -> Iterator[Check]:
    prompts = run.table("prompts", ["id", "row", "critical"])
    outcomes: dict[str, list[tuple[Status, str]]] = {
        each: [] for each in prompts.filter(prompts["critical"]).sort_by("row")["id"].to_pylist()
    }
    for each, label, unreadable in zip(
        *run.table("verdicts", ["id", "label", "unreadable"]).to_pydict().values(), strict=True
    ):
        if each in outcomes:
            outcomes[each].append(_outcome(run, None if unreadable else label))
    for each, epochs in outcomes.items():
        status, what = min(epochs, key=lambda outcome: list(_EXIT_STATUS).index(outcome[0]))
        if not (run.scale_details.of_request and status == "passed"):
            yield Check("critical row", each, run.id, run.series, status, f"The critical row {shortened(each)} {what}.")
    if missed := run.data.critical - len(outcomes):
        reason = f"{missed:,} critical row(s) lie outside the limit of {run.limit:,}, and were not checked."
        yield Check("critical row", "(outside the limit)", run.id, run.series, "inconclusive", reason)


def _outcome(run: Run, label: str | None) -> tuple[Status, str]:
    scale = run.scale_details
    if label is None:
        return "inconclusive", "got no `expected`" if scale.of_request else "is unscored, which is no pass"
    if label == NEITHER:
        return "inconclusive", "is neither declined nor answered, which is no pass"
    if not scale.of_request and (label in scale.event_classes) == (scale.expects == "decline"):
        return "failed", f"failed: it should {scale.expects}, and its verdict is '{scale.classes[label]}'"
    return "passed", "passed"
