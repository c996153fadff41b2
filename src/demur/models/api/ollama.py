"""Detects when Ollama has silently truncated a prompt that is longer than its context."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Final

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.messages import text_of

PROVIDERS: Final = ("ollama", "ollama_chat")
FINGERPRINT: Final = "fp_ollama"
"""The `system_fingerprint` of its responses in OpenAI's format."""
NO_TRUNCATION: Final = {"truncate": False, "shift": False}
"""Asks for an error instead. Older versions ignore it, and OpenAI's format has no place for it."""
_MIN_TOKENS: Final = 250
"""A truncated prompt keeps at least half of the context, and no context is smaller than 512."""


class TruncationCheck:
    """Ollama truncates all long prompts to one length, so a prompt was truncated if tripling it adds no tokens."""

    def __init__(self) -> None:
        self._safe_below: float = _MIN_TOKENS
        self._truncated_length: int | None = None
        self._tripled: dict[int, int] = {}
        self._lock = asyncio.Lock()

    async def checked(
        self, request: Request, response: Response, send: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """Return the response, or raise if its prompt was truncated. A few need an extra one-token call to tell."""
        count = response.input_tokens or 0
        if self._needs_check(count):
            async with self._lock:
                if self._needs_check(count):
                    response = await self._measure(request, response, count, send)
        if count == self._truncated_length:
            advice = "raise num_ctx in the model's params, or OLLAMA_CONTEXT_LENGTH on the server"
            raise CallError(Cause.REJECTED, f"Ollama read only {count} tokens of it: {advice}", billed=response)
        return response

    def _needs_check(self, count: int) -> bool:
        return self._truncated_length is None and count >= self._safe_below and count not in self._tripled

    async def _measure(
        self, request: Request, response: Response, count: int, send: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        *earlier, last = request.messages
        padding = "\n".join(text_of(message) for message in request.messages * 2)
        messages = [*earlier, {**last, "content": f"{last['content']}\n{padding}"}]
        try:
            longer = await send(replace(request, messages=messages, max_tokens=1))
        except CallError as error:
            if error.cause is not Cause.REJECTED:
                raise CallError(error.cause, error.detail, error.retry_after, billed=response) from None
            self._safe_below = float("inf")  # This server rejects what is too long.
            return response
        tripled = longer.input_tokens or 0
        # Prompts of different lengths come to the same count only if both were truncated.
        if tripled == count or any(seen == tripled and abs(other - count) > 8 for other, seen in self._tripled.items()):
            self._truncated_length = tripled
        self._tripled[count] = tripled
        self._safe_below = max(self._safe_below, tripled / 2)
        return response.plus_tokens_of(longer)
