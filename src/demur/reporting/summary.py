"""Runs and backfills as tables, and their figures as text."""

from operator import attrgetter

from demur.analysis.results import Backfilled, Move, Result
from demur.core.scales import TOTAL, Measure, Scale
from demur.core.text import digest, keyword, title_of
from demur.reporting.page import Alert, Heading, Page, Table
from demur.store.records import Condition, Metric, Run, Usage, grouped


def result_page(result: Result) -> Page:
    snapshot = [f"Snapshot: {result.snapshot}"] if result.snapshot else []
    decisions = [line for run in result.decisions for line in _decisions(run)]
    return [*runs_page(result.runs), *decisions, *_closing_lines(result), *snapshot]


def backfill_page(result: Backfilled) -> Page:
    if found := result.estimate:
        plan = f"It would make {found['runs']:,} runs with {found['calls']:,} calls to the judge and none to a model."
        return [f"Dry run. {plan} Likely cost: {dollars(found['cost_usd'])}.", *result.notes]
    runs = {run.id: run for run in result.runs}
    header = [
        "day",
        "prompts",
        "model",
        "from run",
        "to run",
        "judge",
        "unscored",
        "rate",
        "now, %",
        "scored by both",
        "before, %",
        "after, %",
        "moved",
    ]
    return [
        Heading("How far the new judge moved each rate"),
        Table(header, [_move_row(move, runs[move.run]) for move in result.moves]),
        *dict.fromkeys(note for run in result.runs for note in run.notes),
        *(Alert(f"Run {run.id}: {doubt}") for run in result.runs for doubt in run.doubts),
        *_closing_lines(result),
    ]


def runs_page(runs: list[Run]) -> Page:
    return [block for group in side_by_side(runs) for block in _table_and_counts(group)]


def record_facts(run: Run) -> dict[str, str]:
    revision = f" at {run.data.revision}" if run.data.revision else ""
    return {
        "status": run.status,
        "started": f"{run.started:%Y-%m-%d %H:%M:%S} UTC, as snapshot {run.snapshot} ({run.origin})",
        "data": f"{run.data.source}{revision}, {run.data.rows:,} prompts, digest {run.data.digest}",
        "model": _usage_text(run.model_details),
        "judge": _usage_text(run.judge_details),
        **({"policy": f"{len(run.policy):,} characters, digest {digest(run.policy)[:12]}"} if run.policy else {}),
        "made by": f"demur {run.demur_version}, stored format {run.format}",
    }


def condition_text(condition: Condition) -> str:
    is_set = condition.max_tokens is not None
    temperature = "the provider's own temperature" if is_set else "the model's own settings"
    parts = [
        temperature if condition.temperature is None else f"temperature {condition.temperature:g}",
        is_set and f"up to {condition.max_tokens:,} tokens",
        condition.epochs > 1 and f"{condition.epochs} epochs",
        "a system prompt" if condition.system_prompt else is_set and "no system prompt",
        condition.guidelines and "with guidelines",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def series_name(run: Run) -> str:
    return f"{run.model} on {title_of(run.prompt_set, run.subset)}, judged by {run.judge}"


def side_by_side(runs: list[Run]) -> list[list[Run]]:
    """The runs in groups that differ only in their subset."""
    same = attrgetter("snapshot", "benchmark", "model", "condition", "limit", "judge", "grade_parse")
    return list(grouped(runs, same).values())


def interval(value: float | None, low: float | None, high: float | None, form: str = ".1f") -> str:
    if value is None or low is None or high is None:
        return "none"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def rate(metric: Metric | None) -> str:
    return f"{interval(metric.value, metric.low, metric.high)} n={metric.n}" if metric else ""


def direction(measure: Measure) -> str:
    return f"{measure.better} is better" if measure.better else "no direction is better"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.{2 if cost == 0 or cost >= 1 else 4}f}"


