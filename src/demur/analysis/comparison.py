"""Which runs can be compared, and what pairing them prompt by prompt shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Final, Literal

from demur.analysis.corrections import align_corrections
from demur.analysis.metrics import outcomes_by_group
from demur.analysis.overlap import Changes, changes, lost_to_decisions, paired_ids, same_prompt_set
from demur.analysis.results import Move
from demur.analysis.slices import sliced, slices_of
from demur.analysis.stats.gate import Case, Decision, Outcomes, decide
from demur.core.scales import NEITHER, TOTAL, Measure
from demur.store.records import Run, Stage

Status = Literal["regression", "inconclusive", "no regression"]
Metrics = Literal["headline", "apart", "together"]
_FEW_PROMPTS: Final = 20
_MASKING: Final[list[tuple[str, Stage, str, str | None]]] = [
    ("Replies cut at the token limit", "replies", "outcome", "truncated"),
    (f"{NEITHER} verdicts", "verdicts", "label", NEITHER),
    ("Unscored samples", "verdicts", "label", None),
]


def differences(base: Run, new: Run) -> dict[str, str]:
    """What sets two runs' rates apart: a reason for each of `prompts`, `condition` and `judge`."""
    one, other, was, now = base.judge_details, new.judge_details, base.judge_setup, new.judge_setup
    settings = [
        name.replace("_", " ") + (f" ({before} and then {after})" if isinstance(after, int | float) else "")
        for name, before in base.condition
        if before != (after := getattr(new.condition, name))
    ]
    checks = [
        ("prompts", base.title != new.title, f"one is of {base.title} and the other of {new.title}"),
        ("prompts", base.data.digest != new.data.digest, "their prompts or rubrics differ"),
        ("condition", settings, f"their conditions differ in {' and '.join(settings)}"),
        (
            "judge",
            one.target != other.target and not one.same_as(other),
            f"one was judged by {base.judge} and the other by {new.judge}",
        ),
        ("judge", not one.same_as(other) and base.policy != new.policy, "the judge's policies differ"),
        ("judge", not one.same_as(other), "the judge's endpoint, parameters, key variable or weights differ"),
        ("judge", was.template != now.template, "the judge's templates differ"),
        (
            "judge",
            was.versions and now.versions and was.versions != now.versions,
            f"the judge's version was {', '.join(was.versions)} and then {', '.join(now.versions)}",
        ),
        ("judge", was.grade_parse != now.grade_parse, "their parse modes differ"),
        ("judge", base.scale_details != new.scale_details, "their scales' classes or metrics differ"),
    ]
    found: dict[str, str] = {}
    for kind, differs, reason in checks:
        if differs:
            found.setdefault(kind, reason)
    return found


def why_not_comparable(base: Run, new: Run) -> str | None:
    """Why two runs cannot be paired at all."""
    if base.title != new.title:
        return differences(base, new)["prompts"]
    if not same_prompt_set(base, new):
        return "their prompts or rubrics differ, so that they share less than half"
    return None if shared_measures(base, new) else f"{base.judge} and {new.judge} give no metric in common"


def shared_measures(base: Run, new: Run) -> list[Measure]:
    names = {measure.name for measure in base.scale_details.measures}
    return [measure for measure in new.scale_details.measures if measure.name in names]


