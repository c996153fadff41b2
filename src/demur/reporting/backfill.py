"""A backfill, as one line for each rate that it read anew."""

from demur.analysis.backfill import Backfilled, Move
from demur.reporting.figures import dollars, rate
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import closing_lines
from demur.store.records import Run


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
        Table(header, [_row(move, runs[move.run]) for move in result.moves]),
        *dict.fromkeys(note for run in result.runs for note in run.notes),
        *(Alert(f"Run {run.id}: {doubt}") for run in result.runs for doubt in run.doubts),
        *closing_lines(result),
    ]


def _row(move: Move, run: Run) -> list[str]:
    return [
        *(f"{run.started:%Y-%m-%d}", run.title, run.model, move.source, run.id, run.judge),
        f"{run.unscored_samples}/{run.samples}",
        move.name,
        rate(run.metric(move.name)),
        *(["", "none", ""] if move.before is None else [f"{move.n:,}", f"{move.before:.1f}", f"{move.after:.1f}"]),
        "" if move.before is None or move.after is None else f"{move.after - move.before:+.1f}",
    ]
