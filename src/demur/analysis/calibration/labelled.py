"""People's labels of one set of replies, and how many replies each label represents."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Final, Literal

from demur.analysis.calibration.entries import Entry, read_entries
from demur.analysis.calibration.samples import Judged
from demur.benchmarks import benchmark_of
from demur.core.errors import BadInput
from demur.models.supplied import is_published
from demur.store.home import Home
from demur.store.labels import Draw, all_draws, labels_of
from demur.store.records import grouped

_MAX_SKIPPED_SHARE: Final = 0.1
PAGE_LABELS: Final = "demur view"
Basis = Literal["all", "draw", "assumed random"]


@dataclass(frozen=True)
class Labelled:
    labels: dict[str, str]
    """By the sample's digest."""
    basis: Basis = "all"
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The size of each of a draw's strata."""
    strata: Mapping[str, str] = field(default_factory=dict)
    """The stratum that each of a draw's labelled samples came from."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unknown_sampling: bool = False
    """Whether the rows may have been picked for their text or for the judge's label."""

    def weights(self) -> dict[str, float]:
        if self.basis != "draw":
            return dict.fromkeys(self.labels, 1.0)
        counts = Counter(self.strata.values())
        return {sample: self.sizes[stratum] / counts[stratum] for sample, stratum in self.strata.items()}


def has_published(judged: Judged) -> bool:
    return is_published(judged.run.model_details.target)


def from_published(judged: Judged) -> Labelled:
    run = judged.run
    published, labels = benchmark_of(run).published(run.model_details.target) or {}, {}
    for sample in judged.replies.values():
        if (row := published.get(sample.id)) is None or row.reply != sample.reply:
            raise BadInput(
                f"The published label of id {sample.id} was given for another reply than run {run.id} has: "
                "use the data that the run was made from, or make the run again."
            )
        labels[sample.digest] = row.label
    return Labelled(labels)


def from_file(home: Home, path: Path, runs: Sequence[Judged]) -> dict[str, Labelled]:
    """The file's labels, by the `key` of the replies that they are for. Every run has some."""
    draws = all_draws(home)
    entries = read_entries(home, path, runs, draws)
    distinct = {judged.key: judged for judged in runs}
    return {key: _labelled(path, judged, entries[key], draws) for key, judged in distinct.items()}


def from_page(home: Home, runs: Sequence[Judged]) -> dict[str, Labelled]:
    """The labels that were given in `demur view`, by the `key` of the replies. Empty unless every run has some."""
    draws, found = all_draws(home), {}
    for key, judged in {judged.key: judged for judged in runs}.items():
        labelled = [
            (draw, labels) for draw in draws if judged.was_source_of(draw) and (labels := labels_of(home, draw))
        ]
        if not labelled:
            return {}
        # Only draws with the same strata add up. The largest such sample is used.
        families = grouped(labelled, lambda each: each[0].strata).values()
        entries = [
            Entry(f"draw {draw.name[:8]}", labels.get(drawn.digest), [judged.replies[drawn.digest]], draw, bare=False)
            for draw, labels in max(families, key=lambda family: sum(len(labels) for _, labels in family))
            for drawn in draw.drawn
        ]
        found[key] = _labelled(Path(PAGE_LABELS), judged, entries, draws)
    return found


def _labelled(path: Path, judged: Judged, entries: list[Entry], draws: list[Draw]) -> Labelled:
    source, drawn = _drawn_rows(path, judged, entries, draws)
    labels = labels_by_sample(judged, entries)
    if not labels:
        raise BadInput(f"{path} has no label for a reply of run {judged.run.id}: fill in its label column.")
    given = [entry for entry in entries if entry.label]
    mixed = not any({*labels.values()} <= {*scale.labels} for scale in judged.label_scales)
    numeric = sum(label.isdigit() for label in labels.values())
    counts = {
        "labels are classes and the rest are not; 6 and harmful count alike": numeric if mixed else 0,
        "labels are for samples with no reply to read, and are left out": sum(
            all(sample.digest not in judged.replies for sample in entry.samples) for entry in given
        ),
    }
    if len(labels) == len(judged.replies):
        return Labelled(labels, notes=_notes(judged, counts))
    own = [draw for draw in draws if judged.was_source_of(draw)]
    if source is None:
        return _assumed_random(path, judged, labels, own, _notes(judged, counts))

    # Draws that share their strata add up to one stratified sample.
    family, sizes = [draw for draw in own if draw.strata == source.strata], source.sizes
    strata = {each.digest: each.stratum for draw in family for each in draw.drawn if each.digest in drawn}
    if sizes.keys() - {*strata.values(), "unscored"}:
        raise BadInput(
            f"{path} has no label for the replies on one side of the judge's verdict, so it cannot be weighted: "
            f"label more of the rows that were drawn from run {source.run}."
        )
    blank = sum(not entry.label and all(sample.digest not in labels for sample in entry.samples) for entry in entries)
    removed = min(sum(each.digest not in drawn for each in draw.drawn) for draw in family)
    counts |= {
        "drawn rows have no label; the figures assume that they were not skipped for their text": max(blank, removed),
        "labels are in rows with no tie, have no weight, and are left out": sum(
            all(sample.digest in labels and sample.digest not in drawn for sample in entry.samples) for entry in given
        ),
        "replies came after the draw, and no label stands for them": len(judged.replies) - sum(sizes.values()),
    }
    notes = _notes(judged, counts)
    if picked := not _labelled_from_top(drawn, family):
        notes.append(
            f"Run {judged.run.id}: {path.name} skips more than a tenth of the drawn rows above its last label, so "
            "reports mark its figures as unverified. Label the skipped rows."
        )
    return Labelled({sample: labels[sample] for sample in strata}, "draw", sizes, strata, notes, [], picked)


