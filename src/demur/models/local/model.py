"""A `local/…` model: a transformers model in this process."""

import asyncio
import math
from dataclasses import replace
from pathlib import Path

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.config import ModelConfig
from demur.core.messages import text_of
from demur.core.protocols import Model
from demur.core.text import digest
from demur.models.local.weights import find_weights, require_weights


class LocalModel(Model):
    kind = "local"
    pinned = free = batches = enforces_timeout = True

    def __init__(self, name: str, config: ModelConfig, folder: Path | None) -> None:
        weights = find_weights(config.model.partition("/")[2].partition("#")[0], folder)
        super().__init__(name, ModelConfig(model=weights.path))
        self.version, self.identity = weights.version, digest(self.kind, weights.version, {})

    def timeout_for(self, request: Request) -> float:
        return math.inf

    def check(self) -> None:
        require_weights(self)

    def open(self) -> None:
        from demur.models.local.generation import Generator

        self._generator = Generator(self.target)

    async def generate(self, request: Request) -> Response:
        # A chat template that knows no tools would drop their calls without a word.
        messages = [{"role": message["role"], "content": text_of(message)} for message in request.messages]
        future = self._generator.submit(messages, max_tokens=request.max_tokens, temperature=request.temperature)
        try:
            done = await asyncio.wrap_future(future)
        except Exception as error:  # torch's own errors, such as running out of memory, would only happen again.
            raise CallError(Cause.REJECTED, self.error_text(error, request.messages)) from None
        response = Response.from_text(
            done.text, cut=done.cut, input_tokens=done.input_tokens, output_tokens=done.output_tokens
        )
        return replace(response, finish_reason="length" if done.cut else "stop", version=self.version)

    def close(self) -> None:
        self._generator.close()
