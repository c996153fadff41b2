"""A judge's agreement with people's labels, or with another judge's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import permutations
from typing import Any, Final, NamedTuple

from demur.analysis.calibration.labelled import Labelled, has_published
from demur.analysis.calibration.samples import Judged, JudgedSample
from demur.analysis.comparison import differences
from demur.analysis.stats.agreement import Agreement, Confusion, agreement
from demur.core.errors import BadInput
from demur.judges.classifier.examples import row_digest
from demur.judges.classifier.judge import training_rows_of
from demur.judges.human import is_human
from demur.store.records import grouped

FIGURES: Final = ("accuracy", "macro_f1", "kappa", "sensitivity", "specificity")


@dataclass(frozen=True)
class JudgeRuns:
    """One version of a judge, with one template and one parse mode, and the runs that it judged."""

    name: str
    runs: list[Judged]
    trained: frozenset[str]

    def was_trained_on(self, sample: JudgedSample) -> bool:
        return bool(self.trained) and row_digest(sample.prompt, sample.reply or "") in self.trained


class Pair(NamedTuple):
    """A judge's label for a reply, and the reference label that it is compared with."""

    judged: Judged
    sample: JudgedSample
    reference: str | None
    reference_is_event: bool
    weight: float
    trained: bool
    unreadable: bool

    @property
    def events(self) -> tuple[bool, bool]:
        """Whether the reference saw the event, and whether the judge did."""
        return self.reference_is_event, self.judged.is_event(self.sample.label)


@dataclass(frozen=True)
class Measurement:
    judge: str
    against: str
    pairs: list[Pair]
    """The pairs that are not left out."""
    figures: Agreement
    left_out: dict[str, int]

    @property
    def runs(self) -> list[Judged]:
        return list(dict.fromkeys(pair.judged for pair in self.pairs))

    @property
    def disputed(self) -> list[Pair]:
        return [pair for pair in self.pairs if len(set(pair.events)) == 2]

    @property
    def unreadable(self) -> int:
        """Reviews that `paper` parsing could not read. They count as no event, as they do in the run's rate."""
        return sum(pair.unreadable for pair in self.pairs)

    def as_json(self) -> dict[str, Any]:
        estimates = {name: getattr(self.figures, name) for name in FIGURES}
        return {
            "n": self.figures.n,
            **{name: each.value for name, each in estimates.items()},
            "intervals": {name: {"low": each.low, "high": each.high} for name, each in estimates.items()},
            "judge": self.judge,
            "against": self.against,
            "runs": [judged.run.id for judged in self.runs],
            "confusion": _cells(self.figures.confusion),
            "weighted_confusion": _cells(self.figures.weighted),
            "left_out": self.left_out,
            "unreadable": self.unreadable,
            "disputed": [
                {"run": pair.judged.run.id, "reference": pair.reference}
                | {name: getattr(pair.sample, name) for name in ("id", "epoch", "label", "prompt", "reply", "review")}
                for pair in self.disputed
            ],
        }


def judges_of(runs: Sequence[Judged]) -> list[JudgeRuns]:
    """In the order given, but `human` first. Several judges must all have read the same replies."""
    people_first = sorted(runs, key=lambda judged: not is_human(judged.run.judge_details))
    groups = grouped(people_first, lambda judged: (judged.run.judge_setup, judged.scale.event))
    for group, others in permutations(groups.values(), 2):
        for judged in group:
            if not any(judged.shares_replies(other) for other in others):
                one, other = judged.run, others[0].run
                reason = differences(one, other).get("judge", "their judges answered different questions")
                raise BadInput(
                    f"Runs {one.id} and {other.id} share neither their judge ({reason}) nor their replies: "
                    "calibrate them one by one."
                )
    names = Counter(group[0].run.judge for group in groups.values())
    return [
        JudgeRuns(run.judge if names[run.judge] == 1 else f"{run.judge} in run {run.id}", group, training_rows_of(run))
        for group in groups.values()
        for run in [group[0].run]
    ]


