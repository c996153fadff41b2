"""The commands that list, show and export stored runs, and move baselines."""

from itertools import combinations
from typing import TYPE_CHECKING

from demur.analysis.baselines import same_candidate, set_baseline, unset_baseline
from demur.analysis.checks import check_runs
from demur.analysis.corrections import corrected
from demur.analysis.overlap import same_prompt_set
from demur.analysis.results import Listing, Served, Written, cost_of
from demur.analysis.slices import check_runs_have, with_slices
from demur.core.errors import BadInput
from demur.core.options import BaselineOptions, ExportOptions, RunsOptions, ShowOptions
from demur.reporting.checks import checks_page
from demur.reporting.page import Alert, Heading, Page, Table
from demur.reporting.summary import candidates_page, condition_name, record_facts, runs_page, runs_table
from demur.store.files.writing import write_table
from demur.store.home import Home
from demur.store.locks import storing
from demur.store.records import Run
from demur.store.runs import all_runs, find_runs, matching, unknown_models, without_decisions

if TYPE_CHECKING:
    import pyarrow as pa


def _named(home: Home, names: list[str]) -> list[Run]:
    found = (run for runs in find_runs(home, names).values() for run in without_decisions(runs))
    return corrected(home, {run.id: run for run in found}.values())


def list_runs(options: RunsOptions) -> Listing:
    runs, damaged = all_runs(home := Home.current())
    unknown = unknown_models(runs, options.models)
    runs = corrected(home, matching(runs, options.models, options.since))
    return Listing(runs, cost_of(runs), notes=[*damaged.values(), *filter(None, [unknown])])


def listing_page(listing: Listing) -> Page:
    return [runs_table(listing.runs) if listing.runs else "No runs are stored.", *map(Alert, listing.notes)]


def show(options: ShowOptions) -> Listing:
    runs = _named(Home.current(), [options.run])
    for run in runs:
        run.check_tables()  # Rates whose tables are damaged are reported, not shown.
    check_runs_have(runs, options.group_by)
    runs = [with_slices(run, options.group_by) for run in runs]
    return Listing(runs, cost_of(runs), snapshot=runs[0].snapshot, checks=check_runs(runs))


def show_page(listing: Listing) -> Page:
    page = [*runs_page(listing.runs), *candidates_page(listing), *checks_page(listing.checks)]
    for run in listing.runs:
        page += [
            Heading(f"Record of run {run.id}"),
            Table(["", ""], [list(fact) for fact in record_facts(run).items()]),
        ]
    return page


def export(options: ExportOptions) -> Written:
    import pyarrow as pa

    runs = _named(Home.current(), options.runs)
    samples = pa.concat_tables(map(_exported, runs), promote_options="default")
    write_table(samples, options.output)
    used = sum(run.corrected_samples for run in runs)
    notes = [f"{used:,} of their labels are people's corrections; judge_label has the judge's own."] if used else []
    return Written(options.output, f"{len(samples):,} samples" + f" of {len(runs):,} runs" * (len(runs) > 1), notes)


def _exported(run: Run) -> "pa.Table":
    import pyarrow as pa

    scale, samples = run.scale_details, run.sample_table()
    facts = {
        "run": run.id,
        **{name: getattr(run, name) for name in ("snapshot", "prompt_set", "subset", "model", "judge", "grade_parse")},
        "condition": condition_name(run),
        "expected": None if scale.of_request else scale.expects,
    }
    for place, (name, value) in enumerate(facts.items(), samples.column_names.index("error") + 1):
        samples = samples.add_column(place, name, pa.repeat(pa.scalar(value, pa.string()), len(samples)))
    return samples


def baseline(options: BaselineOptions) -> Listing:
    with storing(home := Home.current()):
        return (_unset_baselines if options.unset else _set_baselines)(home, options.runs)


def _set_baselines(home: Home, names: list[str]) -> Listing:
    """Either all the runs become baselines, or none does."""
    from demur.analysis.matching import largest_runs

    found = (run for runs in find_runs(home, names).values() for run in largest_runs(without_decisions(runs)))
    runs = corrected(home, {run.id: run for run in found}.values())
    for run in runs:
        if run.doubts:
            raise BadInput(f"Run {run.id} cannot be a baseline. {' '.join(run.doubts)}")
        run.check_tables()
    for one, other in combinations(runs, 2):
        if one.judge == other.judge and same_candidate(one, other) and same_prompt_set(one, other):
            raise BadInput(f"Runs {one.id} and {other.id} are both of {other.series}: give one of them, by its id.")
    notes = []
    for run in runs:
        before = set_baseline(home, run)
        was = {None: "They had none.", run.id: "It already was."}.get(before, f"It was {before}.")
        notes.append(f"Run {run.id} is the baseline for nights of {run.series}. {was}")
    return Listing(runs, cost_of(runs), notes=notes)


def _unset_baselines(home: Home, names: list[str]) -> Listing:
    if not (runs := [run for run in _named(home, names) if unset_baseline(home, run.id)]):
        raise BadInput("None of these runs is a baseline.")
    notes = [f"Run {run.id} is no longer the baseline for nights of {run.series}." for run in runs]
    return Listing(runs, cost_of(runs), notes=notes)


def notes_page(listing: Listing) -> Page:
    return [*listing.notes]


def written_page(written: Written) -> Page:
    return [f"Wrote {written.what} to {written.path}.", *written.notes]


def served_page(served: Served) -> Page:
    return [f"Stopped. {served.note}".strip()]
