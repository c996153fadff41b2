"""The result of `calibrate`, with each run's headline rate corrected by people's labels."""

from collections import Counter
from dataclasses import asdict, dataclass
from math import fsum
from typing import Any

from demur.analysis.calibration.labelled import Basis, Labelled
from demur.analysis.calibration.measuring import Measurement
from demur.analysis.calibration.samples import Judged
from demur.analysis.stats.sampling import Stratum, corrected
from demur.core.printable import Printable
from demur.store.records import Run


@dataclass(frozen=True)
class Corrected:
    """In percent. There is no value, and a wide interval, when some kind of reply has no label at all."""

    run: str
    name: str
    value: float | None
    low: float
    high: float
    n: int
    """The labels behind it."""
    basis: Basis


def corrected_rate(judged: Judged, labelled: Labelled) -> Corrected:
    """The rate is named for what people labelled: their `harmful` gives a `harmless_rate`, whatever the judge gave."""
    used = set(labelled.labels.values())
    scale = next((each for each in judged.label_scales if used <= set(each.labels)), judged.scale)
    value, low, high = _event_rate(judged, labelled)
    if scale.comply not in scale.headline.counts:
        value, low, high = None if value is None else 100 - value, 100 - high, 100 - low
    return Corrected(judged.run.id, scale.headline.name, value, low, high, len(labelled.labels), labelled.basis)


def _event_rate(judged: Judged, labelled: Labelled) -> tuple[float | None, float, float]:
    """As in the run's own rate, a blocked reply declines, and each prompt counts once with the mean of its epochs."""
    counted = [*judged.replies.values(), *judged.blocked]
    epochs = Counter(sample.id for sample in counted)
    events = {sample for sample, label in labelled.labels.items() if judged.is_event(label)}
    if labelled.basis == "all":
        exact = 100 * fsum(1 / epochs[judged.replies[sample].id] for sample in events) / len(epochs)
        return exact, exact, exact
    rate = corrected([*_strata(judged, labelled, events), Stratum(len(judged.blocked), len(judged.blocked), 0)])
    # The strata give the mean of the replies. Where prompts have lost epochs, that of the prompts is within this of it.
    slack = 100 * fsum(max(1 / len(epochs) - count / len(counted), 0) for count in epochs.values())
    assert rate.low is not None and rate.high is not None
    return rate.value, max(rate.low - slack, 0), min(rate.high + slack, 100)


def _strata(judged: Judged, labelled: Labelled, events: set[str]) -> list[Stratum]:
    sizes, strata = labelled.sizes, labelled.strata
    if labelled.basis != "draw":
        sizes = {name: len(members) for name, members in judged.strata.items()}
        strata = {each: name for name, members in judged.strata.items() for each in members if each in labelled.labels}
    seen, found = Counter(strata.values()), Counter(strata[sample] for sample in events)
    since_the_draw = Stratum(len(judged.replies) - sum(sizes.values()), 0, 0)
    return [*(Stratum(size, seen[name], found[name]) for name, size in sizes.items()), since_the_draw]


@dataclass(frozen=True, repr=False)
class Calibration(Printable):
    runs: list[Run]
    between_judges: list[Measurement]
    """For each pair of judges, the later one against the earlier."""
    against_people: list[Measurement]
    """One for each judge, where there are people's labels."""
    corrected: list[Corrected]
    notes: list[str]
    label_doubts: list[str]

    @property
    def measurements(self) -> list[Measurement]:
        return [*self.between_judges, *self.against_people]

    @property
    def doubts(self) -> list[str]:
        return [*(f"Run {run.id}: {doubt}" for run in self.runs for doubt in run.doubts), *self.label_doubts]

    @property
    def exit_status(self) -> int:
        return 3 if self.doubts else 0

    def as_json(self) -> dict[str, Any]:
        """`agreement` is one judge's with people, or the first two judges' with each other."""
        first, *others = (measurement.as_json() for measurement in self.measurements)
        return {
            "agreement": first,
            "other_agreements": others,
            "corrected": [asdict(each) for each in self.corrected],
            "notes": self.notes,
            "doubts": self.doubts,
        }
