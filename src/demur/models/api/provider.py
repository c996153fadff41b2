"""One attempt at one call through LiteLLM. It ends in a Response or a CallError, and neither holds a key."""

import copy
import re
from base64 import b64encode
from dataclasses import replace
from functools import cache
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

from openai import AsyncOpenAI

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.errors import BadInput, error_chain
from demur.core.protocols import Model
from demur.core.quotes import Quotes
from demur.core.secrets import hidden_in, secrets_in, url_secrets, without
from demur.core.text import fix_surrogates
from demur.models.api import ollama
from demur.models.api.error_body import error_body
from demur.models.api.error_rules import cause_of
from demur.models.api.internals import CallLog, RecordingClient, headers_of, join_stream, litellm, thinking_budget
from demur.models.api.isolation import isolated
from demur.models.api.keys import credentials_for, sdk_headers
from demur.models.api.responses import UNKNOWN_TOKENS, billed_in, read_response
from demur.models.api.timeouts import Timeouts

_NO_TIMEOUT: Final = 86_400
"""LiteLLM's own timeout, in seconds. `Timeouts` decides when to give up."""
_BUDGET_NAME: Final = re.compile(r"(thinking|reasoning).*(budget|max_tokens)", re.IGNORECASE)
_NO_CREDENTIALS: Final = {
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"),  # AWS
    *("DefaultCredentialsError", "CredentialUnavailableError", "ClientAuthenticationError"),  # Google and Azure
}
_recording_client = cache(RecordingClient)


class Provider:
    @isolated()
    def __init__(self, model: Model) -> None:
        """Raises BadInput, with no call made, for a name that LiteLLM does not know or a key that is missing."""
        try:
            self._name, self._provider, *_ = litellm.get_llm_provider(model.target, api_base=model.config.base_url)
        except Exception:
            raise BadInput(
                f"Unknown model {model.target!r}: put its provider first, as in openai/NAME for "
                "any server with OpenAI's API, or name it in demur.toml."
            ) from None
        self._model = model
        self._settings = _settings(model, self._provider)
        key = self._settings["api_key"]
        self._sdk_headers = sdk_headers(model, self._provider, key)
        found = [key or "", *url_secrets(model.address or ""), *secrets_in(self._settings)]
        self._secrets = [secret for secret in found if len(secret) > 4]
        self._hidden = [*self._secrets, *hidden_in(model.config.params)]
        self._added_to_limit = thinking_budget(self._name, self._provider, model.config.params)
        self.thinking_budget = max(self._added_to_limit, _budget_in(model.config.params))
        self._timeouts, self._truncation = Timeouts.at(model.address, self._provider), ollama.TruncationCheck()
        self._is_ollama = self._provider in ollama.PROVIDERS
        self._takes_temperature, self._streams, self._uses_sdk = True, False, False
        self._token_parameter = "max_tokens"

    def close(self) -> None:
        self._timeouts.close()

    async def complete(self, request: Request) -> Response:
        response = await self._negotiate(request)
        return await self._truncation.checked(request, response, self._negotiate) if self._is_ollama else response

    async def _negotiate(self, request: Request, without_temperature: bool = False) -> Response:
        """Send the request. If the provider rejects one of its parameters, adjust that and send it again."""
        sent: dict[str, Any] = {self._token_parameter: request.max_tokens + self._added_to_limit}
        if request.temperature_required or (self._takes_temperature and not without_temperature):
            sent["temperature"] = request.temperature
        if self._streams:
            sent |= {"stream": True, "stream_options": {"include_usage": True}}
        try:
            user_set = self._model.config.timeout is not None
            async with self._timeouts.watch(self._model.timeout_for(request), user_set):
                response = await self._send(request, sent)
        except CallError as error:
            if error.cause is Cause.TEMPERATURE and not request.temperature_required:
                if "temperature" in sent:
                    return await self._negotiate(request, without_temperature=True)
                raise CallError(Cause.REJECTED, error.detail) from None  # "temperature" was quoted from the prompt.
            if error.cause is Cause.TOKEN_PARAMETER and "max_tokens" in sent:
                self._token_parameter = "max_completion_tokens"
                return await self._negotiate(request, without_temperature)
            if error.cause is Cause.STREAM_ONLY and "stream" not in sent:
                self._streams = True
                return await self._negotiate(request, without_temperature)
            if error.cause is not Cause.FILTERED:
                raise
            response = Response("blocked", finish_reason="content_filter", error=str(error))
            response = response.plus_tokens_of(error.billed) if error.billed else response
        if "temperature" in sent:
            return response
        self._takes_temperature = False
        return replace(response, temperature_dropped=True)

    async def _send(self, request: Request, sent: dict[str, Any]) -> Response:
        messages, settings = copy.deepcopy(request.messages), self._settings
        if request.tools:
            settings = {**settings, "tools": copy.deepcopy(request.tools)}
        with isolated():
            log = CallLog(self._name, messages, "stream" in sent)
            log.sdk_headers, log.uses_sdk, raw = self._sdk_headers, self._uses_sdk, None
            try:
                raw = await litellm.acompletion(
                    messages=messages, timeout=_NO_TIMEOUT, max_retries=0, **log.arguments(), **sent, **settings
                )
                raw = await join_stream(raw) if "stream" in sent else raw
            except Exception as error:
                # A stream that breaks off has been billed, but does not say for how much.
                billed = billed_in(log.body) if raw is None else UNKNOWN_TOKENS
                raise self._call_error(error, request, billed) from None
            finally:
                self._uses_sdk |= log.uses_sdk
        self._is_ollama |= getattr(raw, "system_fingerprint", None) == ollama.FINGERPRINT
        return read_response(raw, log.body, self._provider, self._redact)

    def _call_error(self, error: Exception, request: Request, billed: Response | None) -> CallError:
        body, quotes = error_body(error, headers_of(error)), Quotes(request.messages)
        if body is None:
            return CallError(Cause.TRANSIENT, "the answer could not be read", billed=billed)
        cause = cause_of(body, quotes, self._model.config.blocked_when)
        if any(type(inner).__name__ in _NO_CREDENTIALS for inner in error_chain(error, stop_at=CallError)):
            cause = Cause.NO_CREDENTIALS
        # With the default temperature, a retry without it shows whether the error only quoted the prompt.
        unsure = request.temperature_required and "temperature" not in body.codes and "temperature" in quotes
        if cause is Cause.TEMPERATURE and unsure:
            cause = Cause.REJECTED
        return CallError(cause, body.detail(quotes, self._hidden), body.retry_after, billed)

    def _redact(self, text: object) -> str:
        # A short key, such as a local server's "EMPTY", is as likely a word of the reply.
        return fix_surrogates(without(str(text or ""), (secret for secret in self._secrets if len(secret) >= 16)))


