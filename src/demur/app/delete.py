"""demur delete"""

import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from demur.analysis.calibration.samples import unused_draws
from demur.analysis.corrections import used_corrections
from demur.core.errors import BadInput
from demur.core.options import DeleteOptions
from demur.core.printable import Printable
from demur.reporting.page import Page, Table, print_page
from demur.reporting.summary import runs_table
from demur.store.corrections import Corrections, save_corrections, stored_corrections
from demur.store.deletion import Deletion, end_deletion, plan_deletion
from demur.store.home import Home
from demur.store.labels import Draw, all_draws, delete_draw, labels_of
from demur.store.locks import deleting
from demur.store.sweep import sweep


@dataclass(frozen=True, repr=False)
class Deleted(Printable):
    deletion: Deletion
    dry_run: bool
    was_shown: bool = False
    exit_status = 0

    @property
    def ids(self) -> list[str]:
        return [*(run.id for run in self.deletion.runs), *self.deletion.damaged]

    def as_json(self) -> dict[str, Any]:
        unfinished = [each.snapshot for each in self.deletion.commands]
        return {"runs": self.ids, "unfinished": unfinished, "dry_run": self.dry_run, "notes": self.deletion.notes}


def delete(options: DeleteOptions) -> Deleted:
    home = Home.current()
    shown = _planned(home, options)[0] if options.dry_run or not options.yes else None
    if shown and options.dry_run:
        return Deleted(shown, dry_run=True)
    if shown:
        _confirm(shown)
    with deleting(home):
        deletion, corrections, draws = _planned(home, options)
        if shown and not deletion.names <= shown.names:
            raise BadInput("More would go now than was shown, so nothing was deleted: give the command again.")
        sweep(home, deletion)
        if corrections is not None:
            save_corrections(home, corrections)
        for draw in draws:
            delete_draw(home, draw)
        end_deletion(home)
    return Deleted(deletion, dry_run=False, was_shown=bool(shown))


def _planned(home: Home, options: DeleteOptions) -> tuple[Deletion, Corrections | None, list[Draw]]:
    """With the corrections that stay, unless all do, and the draws that go."""
    deletion = plan_deletion(home, options.runs, options.before)
    corrections, draws = used_corrections(home, deletion.kept_runs), unused_draws(all_draws(home), deletion.kept_runs)
    if (lost := len(stored_corrections(home)) - len(corrections)) or draws:
        labels = sum(len(labels_of(home, draw)) for draw in draws)
        deletion.notes.append(
            f"People's work goes too, since no other run has those replies: {lost:,} correction(s), "
            f"and {len(draws):,} draw(s) with {labels:,} label(s) given in `demur view`."
        )
    return deletion, corrections if lost else None, draws


def _confirm(deletion: Deletion) -> None:
    print_page(_what_goes(deletion), sys.stderr)
    print(
        f"Delete {_counted(deletion)}, and all text that no other run holds? [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    try:
        answer = input()
    except (EOFError, OSError, RuntimeError):
        raise BadInput("Nobody answered, so nothing was deleted. In a script, give --yes.") from None
    if answer.strip().lower() not in ("y", "yes"):
        raise BadInput("Nothing was deleted.")


def _counted(deletion: Deletion) -> str:
    return f"{len(deletion.runs) + len(deletion.damaged):,} run(s) and {len(deletion.commands):,} unfinished command(s)"


def _what_goes(deletion: Deletion) -> Page:
    commands = [
        [each.snapshot or "(no name)", f"{datetime.fromtimestamp(each.started, UTC):%Y-%m-%d %H:%M}"]
        for each in deletion.commands
    ]
    # A correction could change a rate, and these runs' tables may be gone.
    runs = runs_table(deletion.runs)
    return [
        *([Table(runs.header[:-3], [row[:-3] for row in runs.rows])] if runs.rows else []),
        *(f"The damaged record of run {each}." for each in deletion.damaged),
        *([Table(["unfinished command's snapshot", "started (UTC)"], commands)] if commands else []),
        *deletion.notes,
    ]


def deletion_page(deleted: Deleted) -> Page:
    done = "Dry run. It would delete" if deleted.dry_run else "Deleted"
    return [*([] if deleted.was_shown else _what_goes(deleted.deletion)), f"{done} {_counted(deleted.deletion)}."]
