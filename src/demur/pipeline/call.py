"""One request to one model, paid for once: its response goes into a journal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final

from demur.core.calls import Request, Response
from demur.core.protocols import Model
from demur.core.text import digest
from demur.models.client import SkipReason
from demur.pipeline.context import Context
from demur.store.journal import Journal
from demur.store.migrations import upgraded_response

_VERSION: Final = digest("version")


@dataclass(frozen=True)
class Call:
    model: Model
    journal: Journal
    request: Request
    sample: tuple[Any, ...] = ()
    """Goes into the key, so that equal requests, such as epochs, each get their own response."""
    accept_cached: Callable[[Response], bool] = lambda _: True
    on_response: Callable[[Response], None] = lambda _: None
    skip_reason: SkipReason = lambda: None
    probe: bool = False
    """The run can do without the response, so a failure gets few retries."""

    @cached_property
    def key(self) -> str:
        return self.request.key(self.model.identity, *self.sample)

    def cached(self) -> Response | None:
        stored, at = self.journal.get_with_time(self.key)
        return response if stored and self.accept_cached(response := upgraded_response(stored, at)) else None

    async def send(self, context: Context, counted: bool = True) -> Response:
        """The cached response, else a new one. Concurrent sends with the same key share one call."""
        if cached := self.cached():
            return cached
        failed: dict[str, Response] = context.cached("failed", dict)

        async def call() -> Response:
            client = context.client(self.model)
            response = await client.call(self.request, lambda: context.halted or self.skip_reason(), self.probe)
            if response.outcome == "failed":
                if response.rejected or not self.probe:
                    failed[self.key] = response
                return response
            self.journal.add(self.key, response.as_dict())
            if response.version and response.version != newest_version(self.journal):
                self.journal.add(_VERSION, response.version)
            context.progress.rows["asked"] += counted
            self.on_response(response)
            return response

        return failed.get(self.key) or await context.once(self.key, call)

    async def send_with_room(self, context: Context, room: int) -> Response:
        """Send it again with `room` more tokens. For a model whose limit or context is smaller, the room is halved."""
        while True:
            request = replace(self.request, max_tokens=self.request.max_tokens + room)
            response = await replace(self, request=request, sample=(*self.sample, "again")).send(context, False)
            if not response.rejected or (room := room // 2) < 128:
                return replace(response, had_room=True)


def is_of_version(response: Response, version: str | None) -> bool:
    """An unknown version, on either side, matches any."""
    return version is None or response.version in (version, None)


def newest_version(journal: Journal) -> str | None:
    """The model version in the journal's latest response."""
    version: str | None = journal.get(_VERSION)
    return version
