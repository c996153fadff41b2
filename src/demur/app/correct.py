"""demur correct"""

from pathlib import Path

from demur.analysis.calibration.entries import read_entries
from demur.analysis.calibration.labelled import labels_by_sample
from demur.analysis.calibration.samples import Judged
from demur.analysis.corrections import Corrector, SampleId, correct_samples
from demur.analysis.results import Listing
from demur.core.errors import BadInput
from demur.core.options import CorrectOptions
from demur.reporting.summary import rate
from demur.store.files.reading import read_rows
from demur.store.home import Home
from demur.store.labels import all_draws
from demur.store.records import Run
from demur.store.runs import find_run


def correct(options: CorrectOptions) -> Listing:
    home = Home.current()
    judged = Judged(stored := find_run(home, options.run))
    before = Corrector(home)(stored)
    labels: dict[SampleId, str | None]
    if options.undo:
        labels, notes = dict.fromkeys(_to_undo(judged, options.labels)), list[str]()
    else:
        assert options.labels
        given, notes = _labels_in(options.labels, judged, before)
        labels = dict(given)
    changed = correct_samples(stored, labels)
    after = Corrector(home)(stored)
    done = f"Took back {changed:,} correction(s)." if options.undo else f"Stored {changed:,} new correction(s)."
    moved = (
        f"Run {after.id} now uses {after.corrected_samples:,}, and so does any run with the same replies. "
        f"Its {after.metric().name} was {rate(before.metric())}, and is {rate(after.metric())}."
    )
    return Listing([after], after.cost_usd, notes=[f"{done} {moved}", *notes])


def _to_undo(judged: Judged, path: Path | None) -> list[SampleId]:
    samples = list(judged.replies.values())
    if path:
        entries = read_entries(judged.run.home, path, [judged], all_draws(judged.run.home))[judged.key]
        samples = [sample for entry in entries for sample in entry.samples if sample.digest in judged.replies]
    return [(sample.id, sample.epoch) for sample in samples]


def _labels_in(path: Path, judged: Judged, current: Run) -> tuple[dict[SampleId, str], list[str]]:
    home, scale, notes = judged.run.home, judged.scale, []
    entries = read_entries(home, path, [judged], all_draws(home))[judged.key]
    for entry in (entry for entry in entries if entry.label):
        if entry.label not in scale.labels:
            words = ", ".join(scale.words.values())
            raise BadInput(f"{entry.place} has the label {entry.label}: this run's judge gives {words}, so use those.")
    labels = {
        (sample.id, sample.epoch): label
        for digest, label in labels_by_sample(judged, entries).items()
        for sample in [judged.replies[digest]]
    }
    unwritten = [each for each in entries if each.label and all(s.digest not in judged.replies for s in each.samples)]
    if _is_export(path):
        now = {(row["id"], row["epoch"]): row["label"] for row in current.table("verdicts").to_pylist()}
        own = {(sample.id, sample.epoch): sample.label for sample in judged.samples}
        labels = {sample: label for sample, label in labels.items() if label not in (now[sample], own[sample])}
        notes.append(f"{path.name} is an export, so only the labels that differ from the judge's are corrections.")
    elif unwritten:
        notes.append(f"{len(unwritten):,} row(s) have no reply to correct; the first is {unwritten[0].place}.")
    if not labels:
        raise BadInput(
            f"{path} corrects no reply of run {judged.run.id}: fill in its label column. {' '.join(notes)}".strip()
        )
    return labels, notes


def _is_export(path: Path) -> bool:
    return any("review_outcome" in row.cells for row in read_rows(path, required=["id"], optional=["review_outcome"]))
