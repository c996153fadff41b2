"""Timeouts for a server that may be working through a queue of earlier calls, or may never respond."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import ClassVar, Final
from urllib.parse import urlsplit

import httpx

from demur.core.calls import CallError, Cause

_SILENT_SECONDS: Final = 40.0
_PING_HEAD_START: Final = 1.0
_TICK_SECONDS: Final = 0.1
_log = logging.getLogger("demur")


@dataclass(eq=False, slots=True)
class _Call:
    limit: asyncio.Timeout
    timeout: float
    user_set: bool
    started: float
    responses_before: int
    error: CallError | None = None


class Timeouts:
    """The calls in flight to one address, from every model and judge there: they may all be in one queue.

    A call's timeout counts from the server's latest response, so time in a queue does not use it up. That holds
    until the server has answered so many calls that this one cannot still be queued.
    """

    _instances: ClassVar[dict[tuple[int, str], "Timeouts"]] = {}

    @classmethod
    def at(cls, address: str | None, provider: str) -> "Timeouts":
        parts = urlsplit(address or "")
        host = parts.netloc.rpartition("@")[2]
        url = f"{parts.scheme}://{host}/" if host else None
        return cls._instances.setdefault((os.getpid(), url or provider), cls(url, url or provider))

    def __init__(self, url: str | None, name: str) -> None:
        self._url, self._name = url, name
        self._calls: set[_Call] = set()
        self._responses = self._peak_calls = 0
        self._last_response_at = self._last_contact_at = self._pinged_at = 0.0
        self._ping: asyncio.Task[None] | None = None
        self._watching = self._warned = False

    def close(self) -> None:
        """Drop the shared state, so that the next command starts afresh."""
        self._instances.pop((os.getpid(), self._name), None)

    @asynccontextmanager
    async def watch(self, timeout: float, user_set: bool) -> AsyncIterator[None]:
        """Wraps one call. A timeout that the user set runs in full, even if the server has never responded."""
        await self._ping_first()
        try:
            async with asyncio.timeout(None) as limit:
                self._calls.add(call := _Call(limit, timeout, user_set, time.monotonic(), self._responses))
                self._peak_calls = max(self._peak_calls, len(self._calls))
                if not self._watching:
                    self._check_deadlines()
                yield
        except TimeoutError:
            raise call.error or CallError(Cause.TIMEOUT) from None
        except CallError:
            self._last_contact_at = time.monotonic()
            raise
        finally:
            self._calls.remove(call)
        self._responses += 1
        self._last_response_at = self._last_contact_at = time.monotonic()

    async def _ping_first(self) -> None:
        """Before any call keeps it busy, even the slowest server answers a GET, if only with an error."""
        if self._url and not self._last_contact_at:
            if self._ping is None:
                self._ping, self._pinged_at = asyncio.create_task(self._get(self._url)), time.monotonic()
            if (left := self._pinged_at + _PING_HEAD_START - time.monotonic()) > 0:
                await asyncio.wait([self._ping], timeout=left)

    async def _get(self, url: str) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENT_SECONDS):
                with suppress(Exception):  # Only silence counts here. The real calls report any other error.
                    # Loading the certificates takes longer than the request, so plain HTTP goes without.
                    client = httpx.AsyncClient(timeout=None, verify=url.startswith("https"))
                    async with client, client.stream("GET", url):
                        pass
                self._last_contact_at = time.monotonic()

    def _check_deadlines(self) -> None:
        self._watching = bool(self._calls)
        if not self._calls:
            return
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._check_deadlines)
        now, longest = time.monotonic(), max(call.timeout for call in self._calls)
        dead = self._ping is not None and self._ping.done() and not self._last_contact_at
        for call in (call for call in self._calls if not call.error):
            queued = self._responses - call.responses_before <= 4 * self._peak_calls
            deadline = max(call.started, self._last_response_at) + longest if queued else call.started + call.timeout
            if dead and not call.user_set:
                advice = "if it is only slow to start, give the model a timeout in demur.toml"
                call.error = CallError(Cause.UNRESPONSIVE, f"nothing came for {_SILENT_SECONDS:.0f} s; {advice}")
            elif now > deadline:
                call.error = CallError(Cause.TIMEOUT, f"{call.timeout:.0f} s")
            if call.error:
                call.limit.reschedule(0)
        waited = [now - max(call.started, self._last_contact_at) for call in self._calls if not call.error]
        if not self._warned and max(waited, default=0) > _SILENT_SECONDS:
            self._warned = True
            _log.warning(f"No answer from {self._name} for {max(waited):.0f} s. Waiting up to {longest:.0f} s.")
