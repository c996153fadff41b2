"""A command's snapshot name, its lock, and what it has spent so far."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from demur.core.text import digest
from demur.store.home import Home
from demur.store.layout import LAST_DELETION, JournalId
from demur.store.locks import is_locked, lock
from demur.store.records import Run

RESUME_SECONDS: Final = 6 * 3600
_SPARE: Final = "spare"

Resume = Literal["none", "recent", "newest"]
"""What a command that names no snapshot resumes: nothing, its last attempt if recent, or its newest unfinished."""
_log = logging.getLogger("demur")


@dataclass
class Progress:
    """What a command has done in one process: its calls, their cost, and the samples finished."""

    made: int = 0
    cost: float = 0.0
    charged: float = 0.0
    """What counts against --max-cost: the cost, plus the maximum cost of each call whose real cost is unknown."""
    rows: Counter[str] = field(default_factory=Counter)
    """The samples done, by stage, and under `asked` the replies and reviews that took a call."""
    stops: dict[str, str | None] = field(default_factory=dict)
    """Why calls were stopped, with the name of the model or judge if its key or settings are wrong."""


@dataclass(frozen=True)
class Command:
    """One invocation of `run`, `backfill` or a night. If it resumes an earlier one, they share a folder."""

    home: Home
    id: str
    folder: str
    claim: str
    """Its lock file."""
    snapshot: str
    started: float
    """When the first invocation started."""
    resumed: bool
    resumable: str | None = None
    """The unfinished snapshot that --resume would have picked."""
    began: float = field(default_factory=lambda: time.time())
    """When this invocation started."""
    last_deletion: float | None = None

    @property
    def spare(self) -> str:
        """A file that reserves room on the disk while the command runs."""
        return f"{self.folder}/{_SPARE}"

    def save_progress(self, process: str, progress: Progress) -> None:
        self.home.write_json(f"{self.folder}/tally-{self.id}-{process}.json", vars(progress))

    def progress(self, earlier_too: bool = False) -> Progress:
        """The sum over its processes."""
        return _total_progress(self.home, self.folder, "" if earlier_too else self.id)

    def finish(self) -> None:
        """Delete the command's state, so that it is no longer resumable."""
        self.home.delete(f"{self.folder}/start.json")
        self.home.delete(f"{self.folder}.json")
        self.home.delete_folder(self.folder)


@contextmanager
def begin_command(
    home: Home,
    command: str,
    journals: Callable[[str], Set[JournalId]],
    snapshot: str | None,
    resume: Resume,
    new_name: str | None = None,
    is_night: bool = False,
) -> Iterator[Command]:
    """Start or resume the command with this digest, once no other process works on the same snapshot.

    Without a `snapshot`, and with none to `resume`, it starts one under `new_name` or a generated name. `journals`
    gives those that it writes under a snapshot.
    """
    waited = False

    def on_wait() -> None:
        nonlocal waited
        waited = True
        _log.info("Another demur is making the same calls: waiting for it, to reuse its answers.")

    home.mark_format()
    latest_file, resumable = f"commands/{command}/{'named' if snapshot else 'latest'}.json", None
    with ExitStack() as locks:
        if snapshot is None and resume != "none":
            locks.enter_context(lock(home, digest(command, None), on_wait))
            snapshot = (home.read_json(latest_file) or {}).get("snapshot")
            if not waited and resume == "newest":
                snapshot = _newest_unfinished(home, command)
            elif not waited and time.time() - (_first_start(home, command, snapshot) or 0) > RESUME_SECONDS:
                snapshot = None
        if snapshot is None:
            snapshot, resumable = new_name or new_snapshot(time.time(), uuid.uuid4()), _resumable(home, command)
        claim = locks.enter_context(lock(home, digest(command, snapshot), on_wait))
        for model in sorted(each.identity for each in journals(snapshot) if each.kind == "replies"):
            locks.enter_context(lock(home, digest(snapshot, model), on_wait))
        folder, unfinished = _folder(command, snapshot), _first_start(home, command, snapshot)
        # After waiting for an identical command, use its start time, which --rejudge makes part of a run's id.
        latest = home.read_json(latest_file) or {}
        started = unfinished or (latest["started"] if waited and latest.get("snapshot") == snapshot else time.time())
        if latest and _first_start(home, command, latest["snapshot"]):  # Format 1 has no other pointer to it.
            home.write_json(f"{_folder(command, latest['snapshot'])}.json", latest)
        home.write_json(f"{folder}/start.json", started)
        began = time.time()
        pointer = {"snapshot": snapshot, "started": started, "began": began, "journals": sorted(journals(snapshot))}
        for name in (f"{folder}.json", latest_file):
            home.write_json(name, {**pointer, "night": is_night})
        resumable = None if resumable == snapshot else resumable
        state = (folder, claim, snapshot, started, bool(unfinished), resumable, began)
        yield Command(home, uuid.uuid4().hex[:12], *state, last_deletion=home.read_json(LAST_DELETION))