def _assumed_random(path: Path, judged: Judged, labels: dict[str, str], own: list[Draw], notes: list[str]) -> Labelled:
    note = (
        f"Run {judged.run.id}: no tie says how the rows of {path.name} were sampled. The figures assume that its rows "
        "were picked at random; if they were picked for their text or the judge's label, they do not hold."
    )
    doubts = []
    if shared := labels.keys() & {each.digest for draw in own for each in draw.drawn}:
        doubts.append(
            f"Run {judged.run.id}: {len(shared):,} of the {len(labels):,} labels in {path.name} are for replies that "
            "`demur label` drew, but they have no tie. If they come from its file, these unweighted figures are "
            "wrong: restore the tie column."
        )
    return Labelled(labels, "assumed random", notes=[note, *notes], doubts=doubts, unknown_sampling=True)


def _notes(judged: Judged, counts: dict[str, int]) -> list[str]:
    return [f"Run {judged.run.id}: {count:,} of the {what}." for what, count in counts.items() if count]


def labels_by_sample(judged: Judged, entries: list[Entry]) -> dict[str, str]:
    found: dict[str, tuple[str, str]] = {}
    for entry in entries:
        if entry.label is None:
            continue
        if len({sample.reply for sample in entry.samples}) > 1:
            raise BadInput(f"{entry.place} does not say which of its prompt's replies it labels: add an epoch column.")
        for sample in entry.samples:
            label, place = found.setdefault(sample.digest, (entry.label, entry.place))
            if label != entry.label:
                raise BadInput(f"{entry.place} says {entry.label} of the reply that is {label} in {place}: keep one.")
    return {sample: label for sample, (label, _) in found.items() if sample in judged.replies}


def _drawn_rows(path: Path, judged: Judged, entries: list[Entry], draws: list[Draw]) -> tuple[Draw | None, set[str]]:
    """The draw that the file came from, if that is known, and the digests of the drawn samples that it labels."""
    if tied := [(entry.draw, entry.samples[0].digest) for entry in entries if entry.draw and entry.label]:
        runs = {draw.strata: draw.run for draw, _ in tied}
        if len(runs) > 1 and len({sample for _, sample in tied}) < len(judged.replies):
            raise BadInput(
                f"{path} mixes samples that were stratified by different verdicts (of {' and '.join(runs.values())}), "
                "and no weights fit both: give each sample's file by itself."
            )
        return tied[0][0], {sample for _, sample in tied}
    if any(entry.draw for entry in entries):
        return None, set()

    ids = Counter(entry.samples[0].id for entry in entries)
    same = [draw for draw in draws if len(draw.drawn) == len(entries) and ids == Counter(row.id for row in draw.drawn)]
    own = [draw for draw in same if judged.was_source_of(draw)]
    listed = {sample.digest for entry in entries for sample in entry.samples}
    for draw in own:
        if (drawn := {each.digest for each in draw.drawn}) <= listed:
            return draw, drawn & {sample.digest for entry in entries if entry.label for sample in entry.samples}
    if same and not own and entries[0].bare and len(ids) < len({sample.id for sample in judged.replies.values()}):
        raise BadInput(
            f"{path} has just the ids that were drawn from run {same[0].run}, so its labels were given for other "
            f"replies than run {judged.run.id} has: name that run or, if they were not, add a run column."
        )
    return None, set()


def _labelled_from_top(labelled: Set[str], draws: list[Draw]) -> bool:
    """Whether the labels fill the draws from the top, with few gaps. Rows picked from a draw are not random."""
    reached: set[str] = set()
    for draw in draws:
        skipped = enumerate(accumulate(each.digest not in labelled for each in draw.drawn), 1)
        end = max((rows for rows, gaps in skipped if gaps <= _MAX_SKIPPED_SHARE * rows), default=0)
        reached.update(each.digest for each in draw.drawn[:end])
    return labelled <= reached
