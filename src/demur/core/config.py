"""`demur.toml`: named models, the nightly job, and where shards run."""

import re
from typing import Annotated, Final

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from demur.core.options import Alpha, Options, RunOptions, Url, Variable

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

    model: str
    base_url: Url | None = Field(default=None, repr=False)
    api_key_env: Variable | None = None
    timeout: PositiveFloat | None = None
    price: Price | None = None
    blocked_when: re.Pattern[str] | None = None
    params: dict[str, JsonValue] = Field(default={}, repr=False)

    @field_validator("params")
    @classmethod
    def _reject_reserved(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        body = params.get("extra_body")
        in_body = _LIMIT_PARAMS & body.keys() if isinstance(body, dict) else set()
        if taken := (_RESERVED_PARAMS & params.keys()) | in_body:
            raise ValueError(f"demur sets {min(taken)} itself; use its own option for that, if it has one")
        return params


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
    nightly: Nightly | None = None
    dask: Dask | None = None
