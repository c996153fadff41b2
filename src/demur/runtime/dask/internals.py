"""The one place for the private parts of Dask, tested by tests/system/test_internals_dask.py."""

import asyncio
import logging
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Final, cast

from distributed import Semaphore, get_worker
from distributed.client import FutureCancelledError
from distributed.comm.core import CommClosedError
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

SCHEDULER_GONE: Final = (FutureCancelledError, CommClosedError)


class SchedulerSemaphore:
    """A semaphore on the scheduler, for a context's loop. Make it in a task's thread, where `get_worker` works."""

    def __init__(self, name: str, count: int) -> None:
        self._name, self._count = f"demur-{name}", count
        self._worker: Any = get_worker()
        self._waiting = asyncio.Lock()
        self._semaphore: Any = None

    async def _on_worker_loop(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """The worker's connections to its scheduler belong to the worker's own loop."""

        async def run() -> Any:
            return await request()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self._worker.loop.asyncio_loop))

    @asynccontextmanager
    async def held(self, kept_if_cancelled: bool = False) -> AsyncIterator[None]:
        # One waiter at a time, since each takes a connection to the scheduler.
        async with self._waiting:
            if self._semaphore is None:
                self._semaphore = Semaphore(self._count, self._name, self._worker.scheduler, self._worker.loop)  # type: ignore[no-untyped-call]
            # The scheduler wakes no waiter when it is the command that has ended.
            while not await self._on_worker_loop(lambda: self._semaphore.acquire(timeout=1)):
                pass
        try:
            yield
        except asyncio.CancelledError:
            self._semaphore.refresh_leases = not kept_if_cancelled
            raise
        finally:
            if self._semaphore.refresh_leases:
                await self._on_worker_loop(self._semaphore.release)

    async def read(self, default: str) -> Any:
        """The string that the scheduler stores under this semaphore's name."""
        return await self._on_worker_loop(
            lambda: self._worker.scheduler.get_metadata(keys=[self._name], default=default)
        )

    async def write(self, text: str) -> None:
        await self._on_worker_loop(lambda: self._worker.scheduler.set_metadata(keys=[self._name], value=text))

    async def close(self) -> None:
        """On the worker's loop. It would otherwise tick for as long as the worker runs."""
        if self._semaphore:
            await self._semaphore.close()


def run_on_workers(client: Any, timeout: float, *call: Any) -> None:
    """`Client.run`, which has no timeout of its own. The workers' errors are ignored."""
    client.sync(partial(client.run, *call, on_error="ignore"), callback_timeout=timeout)


def silence_dask() -> Callable[[], None]:
    undo = ExitStack()
    undo.enter_context(silence_logging_cmgr(logging.CRITICAL + 1))
    # `catch_warnings` would also drop the filters that the program adds meanwhile.
    if (ignored := ("ignore", None, VersionMismatchWarning, None, 0)) not in warnings.filters:
        warnings.simplefilter("ignore", VersionMismatchWarning)
        undo.callback(_remove_filter, ignored)
    return undo.close


def _remove_filter(entry: Any) -> None:
    with suppress(ValueError):
        cast(list[Any], warnings.filters).remove(entry)