@dataclass(frozen=True)
class UnfinishedCommand:
    """One that was stopped, left a run incomplete, or is still running."""

    folder: str
    snapshot: str | None
    """Stored format 1 may not have kept it."""
    started: float
    began: float | None
    """When it was last resumed. Like `journals`, it is known from stored format 5 on."""
    journals: frozenset[JournalId] | None
    may_be_night: bool
    """A night's journals also hold reviews of its baselines' replies."""

    def may_have_read(self, runs: Iterable[Run]) -> bool:
        return self.may_be_night and any(run.started.timestamp() < self.started for run in runs)


def unfinished_commands(home: Home) -> list[UnfinishedCommand]:
    files, found = home.all_files("commands"), []
    for folder in (name.rpartition("/")[0] for name in files if name.endswith("/start.json")):
        command = folder.rpartition("/")[0]
        pointers = (home.read_json(f"{each}.json") for each in (folder, f"{command}/latest", f"{command}/named"))
        own: dict[str, Any] = next(
            (each for each in pointers if each and folder.endswith(digest(each["snapshot"]))), {}
        )
        journals = frozenset(JournalId(*each) for each in own["journals"]) if "journals" in own else None
        started = home.read_json(f"{folder}/start.json") or 0
        known = (own.get("began"), journals, own.get("night", True))
        found.append(UnfinishedCommand(folder, own.get("snapshot"), started, *known))
    return sorted(found, key=lambda each: each.started)


def new_snapshot(when: float, unique: uuid.UUID) -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(when))}-{unique.hex[-6:]}"


def _folder(command: str, snapshot: str) -> str:
    return f"commands/{command}/{digest(snapshot)}"


def _first_start(home: Home, command: str, snapshot: str | None) -> float | None:
    """None unless the command is unfinished under that snapshot."""
    started: float | None = home.read_json(f"{_folder(command, snapshot)}/start.json") if snapshot else None
    return started


def _total_progress(home: Home, folder: str, command_id: str = "") -> Progress:
    total = Progress()
    for name in home.sizes(folder):
        if name.startswith(f"{folder}/tally-{command_id}") and (part := home.read_json(name)):
            total.made += part["made"]
            total.cost += part["cost"]
            total.charged += part["charged"]
            total.rows.update(part["rows"])
            total.stops.update(part["stops"])
    return total


def _newest_unfinished(home: Home, command: str) -> str | None:
    """Skips snapshots with no successful call: they have nothing to resume, and must not hide an older one."""
    pointers = filter(None, map(home.read_json, home.sizes(f"commands/{command}")))
    names = (each["snapshot"] for each in sorted(pointers, key=lambda each: each["started"], reverse=True))
    unfinished = (name for name in names if _first_start(home, command, name))
    return next((name for name in unfinished if _total_progress(home, _folder(command, name)).made), None)


def _resumable(home: Home, command: str) -> str | None:
    """The snapshot that --resume would pick, unless a process still works on it."""
    snapshot = _newest_unfinished(home, command)
    if snapshot is None or is_locked(home, digest(command, snapshot)):
        return None
    home.delete(f"{_folder(command, snapshot)}/{_SPARE}")
    return snapshot
