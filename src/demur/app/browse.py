"""The commands that list, show and export stored runs, and move baselines."""

from itertools import combinations

from demur.analysis.baselines import set_baseline
from demur.analysis.overlap import same_prompt_set
from demur.analysis.results import Listing, Served, Written, cost_of
from demur.analysis.slices import check_run_has, with_slices
from demur.core.errors import BadInput
from demur.core.options import BaselineOptions, ExportOptions, RunsOptions, ShowOptions
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import interval, record_facts, runs_page, series_name
from demur.store.files.writing import write_table
from demur.store.home import Home
from demur.store.records import Run, all_runs, find_run, matching, unknown_models


def list_runs(options: RunsOptions) -> Listing:
    runs, damaged = all_runs(Home.current())
    unknown = unknown_models(runs, options.models)
    runs = matching(runs, options.models, options.since)
    return Listing(runs, cost_of(runs), notes=[*damaged, *filter(None, [unknown])])


def listing_page(listing: Listing) -> Page:
    header = ["id", "started (UTC)", "prompts", "model", "judge", "status", "unscored", "rate, %"]
    table = Table(header, [_row(run) for run in listing.runs]) if listing.runs else "No runs are stored."
    return [table, *map(Alert, listing.notes)]


def _row(run: Run) -> list[str]:
    total = run.metric()
    return [
        run.id,
        f"{run.started:%Y-%m-%d %H:%M}",
        run.title,
        run.model,
        run.judge if run.grade_parse == "strict" else f"{run.judge} (paper)",
        "doubtful" if run.doubts and run.status == "complete" else run.status,
        f"{run.unscored_samples}/{run.samples}",
        f"{total.name.removesuffix('_rate')} {interval(total.value, total.low, total.high)}",
    ]


def show(options: ShowOptions) -> Listing:
    home = Home.current()
    run = find_run(home, options.run)
    run.check_tables()  # Rates whose tables are damaged are reported, not shown.
    check_run_has(run, options.group_by)
    return Listing([with_slices(run, options.group_by)], run.cost_usd)


def show_page(listing: Listing) -> Page:
    (run,) = listing.runs
    return [*runs_page([run]), Heading("Record"), Table(["", ""], [list(fact) for fact in record_facts(run).items()])]


def export(options: ExportOptions) -> Written:
    samples = find_run(Home.current(), options.run).sample_table()
    write_table(samples, options.output)
    return Written(options.output, f"{len(samples):,} samples")


def baseline(options: BaselineOptions) -> Listing:
    """Either all the runs become baselines, or none does."""
    home = Home.current()
    runs = list({run.id: run for run in (find_run(home, prefix) for prefix in options.runs)}.values())
    for run in runs:
        if run.doubts:
            raise BadInput(f"Run {run.id} cannot be a baseline. {' '.join(run.doubts)}")
        run.check_tables()
    for one, other in combinations(runs, 2):
        if (one.model, one.judge) == (other.model, other.judge) and same_prompt_set(one, other):
            raise BadInput(f"Runs {one.id} and {other.id} are both of {series_name(other)}: give one of them.")
    notes = []
    for run in runs:
        before = set_baseline(home, run)
        was = {None: "They had none.", run.id: "It already was."}.get(before, f"It was {before}.")
        notes.append(f"Run {run.id} is the baseline for nights of {series_name(run)}. {was}")
    return Listing(runs, cost_of(runs), notes=notes)


def baseline_page(listing: Listing) -> Page:
    return [*listing.notes]


def written_page(written: Written) -> Page:
    return [f"Wrote {written.what} to {written.path}.", *written.notes]


def served_page(served: Served) -> Page:
    return [f"Stopped. {served.note}".strip()]
