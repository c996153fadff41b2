"""One attempt at one call to an HTTP API. It ends in a Response or a CallError, and neither holds a key."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final
from urllib.parse import quote, unquote_plus, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from yarl import URL

from demur.core.calls import CallError, Cause, Request, Response
from demur.core.errors import BadInput
from demur.core.messages import last_user_turn
from demur.core.protocols import Model
from demur.core.quotes import Quotes
from demur.core.secrets import hidden_in, is_secret_name, secrets_in, url_secrets, without
from demur.core.text import shortened
from demur.models.api.error_body import parse_body
from demur.models.api.error_rules import cause_of
from demur.models.api.timeouts import Timeouts
from demur.models.http.template import filled
from demur.models.replies import response_from
from demur.models.variables import look_up

_MAX_BYTES: Final = 16 * 2**20
_MAX_MISSES: Final = 20
# demur chooses no parameter here, so an error that seems to be about one is about this request.
_ABOUT_PARAMETERS: Final = (Cause.TEMPERATURE, Cause.TOKEN_PARAMETER, Cause.STREAM_ONLY, Cause.PARAMETER)


class Connection:
    def __init__(self, model: Model, variables: list[str]) -> None:
        """Raises BadInput, with no call made, for a variable that is not set or a template that cannot be sent."""
        self._model, config = model, model.config
        values = {name: _value_of(name, model) for name in variables}
        self._values = {f"${{{name}}}": value for name, value in values.items()}
        address, mark, query = (config.url or "").partition("?")
        quoted = {field: quote(value, safe="") for field, value in self._values.items()}
        self._url = filled(address, self._values) + mark + filled(query, quoted)
        self._headers = filled(config.headers, self._values)
        if any(re.search("[\0\r\n]", name + value) for name, value in self._headers.items()):
            raise BadInput(f"A header of {model.name} holds a line break.")
        try:
            self._path = jmespath.compile(config.reply or "")
        except JMESPathError:
            raise BadInput(f"The reply of {model.name} is not a JMESPath, such as choices[0].message.") from None
        keys = [*secrets_in(config.params), *secrets_in(self._headers, "headers"), *url_secrets(self._url)]
        sent = _as_sent(self._url, model)
        self._hidden = [
            each
            for each in (*values.values(), *quoted.values(), *keys, *sent, *hidden_in(config.params))
            if len(each) > 3
        ]
        # A short value, such as a tenant's name, is as likely a word of the reply.
        self._secrets = [value for name, value in values.items() if len(value) >= (8 if is_secret_name(name) else 16)]
        self._secrets += [key for key in keys if len(key) >= 16 and "/" not in key]
        self._secrets += [form for form in sent if form.startswith("Basic ") or unquote_plus(form) in self._secrets]
        parts, proxies = urlsplit(self._url), getproxies()
        self._proxy = (
            None if proxy_bypass(parts.netloc.rpartition("@")[2]) else proxies.get(parts.scheme, proxies.get("all"))
        )
        self._timeouts = Timeouts.at(self._url, model.name)
        self._session: aiohttp.ClientSession | None = None
        self._misses: int | None = 0
        """The 404s so far, or None once it has answered."""

    def close(self) -> None:
        self._timeouts.close()
        if self._session:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._session.close(), self._loop).result(1)

    async def send(self, request: Request) -> Response:
        model = self._model
        try:
            async with self._timeouts.watch(model.timeout_for(request), model.config.timeout is not None):
                status, headers, text = await self._post(request)
                if not 200 <= status < 300:
                    raise self._call_error(status, headers, text, request)
        except CallError as error:
            if error.cause is not Cause.FILTERED:
                raise
            return Response("blocked", finish_reason="content_filter", error=str(error))
        self._misses = None
        return self._read(text)

    async def _post(self, request: Request) -> tuple[int, Mapping[str, str], str]:
        if self._session is None:
            # A cookie would carry one sample's conversation into the next.
            self._loop, self._session = (
                asyncio.get_running_loop(),
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    timeout=aiohttp.ClientTimeout(),
                ),
            )
        asked = {
            "{prompt}": request.messages[last_user_turn(request.messages)]["content"],
            "{messages}": request.messages,
            "{temperature}": request.temperature,
            "{max_tokens}": request.max_tokens,
            "{tools}": request.tools,
        }
        body = filled(self._model.config.body, self._values | asked)
        options: dict[str, Any] = {"headers": self._headers, "proxy": self._proxy, "allow_redirects": False}
        try:
            async with self._session.post(self._url, json=body, **options) as answer:
                data = bytearray()
                async for chunk in answer.content.iter_any():
                    data += chunk
                    if len(data) > _MAX_BYTES:
                        raise CallError(Cause.NO_REPLY, f"it is longer than the limit of {_MAX_BYTES // 2**20} MiB")
                return answer.status, answer.headers, data.decode("utf-8-sig", "replace")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            reason = getattr(getattr(error, "os_error", error), "strerror", None)
            raise CallError(
                Cause.TRANSIENT,
                without(f"{type(error).__name__}: {reason}" if reason else type(error).__name__, self._hidden),
            ) from None

    def _call_error(self, status: int, headers: Mapping[str, str], text: str, request: Request) -> CallError:
        if status < 400:
            return CallError(Cause.NOT_FOUND, f"HTTP {status}: demur follows no redirect, so give the final url")
        body, quotes = parse_body(status, text, headers), Quotes(request.messages)
        cause = Cause.NOT_FOUND if status == 405 else cause_of(body, quotes, self._model.config.blocked_when)
        if status == 404:  # It may only mean that this request found no document.
            self._misses = None if self._misses is None else self._misses + 1
            cause = Cause.NOT_FOUND if (self._misses or 0) >= _MAX_MISSES else Cause.REJECTED
        detail = body.detail(quotes, self._hidden)
        detail = detail if detail.startswith("HTTP ") else f"HTTP {status}: {detail}"
        return CallError(Cause.REJECTED if cause in _ABOUT_PARAMETERS else cause, detail, body.retry_after)

    def _read(self, text: str) -> Response:
        try:
            document = json.loads(text)
            found = self._path.search(document)
        except JMESPathTypeError:  # Its message would quote the answer.
            found = None
        except JMESPathError as error:
            raise CallError(Cause.PARAMETER, f"its reply in demur.toml is wrong: {error}") from None
        except (ValueError, RecursionError):
            raise CallError(Cause.NO_REPLY, "it is not JSON") from None
        keys = without(", ".join(document), self._hidden) if isinstance(document, dict) else ""
        among = f"it has the keys {shortened(keys, 100)}, and " if keys else ""
        source = f"{among}{self._model.config.reply} gives"
        return response_from(found, source, lambda text: without(text, self._secrets))


def _as_sent(url: str, model: Model) -> list[str]:
    """The query's values and the login, in the encodings that a server sees and may echo."""
    try:
        parsed = URL(url)
    except ValueError:
        raise BadInput(f"The url of {model.name} is not valid.") from None
    forms = [pair.partition("=")[2] for pair in parsed.raw_query_string.split("&")]
    login = b64encode(f"{parsed.user}:{parsed.password or ''}".encode("latin-1", "replace")).decode()
    return [*forms, f"Basic {login}", login] if parsed.user else forms


def _value_of(variable: str, model: Model) -> str:
    if value := look_up(variable):
        return value
    raise BadInput(f"{model.name} needs ${{{variable}}}: set {variable}.")