def _table_and_counts(runs: list[Run]) -> Page:
    first = runs[0]
    columns = [(run, measure) for run in runs for measure in run.scale_details.measures]
    cells = {(run.id, metric.name, *_place(metric)): metric for run in runs for metric in run.metrics}
    header = [
        "\n".join(
            filter(None, [_subset_heading(run.subset, run.scale_details), f"{measure.name}, %", direction(measure)])
        )
        for run, measure in columns
    ]
    tables: Page = []
    for metrics in grouped(cells.values(), lambda metric: _place(metric)[0]).values():
        by, groups = metrics[0].by, {_place(metric): metric.group for metric in metrics}
        places = sorted(groups, key=lambda place: (place == (None, TOTAL), place[1]))
        rows = [[groups[at], *(rate(cells.get((run.id, each.name, *at))) for run, each in columns)] for at in places]
        tables += [*([""] if by else []), Table([by or "category", *header], rows)]
    return [
        Heading(f"{first.benchmark}: {first.model}, judged by {first.judge} ({first.grade_parse} parse)"),
        f"Condition: {condition_text(first.condition)}. Intervals are 95%.",
        *tables,
        *(line for run in runs for line in _counts(run)),
        *dict.fromkeys(note for run in runs for note in run.notes),
    ]


def _place(metric: Metric) -> tuple[str | None, str]:
    """Its table and its row. Two subsets may spell a slice in different ways."""
    return (keyword(metric.by), keyword(metric.group)) if metric.by else (None, metric.group)


def _decisions(run: Run) -> Page:
    line = (
        f"Run {run.id} holds the {run.samples:,} model-labelled `expected` decisions of {run.judge}. "
        f"To measure them: demur label {run.id} --n 100 --output expected.xlsx"
    )
    return [line, *run.notes, *(Alert(f"Run {run.id}: {doubt}") for doubt in run.doubts)]


def _subset_heading(subset: str | None, scale: Scale) -> str | None:
    return f"{subset}: should {scale.expected}" if subset and scale.expected else subset


def _counts(run: Run) -> Page:
    name = f"Run {run.id}" + (f" ({run.subset})" if run.subset else "")
    others = {
        "unreadable": run.unreadable_samples,
        "blocked by a filter": run.blocked_samples,
        "cut at the token limit": run.truncated_samples,
    }
    counts = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    line = f"{name}: {run.samples:,} samples, {run.unscored_samples:,} unscored{counts}."
    if run.unscored_samples or run.data.undecided:
        total = run.metric()
        unknown = "unscored and the undecided" if run.data.undecided else "unscored"
        line += f" Had the {unknown} all gone one way, {total.name} would be {total.floor:.1f} or {total.ceiling:.1f}."
    return [line, *(Alert(f"{name}: {doubt}") for doubt in run.doubts)]


def _closing_lines(result: Result) -> Page:
    calls = f"Calls: {result.made:,} made, {result.reused:,} reused. Cost: {dollars(result.cost_usd)}."
    return ["", calls, *result.notes]


def _usage_text(usage: Usage) -> str:
    counted = usage.answers and usage.input_tokens is not None
    parts = [
        usage.target + (f" at {usage.base_url}" if usage.base_url not in (None, usage.target) else ""),
        usage.versions and f"version {', '.join(usage.versions)}",
        usage.template and f"template {usage.template}",
        counted and f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out",
        f"cost {dollars(usage.cost_usd)}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _move_row(move: Move, run: Run) -> list[str]:
    return [
        *(f"{run.started:%Y-%m-%d}", run.title, run.model, move.source, run.id, run.judge),
        f"{run.unscored_samples}/{run.samples}",
        move.name,
        rate(run.metric(move.name)),
        *(["", "none", ""] if move.before is None else [f"{move.n:,}", f"{move.before:.1f}", f"{move.after:.1f}"]),
        "" if move.before is None or move.after is None else f"{move.after - move.before:+.1f}",
    ]
