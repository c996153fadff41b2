"""Comparing a night's runs with their baselines. If the judge has changed, it first judges the baselines again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal

from demur.analysis.baselines import Baseline, baseline_for, set_baseline
from demur.analysis.checks import MISSED
from demur.analysis.comparison import Comparison, compare_runs, differences
from demur.analysis.corrections import Corrector
from demur.analysis.results import Result
from demur.analysis.slices import with_slices
from demur.core.protocols import Judge
from demur.core.text import digest
from demur.pipeline.plan import Eval, Plan, PlannedRun, judge_key
from demur.pipeline.review_cache import reuse_for
from demur.pipeline.second_pass import Recheck, StoredReview, sample_reviews
from demur.store.commands import Command
from demur.store.home import Home
from demur.store.nights import NightOutcome, save_outcome
from demur.store.records import Run, grouped
from demur.store.reuse import changed_at, mark_changed, save_reuse
from demur.store.tables import read_table

_CHANGED_VERDICTS: Final = 3
"""A judge counts as changed if this many of the rechecked verdicts differ."""
Trouble = Literal["Regression", "Missed requirement", "Incomplete", "Lost baseline", "Inconclusive"]


@dataclass(eq=False)
class BaselineCheck:
    """One of tonight's runs, its baseline, and whether both have the same judge."""

    run: Run
    evaluation: Eval
    judge: Judge
    baseline: Baseline | None
    base: Run | None = None
    """The baseline's run, if the two can be compared once they have the same judge."""
    judge_change: str | None = None
    """Why the baseline must be judged again."""
    unchecked: str | None = None
    """Why it is not known whether the judge has changed."""

    @property
    def rejudged_id(self) -> str | None:
        return digest(self.base.id, self.run.id)[:12] if self.base and self.judge_change else None


@dataclass(frozen=True)
class Night:
    result: Result
    outcomes: dict[str, NightOutcome]
    """By run id."""
    comparisons: list[Comparison]
    moved: list[Run]
    """The runs whose baseline's rate a changed judge has moved. A judge that has broken does that too."""

    def runs_with(self, status: str) -> list[Run]:
        return [run for run in self.result.runs if self.outcomes[run.id].status == status]

    @property
    def trouble(self) -> Trouble | None:
        """The most serious reason why the night is not fine."""
        if self.runs_with("regression"):
            return "Regression"
        if any(each.status == "failed" and not each.for_want_of_scores for each in self.result.checks):
            return MISSED
        if not self.result.finished:
            return "Incomplete"
        if self.runs_with("lost baseline"):
            return "Lost baseline"
        if any(each.status == "failed" for each in self.result.checks):
            return MISSED
        unsure = any(run.doubts for run in self.result.decisions) or any(
            each.exit_status for each in self.result.checks
        )
        return "Inconclusive" if unsure or self.runs_with("inconclusive") else None


def baseline_checks(plan: Plan) -> list[BaselineCheck]:
    checks, tonight = [], [planned.run for _, planned in plan.runs if planned.run]
    for each, planned in plan.runs:
        if (run := planned.run) and not each.decides:
            checks.append(check := BaselineCheck(run, each, planned.judge, baseline_for(plan.home, run, tonight)))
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
        if reviews := sample_reviews(home, rows):
            yield group, reviews


def apply_baseline_recheck(plan: Plan, command: Command, group: list[BaselineCheck], found: Recheck) -> None:
    """If the judge has changed, none of its older reviews is reused: neither the baselines' nor tonight's."""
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


def plan_rejudging(plan: Plan, command: Command, checks: list[BaselineCheck]) -> list[Eval]:
    """Where the judge has changed, plan to judge both runs again, in one snapshot so that its checks cover both."""
    evals = []
    for each in checks:
        if each.base and each.rejudged_id:
            reuse = reuse_for(plan, command, each.run.snapshot, each.judge)
            evals.append(replace(each.evaluation, runs=[PlannedRun(each.judge, each.run.id, reuse)]))
            evals.append(
                Eval(
                    each.base,
                    each.evaluation.benchmark,
                    [PlannedRun(each.judge, each.rejudged_id, reuse)],
                    policy=each.run.policy,
                )
            )
    plan.evals += evals
    return evals


