"""A command's context on a Dask cluster: its journals are shared through the home, and its limits on the scheduler."""

import json
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from demur.core.protocols import Model
from demur.models.budget import Account, OpenAccount, new_account
from demur.models.client import Permit
from demur.pipeline.context import FLUSH_SECONDS, Context
from demur.runtime.dask.internals import SchedulerSemaphore
from demur.store.commands import Command
from demur.store.home import CannotStore
from demur.store.journal import Journal
from demur.store.locks import is_held

_contexts: "WeakValueDictionary[str, SharedContext]" = WeakValueDictionary()
_lock = threading.Lock()
T = TypeVar("T")


class SharedContext(Context):
    """One for each process, which unpickling looks up. It lives until the command's lock is gone."""

    def __init__(self, command: Command, max_connections: int | None, max_cost: float | None, spent: float) -> None:
        super().__init__(command, max_connections, max_cost, spent)
        self.semaphores: list[SchedulerSemaphore] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _context_here, (self.command, self.max_connections, self.max_cost, self.spent)

    def journal(self, folder: str) -> Journal:
        (journal := super().journal(folder)).refresh()
        return journal

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            return super().run(work)
        finally:
            self.flush()

    def start_early(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        """Does nothing: the later task may run in another process, which would not know of a call in flight here."""

    def rows_done(self) -> Counter[str]:
        return self.command.progress().rows

    def close(self) -> None:
        if not self._opened:
            self._watch()
        super().close()

    def _start(self) -> None:
        if is_held(self.home, self.command.claim):
            super()._start()
            self._watch()
        else:
            self.halted = "The command has ended."

    def _watch(self) -> None:
        """The lock is a worker's only sign that the flow was killed. Until then, a late task finds this context."""

        def watch() -> None:
            held = True
            while held:
                time.sleep(FLUSH_SECONDS)
                try:
                    held = is_held(self.home, self.command.claim)
                except CannotStore:
                    held = not self._closed.is_set()
            self.close()

        self._opened = True
        threading.Thread(target=watch, name="demur-lock", daemon=True).start()

    def _semaphore(self, name: str, count: int) -> SchedulerSemaphore:
        self.semaphores.append(semaphore := SchedulerSemaphore(f"{self.command.id}-{name}", count))
        return semaphore

    def _permit(self, model: Model) -> Permit:
        """At most `max_connections` holders over all workers. A dead worker's permits expire."""
        if not self.max_connections:
            return nullcontext
        # So do a stopping worker's: if released, they would start calls on a worker that has not stopped yet.
        return partial(self._semaphore(model.identity, self.max_connections).held, kept_if_cancelled=True)

    def _account(self) -> OpenAccount:
        shared, first = self._semaphore("account", 1), json.dumps(new_account(self.spent))

        @asynccontextmanager
        async def opened() -> AsyncIterator[Account]:
            async with shared.held():
                before = await shared.read(default=first)
                yield (account := json.loads(before))
                if (after := json.dumps(account)) != before:
                    await shared.write(after)

        return opened


def _context_here(command: Command, *limits: Any) -> SharedContext:
    with _lock:
        return _contexts.setdefault(command.id, SharedContext(command, *limits))
