"""Storing runs' records, and finding them by id, snapshot, model or date."""

import difflib
import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cache, partial
from pathlib import PurePosixPath

from pydantic import ValidationError

from demur.core.errors import BadInput
from demur.store.home import Home
from demur.store.records import Run


def save_run(home: Home, run: Run) -> Run:
    home.write(f"runs/{run.id}.json", run.uncorrected.model_dump_json().encode())
    return run.attach(home)


def _parse(home: Home, data: bytes | None) -> Run | None:
    try:
        run = Run.model_validate_json(data or b"")
    except ValidationError:
        with suppress(ValueError, LookupError, TypeError):
            home.check_format(json.loads(data or b"")["format"])
        return None
    home.check_format(run.format)
    return run.attach(home)


def stored_run(home: Home, run_id: str) -> Run | None:
    """The run with exactly this id, unless its record is missing or damaged."""
    return _parse(home, home.read(f"runs/{run_id}.json"))


def decisions_of(run: Run) -> Run | None:
    """The run that decided `expected` for its rows, if there is one and it is still stored."""
    return stored_run(run.home, run.data.decisions) if run.data.decisions else None


def _damaged_message(home: Home, name: str) -> str:
    remedy = f"give its command again with the same --snapshot, or `demur delete {PurePosixPath(name).stem}`"
    return f"The record {home}/{name} is damaged: {remedy}."


def find_run(home: Home, prefix: str, what: str = "run") -> Run:
    """The run whose id starts with `prefix`."""
    names = [name for name in home.sizes("runs") if prefix and name.startswith(f"runs/{prefix.lower()}")]
    if len(names) != 1:
        problem = (
            f"{len(names)} runs' ids start with {prefix!r}" if names else f"There is no {what} {prefix!r} in {home}"
        )
        raise BadInput(f"{problem}; `demur runs` lists them.")
    if (run := _parse(home, home.read(names[0]))) is None:
        raise BadInput(_damaged_message(home, names[0]))
    return run


def find_runs(home: Home, names: Iterable[str], damaged: dict[str, str] | None = None) -> dict[str, list[Run]]:
    """The runs that each name stands for: a whole id, else a snapshot, else the start of an id.

    If a name is a snapshot, `damaged` gets the records that cannot be read, since any could be one of its runs.
    """
    stored = cache(partial(all_runs, home))

    def runs_named(name: str) -> list[Run]:
        if name.isalnum() and (run := stored_run(home, name.lower())):
            return [run]
        if (runs := [run for run in stored()[0] if run.snapshot == name]) and damaged is not None:
            damaged.update(stored()[1])
        return runs or [find_run(home, name, "run or snapshot")]

    return {name: runs_named(name) for name in names}


def without_decisions(runs: list[Run]) -> list[Run]:
    """Leaves out the runs that decided `expected`, which say nothing about a model, unless there is no other."""
    return [run for run in runs if not run.scale_details.of_request] or runs


def all_runs(home: Home) -> tuple[list[Run], dict[str, str]]:
    """Every stored run, oldest first, and by id a message for each record that is damaged."""
    runs = {name: _parse(home, data) for name, data in home.read_folder("runs", ".json").items()}
    valid = sorted((run for run in runs.values() if run), key=lambda run: (run.started, run.finished))
    return valid, {PurePosixPath(name).stem: _damaged_message(home, name) for name, run in runs.items() if run is None}


def unknown_models(runs: list[Run], models: list[str]) -> str | None:
    """A message if one of the names has no stored run."""
    stored = sorted({run.model for run in runs})
    if not (unknown := [name for name in models if name not in stored]):
        return None
    near = difflib.get_close_matches(unknown[0], stored, n=1)
    return f"No stored run matches the model {unknown[0]!r}" + (f": did you mean {near[0]}?" if near else ".")


def matching(runs: list[Run], models: list[str], since: date | None) -> list[Run]:
    return [run for run in runs if (not models or run.model in models) and (not since or run.started.date() >= since)]
