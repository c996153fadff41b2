"""When a night's judge is not the one that read its baseline, it reads the baseline's stored replies too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from demur.analysis.baselines import Baseline, baseline_for
from demur.analysis.comparison import differences
from demur.core.protocols import Judge
from demur.core.text import digest
from demur.pipeline.plan import Eval, Plan, PlannedRun, judge_key
from demur.pipeline.recheck import Recheck, StoredReview, draw_reviews
from demur.pipeline.review_cache import reuse_for
from demur.store.commands import Command
from demur.store.home import Home
from demur.store.records import Run, grouped
from demur.store.reuse import changed_at, mark_changed, save_reuse
from demur.store.tables import read_table

_CHANGED_VERDICTS: Final = 3


@dataclass(eq=False)
class BaselineCheck:
    """One of tonight's runs, its baseline, and whether the same judge read both."""

    run: Run
    evaluation: Eval
    judge: Judge
    baseline: Baseline | None
    base: Run | None = None
    """The baseline's run, if the two can be compared once one judge has read both."""
    judge_change: str | None = None
    """Why the baseline must be read again."""
    unchecked: str | None = None
    """Why it is not known whether the judge has changed."""

    @property
    def reread_id(self) -> str | None:
        return digest(self.base.id, self.run.id)[:12] if self.base and self.judge_change else None


def baseline_checks(plan: Plan) -> list[BaselineCheck]:
    checks = []
    for each, planned in plan.runs:
        if run := planned.run:
            checks.append(check := BaselineCheck(run, each, planned.judge, baseline_for(plan.home, run)))
            base = check.baseline and check.baseline.run
            if base and base.id != run.id and run.unscored_samples < run.samples:
                found = differences(base, run)
                if "condition" not in found:
                    check.base, check.judge_change = base, found.get("judge")
    return checks


def baselines_to_recheck(
    home: Home, checks: list[BaselineCheck]
) -> Iterator[tuple[list[BaselineCheck], list[StoredReview]]]:
    """For each judge that seems unchanged, some of its baselines' reviews."""
    unsure = [each for each in checks if each.base and not (each.judge_change or each.judge.pinned)]
    for group in grouped(unsure, lambda each: each.judge.identity).values():
        rows = [
            (each.judge, shard, row)
            for each in group
            if (base := each.base)
            for shard in zip(base.tables["prompts"], base.tables["replies"], base.tables["reviews"], strict=True)
            for row in range(len(read_table(home, [shard[2]], ["id"])))
        ]
        if reviews := draw_reviews(home, rows):
            yield group, reviews


def apply_baseline_recheck(plan: Plan, command: Command, group: list[BaselineCheck], found: Recheck) -> None:
    """If the judge has changed, none of its older reviews stands: neither the baselines' nor tonight's."""
    home, judge, began = plan.home, group[0].judge, command.began
    if found.changed + found.failed < _CHANGED_VERDICTS:
        return
    if found.changed < _CHANGED_VERDICTS:
        failure = f"The judge {judge.name} may have changed: {found.failed} of {found.asked} calls to check it failed."
        plan.problems[failure] = 3
        for each in group:
            each.unchecked = failure
        return
    why = f"{found.changed} of {found.asked} of the baseline's verdicts changed when the judge was asked again"
    # An earlier night may have found the change and run out of money. What it paid for can still be borrowed.
    if changed_at(home, judge.identity) < max(each.base.finished.timestamp() for each in group if each.base):
        mark_changed(home, judge.identity, began)
    for each in group:
        each.judge_change = why
        reuse = reuse_for(plan, command, each.run.snapshot, each.judge)
        reason = f"The judge's earlier reviews were not reused, since {why}."
        save_reuse(home, judge_key(each.judge), replace(reuse, rejudged=began, distrusted=reuse.checked, reason=reason))


def plan_rereads(plan: Plan, command: Command, checks: list[BaselineCheck]) -> list[Eval]:
    """Add both sides of each such comparison to the plan, as one snapshot, so that the judge's checks cover both."""
    evals = []
    for each in checks:
        if each.base and each.reread_id:
            reuse = reuse_for(plan, command, each.run.snapshot, each.judge)
            evals.append(replace(each.evaluation, runs=[PlannedRun(each.judge, each.run.id, reuse)]))
            evals.append(Eval(each.base, each.evaluation.benchmark, [PlannedRun(each.judge, each.reread_id, reuse)]))
    plan.evals += evals
    return evals
