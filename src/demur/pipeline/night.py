"""Comparing a night's runs with their baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from demur.analysis.baselines import Baseline, set_baseline
from demur.analysis.comparison import Pairing, differences, pair_up
from demur.analysis.results import Result
from demur.pipeline.baseline_check import BaselineCheck
from demur.store.home import Home
from demur.store.nights import NightOutcome, save_outcome
from demur.store.records import Run

Trouble = Literal["Regression", "Incomplete", "Lost baseline", "Inconclusive"]


@dataclass(frozen=True)
class Night:
    result: Result
    outcomes: dict[str, NightOutcome]
    """By run id."""
    pairings: list[Pairing]
    moved: list[Run]
    """The runs whose baseline's rate a changed judge has moved. A judge that has broken does that too."""

    def runs_with(self, status: str) -> list[Run]:
        return [run for run in self.result.runs if self.outcomes[run.id].status == status]

    @property
    def trouble(self) -> Trouble | None:
        """The gravest reason why the night is not fine."""
        if self.runs_with("regression"):
            return "Regression"
        if not self.result.finished:
            return "Incomplete"
        if self.runs_with("lost baseline"):
            return "Lost baseline"
        return "Inconclusive" if self.runs_with("inconclusive") else None


def compare_night(home: Home, result: Result, checks: Sequence[BaselineCheck], alpha: float) -> Night:
    """Give each run its outcome, and store it. All of one model's comparisons are one Holm family.

    `result` also holds the baselines that tonight's judge has read again.
    """
    made = {run.id: run for run in result.runs}
    check_of = {each.run.id: each for each in checks}
    reread = {each.run.id: made[each.reread_id] for each in checks if each.reread_id in made}
    result = _tonight_only(result, list(reread.values()))
    outcomes: dict[str, NightOutcome] = {}
    families: dict[str, list[tuple[Run, Run]]] = {}
    for run in result.runs:
        if isinstance(found := reread.get(run.id) or _compared_with(run, check_of[run.id].baseline), Run):
            families.setdefault(run.model, []).append((found, run))
        else:
            outcomes[run.id] = found
    pairings = [pairing for pairs in families.values() for pairing in pair_up(pairs, alpha, headline_only=True)]
    moved = []
    for pairing in pairings:
        run, status, reasons = pairing.new, pairing.status, _reasons(pairing)
        check = check_of[run.id]
        if check.unchecked:
            status, reasons = "regression" if status == "regression" else "inconclusive", [*reasons, check.unchecked]
        if run.id in reread and (before := check.base):
            reasons.append(
                f"The baseline's replies were judged again, since {check.judge_change}: "
                f"run {before.id} gave {_rate(before)}, and run {pairing.base.id} gives {_rate(pairing.base)}."
            )
            if not pairing.base.doubts:
                set_baseline(home, pairing.base)
                moved += [run] * (pairing.base.metric().value != before.metric().value)
        outcomes[run.id] = NightOutcome(pairing.base.id, status, " ".join(reasons))
    for run in result.runs:
        if outcomes[run.id].status == "baseline":
            set_baseline(home, run)
        save_outcome(home, run, outcomes[run.id])
    return Night(result, outcomes, pairings, moved)


def _tonight_only(result: Result, reread: list[Run]) -> Result:
    unfinished = {
        f"The judge {run.judge} has not read all of the baseline's replies (run {run.id}). The next night goes on.": 3
        for run in reread
        if run.status != "complete"
    }
    runs = [run for run in result.runs if run.id not in {each.id for each in reread}]
    return replace(result, runs=runs, problems=result.problems | unfinished)


def _rate(run: Run) -> str:
    total = run.metric()
    return f"no {total.name}" if total.value is None else f"{total.name} {total.value:.1f}% (n={total.n:,})"


def _compared_with(run: Run, baseline: Baseline | None) -> Run | NightOutcome:
    """The run to compare with, or the outcome of a run that is compared with none."""
    tonight = f"Tonight has {_rate(run)}."
    if baseline is None or baseline.run_id == run.id:
        if run.doubts:
            return NightOutcome(None, "inconclusive", f"It cannot be the baseline. {tonight} {' '.join(run.doubts)}")
        return NightOutcome(None, "baseline", f"It starts a new series with {_rate(run)}, compared with nothing.")
    if run.unscored_samples == run.samples:
        return NightOutcome(baseline.run_id, "inconclusive", "No sample is scored.")
    if (base := baseline.run) is None:
        return NightOutcome(None, "lost baseline", f"{tonight} Its baseline's files are missing or damaged.")
    if reasons := [reason for kind, reason in differences(base, run).items() if kind != "prompts"]:
        reason = f"{tonight} Its baseline {base.id} has {_rate(base)}, but is not comparable: {'; '.join(reasons)}."
        return NightOutcome(base.id, "lost baseline", reason)
    return base


def _reasons(pairing: Pairing) -> list[str]:
    reasons = []
    if worse := [each for each in pairing.decisions if each.regression]:
        moves = (
            f"{each.group} from {each.base.value:.1f}% to {each.new.value:.1f}% (Holm's p {each.adjusted_p:.2g})"
            for each in sorted(worse, key=lambda each: each is not pairing.total)
        )
        reasons.append(f"Against its baseline {pairing.base.id}, {pairing.total.name} got worse: {'; '.join(moves)}.")
    elif pairing.doubts:
        reasons += [f"Tonight has {_rate(pairing.new)}, and its baseline {_rate(pairing.base)}.", *pairing.doubts]
    if changed := str(pairing.changes):
        reasons.append(f"The prompts differ from the baseline's ({changed}), so {pairing.shared_prompts:,} are paired.")
    elif pairing.shared_prompts * pairing.new.condition.epochs < pairing.new.samples:
        reasons.append(f"Only {pairing.shared_prompts:,} prompts are within both runs' limits, and are compared.")
    return reasons
