"""A model with a `url` in demur.toml. This module stays light: the HTTP client is imported when it is first used."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.config import ModelConfig
from demur.core.errors import BadInput
from demur.core.protocols import Benchmark, Model
from demur.core.secrets import public_url
from demur.models.http.template import fields_in, placeholders_in

if TYPE_CHECKING:
    from demur.models.http.connection import Connection

_NEEDS_MESSAGES = "its body has no {messages}, so a system prompt or earlier turns would not reach it"


class HttpModel(Model):
    kind = "http"
    enforces_timeout = True
    slow_imports = ("demur.models.http.connection",)

    def __init__(self, name: str, config: ModelConfig) -> None:
        # As params, they go into the identity and the record with their keys masked.
        params = {"headers": config.headers, "body": config.body, "reply": config.reply}
        super().__init__(name, config.model_copy(update={"params": params}))
        self.target, self.free = public_url(config.url or ""), config.is_free
        self.takes = frozenset(placeholders_in(name, config.body, [config.url, config.headers]))

    @cached_property
    def address(self) -> str | None:
        return self.config.url

    @property
    def variables(self) -> list[str]:
        fields = fields_in([self.config.url, self.config.headers, self.config.body])
        return list(dict.fromkeys(field[2:-1] for field in fields if field.startswith("$")))

    def more_identity(self) -> dict[str, Any]:
        return {"variables": self.variables, "tools": self.tools}

    def prepare(self, benchmarks: Sequence[Benchmark]) -> list[str]:
        for benchmark in benchmarks if "messages" not in self.takes else ():
            if any(len(sample.messages) > 1 for sample in benchmark.samples()):
                raise BadInput(f"{self.name} cannot be asked {benchmark.prompt_set}: {_NEEDS_MESSAGES}.")
        return []

    def check(self) -> None:
        self._connect()

    def open(self) -> None:
        self._connection = self._connect()

    async def generate(self, request: Request) -> Response:
        if len(request.messages) > 1 and "messages" not in self.takes:
            raise CallError(Cause.PARAMETER, _NEEDS_MESSAGES)
        return await self._connection.send(request)

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> "Connection":
        from demur.models.http.connection import Connection

        return Connection(self, self.variables)
