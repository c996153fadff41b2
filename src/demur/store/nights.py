"""What nights store besides their runs: each run's outcome, and each series' baseline."""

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
    """The result of a night's regression check for one run."""

    baseline: str | None
    """The id of the run that it was compared with."""
    status: NightStatus
    reason: str = ""


_OUTCOME = TypeAdapter(NightOutcome)


def save_outcome(home: Home, run: Run, outcome: NightOutcome) -> None:
    home.write_json(f"nights/{run.id}.json", vars(outcome))


def night_outcomes(home: Home) -> dict[str, NightOutcome]:
    """By run id. A damaged file is left out."""
    outcomes = {}
    for name, data in home.read_folder("nights").items():
        with suppress(ValidationError):
            outcomes[PurePosixPath(name).stem] = _OUTCOME.validate_json(data)
    return outcomes


def baseline_prefix(run: Run) -> str:
    """The start of a baseline's file name. In format 1 it is the whole name."""
    file = run.prompt_set if run.prompt_set != run.benchmark else None
    return f"baselines/{digest(run.model, run.title, file, run.judge, *filter(None, [run.variant]))}"


def baseline_files(home: Home) -> dict[str, str]:
    """The id of each series' baseline, by its file. That run may no longer be stored."""
    return {name: data.decode(errors="replace") for name, data in home.read_folder("baselines").items()}


def write_baseline(home: Home, run: Run) -> str:
    """Returns the file's name. It ends in the data's digest, to tell apart prompts files with the same name."""
    home.mark_format()
    home.write(name := f"{baseline_prefix(run)}-{run.data.digest[:12]}", run.id.encode())
    return name
