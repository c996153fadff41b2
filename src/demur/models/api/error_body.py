"""A provider's error as it was sent. LiteLLM's exceptions guess a status from words, which may be the prompt's."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Final

from demur.core.calls import CallError
from demur.core.errors import error_chain
from demur.core.quotes import Quotes, unescaped
from demur.core.secrets import scrub

_CODE_FIELDS: Final = {"code", "type", "status", "reason", "error_code", "error_type", "limit_source"}
_MESSAGE_FIELDS: Final = {"", "message", "msg", "error", "detail", "title", "raw", "loc"}
# Where providers put a copy of the request or of the reply.
_ECHO_FIELDS: Final = {"input", "messages", "prompt", "request", "body", "flagged_input", "failed_generation"}
_CLASS_NAMES: Final = re.compile(r"^(?:(?:litellm\.)?\w+(?:Error|Exception)[: -]+)+")
_DUMP: Final = re.compile(r"Traceback \(most recent call last\)|Received[= ]|Original Response", re.IGNORECASE)
_GARBLED: Final = re.compile("Error converting to valid response|Unable to get json response|Invalid response object")
_PARSING_ERRORS: Final = {"JSONDecodeError", "ValidationError", "KeyError", "TypeError", "AttributeError", "IndexError"}
_RETRY_DELAY: Final = re.compile(r'retryDelay": ?"([\d.]+)s')
_QUOTATION: Final = re.compile(r"""(?<=\w):\s|\s["'`{\[]|\n""")
_MAX_CHARACTERS: Final = 20_000


@dataclass(frozen=True)
class ErrorBody:
    """Any of its texts may quote the request or a key."""

    status: int
    raw: str
    codes: list[str]
    """The values of fields such as `code` and `type`, in lower case."""
    message: str
    text: str
    """Every string in the body."""
    retry_after: float | None

    def detail(self, quotes: Quotes, secrets: list[str]) -> str:
        """The message, safe to store and show."""
        # A provider's message about a wrong key tends to quote part of it.
        message = "" if self.status == 401 else scrub(unescaped(scrub(self.message, secrets)), secrets)
        if self.status >= 500 or self.status < 400:
            # The model may have run, and the rest may be its reply.
            message = _QUOTATION.split(message, maxsplit=1)[0]
        return " ".join(quotes.redact_words(message).replace("\0", "").split())[:300] or f"HTTP {self.status}"


def error_body(error: Exception, headers: Mapping[str, str]) -> ErrorBody | None:
    """None if LiteLLM could not parse the provider's response. The error's message then holds the reply."""
    chain = error_chain(error, stop_at=CallError)
    for inner in chain:
        if type(inner).__name__.endswith("HTTPStatusError"):
            response: Any = getattr(inner, "response", None)
            with suppress(RuntimeError):  # A stream's body that was never read.
                return parse_body(response.status_code, response.text, response.headers)
    if _GARBLED.search(str(error)) or any(type(inner).__name__ in _PARSING_ERRORS for inner in chain):
        return None
    # No HTTP error: the connection failed, LiteLLM refused the call, or the error came in the body of a 200.
    statuses = (getattr(inner, "status_code", None) for inner in reversed(chain))
    status = next((each for each in statuses if isinstance(each, int)), 500)
    message = _CLASS_NAMES.sub("", _DUMP.split(str(error))[0])
    return parse_body(status, message, headers)


def parse_body(status: int, raw: str, headers: Mapping[str, str]) -> ErrorBody:
    try:
        fields = list(_strings(json.loads(raw)))
    except (ValueError, RecursionError):
        fields = [("", raw)]
    codes = [value.lower() for name, value in fields if name in _CODE_FIELDS]
    codes.append(headers.get("x-amzn-errortype", "").partition(":")[0].lower())
    if ("param", "temperature") in fields:  # Other parameters must not count as codes: `content_filter` can be either.
        codes.append("temperature")
    message = " ".join(value for name, value in fields if name.lower() in _MESSAGE_FIELDS)
    text = "\n".join(value for _, value in fields)
    return ErrorBody(status, _shorten(raw), codes, _shorten(message), _shorten(text), _retry_after(headers, raw))


def _strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, name)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key not in _ECHO_FIELDS:
                yield from _strings(inner, key)


def _shorten(text: str) -> str:
    """Keep both ends of a huge error: it is mostly a quotation, with the provider's own words at one end."""
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]} {text[-half:]}"


def _retry_after(headers: Mapping[str, str], raw: str) -> float | None:
    """The seconds that the provider asks for: in a header, as a number or a date, or in Gemini's error body."""
    value = headers.get("retry-after", "")
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(ValueError):
        return max(0.0, float(delay[1] if not value and (delay := _RETRY_DELAY.search(raw)) else value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