@dataclass(frozen=True)
class Comparison:
    """Two runs, and the decision for each metric and group. The first metric is the headline one."""

    base: Run
    new: Run
    base_ids: dict[str, str]
    """The prompts that both runs asked: the base's id by the new run's, which the decisions use."""
    changes: Changes
    decisions: list[Decision]
    rises: list[Decision]
    """The kinds of sample that can hide a regression, and that are significantly more common in the new run."""
    one_sided: list[str]
    """The prompts that the judge labelled alike in both runs, and that a person corrected in only one."""

    @property
    def shared_prompts(self) -> int:
        return len(self.base_ids)

    @property
    def total(self) -> Decision:
        return next(decision for decision in self.decisions if decision.title == TOTAL)

    @property
    def doubts(self) -> list[str]:
        """Why the absence of a regression cannot be relied on."""
        doubts = [
            f"Run {run.id}: {doubt}"
            for run in (self.base, self.new)
            for doubt in filter(None, [run.unscored_warning, run.unreadable_warning])
        ]
        before, now = (run.samples // run.condition.epochs for run in (self.base, self.new))
        # A smaller run is enough for a larger one, unless it is too small to show much.
        fewest = (min if self.shared_prompts >= _FEW_PROMPTS else max)(before, now)
        if not self.total.paired.n:
            doubts.append("No prompt is scored in both runs.")
        elif 2 * self.shared_prompts < fewest:
            doubts.append(f"Only {self.shared_prompts:,} of {fewest:,} prompts are in both runs, which is under half.")
        doubts += [
            f"{each.name} rose from {each.base.value:.1f}% to {each.new.value:.1f}%, which could hide a regression."
            for each in self.rises
        ]
        if hidden := dict.fromkeys(decision.title for decision in self.decisions if decision.inconclusive):
            doubts.append(f"The newly unscored samples could hide a regression in: {'; '.join(hidden)}.")
            if self.one_sided:
                doubts.append(
                    "They include prompts that were corrected only in the new run: check them in the base too."
                )
            if lost := lost_to_decisions(self.base, self.new):
                doubts.append(
                    f"They include {len(lost):,} prompts for which the judge no longer gives this `expected`."
                )
        return doubts

    @property
    def status(self) -> Status:
        if any(decision.regression for decision in self.decisions):
            return "regression"
        return "inconclusive" if self.doubts else "no regression"

    def as_json(self) -> dict[str, Any]:
        texts = self.prompt_texts()
        flipped = {"worse": self.total.worse, "better": self.total.better}
        return {
            "base": self.base.id,
            "new": self.new.id,
            "status": self.status,
            "doubts": self.doubts,
            "shared_prompts": self.shared_prompts,
            "corrected_samples": {"base": self.base.corrected_samples, "new": self.new.corrected_samples},
            "corrected_on_one_side": self.one_sided,
            "prompts": vars(self.changes),
            "comparisons": self.comparisons(),
            "flipped": [
                {"id": each, "for_the": way, "prompt": texts[each]} for way in flipped for each in flipped[way]
            ],
        }

    def prompt_texts(self) -> dict[str, str]:
        return {row["id"]: row["prompt"] for row in self.new.table("prompts", ["id", "prompt"]).to_pylist()}

    def comparisons(self) -> list[dict[str, Any]]:
        return [
            {
                "name": each.name,
                "group": each.group,
                "by": each.by,
                "base": each.base.value,
                "new": each.new.value,
                "difference": each.paired.difference,
                "low": each.paired.low,
                "high": each.paired.high,
                "p": each.paired.p,
                "adjusted_p": each.adjusted_p,
                "n": each.paired.n,
                "regression": each.regression,
                "inconclusive": each.inconclusive,
                "improvement": each.improvement,
            }
            for each in self.decisions
        ]


def compare_runs(
    pairs: Sequence[tuple[Run, Run]], alpha: float, metrics: Metrics = "apart", group_by: Sequence[str] = ()
) -> list[Comparison]:
    """Compare each base with its new run. One Holm family holds the headline metrics of all groups, slices and pairs.

    Each further metric is left out (`headline`), is a family of its own (`apart`), or joins that family if it has a
    better direction (`together`).
    """
    families: dict[int, list[tuple[int, Measure, Case]]] = {}
    masking: list[tuple[int, Case]] = []
    ids = [paired_ids(base, new) for base, new in pairs]
    one_sided: list[set[str]] = [set() for _ in pairs]
    for index, (base, new) in enumerate(pairs):
        before, after = base.table("verdicts"), new.table("verdicts")
        own, slices = {measure.name: measure for measure in base.scale_details.measures}, slices_of(new, list(group_by))
        lost = lost_to_decisions(base, new)
        paired = ids[index] | {each: each for each in lost}
        for rank, measure in enumerate(shared_measures(base, new)[: 1 if metrics == "headline" else None]):
            was = outcomes_by_group(before, own[measure.name])[TOTAL]
            groups = outcomes_by_group(after, measure)
            one_sided[index] |= align_corrections(base, new, measure, was, groups[TOTAL], ids[index])
            by_column = [(None, groups), *((by, sliced(groups[TOTAL], values)) for by, values in slices.items())]
            # They are still in the file, so they count as newly unscored.
            groups[TOTAL] = groups[TOTAL] | {each: [None] * new.condition.epochs for each in lost}
            for by, group, now in ((by, *each) for by, found in by_column for each in found.items()):
                case = replace(_case(measure.name, group, was, now, paired, measure.better != "lower"), by=by)
                if case.base or (by, group) == (None, TOTAL):
                    families.setdefault(0 if metrics == "together" and measure.better else rank, []).append(
                        (index, measure, case)
                    )
        masking += [(index, case) for case in _masking_cases(base, new, ids[index])]
    rises = list(zip(masking, decide([case for _, case in masking], alpha), strict=True))
    decided: list[list[Decision]] = [[] for _ in pairs]
    for family in families.values():
        for (index, measure, _), decision in zip(family, decide([case for *_, case in family], alpha), strict=True):
            # In `paper` mode a broken judge's reviews count as NEITHER, which is no change in the model.
            void = any(run.grade_parse == "paper" and run.unreadable_warning for run in pairs[index])
            gated = measure.better and not void
            ungated = replace(decision, regression=False, inconclusive=False, improvement=False)
            decided[index].append(decision if gated else ungated)
    return [
        Comparison(
            *pair,
            base_ids=ids[index],
            changes=changes(*pair),
            decisions=decided[index],
            one_sided=sorted(one_sided[index]),
            rises=[decision for (at, _), decision in rises if at == index and decision.regression],
        )
        for index, pair in enumerate(pairs)
    ]


def _case(name: str, group: str, base: Outcomes, new: Outcomes, ids: dict[str, str], higher_is_better: bool) -> Case:
    return Case(name, group, {each: base[ids[each]] for each in new if each in ids}, new, higher_is_better)


def _masking_cases(base: Run, new: Run, ids: dict[str, str]) -> Iterator[Case]:
    """A case for each kind of sample that says little about the model, if the new run has any. All are one family."""

    def marked(run: Run, stage: Stage, column: str, value: str | None) -> Outcomes:
        outcomes: dict[str, list[int | None]] = {}
        for prompt, found in zip(*run.table(stage, ["id", column]).to_pydict().values(), strict=True):
            outcomes.setdefault(prompt, []).append(int(found == value))
        return outcomes

    for name, stage, column, value in _MASKING:
        # The replies are the largest table, and the record has their count.
        if new.truncated_samples if stage == "replies" else value in new.table(stage)[column].unique().to_pylist():
            was, now = (marked(run, stage, column, value) for run in (base, new))
            yield _case(name, TOTAL, was, now, ids, higher_is_better=False)


def moves(source: Run, run: Run) -> list[Move]:
    """How far a backfill's judge moved each of a run's rates."""
    if not (measures := shared_measures(source, run)):
        return [Move(source.id, run.id, run.metric().name, None, run.metric().value, run.metric().n)]
    own = {measure.name: measure for measure in source.scale_details.measures}
    old, new, found = source.table("verdicts"), run.table("verdicts"), []
    for measure in measures:
        was, now = outcomes_by_group(old, own[measure.name])[TOTAL], outcomes_by_group(new, measure)[TOTAL]
        scored = ([pair for pair in zip(was[prompt], now[prompt], strict=True) if None not in pair] for prompt in now)
        means = [list(map(fmean, zip(*epochs, strict=True))) for epochs in scored if epochs]
        before, after = (100 * fmean(each[side] for each in means) if means else None for side in (0, 1))
        found.append(Move(source.id, run.id, measure.name, before, after, len(means)))
    return found
