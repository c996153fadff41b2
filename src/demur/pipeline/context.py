"""What the tasks of one command share in one process: an event loop, clients, journals and progress."""

import asyncio
import contextvars
import copy
import logging
import os
import select
import selectors
import sys
import threading
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Final, TypeVar

from demur.core.errors import PLUGIN_ERRORS, DemurError, Unfinished
from demur.core.protocols import Endpoint, Model
from demur.core.secrets import scrub
from demur.models.budget import Budget, OpenAccount, local_account
from demur.models.client import Client, Permit
from demur.models.limiter import MAX_CONNECTIONS, Limiter
from demur.store.commands import Command, Progress
from demur.store.home import CannotStore
from demur.store.journal import Journal

T = TypeVar("T")
E = TypeVar("E", bound=Endpoint)

FLUSH_SECONDS: Final = 0.4
_DRAIN_SECONDS: Final = 30
_SPARE_BYTES: Final = 8 * 2**20
_loop_lock = threading.Lock()
_log = logging.getLogger("demur")


class Context:
    """Making one has no side effect. A subclass shares the limits and the journals between processes."""

    def __init__(self, command: Command, max_connections: int | None, max_cost: float | None, spent: float) -> None:
        """`spent` is what earlier invocations of the command have used of `max_cost`."""
        self.command, self.home, self.progress = command, command.home, Progress()
        self.max_connections, self.max_cost, self.spent = max_connections, max_cost, spent
        self.halted: str | None = None
        """Why no more calls are made."""
        self._id, self._saved = uuid.uuid4().hex[:8], Progress()
        self._cached: dict[Any, Any] = {}
        self._journals: dict[str, Journal] = {}
        self._endpoints: list[Endpoint] = []
        self._tasks: dict[Any, asyncio.Task[Any]] = {}
        self._cache_lock, self._flush_lock = threading.RLock(), threading.Lock()
        self._closed, self._opened, self._cannot_store = threading.Event(), False, False

    def open(self) -> None:
        """Start storing responses as they come, unless that has started already."""
        if not self._opened:
            with self._flush_lock:
                if not (self._opened or self.halted):
                    self._start()
                self._opened = True

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """The value for `key`, which is made once and shared by all threads."""
        if key not in self._cached:
            with self._cache_lock:
                if key not in self._cached:
                    self._cached[key] = make()
        made: T = self._cached[key]
        return made

    def journal(self, folder: str) -> Journal:
        if folder not in self._journals:
            self._journals[folder] = self.cached(folder, lambda: Journal(self.home, folder))
        return self._journals[folder]

    def opened(self, endpoint: E, key: str) -> E:
        """This process's own copy of a model or a judge. The first use may be slow, so it must be off the loop."""

        def open_copy() -> E:
            self.check()
            with endpoint.errors_as_bad_input("be opened"):
                (opened := copy.copy(endpoint)).open()
            self._endpoints.append(opened)
            return opened

        return self.cached((type(endpoint), key), open_copy)

    def client(self, model: Model) -> Client:
        """Raises BadInput for a model that cannot be called."""
        return self.cached(model.identity, partial(self._new_client, model))

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a shard's work on the loop, and wait for it in this thread."""

        async def tracked() -> T:
            self.check()
            return await self.once(object(), work)

        self.open()
        future = asyncio.run_coroutine_threadsafe(tracked(), event_loop())
        with suppress(CancelledError):
            future.exception()
        self.check()
        return future.result()

    def once(self, key: Any, work: Callable[[], Coroutine[Any, Any, T]]) -> "asyncio.Task[T]":
        """On the loop: start `work`, unless work with this key is running. Returns the running task."""
        if key not in self._tasks:
            self._tasks[key] = asyncio.ensure_future(work())
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))
        return self._tasks[key]

    def start_early(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        """On the loop: start calls that a later task will make too. It then joins them, or finds them cached."""
        self.once(object(), work)

    def check(self) -> None:
        if self.halted:
            raise Unfinished(self.halted)

    def rows_done(self) -> Counter[str]:
        return self.progress.rows

    def flush(self) -> None:
        with self._flush_lock:
            try:
                self._save()
            except CannotStore as error:
                self.halted, self._cannot_store = self.halted or str(error), True
                with suppress(CannotStore, OSError):
                    self.home.delete(self.command.spare)
                    self._save()

    def compact(self) -> None:
        self.flush()
        for journal in list(self._journals.values()):
            journal.compact()

    def close(self) -> None:
        """Drop the calls in flight, unless a full disk stopped the command, and store every response that has come."""
        self.halted = self.halted or "The command has ended."
        if self._closed.is_set():
            return
        self._closed.set()
        if self._cannot_store:
            # These calls are paid for, and disk space was reserved for their responses. A Ctrl-C ends the wait.
            with suppress(TimeoutError, KeyboardInterrupt):
                asyncio.run_coroutine_threadsafe(self._finish(cancel=False), event_loop()).result(_DRAIN_SECONDS)
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._finish(cancel=True), event_loop()).result(0.5)
        self.flush()
        for endpoint in self._endpoints:
            try:
                endpoint.close()
            except PLUGIN_ERRORS as error:
                _log.warning("%s could not be closed (%s).", endpoint.name, endpoint.error_text(error, []))
        with suppress(CannotStore):
            self.home.delete(self.command.spare)
        for held in (self._cached, self._journals, self._endpoints):
            held.clear()

    def _start(self) -> None:
        # Reserve disk space. If the disk fills up, deleting this makes room for the responses that are paid for.
        if self.home.on_disk:
            self.home.write(self.command.spare, bytes(_SPARE_BYTES))
        threading.Thread(target=self._flush_until_closed, name="demur-journal", daemon=True).start()

    def _flush_until_closed(self) -> None:
        while not self._closed.wait(FLUSH_SECONDS):
            self.flush()

    def _save(self) -> None:
        for journal in list(self._journals.values()):
            journal.flush()
        progress = replace(self.progress, rows=copy.copy(self.progress.rows), stops=copy.copy(self.progress.stops))
        if progress != self._saved:
            self.command.save_progress(self._id, progress)
            self._saved = progress

    async def _finish(self, cancel: bool) -> None:
        while tasks := list(self._tasks.values()):
            if cancel:
                for task in tasks:
                    task.cancel()
            await asyncio.wait(tasks)

    def _new_client(self, model: Model) -> Client:
        most, limit = self.max_connections, self.max_cost
        limiter = Limiter(most or 2**20, adaptive=False) if model.batches else Limiter(most or MAX_CONNECTIONS)
        budget = None if limit is None else self.cached("budget", lambda: Budget(limit, self._account()))
        return Client(self.opened(model, model.identity), limiter, self.progress, budget, self._permit(model))

    def _account(self) -> OpenAccount:
        return local_account(self.spent)

    def _permit(self, model: Model) -> Permit:
        return nullcontext


