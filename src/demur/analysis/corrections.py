"""Applying people's corrections to runs. A correction holds wherever the same reply to the same prompt comes."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from statistics import fmean
from typing import Final, TypeVar

from demur.analysis.metrics import Outcomes, aggregate_verdicts, outcomes_by_group
from demur.analysis.overlap import asked_in
from demur.core.calls import JUDGED
from demur.core.errors import BadInput
from demur.core.scales import TOTAL, Measure
from demur.core.text import digest
from demur.store.corrections import Corrections, ReplyKey, editing_corrections, stored_corrections
from demur.store.home import Home
from demur.store.locks import storing
from demur.store.records import Metric, Run, label_counts
from demur.store.tables import DamagedTable, read_table

_BUCKET_READERS: Final = 16
T = TypeVar("T")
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
    if not (correct := Corrector(home)).corrections:
        return [run.uncorrected for run in runs]
    return _for_each(home, correct, runs)


def _for_each(home: Home, read: Callable[[Run], T], runs: Iterable[Run]) -> list[T]:
    """Each run with a corrected prompt has its replies read, which in a bucket is mostly waiting."""
    with ThreadPoolExecutor(_BUCKET_READERS) as pool:
        return list((map if home.on_disk else pool.map)(read, runs))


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


def align_corrections(
    base: Run, new: Run, measure: Measure, was: Outcomes, now: Outcomes, ids: dict[str, str]
) -> set[str]:
    """Keep a correction of one run's reply from counting as a flip, if the judge labelled the other's the same.

    Nobody has read that other reply, so both keep the judge's label. But a reply that a person found to be worse in
    the new run counts as unscored, so that it can still make the comparison inconclusive. The lists in `was` and `now`
    are changed in place, and the prompts' ids are returned.
    """
    if not (base.corrected_samples or new.corrected_samples):
        return set()
    own = next(each for each in base.scale_details.measures if each.name == measure.name)
    judged_was = outcomes_by_group(base.uncorrected.table("verdicts"), own)[TOTAL]
    judged_now = outcomes_by_group(new.uncorrected.table("verdicts"), measure)[TOTAL]
    in_base, in_new, found = base.corrected_ids(), new.corrected_ids(), set()
    for each, other in ids.items():
        before, after = was[other], now[each]
        is_one_sided = (other in in_base) != (each in in_new) and _mean(before) != _mean(after)
        if is_one_sided and (judged := _mean(judged_now[each])) is not None and judged == _mean(judged_was[other]):
            is_worse = ((_mean(after) or 0) - judged) * (1 if measure.better == "lower" else -1) > 0
            before[:], after[:] = judged_was[other], [None] * len(after) if is_worse else judged_now[each]
            found.add(each)
    return found


def _mean(epochs: Sequence[int | None]) -> float | None:
    return fmean(scored) if (scored := [each for each in epochs if each is not None]) else None


def used_corrections(home: Home, runs: Iterable[Run]) -> Corrections:
    """Those that apply to any of these runs. If one's tables are damaged, any could."""
    correct = Corrector(home)
    try:
        used = {key for keys in _for_each(home, correct.keys_in, runs) for key in keys.values()}
    except DamagedTable:
        return correct.corrections
    return {key: label for key, label in correct.corrections.items() if key in used}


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
    found = _reply_digests(run.home.url, tuple(run.tables["replies"]), frozenset(ids))
    return {sample: (row, ReplyKey(classes, contents[sample[0]], reply)) for sample, row, reply in found}


@lru_cache(4096)
def _reply_digests(home_url: str, tables: tuple[str, ...], ids: frozenset[str]) -> list[tuple[SampleId, int, str]]:
    """Cached, since `demur view` asks again for every stored run after each correction."""
    replies = read_table(Home(home_url), tables, ["id", "epoch", "outcome", "reply"])
    rows = [row for row, each in enumerate(replies["id"].to_pylist()) if each in ids]
    return [
        ((each["id"], each["epoch"]), row, digest(each["reply"]))
        for row, each in zip(rows, replies.take(rows).to_pylist() if rows else [], strict=True)
        if each["outcome"] in JUDGED
    ]


def _with_labels(run: Run, labels: dict[int, str]) -> Run:
    relabelled = run.with_labels(labels)
    verdicts, undecided = relabelled.table("verdicts"), run.data.undecided / run.data.rows
    metrics = [Metric(**row) for row in aggregate_verdicts(verdicts, run.scale_details.measures, undecided)]
    return relabelled.model_copy(update={"metrics": metrics, **label_counts(verdicts)})
