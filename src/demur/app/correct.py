"""demur correct"""

from pathlib import Path

from demur.analysis.calibration.entries import RUN_ID, Entry, read_entries
from demur.analysis.calibration.labelled import labels_by_sample
from demur.analysis.calibration.samples import Judged
from demur.analysis.corrections import Corrector, SampleId, correct_samples
from demur.analysis.results import Listing
from demur.core.errors import BadInput
from demur.core.options import CorrectOptions
from demur.core.text import keyword
from demur.reporting.summary import rate
from demur.store.files.limits import where
from demur.store.files.reading import FileRow, is_true, read_rows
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
    rows = read_rows(path, required=["id", "label"], optional=["run", "corrected", "review_outcome"])
    exported = [row for row in rows if "review_outcome" in row.cells]
    others = {
        row.line for row in exported if RUN_ID.fullmatch(run := keyword(row.cells.get("run"))) and run != current.id
    }
    if len(others) == len(rows):
        raise BadInput(f"{path} is an export of other runs than {current.id}: name the run whose rows you edited.")
    entries = [each for each in read_entries(home, path, [judged], all_draws(home), others)[judged.key] if each.label]
    if exported:
        entries = _edited(entries, {where(path, row.line): row for row in exported}, current)
        notes.append(
            f"{path.name} is an export, so only the labels that you changed in this run's rows are corrections."
        )
    if strange := next((entry for entry in entries if entry.label not in scale.labels), None):
        words = ", ".join(scale.words.values())
        raise BadInput(f"{strange.place} has the label {strange.label}: this run's judge gives {words}, so use those.")
    if unwritten := [each for each in entries if all(sample.digest not in judged.replies for sample in each.samples)]:
        notes.append(f"{len(unwritten):,} row(s) have no reply to correct; the first is {unwritten[0].place}.")
    if not (labels := labels_by_sample(judged, entries)):
        raise BadInput(" ".join([f"{path} corrects no reply of run {current.id}: fill in its label column.", *notes]))
    return {(judged.replies[key].id, judged.replies[key].epoch): label for key, label in labels.items()}, notes


def _edited(entries: list[Entry], rows: dict[str, FileRow], current: Run) -> list[Entry]:
    """An export has the judge's label, or in a row that is marked as corrected, a person's."""
    now = {(row["id"], row["epoch"]): row["label"] for row in current.table("verdicts").to_pylist()}

    def as_exported(entry: Entry) -> str | None:
        sample = entry.samples[0]
        return now[sample.id, sample.epoch] if is_true(rows[entry.place].cells.get("corrected")) else sample.label

    return [entry for entry in entries if entry.label != as_exported(entry)]
