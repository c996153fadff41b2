"""What `demur delete` takes, and what it must leave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Final

from pydantic import ValidationError

from demur.core.errors import BadInput
from demur.store.commands import UnfinishedCommand, unfinished_commands
from demur.store.home import Home
from demur.store.nights import baseline_files
from demur.store.records import Frozen, Run, grouped
from demur.store.runs import all_runs

_BEGUN: Final = "deleting/begun.json"
_SHOWN: Final = 10


@dataclass(frozen=True)
class Deletion:
    given: list[str]
    runs: list[Run]
    damaged: list[str]
    """The ids of records that cannot be read."""
    commands: list[UnfinishedCommand]
    kept_runs: list[Run]
    kept_commands: list[UnfinishedCommand]
    notes: list[str]

    @property
    def names(self) -> set[str]:
        return {*(run.id for run in self.runs), *self.damaged, *(each.folder for each in self.commands)}


class _Begun(Frozen):
    """A deletion that may have been killed: what it was given, and the records that it has removed."""

    names: Sequence[str] = ()
    runs: Sequence[Run] = ()
    damaged: Sequence[str] = ()


def begin_deletion(home: Home, deletion: Deletion) -> None:
    begun = _Begun(names=deletion.given, runs=deletion.runs, damaged=deletion.damaged)
    home.write(_BEGUN, begun.model_dump_json().encode())


def end_deletion(home: Home) -> None:
    home.delete(*(name for name in home.all_files(_BEGUN.partition("/")[0]) if name != _BEGUN))
    home.delete(_BEGUN)


def _begun(home: Home) -> _Begun:
    try:
        return _Begun.model_validate_json(home.read(_BEGUN) or b"{}")
    except ValidationError:
        return _Begun(damaged=["(unknown)"])


def plan_deletion(home: Home, names: Sequence[str], before: date | None) -> Deletion:
    """All that the names stand for or, with none, all that is stored; of that, only what began `before` the day."""
    (stored, damaged), unfinished, begun = all_runs(home), unfinished_commands(home), _begun(home)
    # The tables of a damaged record are unknown, and would be taken for leftovers.
    if unnamed := [message for each, message in damaged.items() if each not in names]:
        raise BadInput(f"Nothing can be deleted safely yet. {' '.join(unnamed)}")
    known_ids = {run.id for run in stored}
    ids = known_ids.intersection(names)
    snapshots = ({run.snapshot for run in stored} | {each.snapshot for each in unfinished}).intersection(names) - ids
    # The start of an id will not do: a snapshot that is gone already could be named like one.
    if unknown := [name for name in names if name not in (*ids, *snapshots, *damaged, *begun.names)]:
        raise BadInput(
            f"No run has the whole id {unknown[0]!r} in {home}, and no snapshot that name; see `demur runs`."
        )

    def is_chosen(snapshot: str | None, started: datetime, run_id: str = "") -> bool:
        return (not names or snapshot in snapshots or run_id in ids) and (not before or started.date() < before)

    chosen = {run.id for run in stored if is_chosen(run.snapshot, run.started, run.id)}
    notes = _spare_baselines(home, stored, chosen, is_named=bool(names))
    # The `expected` decisions hold the prompts too. They go with the last run that was sorted by them.
    chosen.update(run.data.decisions for run in stored if run.id in chosen and run.data.decisions)
    for run in (run for run in stored if run.id not in chosen and run.data.decisions in chosen):
        if run.data.decisions in ids:
            raise BadInput(f"Run {run.data.decisions} decided `expected` for run {run.id}: delete both, or neither.")
        chosen.discard(run.data.decisions or "")
    runs, kept = [run for run in stored if run.id in chosen], [run for run in stored if run.id not in chosen]
    runs += [run.attach(home) for run in begun.runs if run.id not in known_ids]
    emptied = {run.snapshot for run in runs} - {run.snapshot for run in kept}
    commands = [
        each
        for each in unfinished
        if each.snapshot in emptied or is_chosen(each.snapshot, datetime.fromtimestamp(each.started, UTC))
    ]
    others = [each for each in unfinished if each not in commands]
    notes += [*_runs_that_stay(runs, kept), *_commands_that_stay(others, runs, commands)]
    return Deletion(
        [*names, *begun.names], runs, sorted({*damaged, *begun.damaged} - known_ids), commands, kept, others, notes
    )


def _spare_baselines(home: Home, stored: list[Run], chosen: set[str], is_named: bool) -> list[str]:
    protected = chosen.intersection(baseline_files(home).values())
    found = [f"Run {run.id} is the baseline for nights of {run.series}" for run in stored if run.id in protected]
    if found and is_named:
        raise BadInput(
            f"{found[0]}, so nothing was deleted. Move the baseline first or, if the series has ended, give "
            f"`demur baseline --unset {' '.join(sorted(protected))}`."
        )
    chosen -= protected
    return [f"{each}, and stays." for each in found]


def _runs_that_stay(runs: list[Run], kept: list[Run]) -> Iterator[str]:
    def marks(run: Run) -> set[object]:
        return {*run.tables["replies"], (run.snapshot, run.title, run.model_details.identity, run.condition)}

    gone, decisions = {mark for run in runs for mark in marks(run)}, {run.data.decisions for run in runs}
    if same := [run.id for run in kept if gone & marks(run)]:
        yield f"These runs stay, and hold some of the same replies: {_listed(same)}."
    if sorting := [run.id for run in kept if run.id in decisions]:
        yield f"These runs of `expected` decisions stay for another subset, and hold the prompts: {_listed(sorting)}."


def _commands_that_stay(
    commands: list[UnfinishedCommand], runs: list[Run], deleted: list[UnfinishedCommand]
) -> Iterator[str]:
    touched = {run.snapshot for run in runs} | {each.snapshot for each in deleted}

    def loses_answers(each: UnfinishedCommand) -> bool:
        return each.journals is None or each.may_have_read(runs) or any(j.snapshot in touched for j in each.journals)

    fates = {False: "with their answers", True: "but may lose the answers that no stored run holds"}
    for loses, some in grouped(commands, loses_answers).items():
        names = _listed(list(dict.fromkeys(each.snapshot or "(no name)" for each in some)))
        yield f"{len(some):,} unfinished command(s) stay, {fates[loses]}. Their snapshots: {names}."


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")
