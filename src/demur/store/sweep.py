"""Removing the files and journal entries that no kept run holds.

Tables are shared between runs, so what goes is worked out from what stays. Records go first, so that no run is left
without its tables. A copy of them lasts until the end, and after a kill the next `delete` finishes from that.
"""

import math
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Final

from demur.core.calls import Response
from demur.core.text import digest_bytes
from demur.store.commands import UnfinishedCommand
from demur.store.deletion import Deletion, begin_deletion
from demur.store.home import Home
from demur.store.journal import Journal
from demur.store.layout import (
    LAST_DELETION,
    WEEK_SECONDS,
    JournalId,
    contents_file,
    format_1_reviews_folder,
    hub_prefix,
    supplied_file,
    week_of,
)
from demur.store.migrations import upgraded_response
from demur.store.nights import night_outcomes
from demur.store.records import Run, grouped
from demur.store.tables import DamagedTable

_TEXT_COLUMN: Final = {"replies": "reply", "reviews": "review"}
_OWN_FILE: Final = re.compile(
    r"(runs|nights|reuse|data|tables/[a-z]+|commands/[0-9a-f]{32}|calls/(replies|reviews)/[0-9a-f]{32}(-week-\d+)?)/"
    r"((contents-)?[0-9a-f-]{12,}\.(json|parquet)|(latest|named)\.json|\.demur-.*)"
)


def sweep(home: Home, deletion: Deletion) -> None:
    """The caller holds the `deleting` lock, and calls `end_deletion` once its own part is done too."""
    home.mark_format()
    home.write_json(LAST_DELETION, time.time())
    begin_deletion(home, deletion)
    _sweep_records(home, "runs", kept := deletion.kept_runs)
    home.delete(*(f"runs/{each}.json" for each in deletion.damaged))
    shutil.rmtree(home.local_folder("prefect/cache"), ignore_errors=True)
    _Journals(home, deletion).sweep()
    held = {name for run in kept for names in run.tables.values() for name in names}
    home.delete(*(name for name in _own_files(home, "tables") if name not in held))
    _sweep_data(home, kept)
    for command in deletion.commands:
        home.delete_folder(command.folder)
    home.delete(*_snapshot_files(home, deletion))
    _sweep_records(home, "nights", kept)


def _sweep_records(home: Home, folder: str, kept: list[Run]) -> None:
    wanted = {f"{folder}/{run.id}.json" for run in kept}
    home.delete(*(name for name in _own_files(home, folder) if name not in wanted))


def _own_files(home: Home, folder: str) -> list[str]:
    """The home may be a folder that has files of the user's too."""
    return [name for name in home.all_files(folder) if _OWN_FILE.fullmatch(name)]


