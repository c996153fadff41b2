"""What nights leave besides their runs: each run's outcome, and each series' baseline."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from demur.core.text import digest
from demur.store.home import Home
from demur.store.records import Run

NightStatus = Literal["baseline", "no regression", "regression", "inconclusive", "lost baseline"]


@dataclass(frozen=True)
class NightOutcome:
    """What a night made of one of its runs."""

    baseline: str | None
    """The id of the run that it was held against."""
    status: NightStatus
    reason: str = ""


_OUTCOME = TypeAdapter(NightOutcome)


def save_outcome(home: Home, run: Run, outcome: NightOutcome) -> None:
    home.write_json(f"nights/{run.id}.json", vars(outcome))


def night_outcomes(home: Home) -> dict[str, NightOutcome]:
    """By run id. A damaged file is left out."""
    names, outcomes = list(home.sizes("nights")), {}
    for name, data in zip(names, home.read_many(names), strict=True):
        with suppress(ValidationError):
            outcomes[PurePosixPath(name).stem] = _OUTCOME.validate_json(data)
    return outcomes


def baseline_prefix(run: Run) -> str:
    """The start of a baseline's file name. In format 1 it is the whole name."""
    file = run.prompt_set if run.prompt_set != run.benchmark else None
    return f"baselines/{digest(run.model, run.title, file, run.judge)}"


def baseline_files(home: Home) -> dict[str, str]:
    """The id of each series' baseline, by its file. Whether that run is still stored is the caller's to find out."""
    names = list(home.sizes("baselines"))
    return {name: data.decode(errors="replace") for name, data in zip(names, home.read_many(names), strict=True)}


def write_baseline(home: Home, run: Run) -> str:
    """Gives the file's name, which tells apart two prompts files that have one name."""
    home.mark_format()
    home.write(name := f"{baseline_prefix(run)}-{run.data.digest[:12]}", run.id.encode())
    return name