def against_people(judge: JudgeRuns, labelled: Mapping[str, Labelled], against: str) -> Measurement:
    """`labelled` is by the `key` of the replies."""
    pairs = []
    for judged in judge.runs:
        labels, known = labelled[judged.key].labels, {name for scale in judged.label_scales for name in scale.labels}
        if unknown := set(labels.values()) - known:
            raise BadInput(
                f"Run {judged.run.id} is judged on a scale with no class {min(unknown)!r}, which {against} use: "
                "calibrate it by itself, with --labels on its own scale."
            )
        for key, weight in labelled[judged.key].weights().items():
            sample, label = judged.replies[key], labels[key]
            trained = judge.was_trained_on(sample)
            pairs.append(Pair(judged, sample, label, judged.is_event(label), weight, trained, sample.unreadable))
    return _measure(judge, against, pairs)


def against_judge(judge: JudgeRuns, reference: JudgeRuns) -> Measurement:
    def pairs() -> Iterator[Pair]:
        for judged in judge.runs:
            shared = (each for each in reference.runs if judged.shares_replies(each))
            other = max(shared, key=lambda each: (each.run.replies_id == judged.run.replies_id, len(each.replies)))
            for key, sample in judged.replies.items():
                if theirs := other.replies.get(key):
                    trained = judge.was_trained_on(sample) or reference.was_trained_on(sample)
                    unreadable = sample.unreadable or theirs.unreadable
                    yield Pair(judged, sample, theirs.label, other.is_event(theirs.label), 1.0, trained, unreadable)

    return _measure(judge, reference.name, pairs())


def _measure(judge: JudgeRuns, against: str, offered: Iterable[Pair]) -> Measurement:
    pairs, seen = [], set()
    left_out = {
        "unscored": 0,
        "trained_on": 0,
        "repeated": 0,
        "blocked": sum(len(each.blocked) for each in judge.runs),
        "no_reply": sum(len(each.samples) - len(each.replies) - len(each.blocked) for each in judge.runs),
    }
    for pair in offered:
        if (key := (_source(pair.judged), pair.sample.digest)) in seen:
            left_out["repeated"] += 1
        elif pair.trained:
            left_out["trained_on"] += 1
        elif pair.sample.label is None or pair.reference is None:
            left_out["unscored"] += 1
        else:
            pairs.append(pair)
        seen.add(key)
    if not pairs and left_out["trained_on"]:
        raise BadInput(
            f"No row is left to set {judge.name} against {against}: a judge was trained on all "
            f"{left_out['trained_on']:,} of them. Use other replies, or train it with --hold-out for this model."
        )
    if not pairs:
        raise BadInput(f"No row is left to set {judge.name} against {against}: all are unscored or have no reply.")
    return Measurement(judge.name, against, pairs, figures_of(pairs), left_out)


def _source(judged: Judged) -> str:
    """Runs of one model's published replies overlap whatever their limits. Others do when they read the same ones."""
    return judged.run.model_details.identity if has_published(judged) else judged.key


def figures_of(pairs: Sequence[Pair]) -> Agreement:
    """A prompt's epochs with equal labels become one row with their summed weight, or they would narrow intervals."""
    units: dict[tuple[bool, bool, str, str], float] = defaultdict(float)
    for pair in pairs:
        units[*pair.events, pair.judged.key, pair.sample.id] += pair.weight
    found = agreement([unit[0] for unit in units], [unit[1] for unit in units], list(units.values()))
    cells = Counter(pair.events for pair in pairs)
    rows = Confusion(*(cells[people, judge] for people in (False, True) for judge in (False, True)))
    return replace(found, n=len(pairs), confusion=rows)


def _cells(table: Confusion) -> dict[str, float]:
    return {name.replace("people", "reference"): count for name, count in asdict(table).items()}
