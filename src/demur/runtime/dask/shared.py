"""A command's context on a Dask cluster: its journals are shared through the home, and its limits on the scheduler."""

import asyncio
import json
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from distributed import Semaphore, get_worker

from demur.core.protocols import Model
from demur.models.budget import Account, OpenAccount, new_account
from demur.models.client import Permit
from demur.pipeline.context import FLUSH_SECONDS, Context
from demur.store.commands import Command
from demur.store.home import CannotStore
from demur.store.journal import Journal
from demur.store.locks import is_held

_contexts: "WeakValueDictionary[str, SharedContext]" = WeakValueDictionary()
_lock = threading.Lock()
T = TypeVar("T")


class _Semaphore:
    """A semaphore on the scheduler, for a context's loop. Make it in a task's thread, where Dask tells the worker."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self._count = f"demur-{name}", count
        self.worker: Any = get_worker()
        self._turn = asyncio.Lock()
        self._semaphore: Any = None

    async def ask(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """The worker's connections to its scheduler belong to the worker's own loop."""

        async def there() -> Any:
            return await request()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there(), self.worker.loop.asyncio_loop))

    @asynccontextmanager
    async def held(self, kept_if_cancelled: bool = False) -> AsyncIterator[None]:
        # One waiter at a time, since each takes a connection to the scheduler.
        async with self._turn:
            if self._semaphore is None:
                self._semaphore = Semaphore(self._count, self.name, self.worker.scheduler, self.worker.loop)  # type: ignore[no-untyped-call]
            # The scheduler wakes no waiter when it is the command that has ended.
            while not await self.ask(lambda: self._semaphore.acquire(timeout=1)):
                pass
        try:
            yield
        except asyncio.CancelledError:
            self._semaphore.refresh_leases = not kept_if_cancelled
            raise
        finally:
            if self._semaphore.refresh_leases:
                await self.ask(self._semaphore.release)

    async def close(self) -> None:
        """On the worker's loop. It would otherwise tick for as long as the worker runs."""
        if self._semaphore:
            await self._semaphore.close()


class SharedContext(Context):
    """Each process has its own, which pickling leads to. It lives until the command's lock is gone."""

    def __init__(self, command: Command, max_connections: int | None, max_cost: float | None, spent: float) -> None:
        super().__init__(command, max_connections, max_cost, spent)
        self.semaphores: list[_Semaphore] = []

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
        """Nothing: the later task may run in another process, which would not know of a call in flight here."""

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

    def _semaphore(self, name: str, count: int) -> _Semaphore:
        self.semaphores.append(semaphore := _Semaphore(f"{self.command.id}-{name}", count))
        return semaphore

    def _permit(self, model: Model) -> Permit:
        """At most `max_connections` holders over all workers. A dead worker's permits lapse."""
        if not self.max_connections:
            return nullcontext
        # So do those of a worker that stops: given back, they would start calls on one that has yet to hear of it.
        return partial(self._semaphore(model.identity, self.max_connections).held, kept_if_cancelled=True)

    def _account(self) -> OpenAccount:
        shared, first = self._semaphore("account", 1), json.dumps(new_account(self.spent))

        @asynccontextmanager
        async def opened() -> AsyncIterator[Account]:
            scheduler = shared.worker.scheduler
            async with shared.held():
                before = await shared.ask(lambda: scheduler.get_metadata(keys=[shared.name], default=first))
                yield (account := json.loads(before))
                if (after := json.dumps(account)) != before:
                    await shared.ask(lambda: scheduler.set_metadata(keys=[shared.name], value=after))

        return opened


def _context_here(command: Command, *limits: Any) -> SharedContext:
    with _lock:
        return _contexts.setdefault(command.id, SharedContext(command, *limits))