def event_loop() -> asyncio.AbstractEventLoop:
    """One for the process, since LiteLLM keeps an HTTP client for each loop that it meets."""
    with _loop_lock:
        return contextvars.Context().run(_start_loop)  # Or it would keep its first task's variables forever.


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    selector = selectors.DefaultSelector()
    loop = asyncio.SelectorEventLoop(selector)
    os.register_at_fork(after_in_child=partial(_after_fork, loop, selector))
    loop.set_exception_handler(_log_unhandled)
    threading.Thread(target=loop.run_forever, name="demur-calls", daemon=True).start()
    return loop


def _log_unhandled(_: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    """asyncio's own report would show the error's text and the task's arguments, which may hold a key or a prompt."""
    error = details.get("exception")
    if error is None or isinstance(error, DemurError):  # The task that it also fails will report a DemurError.
        _log.debug("Event loop: %s", scrub(str(error or details["message"])))
    else:
        _log.warning("Background work failed with %s.", type(error).__name__)
        _log.debug("%s", scrub("".join(traceback.format_tb(error.__traceback__))))


def _after_fork(_kept_alive: asyncio.AbstractEventLoop, selector: selectors.DefaultSelector) -> None:
    """A forked child has the loop without its thread, and needs a new one."""
    _start_loop.cache_clear()
    # Parent and child share one epoll. If the child closed a connection, as LiteLLM does at exit, the parent would
    # get no more events for it.
    if sys.platform == "linux":
        with select.epoll() as unshared:
            os.dup2(unshared.fileno(), selector.fileno(), inheritable=False)
