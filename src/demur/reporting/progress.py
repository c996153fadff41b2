"""Progress on standard error: bars on a terminal or in a notebook, and a line now and then in a log."""

import sys
import time
from typing import Final, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LINE_SECONDS: Final = 10


class Bars:
    def __init__(self, totals: dict[str, int]) -> None:
        console = Console(stderr=True)
        self._totals, self._live = totals, console.is_terminal or console.is_jupyter
        self._next_line = time.monotonic() + _LINE_SECONDS
        columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        self._bars = Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not self._live)
        self._ids = {stage: self._bars.add_task(stage, total=total) for stage, total in totals.items()}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def show(self, done: dict[str, int]) -> None:
        if self._live:
            for stage, count in done.items():
                self._bars.update(self._ids[stage], completed=count)
            self._bars.refresh()
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            print(", ".join(f"{stage} {done[stage]:,}/{self._totals[stage]:,}" for stage in done), file=sys.stderr)
