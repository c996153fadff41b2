"""A comparison of two runs or snapshots, for people."""

from demur.analysis.comparison import Comparison, shared_measures
from demur.analysis.snapshots import ComparisonResult
from demur.analysis.stats.gate import Decision
from demur.core.text import shortened
from demur.reporting.checks import checks_page
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import direction, interval

_FLIPS_SHOWN = 10


def compare_page(found: ComparisonResult) -> Page:
    """With several parts, it starts with the result and a line for each."""
    line = f"Result: {found.status}."
    result = line if found.exit_status == 0 else Alert(line)
    improved = [
        f"Significantly better: {part.new.series}: {each.name} in {each.title}, {figures_text(each)}."
        for part in found.parts
        for each in part.decisions
        if each.improvement
    ]
    if len(improved) > _FLIPS_SHOWN:
        improved[_FLIPS_SHOWN:] = [f"{len(improved) - _FLIPS_SHOWN:,} more are marked `better` in the tables."]
    facts: Page = [*found.notes, *improved, *map(Alert, found.gaps), *checks_page(found.checks)]
    if len(found.parts) == 1:
        return [*comparison_page(found.parts[0]), *facts, result]
    header = ["prompts", "candidate", "judge", "metric", "n", "base, %", "new, %", "difference (95%)", "result"]
    return [
        Heading(f"{found.base} against {found.new}"),
        result,
        Table(header, [_part_row(part) for part in found.parts]),
        *facts,
        *(block for part in found.parts for block in comparison_page(part)),
        "",
        result,
    ]


def _part_row(part: Comparison) -> list[str]:
    new = part.new
    return [new.prompts_name, new.candidate, new.judge_name, part.total.name, *_row(part.total)[1:5], part.status]


def comparison_page(comparison: Comparison, with_prompts: bool = True) -> Page:
    base, new = comparison.base, comparison.new
    sides = f"{base.candidate} ({base.id}) against {new.candidate} ({new.id})"
    page: Page = [Heading(f"{new.prompts_name}: {sides}, judged by {new.judge_name}")]
    if any(used := [base.corrected_samples, new.corrected_samples]):
        page.append(f"People's corrections used: {used[0]:,} in the base, {used[1]:,} in the new run.")
    if comparison.one_sided:
        page.append(
            _listed("corrected in one run only, with the same verdict in both, so no flip", comparison.one_sided)
        )
    if changed := str(comparison.changes):
        page.append(
            f"The prompts differ ({changed}), so the runs are paired on the {comparison.shared_prompts} they share."
        )
        page += [_listed(what, ids) for what, ids in vars(comparison.changes).items() if ids]
    elif base.limit != new.limit:
        page.append(
            f"The runs have different limits, and are paired on the {comparison.shared_prompts} prompts they share."
        )
    header = ["category", "n", "base, %", "new, %", "difference (95%)", "p", "Holm's p", ""]
    for measure in shared_measures(base, new):
        if rows := [_row(decision) for decision in comparison.decisions if decision.name == measure.name]:
            page += [f"{measure.name}: {direction(measure)}", Table(header, rows)]
    return [*page, *_flips(comparison, with_prompts), *map(Alert, comparison.doubts)]


def _listed(what: str, ids: list[str]) -> str:
    more = f" and {len(ids) - _FLIPS_SHOWN:,} more" if len(ids) > _FLIPS_SHOWN else ""
    return f"{what.capitalize()}: {', '.join(map(shortened, ids[:_FLIPS_SHOWN]))}{more}."


def _row(decision: Decision) -> list[str]:
    paired = decision.paired
    marks = {"REGRESSION": decision.regression, "inconclusive": decision.inconclusive, "better": decision.improvement}
    return [
        decision.title,
        str(paired.n),
        *("none" if rate.value is None else f"{rate.value:.1f}" for rate in (decision.base, decision.new)),
        interval(paired.difference, paired.low, paired.high, "+.1f"),
        f"{paired.p:.2g}",
        f"{decision.adjusted_p:.2g}",
        next((word for word, holds in marks.items() if holds), ""),
    ]


def _flips(comparison: Comparison, with_prompts: bool) -> Page:
    flipped = {"worse": comparison.total.worse, "better": comparison.total.better}
    line = f"{len(flipped['worse'])} prompts flipped for the worse and {len(flipped['better'])} for the better."
    if not any(flipped.values()):
        return [line]
    if any(len(ids) > _FLIPS_SHOWN for ids in flipped.values()):
        line += f" The first {_FLIPS_SHOWN} each way follow; `demur compare --json` and `demur report` give them all."
    rows = [[way, each] for way, ids in flipped.items() for each in ids[:_FLIPS_SHOWN]]
    if not with_prompts:
        return [line, Table(["for the", "id"], rows)]
    texts = comparison.prompt_texts()
    return [line, Table(["for the", "id", "prompt"], [[way, each, shortened(texts[each])] for way, each in rows])]


def figures_text(decision: Decision) -> str:
    _, n, base, new, difference, _, adjusted, _ = _row(decision)
    return f"{base}% to {new}% over {n} prompts: {difference} points, Holm's p {adjusted}"
