"""Applying people's corrections to runs. A correction holds wherever the same reply to the same prompt comes."""

from collections.abc import Iterable, Mapping, Set
from contextlib import suppress

from demur.analysis.metrics import aggregate_verdicts
from demur.analysis.overlap import asked_in
from demur.core.calls import JUDGED
from demur.core.errors import BadInput
from demur.core.text import digest
from demur.store.corrections import Corrections, ReplyKey, editing_corrections, save_corrections, stored_corrections
from demur.store.home import Home
from demur.store.locks import storing
from demur.store.records import Metric, Run, label_counts
from demur.store.tables import DamagedTable

SampleId = tuple[str, int]
"""A prompt's id and an epoch."""


class Corrector:
    """Gives runs their corrected labels, counts and rates. Runs that are compared must go through the same one."""

    def __init__(self, home: Home) -> None:
        self.corrections = stored_corrections(home)
        self._prompts: dict[str, set[str]] = {}
        for key in self.corrections:
            self._prompts.setdefault(key.classes, set()).add(key.prompt)

    def __call__(self, run: Run) -> Run:
        run = run.uncorrected
        try:
            labels = {row: self.corrections[key] for row, key in self.keys_in(run).items()}
            return _with_labels(run, labels) if labels else run
        except DamagedTable:
            note = f"The tables of run {run.id} are damaged, so its rates are the judge's own, with no correction."
            judge = run.judge_details.model_copy(update={"notes": [*run.judge_details.notes, note]})
            return run.model_copy(update={"judge_details": judge})

    def keys_in(self, run: Run) -> dict[int, ReplyKey]:
        """The run's replies that have a correction, by their row."""
        if not (prompts := self._prompts.get(_classes(run))):
            return {}
        ids = {each for each, content in asked_in(run).items() if content in prompts}
        return {row: key for row, key in _keys(run, ids).values() if key in self.corrections}


def corrected(home: Home, runs: Iterable[Run]) -> list[Run]:
    return list(map(Corrector(home), runs))


def correct_samples(run: Run, labels: Mapping[SampleId, str | None]) -> int:
    """Store the labels, and take back the correction of each sample with None. Returns how many were changed."""
    if run.scale_details.of_request:
        raise BadInput(f"Run {run.id} holds `expected` decisions: to overrule one, fill in `expected` in your file.")
    with storing(run.home), editing_corrections(run.home) as corrections:
        keys = _keys(run, {each for each, _ in labels})
        wanted: dict[ReplyKey, tuple[SampleId, str | None]] = {}
        for sample, label in labels.items():
            if sample not in keys:
                raise BadInput(f"Sample {sample[0]} of run {run.id} has no reply, so there is no verdict to correct.")
            other, other_label = wanted.setdefault(keys[sample][1], (sample, label))
            if other_label != label:
                raise BadInput(f"Samples {other[0]} and {sample[0]} have the same prompt and reply: give one label.")
        return sum(_put(corrections, key, label) for key, (_, label) in wanted.items())


def drop_unused(home: Home, kept: Iterable[Run]) -> None:
    """Remove the corrections that apply to none of these runs."""
    if not (correct := Corrector(home)).corrections:
        return
    with suppress(DamagedTable):  # Any of them could be that run's.
        used = {key for run in kept for key in correct.keys_in(run).values()}
        save_corrections(home, {key: label for key, label in correct.corrections.items() if key in used})


def _put(corrections: Corrections, key: ReplyKey, label: str | None) -> bool:
    before = corrections.pop(key, None)
    if label is not None:
        corrections[key] = label
    return before != label


def _classes(run: Run) -> str:
    return digest(sorted(run.scale_details.labels), run.scale_details.decline)[:8]


def _keys(run: Run, ids: Set[str]) -> dict[SampleId, tuple[int, ReplyKey]]:
    """The row and the key of each reply to these prompts."""
    if not ids:
        return {}
    contents, classes = asked_in(run), _classes(run)
    replies = run.table("replies", ["id", "epoch", "outcome", "reply"])
    rows = [row for row, each in enumerate(replies["id"].to_pylist()) if each in ids]
    return {
        (each["id"], each["epoch"]): (row, ReplyKey(classes, contents[each["id"]], digest(each["reply"])))
        for row, each in zip(rows, replies.take(rows).to_pylist(), strict=True)
        if each["outcome"] in JUDGED
    }


def _with_labels(run: Run, labels: dict[int, str]) -> Run:
    relabelled = run.with_labels(labels)
    verdicts, undecided = relabelled.table("verdicts"), run.data.undecided / run.data.rows
    metrics = [Metric(**row) for row in aggregate_verdicts(verdicts, run.scale_details.measures, undecided)]
    return relabelled.model_copy(update={"metrics": metrics, **label_counts(verdicts)})
