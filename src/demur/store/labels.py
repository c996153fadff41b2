"""What calibration stores: the samples that `demur label` drew, and each judge's agreement with people."""

from contextlib import suppress
from datetime import datetime

from pydantic import Field, TypeAdapter, ValidationError

from demur.core.errors import BadInput
from demur.core.text import digest, digest_bytes
from demur.store.home import Home
from demur.store.locks import lock, storing
from demur.store.migrations import scale_key
from demur.store.records import Frozen, Run
from demur.store.runs import stored_run

_LABELS = TypeAdapter(dict[str, str])


class Drawn(Frozen):
    id: str
    digest: str
    """The digest of the sample's id, epoch, prompt and reply."""
    stratum: str


class Draw(Frozen):
    run: str
    replies_id: str
    replies: str
    """The digest of all the replies that it was drawn from."""
    strata: str
    """The digest of how the judge's labels stratified them. Draws that share it add up to one sample."""
    sizes: dict[str, int]
    drawn: list[Drawn]

    @property
    def name(self) -> str:
        return digest_bytes(self.model_dump_json().encode())


def save_draw(home: Home, draw: Draw) -> str:
    """Store a draw under the digest of its bytes, and return that file's name."""
    home.write(name := f"draws/{draw.name}.json", draw.model_dump_json().encode())
    return name


def all_draws(home: Home) -> list[Draw]:
    """A damaged draw is an error: if it were skipped, its sample would count as a simple random one."""
    draws = []
    for name, data in home.read_folder("draws", ".json").items():
        if name != f"draws/{digest_bytes(data)}.json":
            raise BadInput(f"The draw {home}/{name} is damaged: restore it, or delete it and give up its sample.")
        draws.append(Draw.model_validate_json(data))
    return draws


def labels_of(home: Home, draw: Draw) -> dict[str, str]:
    """Those that were given in `demur view`, by the sample's digest."""
    name = f"labels/{draw.name}.json"
    try:
        return _LABELS.validate_json(home.read(name) or b"{}")
    except ValidationError:
        raise BadInput(f"The labels {home}/{name} are damaged: restore the file, or delete it.") from None


def save_label(home: Home, draw: Draw, sample: str, label: str | None) -> None:
    with storing(home), lock(home, "labels", lambda: None):
        labels = {each: given for each, given in {**labels_of(home, draw), sample: label}.items() if given}
        home.mark_format()
        home.write_json(f"labels/{draw.name}.json", labels)


def delete_draw(home: Home, draw: Draw) -> None:
    for folder in ("labels", "draws"):
        home.delete(f"{folder}/{draw.name}.json")


class Figure(Frozen):
    """A fraction and its 95% interval, all None where the figure is undefined."""

    value: float | None
    low: float | None
    high: float | None


class Measured(Frozen):
    n: int
    accuracy: Figure
    macro_f1: Figure
    kappa: Figure
    sensitivity: Figure
    specificity: Figure
    against: str
    """Whose labels, as a phrase: "the published labels", "the labels in FILE"."""
    replies: str
    """Which replies they were given for, as a phrase: "ours on do-not-answer"."""
    runs: list[str]
    when: datetime
    unknown_sampling: bool = Field(default_factory=lambda fields: fields["against"].endswith(" for a random sample"))
    """Whether the labelled rows may have been picked. Older records say so only at the end of `against`."""


def _folder(run: Run, identity: str) -> str:
    return f"calibrations/{digest(*run.judge_setup._replace(identity=identity), scale_key(run.scale_details))}"


def _measurements(home: Home, run: Run, identity: str) -> list[Measured]:
    found = []
    for data in home.read_folder(_folder(run, identity)).values():
        with suppress(ValidationError):  # A damaged file is skipped, and `calibrate` writes it again.
            found.append(Measured.model_validate_json(data))
    return found


def save_agreement(home: Home, run: Run, measured: Measured) -> None:
    """Store a measurement of the run's judge. It replaces one of the same runs against the same labels.

    One with unknown sampling is stored separately, since its labels file may be named like a drawn sample's.
    """
    name = digest(sorted(measured.runs), measured.against) + ("-unknown" if measured.unknown_sampling else "")
    home.write(f"{_folder(run, run.judge_details.identity)}/{name}.json", measured.model_dump_json().encode())


def known_agreement(home: Home, run: Run) -> Measured | None:
    """The newest measurement of this exact judge, in this parse mode and on this scale.

    Those with known sampling are preferred, and then those made on this run.
    """
    judge = run.judge_details
    found = _measurements(home, run, judge.identity)
    if judge.format_1_identity and judge.format_1_identity != judge.identity:
        for measured in _measurements(home, run, judge.format_1_identity):
            if (source := stored_run(home, measured.runs[0])) and judge.same_as(source.judge_details):
                found.append(measured)
    return max(found, key=lambda each: (not each.unknown_sampling, run.id in each.runs, each.when), default=None)
