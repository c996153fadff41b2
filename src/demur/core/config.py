"""`demur.toml`: named models and benchmarks, the nightly job, and where shards run."""

import re
from typing import Annotated, Final, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from demur.core.options import Alpha, ColumnMap, ExpectedWord, File, Options, RunOptions, Url, Variable

# Passed to LiteLLM, these would bypass an option that demur records, or its handling of keys and retries.
_LIMIT_PARAMS: Final = {"max_tokens", "max_completion_tokens", "n"}
_RESERVED_PARAMS: Final = {
    *("model", "messages", "temperature", "stream", *_LIMIT_PARAMS),
    *("api_key", "api_base", "base_url", "timeout", "max_retries", "num_retries", "fallbacks", "drop_params"),
}


class Price(Options):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


class ModelConfig(Options):
    """A table under [models]. For a model or judge that has none, it is built from the command's options."""

    model: str = ""
    base_url: Url | None = Field(default=None, repr=False)
    api_key_env: Variable | None = None
    timeout: PositiveFloat | None = None
    price: Price | None = None
    blocked_when: re.Pattern[str] | None = None
    params: dict[str, JsonValue] = Field(default={}, repr=False)
    tools: File | None = None
    url: Url | None = Field(default=None, repr=False)
    """With `headers`, `body` and `reply`, in place of `model`: any HTTP API."""
    headers: dict[str, str] = Field(default={}, repr=False)
    body: dict[str, JsonValue] | None = Field(default=None, repr=False)
    reply: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self.model_fields_set
        if not given & {"model", "url"}:
            raise ValueError("it needs a model, or the url of an HTTP API")
        if self.url is None and (stray := given & {"headers", "body", "reply"}):
            raise ValueError(f"{min(stray)} goes with url, not with model")
        if self.url and (stray := given & {"model", "base_url", "api_key_env", "params"}):
            raise ValueError(f"{min(stray)} does not go with url: put all that is sent in url, headers and body")
        if self.url and not (self.body and self.reply):
            raise ValueError('a url needs a body, such as { question = "{prompt}" }, and a reply, such as "answer"')
        return self

    @property
    def is_free(self) -> bool:
        return bool(self.price and not self.price.of(1, 1))

    @field_validator("params")
    @classmethod
    def _reject_reserved(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        body = params.get("extra_body")
        in_body = _LIMIT_PARAMS & body.keys() if isinstance(body, dict) else set()
        if taken := (_RESERVED_PARAMS & params.keys()) | in_body:
            raise ValueError(f"demur sets {min(taken)} itself; use its own option for that, if it has one")
        return params


class BenchmarkConfig(Options):
    """A table under [benchmarks]."""

    file: File | None = None
    hub: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    revision: str | None = None
    config: str | None = None
    split: str | None = None
    columns: ColumnMap = Field(default={})
    expected: ExpectedWord | None = None
    policy: File | None = None
    scale: str = "coconot"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.file) == bool(self.hub):
            raise ValueError("it needs either a file or a hub data set")
        if self.file and (stray := self.model_fields_set & {"revision", "config", "split"}):
            raise ValueError(f"{min(stray)} goes with hub, not with file")
        return self


class Nightly(RunOptions):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    alpha: Alpha = 0.01
    webhook: Annotated[Url | None, Field(repr=False)] = None
    webhook_env: Variable | None = None
    notify: str | None = None
    """A Prefect notification block, as `type/name`."""


class Dask(Options):
    address: str | None = None
    """A running scheduler. Without one, a cluster is started on this machine."""
    workers: PositiveInt = 2


class Config(Options):
    models: dict[str, ModelConfig] = Field(default={})
    benchmarks: dict[str, BenchmarkConfig] = Field(default={})
    nightly: Nightly | None = None
    dask: Dask | None = None
