"""What `demur delete` takes, and what it must leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from demur.core.errors import BadInput
from demur.store.commands import UnfinishedCommand, unfinished_commands
from demur.store.home import Home
from demur.store.nights import baseline_files
from demur.store.records import Run
from demur.store.runs import all_runs, find_run


@dataclass(frozen=True)
class Deletion:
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


def plan_deletion(home: Home, names: Sequence[str], before: date | None) -> Deletion:
    """All that the names stand for or, with none, all that is stored; of that, only what began `before` the day."""
    (stored, damaged), unfinished = all_runs(home), unfinished_commands(home)
    # The tables of a damaged record are unknown, and would be taken for leftovers.
    if unnamed := [message for each, message in damaged.items() if each not in names]:
        raise BadInput(f"Nothing can be deleted safely yet. {' '.join(unnamed)}")
    known = {run.snapshot for run in stored} | {each.snapshot for each in unfinished}
    snapshots = known.intersection(names) - {run.id for run in stored}
    ids = {find_run(home, name, "run or snapshot").id for name in names if name not in (*snapshots, *damaged)}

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
    emptied = {run.snapshot for run in runs} - {run.snapshot for run in kept}
    commands = [
        each
        for each in unfinished
        if each.snapshot in emptied or is_chosen(each.snapshot, datetime.fromtimestamp(each.started, UTC))
    ]
    kept_commands = [each for each in unfinished if each not in commands]
    return Deletion(
        runs, list(damaged), commands, kept, kept_commands, [*notes, *_what_stays(runs, kept, kept_commands)]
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


def _what_stays(runs: list[Run], kept: list[Run], commands: list[UnfinishedCommand]) -> list[str]:
    notes, replies = [], {name for run in runs for name in run.tables["replies"]}
    if same := [run.id for run in kept if replies.intersection(run.tables["replies"])]:
        more = f" and {len(same) - 10:,} more" if len(same) > 10 else ""
        notes.append(f"These runs stay, and hold some of the same replies: {', '.join(same[:10])}{more}.")
    if commands:
        names = ", ".join(dict.fromkeys(each.snapshot or "(no name)" for each in commands[-10:]))
        notes.append(
            f"{len(commands):,} unfinished command(s) stay, with their answers, under these snapshots: {names}."
        )
    if any(each.journals is None for each in commands):
        notes.append("Those of an older demur lose the answers of any model or judge that no stored run has.")
    return notes
