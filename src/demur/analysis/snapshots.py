"""One result for two runs or two snapshots: their comparisons, the new side's checks, and what is lacking."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from demur.analysis.checks import Check, check_runs
from demur.analysis.comparison import Comparison, compare_runs, differences
from demur.analysis.matching import Matching, check_comparable, largest_runs, match
from demur.analysis.slices import check_runs_have
from demur.core.errors import BadInput
from demur.core.options import CompareOptions
from demur.core.printable import Printable
from demur.core.requirements import check_names
from demur.store.records import Run, grouped
from demur.store.runs import decisions_of


@dataclass(frozen=True, repr=False)
class ComparisonResult(Printable):
    base: str
    """A run's id, or a snapshot."""
    new: str
    parts: list[Comparison]
    checks: list[Check]
    gaps: list[str]
    """What the base has and the new side lacks, and other reasons outside the parts why this is no pass."""
    notes: list[str]

    @property
    def doubts(self) -> list[str]:
        """Why the absence of a regression cannot be relied on."""
        unsure = (str(check) for check in self.checks if check.status == "inconclusive")
        return [*dict.fromkeys(doubt for part in self.parts for doubt in part.doubts), *self.gaps, *unsure]

    @property
    def status(self) -> Literal["regression", "missed requirement", "inconclusive", "no regression"]:
        if any(part.status == "regression" for part in self.parts):
            return "regression"
        if any(check.status == "failed" for check in self.checks):
            return "missed requirement"
        return "inconclusive" if self.doubts else "no regression"

    @property
    def exit_status(self) -> int:
        return {"no regression": 0, "inconclusive": 3}.get(self.status, 1)

    def as_json(self) -> dict[str, Any]:
        """`comparisons` and `flipped` hold those of all parts. The fields of a lone part stand at the top too."""
        parts: list[dict[str, Any]] = [_place(part.new) | part.as_json() for part in self.parts]
        rows = {
            name: [_place(part.new) | row for part, each in zip(self.parts, parts, strict=True) for row in each[name]]
            for name in ("comparisons", "flipped")
        }
        return {
            **(parts[0] if len(parts) == 1 else {}),
            **{name: getattr(self, name) for name in ("base", "new", "status", "doubts", "notes")},
            **rows,
            "parts": [{name: value for name, value in part.items() if name not in rows} for part in parts],
            "checks": [asdict(check) for check in self.checks],
        }


def _place(run: Run) -> dict[str, str | None]:
    return {"run": run.id} | {
        name: getattr(run, name) for name in ("prompt_set", "subset", "model", "variant", "judge")
    }


@dataclass(frozen=True)
class Side:
    name: str
    """A run's id, or a snapshot."""
    runs: list[Run]

    @property
    def is_run(self) -> bool:
        return [run.id for run in self.runs] == [self.name]


def compare_sides(base: Side, new: Side, options: CompareOptions, damaged: Sequence[str] = ()) -> ComparisonResult:
    """`damaged` has a message for each record that could have been one of a snapshot's."""
    if two_runs := base.is_run and new.is_run:
        check_comparable(base.runs[0], new.runs[0], options.across)
        found = Matching([(base.runs[0], new.runs[0])])
    elif not (found := match(base.runs, new.runs, options.across)).pairs:
        names = (", ".join(dict.fromkeys(run.prompts_name for run in side.runs)) for side in (base, new))
        raise BadInput(
            f"{base.name} and {new.name} are not comparable: they have no prompt set in common "
            f"({' against '.join(names)}). Two files are one set if they share at least half."
        )
    check_runs_have([run for _, run in found.pairs], options.group_by)
    checked = largest_runs(new.runs)
    check_names(options.requirements, ((run.benchmark, run.subset, run.scale_details) for run in checked))
    decisions = {each.id: each for run in checked if (each := decisions_of(run))}
    lacking = (
        f"The base has {run.prompts_name} for {run.candidate} (run {run.id}), and the new side does not."
        for run in found.lacking
    )
    parts = compare_runs(found.pairs, options.alpha, "apart" if two_runs else "together", options.group_by)
    return ComparisonResult(
        base.name,
        new.name,
        parts,
        check_runs([*decisions.values(), *checked], options.requirements),
        [*lacking, *damaged, *([] if two_runs else _unsound(parts, [*decisions.values(), *checked]))],
        list(dict.fromkeys(_notes(found))),
    )


def _unsound(parts: list[Comparison], runs: list[Run]) -> Iterator[str]:
    """A whole snapshot passes only if all its runs are sound, and none is a small trial of what the base ran."""
    said = {doubt for part in parts for doubt in part.doubts}
    yield from (line for run in runs for doubt in run.doubts if (line := f"Run {run.id}: {doubt}") not in said)
    for base, new in ((part.base, part.new) for part in parts if not part.doubts):
        asked = base.samples // base.condition.epochs
        if new.limit and new.limit < min(asked / 2, new.data.rows):
            yield f"Run {new.id} has a limit of {new.limit:,}, under half of the base's {asked:,} prompts."


def _notes(found: Matching) -> Iterator[str]:
    changes = dict.fromkeys(change for pair in found.pairs for change in _changes(*pair))
    yield f"What differs: {'; '.join(changes)}." if changes else "No recorded setting differs between the sides."
    for side, name in enumerate(("base", "new side")):
        runs = [pair[side] for pair in found.pairs]
        for snapshot, own in grouped(runs, lambda run: run.snapshot).items():
            oldest = f"{min(run.reused_from or run.started for run in own):%Y-%m-%d %H:%M} UTC"
            if any(run.reused_from for run in own):
                yield f"The {name} reused replies that were stored in snapshot {snapshot}, the oldest from {oldest}."
            else:
                yield f"The {name}'s replies are from {oldest}, in snapshot {snapshot}."
    if any(base.replies_id == new.replies_id and base.judge == new.judge for base, new in found.pairs):
        yield "Both sides have the same stored replies, so this says nothing about a new model."
    for run in found.added:
        yield f"Only the new side has {run.prompts_name} for {run.candidate} (run {run.id}), so that is not compared."
    for run in found.unshared_judges:
        yield f"The judge {run.judge_name} has not read the largest run of both sides, and is left out."


def _changes(base: Run, new: Run) -> Iterator[str]:
    was, now = base.model_details, new.model_details
    facts = {
        "model": (base.model, new.model),
        "system prompt's file": (base.variant, new.variant) if base.variant and new.variant else (0, 0),
        "model's target": (was.target, now.target) if (was.target, now.target) != (base.model, new.model) else (0, 0),
        "endpoint": (was.base_url, now.base_url),
        "reported version": (", ".join(was.versions), ", ".join(now.versions)),
        "limit": (base.limit, new.limit),
        f"number of critical rows in {new.prompts_name}": (base.data.critical, new.data.critical),
    }
    for name, (before, after) in facts.items():
        if before != after:
            yield f"the {name} ({before or 'none'} and then {after or 'none'})"
    if (was.target, was.base_url) == (now.target, now.base_url) and not was.same_as(now):
        yield "the model's parameters, tools, key variable, weights or supplied replies"
    for kind, reason in differences(base, new).items():
        yield f"the prompts of {new.prompts_name}" if kind == "prompts" else reason
