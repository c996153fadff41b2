"""A model behind a provider's API. This module stays light: LiteLLM is imported when the model is first used."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from demur.core.calls import Request, Response
from demur.core.config import ModelConfig, Price
from demur.core.errors import BadInput
from demur.core.protocols import Model
from demur.core.secrets import format_1_view, keyless_url
from demur.core.text import digest
from demur.models.api.prices import list_price

if TYPE_CHECKING:
    from demur.models.api.provider import Provider


class ApiModel(Model):
    kind = "api"
    slow_imports = ("demur.models.api.provider",)
    enforces_timeout = True

    def __init__(self, name: str, config: ModelConfig) -> None:
        super().__init__(name, config)
        # Given tools, LiteLLM makes Ollama's completion route answer in JSON, so the model could not decline in prose.
        self.takes |= frozenset() if self.target.startswith("ollama/") else {"tools"}

    @cached_property
    def address(self) -> str | None:
        """The base URL, or the one that LiteLLM takes from the environment in its place."""
        provider, prefixed, _ = self.target.partition("/")
        provider = provider if prefixed else "anthropic" if provider.startswith("claude") else "openai"
        prefix = provider.removesuffix("_chat").upper()
        found = (os.environ.get(f"{prefix}_{suffix}") for suffix in ("BASE_URL", "API_BASE"))
        return self.config.base_url or next(filter(None, found), None)

    def more_identity(self) -> dict[str, Any]:
        return {"tools": self.tools}

    @property
    def format_1_identity(self) -> str:
        return digest(self.target, *format_1_view(self.address, self.config.params))

    def price_at(self, input_tokens: int) -> Price | None:
        """The price in demur.toml, else the list price in LiteLLM's bundled table."""
        from demur.models.api.internals import litellm

        return self.config.price or list_price(litellm.model_cost, self, input_tokens)

    def check(self) -> None:
        # On a Dask worker the environment may name another address than it did where the command was planned.
        if keyless_url(ApiModel(self.name, self.config).address or "") != keyless_url(self.address or ""):
            raise BadInput(f"It would call {self.name} at another address: give it a base_url in demur.toml.")
        self._connect()

    def open(self) -> None:
        self._provider = self._connect()
        self.thinking_budget = self._provider.thinking_budget

    async def generate(self, request: Request) -> Response:
        return await self._provider.complete(request)

    def close(self) -> None:
        self._provider.close()

    def _connect(self) -> "Provider":
        from demur.models.api.provider import Provider

        return Provider(self)