class _Journals:
    def __init__(self, home: Home, deletion: Deletion) -> None:
        self._home, self._deletion = home, deletion
        runs = [*deletion.runs, *deletion.kept_runs]
        self._endpoints = {(each.kind, each.identity) for run in runs for each in _own_journals(run)}
        outcomes = night_outcomes(home)
        self._nights = grouped((run for run in runs if run.id in outcomes), lambda run: outcomes[run.id].baseline)

    def sweep(self) -> None:
        deletion, folders = self._deletion, {name.rpartition("/")[0] for name in _own_files(self._home, "calls")}
        users: dict[str, list[Run]] = {}
        for run in deletion.kept_runs:
            for folder in self._folders_of(run):
                users.setdefault(folder, []).append(run)
        stopped = self._of_stopped_commands()
        affected = {each.folder for each in stopped} | {each for run in deletion.runs for each in self._folders_of(run)}
        resumable = {each.folder for command in deletion.kept_commands for each in self._of_command(command)}
        own = {folder for folder in folders if not week_of(folder)}
        unknown = own - users.keys() - affected - resumable
        self._sweep_weeks(folders - own, stopped, everything=bool(unknown or deletion.damaged))
        for folder in sorted(own & (affected | unknown | (users.keys() if deletion.damaged else set()))):
            if folder not in users:
                self._home.delete_folder(folder)
            elif deletion.damaged or folder in {each.folder for each in stopped} or self._loses_rows(folder, users):
                Journal(self._home, folder).keep_only(_held_by(users[folder], folder.split("/")[1]))

    def _folders_of(self, run: Run) -> set[str]:
        judge, journals = run.judge_details.identity, _own_journals(run)
        # A night that judges its baseline again stores the reviews under its own snapshot.
        if run.origin == "backfill":
            nights = (night for night in self._nights.get(run.id, []) if night.started <= run.finished)
            journals += [JournalId("reviews", night.snapshot, judge) for night in nights]
        return {each.folder for each in journals} | ({format_1_reviews_folder(judge)} if run.format == 1 else set())

    def _of_command(self, command: UnfinishedCommand) -> Iterable[JournalId]:
        if command.journals is not None:
            return command.journals
        return [JournalId(kind, command.snapshot or "", identity) for kind, identity in self._endpoints]

    def _of_stopped_commands(self) -> dict[JournalId, float]:
        """With when each was last written: those of deleted commands, and of others that may have read deleted runs."""
        deletion, stopped = self._deletion, dict[JournalId, float]()
        touched = {run.snapshot for run in deletion.runs}
        for command in (*deletion.commands, *deletion.kept_commands):
            for each in self._of_command(command):
                is_backfill = each.snapshot in touched and each.snapshot != command.snapshot
                is_night = each.kind == "reviews" and command.may_have_read(deletion.runs)
                if command in deletion.commands or is_backfill or is_night:
                    stopped[each] = max(stopped.get(each, 0), command.began or math.inf)
        return stopped

    def _loses_rows(self, folder: str, users: dict[str, list[Run]]) -> bool:
        """False if the kept runs have all the tables that the deleted ones had from it, as with another judge's."""
        kind: Any = folder.split("/")[1]
        held = {name for run in users[folder] for name in run.tables[kind]}
        return any(
            not held.issuperset(run.tables[kind]) for run in self._deletion.runs if folder in self._folders_of(run)
        )

    def _sweep_weeks(self, folders: set[str], stopped: dict[JournalId, float], everything: bool) -> None:
        """A week's journal only lends reviews to other snapshots, so it goes whole. So do those too old to lend."""
        last_use = [(each.identity, when) for each, when in stopped.items()]
        for run in self._deletion.runs:
            # Nights ask again for some of their baseline's reviews, even those that never finish.
            last_use.append(
                (run.judge_details.identity, math.inf if run.id in self._nights else run.finished.timestamp())
            )
        latest, expired = dict(sorted(last_use)), time.time() - 2 * WEEK_SECONDS
        for folder in folders:
            judge, start = week_of(folder) or ("", 0)
            if everything or start <= max(latest.get(judge, 0), expired):
                self._home.delete_folder(folder)


def _own_journals(run: Run) -> list[JournalId]:
    model, judge = run.model_details.identity, run.judge_details.identity
    return [JournalId("replies", run.snapshot, model), JournalId("reviews", run.snapshot, judge)]


def _held_by(runs: list[Run], kind: Any) -> Callable[[Any], bool]:
    """A test of whether a journal's value has no text, or only text that these runs' tables hold."""
    held: set[str | None] = {None, ""}
    for run in {tuple(run.tables[kind]): run for run in runs}.values():
        with suppress(DamagedTable):
            held.update(*run.table(kind, [_TEXT_COLUMN[kind], "reasoning"]).to_pydict().values())

    def is_held(value: Any) -> bool:
        if not isinstance(value, dict):
            return True
        stored = Response(**{"outcome": "ok", **value})
        forms = (stored, stored.after_lone_tag(), upgraded_response(value, 0) if "outcome" in value else stored)
        return any(each.reply in held and each.reasoning in held for each in forms)

    return is_held


def _sweep_data(home: Home, kept: list[Run]) -> None:
    """Each command stores its supplied replies anew. The public data of the built-in benchmarks stays."""
    contents = {contents_file(run.data.digest) for run in kept}
    for name in _own_files(home, "data"):
        if name.startswith("data/contents-"):
            is_unused = name not in contents
        else:
            is_unused = "/.demur-" in name or name == supplied_file(digest_bytes(home.read(name) or b""))
        if is_unused:
            home.delete(name)
    downloads = tuple(hub_prefix(run.data.source, run.data.revision) for run in kept if run.data.scale_from)
    for file in home.local_folder("data").glob(f"hub-{'[0-9a-f]' * 32}-*"):
        if not file.name.startswith(downloads):
            file.unlink(missing_ok=True)


def _snapshot_files(home: Home, deletion: Deletion) -> Iterator[str]:
    """The reuse state and the commands' pointers of the snapshots that are gone."""
    kept = {run.snapshot for run in deletion.kept_runs} | {each.snapshot for each in deletion.kept_commands}
    kept |= {each.snapshot for command in deletion.kept_commands for each in command.journals or ()}
    for name in (*_own_files(home, "reuse"), *_own_files(home, "commands")):
        if isinstance(found := home.read_json(name), dict) and found.get("snapshot") not in kept:
            yield name
