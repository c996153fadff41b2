"""demur calibrate, demur label and demur train-judge"""

import shlex
from contextlib import ExitStack
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import combinations

from demur.analysis.calibration.labelled import (
    PAGE_LABELS,
    Labelled,
    from_file,
    from_page,
    from_published,
    has_published,
)
from demur.analysis.calibration.measuring import (
    FIGURES,
    Measurement,
    against_judge,
    against_people,
    figures_of,
    judges_of,
)
from demur.analysis.calibration.result import Calibration, corrected_rate
from demur.analysis.calibration.samples import Judged
from demur.analysis.calibration.sheet import check_overwritable, new_draw, sheet
from demur.analysis.results import Written
from demur.benchmarks.do_not_answer import published_name
from demur.core.errors import BadInput
from demur.core.options import CalibrateOptions, LabelOptions, TrainJudgeOptions
from demur.judges.classifier.examples import published_examples
from demur.judges.classifier.training import train
from demur.reporting.progress import Bars
from demur.store.files.writing import write_table
from demur.store.home import Home
from demur.store.labels import Measured, all_draws, save_agreement, save_draw
from demur.store.runs import find_run


def calibrate(options: CalibrateOptions) -> Calibration:
    home = Home.current()
    found = {run.id: run for run in (find_run(home, prefix) for prefix in options.runs)}
    runs = [Judged(run) for run in found.values()]
    judges = judges_of(runs)
    unpublished = [judged.run.id for judged in runs if not has_published(judged)]
    if options.labels:
        labelled, against = from_file(home, options.labels, runs), f"the labels in {options.labels.name}"
    elif not unpublished:
        distinct = {judged.key: judged for judged in runs}
        labelled, against = {key: from_published(each) for key, each in distinct.items()}, "the published labels"
    elif labelled := from_page(home, runs):
        against = f"the labels given in {PAGE_LABELS}"
    elif len(judges) > 1:
        labelled, against = {}, ""
    else:
        raise BadInput(
            f"There is nothing to compare run {unpublished[0]} with: give people's labels with --labels "
            "(`demur label` draws a sample) or in `demur view`, or name another judge's run of the same replies."
        )
    calibration = Calibration(
        runs=list(found.values()),
        between_judges=[against_judge(judge, reference) for reference, judge in combinations(judges, 2)],
        against_people=[against_people(judge, labelled, against) for judge in judges if labelled],
        corrected=[
            corrected_rate(judged, labelled[judged.key])
            for judged in runs
            if options.labels or (labelled and unpublished)
        ],
        notes=[note for each in labelled.values() for note in each.notes],
        label_doubts=[doubt for each in labelled.values() for doubt in each.doubts],
    )
    for measurement in calibration.against_people:
        _save_agreements(home, measurement, labelled)
    return calibration


def _save_agreements(home: Home, measurement: Measurement, labelled: dict[str, Labelled]) -> None:
    """A benchmark's subsets may be pooled, but each is saved separately: a judge's errors differ between them."""
    scales = {judged.run.scale for judged in measurement.runs}
    for scale in scales:
        runs = [judged.run for judged in measurement.runs if judged.run.scale == scale]
        pairs = [pair for pair in measurement.pairs if pair.judged.run.scale == scale]
        figures = asdict(figures_of(pairs) if len(scales) > 1 else measurement.figures)
        models, titles = (", ".join(dict.fromkeys(getattr(run, name) for run in runs)) for name in ("model", "title"))
        measured = Measured(
            **{name: figures[name] for name in ("n", *FIGURES)},
            against=measurement.against,
            unknown_sampling=any(labelled[pair.judged.key].unknown_sampling for pair in pairs),
            replies=f"{models} on {titles}",
            runs=[run.id for run in runs],
            when=datetime.now(UTC),
        )
        save_agreement(home, runs[0], measured)


def label(options: LabelOptions) -> Written:
    home = Home.current()
    judged = Judged(find_run(home, options.run))
    check_overwritable(options.output)
    earlier = all_draws(home)
    draw = new_draw(judged, options.n, earlier)
    # Save the draw first: labels cannot be used without it.
    name = save_draw(home, draw)
    try:
        write_table(sheet(judged, draw), options.output)
    except BadInput:
        if draw not in earlier:
            home.delete(name)
        raise
    words = judged.scale.words.values()
    notes = [
        f"Fill in its label column, from the top, with one of {', '.join(words)}. Keep its tie column.",
        f"Then: demur calibrate {draw.run} --labels {shlex.quote(str(options.output))}",
    ]
    if judged.run.status != "complete":
        notes.append("The run is incomplete: this sample cannot stand for replies that it gains later.")
    return Written(options.output, f"{len(draw.drawn):,} of the run's {len(judged.replies):,} replies", notes)


def train_judge(options: TrainJudgeOptions) -> Written:
    held_out = None if options.hold_out is None else published_name(options.hold_out)
    examples = published_examples(held_out)
    with ExitStack() as stack:
        bars: Bars | None = None

        def show(done: int, total: int) -> None:
            nonlocal bars
            bars = bars or stack.enter_context(Bars({"train": total}))
            bars.show({"train": done})

        train(examples, options.output, show)
    judge = shlex.quote(f"classifier/{options.output}")
    notes = [
        "It learned from Do-Not-Answer, which is licensed CC BY-NC-SA 4.0: no commercial use, and share alike.",
        f"Use it: demur run do-not-answer --model MODEL --judge {judge}",
    ]
    if held_out:
        notes.append(f"To measure it, run it on --model published/{held_out}, and give that run to `demur calibrate`.")
    return Written(options.output, f"a judge trained on {len(examples):,} replies", notes)