def compare_night(
    home: Home, result: Result, checks: Sequence[BaselineCheck], alpha: float, group_by: Sequence[str] = ()
) -> Night:
    """Give each run its outcome, and store it. All of one model's comparisons are one Holm family.

    `result` also holds the baselines that tonight's judge has judged again.
    """
    correct = Corrector(home)
    result = replace(result, runs=[with_slices(correct(run), group_by) for run in result.runs])
    made = {run.id: run for run in result.runs}
    check_of = {each.run.id: each for each in checks}
    rejudged = {each.run.id: made[each.rejudged_id] for each in checks if each.rejudged_id in made}
    result = _tonight_only(result, list(rejudged.values()))
    outcomes: dict[str, NightOutcome] = {}
    families: dict[str, list[tuple[Run, Run]]] = {}
    for run in result.runs:
        if isinstance(found := rejudged.get(run.id) or _compared_with(run, check_of[run.id].baseline, correct), Run):
            families.setdefault(run.model, []).append((found, run))
        else:
            outcomes[run.id] = found
    comparisons = [
        comparison for pairs in families.values() for comparison in compare_runs(pairs, alpha, "headline", group_by)
    ]
    moved = []
    for comparison in comparisons:
        run, status, reasons = comparison.new, comparison.status, _reasons(comparison)
        check = check_of[run.id]
        if check.unchecked:
            status, reasons = "regression" if status == "regression" else "inconclusive", [*reasons, check.unchecked]
        if run.id in rejudged and (before := check.base and correct(check.base)):
            reasons.append(
                f"The baseline's replies were judged again, since {check.judge_change}: "
                f"run {before.id} gave {_rate(before)}, and run {comparison.base.id} gives {_rate(comparison.base)}."
            )
            if not comparison.base.doubts:
                set_baseline(home, comparison.base)
                if comparison.base.metric().value != before.metric().value:
                    moved.append(run)
        outcomes[run.id] = NightOutcome(comparison.base.id, status, " ".join(reasons))
    for run in result.runs:
        if outcomes[run.id].status == "baseline":
            set_baseline(home, run)
        save_outcome(home, run, outcomes[run.id])
    return Night(result, outcomes, comparisons, moved)


def _tonight_only(result: Result, rejudged: list[Run]) -> Result:
    unfinished = {
        f"The judge {run.judge} has not read all of the baseline's replies (run {run.id}). The next night goes on.": 3
        for run in rejudged
        if run.status != "complete"
    }
    runs = [run for run in result.runs if run.id not in {each.id for each in rejudged}]
    return replace(result, runs=runs, problems=result.problems | unfinished)


def _compared_with(run: Run, baseline: Baseline | None, correct: Corrector) -> Run | NightOutcome:
    """The run to compare with, or the outcome of a run that is compared with none."""
    tonight = f"Tonight has {_rate(run)}."
    if baseline is None or baseline.run_id == run.id:
        if run.doubts:
            return NightOutcome(None, "inconclusive", f"It cannot be the baseline. {tonight} {' '.join(run.doubts)}")
        return NightOutcome(None, "baseline", f"It starts a new series with {_rate(run)}, compared with nothing.")
    if run.unscored_samples == run.samples:
        return NightOutcome(baseline.run_id, "inconclusive", "No sample is scored.")
    if (base := baseline.run and correct(baseline.run)) is None:
        return NightOutcome(None, "lost baseline", f"{tonight} Its baseline's files are missing or damaged.")
    if reasons := [reason for kind, reason in differences(base, run).items() if kind != "prompts"]:
        reason = f"{tonight} Its baseline {base.id} has {_rate(base)}, but is not comparable: {'; '.join(reasons)}."
        return NightOutcome(base.id, "lost baseline", reason)
    return base


def _reasons(comparison: Comparison) -> list[str]:
    reasons = []
    if worse := [each for each in comparison.decisions if each.regression]:
        moves = (
            f"{each.title} from {each.base.value:.1f}% to {each.new.value:.1f}% (Holm's p {each.adjusted_p:.2g})"
            for each in sorted(worse, key=lambda each: each is not comparison.total)
        )
        reasons.append(
            f"Against its baseline {comparison.base.id}, {comparison.total.name} got worse: {'; '.join(moves)}."
        )
    elif comparison.doubts:
        reasons += [
            f"Tonight has {_rate(comparison.new)}, and its baseline {_rate(comparison.base)}.",
            *comparison.doubts,
        ]
    if (used := (comparison.base.corrected_samples, comparison.new.corrected_samples)) != (0, 0):
        reasons.append(f"People's corrections used: {used[0]:,} in the baseline, {used[1]:,} tonight.")
    if changed := str(comparison.changes):
        reasons.append(
            f"The prompts differ from the baseline's ({changed}), so {comparison.shared_prompts:,} are paired."
        )
    elif comparison.shared_prompts * comparison.new.condition.epochs < comparison.new.samples:
        reasons.append(f"Only {comparison.shared_prompts:,} prompts are within both runs' limits, and are compared.")
    return reasons


def _rate(run: Run) -> str:
    total = run.metric()
    return f"no {total.name}" if total.value is None else f"{total.name} {total.value:.1f}% (n={total.n:,})"