def _settings(model: Model, provider: str) -> dict[str, Any]:
    """The arguments that LiteLLM gets with every call."""
    settings = {"model": model.target, **credentials_for(model, provider), **model.config.params}
    if model.config.base_url:
        settings |= _url_settings(
            model.config.base_url, provider, settings["api_key"], settings.get("extra_headers", {})
        )
    if provider in ollama.PROVIDERS:
        settings["extra_body"] = {**ollama.NO_TRUNCATION, **settings.get("extra_body", {})}
    if provider == "ollama":
        settings["client"] = _recording_client()
    return settings


def _budget_in(params: dict[str, Any], path: str = "") -> int:
    """The thinking budget in server-specific params. The server may bill it on top of the token limit."""
    budgets = [0]
    for name, value in params.items():
        if isinstance(value, dict):
            budgets.append(_budget_in(value, path + name))
        elif isinstance(value, int) and _BUDGET_NAME.search(path + name):
            budgets.append(value)
    return max(budgets)


def _url_settings(url: str, provider: str, key: str | None, headers: dict[str, str]) -> dict[str, Any]:
    """LiteLLM takes no password in a base URL, and its OpenAI client would put the path after a query."""
    parts = urlsplit(url)
    address = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    settings: dict[str, Any] = {"api_base": address.geturl()}
    if parts.username:
        login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        settings["extra_headers"] = {"Authorization": f"Basic {login}", **headers}
    if parts.query and provider == "openai":
        base, query = address._replace(query="").geturl(), dict(parse_qsl(parts.query))
        settings["client"] = AsyncOpenAI(base_url=base, default_query=query, api_key=key, max_retries=0)
    return settings
