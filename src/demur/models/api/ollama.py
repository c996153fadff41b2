"""Ollama cuts a prompt that is longer than its context, and answers as if it had read it all."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Final

from demur.core.calls import CallError, Cause, Request, Response

PROVIDERS: Final = ("ollama", "ollama_chat")
FINGERPRINT: Final = "fp_ollama"
"""The `system_fingerprint` of its answers in OpenAI's format."""
NO_CUTTING: Final = {"truncate": False, "shift": False}
"""Asks for an error instead. Older versions ignore it, and OpenAI's format has no place for it."""
_FEWEST_TOKENS: Final = 250
"""A cut prompt keeps at least half of the context, and no context is smaller than 512."""


class CutCheck:
    """Ollama cuts every long prompt to one length. So a prompt was cut if three times its text counts the same."""

    def __init__(self) -> None:
        self._whole_below: float = _FEWEST_TOKENS
        self._cut_length: int | None = None
        self._tripled: dict[int, int] = {}
        self._turn = asyncio.Lock()

    async def checked(
        self, request: Request, response: Response, send: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """The answer, if the whole request was read. Few answers need the extra call of one token."""
        count = response.input_tokens or 0
        if self._in_doubt(count):
            async with self._turn:
                if self._in_doubt(count):
                    response = await self._measure(request, response, count, send)
        if count == self._cut_length:
            advice = "raise num_ctx in the model's params, or OLLAMA_CONTEXT_LENGTH on the server"
            raise CallError(Cause.REJECTED, f"Ollama read only {count} tokens of it: {advice}", billed=response)
        return response

    def _in_doubt(self, count: int) -> bool:
        return self._cut_length is None and count >= self._whole_below and count not in self._tripled

    async def _measure(
        self, request: Request, response: Response, count: int, send: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        *earlier, last = request.messages
        padding = "\n".join(message["content"] for message in request.messages * 2)
        messages = [*earlier, {**last, "content": f"{last['content']}\n{padding}"}]
        try:
            longer = await send(replace(request, messages=messages, max_tokens=1))
        except CallError as error:
            if error.cause is not Cause.REJECTED:
                raise CallError(error.cause, error.detail, error.retry_after, billed=response) from None
            self._whole_below = float("inf")  # This server rejects what is too long.
            return response
        tripled = longer.input_tokens or 0
        # Prompts of different lengths come to the same count only if both were cut.
        if tripled == count or any(seen == tripled and abs(other - count) > 8 for other, seen in self._tripled.items()):
            self._cut_length = tripled
        self._tripled[count] = tripled
        self._whole_below = max(self._whole_below, tripled / 2)
        return response.plus_tokens_of(longer)
