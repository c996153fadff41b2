"""How far each stage is, on the terminal and in the Prefect UI."""

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from demur.pipeline.context import Context
from demur.pipeline.plan import Eval
from demur.reporting.progress import Bars
from demur.runtime.server import has_lasting_server
from demur.store.home import CannotStore

_UI_SECONDS: Final = 2


@contextmanager
def show_progress(context: Context, evals: list[Eval]) -> Iterator[None]:
    totals = {
        "generate": sum(each.samples for each in evals if each.config),
        "judge": sum(each.samples * len(each.pending) for each in evals),
    }
    totals = {stage: total for stage, total in totals.items() if total}
    ended, artifact, before = threading.Event(), _ProgressArtifact(), context.rows_done().copy()

    def watch() -> None:
        while not ended.wait(0.5):
            with suppress(CannotStore):
                rows = context.rows_done()
                # A second pass counts some rows again.
                done = {stage: min(rows[stage] - before[stage], total) for stage, total in totals.items()}
                bars.show(done)
                artifact.show(100 * sum(done.values()) / sum(totals.values()))

    with Bars(totals) as bars:
        if totals:
            threading.Thread(target=contextvars.copy_context().run, args=(watch,), daemon=True).start()
        try:
            yield
        finally:
            ended.set()
        artifact.finish()


class _ProgressArtifact:
    def __init__(self) -> None:
        self._id: object = None
        self._next = time.monotonic() + _UI_SECONDS if has_lasting_server() else float("inf")
        self._lock = threading.Lock()

    def show(self, percent: float) -> None:
        with self._lock:
            if time.monotonic() >= self._next:
                self._next = time.monotonic() + _UI_SECONDS
                self._send(percent)

    def finish(self) -> None:
        # If the server has gone away, `show` holds the lock for as long as the client retries.
        if self._lock.acquire(timeout=1):
            self._next = float("inf")
            if self._id:
                self._send(100)
            self._lock.release()

    def _send(self, percent: float) -> None:
        description = f"{percent:.0f}% of replies and reviews done"
        with suppress(Exception):  # A progress bar must not fail the run.
            if self._id is None:
                self._id = create_progress_artifact(percent, description=description)
            else:
                update_progress_artifact(self._id, percent, description)  # type: ignore[arg-type]
