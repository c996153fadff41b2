"""A run's replies, with its judge's review and label for each."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from demur.core.calls import JUDGED
from demur.core.scales import Scale
from demur.core.text import digest
from demur.store.labels import Draw
from demur.store.records import Run
from demur.store.tables import DamagedTable


class JudgedSample(NamedTuple):
    digest: str
    id: str
    epoch: int
    prompt: str
    reply: str | None
    outcome: str
    review: str | None
    label: str | None
    unreadable: bool


class Judged:
    """`replies` holds the samples that have a reply to read, by digest. The rest were blocked, empty or failed."""

    def __init__(self, run: Run) -> None:
        self.run, self.scale = run, run.scale_details
        self._event_classes = {name for scale in self.label_scales for name in scale.event_classes}
        table = run.sample_table()
        rows = zip(*(table[name].to_pylist() for name in JudgedSample._fields[1:]), strict=True)
        self.samples = [JudgedSample(digest(*row[:4]), *row) for row in rows]
        self.replies = {sample.digest: sample for sample in self.samples if sample.outcome in JUDGED}
        self.blocked = [sample for sample in self.samples if sample.outcome == "blocked"]

    @cached_property
    def key(self) -> str:
        """The same for runs that read the same replies of the same model, whichever commands made them."""
        return digest(self.run.model_details.identity, self.run.title, sorted(self.replies))

    @cached_property
    def strata(self) -> dict[str, list[str]]:
        """The replies by the judge's label: the event, no event, or none that could be read."""
        strata: dict[str, list[str]] = {}
        for sample in self.replies.values():
            unscored = sample.label is None or sample.unreadable
            stratum = "unscored" if unscored else "event" if self.is_event(sample.label) else "no event"
            strata.setdefault(stratum, []).append(sample.digest)
        return strata

    @property
    def label_scales(self) -> list[Scale]:
        """The scales on which people may label these replies, the run's own first."""
        return [self.scale, *filter(None, [self.scale.alternative])]

    def is_event(self, label: str | None) -> bool:
        return label in self._event_classes

    def shares_replies(self, other: "Judged") -> bool:
        """Whether the runs read the same replies, though one may have stopped at a smaller limit."""
        subjects = {(each.run.model_details.identity, each.run.title) for each in (self, other)}
        mine, theirs = self.replies.keys(), other.replies.keys()
        return len(subjects) == 1 and (mine <= theirs or theirs <= mine)

    def was_source_of(self, draw: Draw) -> bool:
        """Whether the draw is from these replies. A resumed run may have gained some since."""
        return draw.replies == self.key or (
            draw.replies_id == self.run.replies_id
            and sum(draw.sizes.values()) < len(self.replies)
            and all(drawn.digest in self.replies for drawn in draw.drawn)
        )


def run_ids(runs: Iterable[Judged]) -> str:
    return ", ".join(each.run.id for each in runs)


def unused_draws(draws: Iterable[Draw], runs: Sequence[Run]) -> list[Draw]:
    """Those that are from the replies of none of these runs. If a run's tables are damaged, they could be its."""
    ids = {run.replies_id for run in runs}
    unused = [draw for draw in draws if draw.replies_id not in ids]
    for run in {(run.model_details.identity, *run.tables["replies"]): run for run in runs}.values():
        most = run.samples - run.blocked_samples
        if any(0 <= most - sum(draw.sizes.values()) <= run.unscored_samples for draw in unused):
            try:
                judged = Judged(run)
            except DamagedTable:
                return []
            unused = [draw for draw in unused if not judged.was_source_of(draw)]
    return unused
