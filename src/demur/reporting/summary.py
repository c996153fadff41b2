"""Runs and backfills as tables, and their figures as text."""

from operator import attrgetter

from demur.analysis.results import Backfilled, Move, Result
from demur.core.scales import TOTAL, Measure, Scale
from demur.core.text import digest, keyword
from demur.reporting.checks import checks_page
from demur.reporting.page import Alert, Heading, Page, Table
from demur.store.records import Condition, Metric, Run, Usage, grouped


def result_page(result: Result) -> Page:
    snapshot = [f"Snapshot: {result.snapshot}"] if result.snapshot else []
    decisions = [line for run in result.decisions for line in _decisions(run)]
    tables = [*runs_page(result.runs), *decisions, *candidates_page(result)]
    return [*tables, *checks_page(result.checks), *_closing_lines(result), *snapshot]


def candidates_page(result: Result) -> Page:
    """Several models or system prompts side by side, with each prompt set's headline rate."""
    if len({(run.model, run.condition.system_prompt) for run in result.runs}) < 2:
        return []
    columns = {(run.prompts_name, run.metric().name): run.scale_details for run in result.runs}
    header = [f"{title}\n{name}, %\n{direction(scale.headline)}" for (title, name), scale in columns.items()]
    rows = []
    for (candidate, judge), runs in grouped(result.runs, lambda run: (candidate_name(run), run.judge_name)).items():
        cells = {
            (run.prompts_name, run.metric().name): rate(run.metric()) + " (doubtful)" * bool(run.doubts) for run in runs
        }
        own = [check for check in result.checks if check.run in {run.id for run in runs}]
        passed = [f"{sum(check.status == 'passed' for check in own)} of {len(own)}"] * bool(result.checks)
        rows.append([candidate, judge, *(cells.get(column, "") for column in columns), *passed])
    checks = ["checks passed"] * bool(result.checks)
    return [Heading("Side by side"), Table(["candidate", "judge", *header, *checks], rows)]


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
        *(
            f"Run {each}: the model never wrote {count:,} of its {runs[each].samples:,} replies, so they stay unscored."
            for each, count in result.unwritten.items()
        ),
        *(f"Run {run.id}: {corrections_text(run)}" for run in result.runs if run.corrected_samples),
        *(Alert(f"Run {run.id}: {doubt}") for run in result.runs for doubt in result.doubts_of(run)),
        *_closing_lines(result),
    ]


def runs_page(runs: list[Run]) -> Page:
    return [block for group in side_by_side(runs) for block in _table_and_counts(group)]


def runs_table(runs: list[Run]) -> Table:
    header = [
        "id",
        "started (UTC)",
        "snapshot",
        "prompts",
        "model",
        "condition",
        "judge",
        "status",
        "unscored",
        "rate, %",
    ]
    return Table(header, [_run_row(run) for run in runs])


def _run_row(run: Run) -> list[str]:
    total, used = run.metric(), f", {run.corrected_samples:,} corrected" * bool(run.corrected_samples)
    return [
        *(run.id, f"{run.started:%Y-%m-%d %H:%M}", run.snapshot, run.prompts_name, run.model),
        *(condition_name(run).replace(", no system prompt", ""), run.judge_name),
        "doubtful" if run.doubts and run.status == "complete" else run.status,
        f"{run.unscored_samples}/{run.samples}",
        f"{total.name.removesuffix('_rate')} {interval(total.value, total.low, total.high)}{used}",
    ]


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


def condition_name(run: Run) -> str:
    """The condition in words. A short digest tells system prompts and guidelines apart without giving them away."""
    texts = (run.condition.system_prompt, run.condition.guidelines)
    names = ", ".join(filter(None, [run.variant, f"#{digest(*texts)[:4]}" * any(texts)]))
    return condition_text(run.condition) + (f" ({names})" if names else "")


def candidate_name(run: Run) -> str:
    """Like `candidate`, but it also marks a system prompt that its command had alone."""
    if run.variant or not run.condition.system_prompt:
        return run.candidate
    return f"{run.model} with #{digest(run.condition.system_prompt, run.condition.guidelines)[:4]}"


def corrections_text(run: Run) -> str:
    return f"Its rates use {run.corrected_samples:,} correction(s) by people, in place of the judge's labels."


def side_by_side(runs: list[Run]) -> list[list[Run]]:
    """The runs in groups that differ only in their subset."""
    same = attrgetter("snapshot", "benchmark", "prompt_set", "model", "condition", "limit", "judge", "grade_parse")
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
        Heading(f"{first.benchmark}: {first.candidate}, judged by {first.judge} ({first.grade_parse} parse)"),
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
    if run.corrected_samples:
        line += f" {corrections_text(run)}"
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
        *(f"{run.started:%Y-%m-%d}", run.title, run.candidate, move.source, run.id, run.judge),
        f"{run.unscored_samples}/{run.samples}",
        move.name,
        rate(run.metric(move.name)),
        *(["", "none", ""] if move.before is None else [f"{move.n:,}", f"{move.before:.1f}", f"{move.after:.1f}"]),
        "" if move.before is None or move.after is None else f"{move.after - move.before:+.1f}",
    ]
