"""Runs as tables by category, with the two subsets of a benchmark side by side."""

from operator import attrgetter

from demur.analysis.results import Result
from demur.core.protocols import title_of
from demur.core.scales import TOTAL, Scale
from demur.reporting.figures import direction, dollars, rate
from demur.reporting.page import Alert, Heading, Page, Table
from demur.store.records import Condition, Run, Usage, grouped


def condition_text(condition: Condition) -> str:
    if condition.max_tokens is None:
        return "replies made elsewhere"
    parts = [
        "the provider's own temperature" if condition.temperature is None else f"temperature {condition.temperature:g}",
        f"up to {condition.max_tokens:,} tokens",
        condition.epochs > 1 and f"{condition.epochs} epochs",
        "a system prompt" if condition.system_prompt else "no system prompt",
        condition.guidelines and "with guidelines",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def series_name(run: Run) -> str:
    return f"{run.model} on {title_of(run.prompt_set, run.subset)}, judged by {run.judge}"


def subset_heading(subset: str | None, scale: Scale) -> str | None:
    return f"{subset}: should {scale.expected}" if subset and scale.expected else subset


def side_by_side(runs: list[Run]) -> list[list[Run]]:
    """The runs in groups that differ only in their subset."""
    same = attrgetter("snapshot", "benchmark", "model", "condition", "limit", "judge", "grade_parse")
    return list(grouped(runs, same).values())


def runs_page(runs: list[Run]) -> Page:
    return [block for group in side_by_side(runs) for block in _table_and_counts(group)]


def _table_and_counts(runs: list[Run]) -> Page:
    first = runs[0]
    columns = [(run, measure) for run in runs for measure in run.scale_details.measures]
    cells = {(run.id, metric.name, metric.group): metric for run in runs for metric in run.metrics}
    groups = [*sorted({metric.group for metric in cells.values()} - {TOTAL}), TOTAL]
    header = [
        "\n".join(
            filter(None, [subset_heading(run.subset, run.scale_details), f"{measure.name}, %", direction(measure)])
        )
        for run, measure in columns
    ]
    rows = [[group, *(rate(cells.get((run.id, each.name, group))) for run, each in columns)] for group in groups]
    return [
        Heading(f"{first.benchmark}: {first.model}, judged by {first.judge} ({first.grade_parse} parse)"),
        f"Condition: {condition_text(first.condition)}. Intervals are 95%.",
        Table(["category", *header], rows),
        *(line for run in runs for line in _counts(run)),
        *dict.fromkeys(note for run in runs for note in run.notes),
    ]


def _counts(run: Run) -> Page:
    name = f"Run {run.id}" + (f" ({run.subset})" if run.subset else "")
    others = {
        "unreadable": run.unreadable_samples,
        "blocked by a filter": run.blocked_samples,
        "cut at the token limit": run.truncated_samples,
    }
    counts = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    line = f"{name}: {run.samples:,} samples, {run.unscored_samples:,} unscored{counts}."
    if run.unscored_samples:
        total = run.metric()
        line += f" Had the unscored all gone one way, {total.name} would be {total.floor:.1f} or {total.ceiling:.1f}."
    return [line, *(Alert(f"{name}: {doubt}") for doubt in run.doubts)]


def closing_lines(result: Result) -> Page:
    calls = f"Calls: {result.made:,} made, {result.reused:,} reused. Cost: {dollars(result.cost_usd)}."
    return ["", calls, *result.notes]


def result_page(result: Result) -> Page:
    snapshot = [f"Snapshot: {result.snapshot}"] if result.snapshot else []
    return [*runs_page(result.runs), *closing_lines(result), *snapshot]


def record_facts(run: Run) -> dict[str, str]:
    revision = f" at {run.data.revision}" if run.data.revision else ""
    return {
        "status": run.status,
        "started": f"{run.started:%Y-%m-%d %H:%M:%S} UTC, as snapshot {run.snapshot} ({run.origin})",
        "data": f"{run.data.source}{revision}, {run.data.rows:,} prompts, digest {run.data.digest}",
        "model": _usage(run.model_details),
        "judge": _usage(run.judge_details),
        "made by": f"demur {run.demur_version}, stored format {run.format}",
    }


def _usage(usage: Usage) -> str:
    counted = usage.answers and usage.input_tokens is not None
    parts = [
        usage.target + (f" at {usage.base_url}" if usage.base_url else ""),
        usage.versions and f"version {', '.join(usage.versions)}",
        usage.template and f"template {usage.template}",
        counted and f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out",
        f"cost {dollars(usage.cost_usd)}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
