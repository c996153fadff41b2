"""Keeping keys out of everything that demur prints, stores or tells Prefect."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

MASK = "***"
_SECRET_NAME = re.compile(r"key|token(?!s|izer)|secret|passw|auth|credential|signature|cookie|^sig$|^code$", re.I)
# Only these names are sure to hold nothing but a key. A `routing_key` or a `stop_token` may change the response.
_CREDENTIAL_NAME = re.compile(
    r"(^|[-_.])(api[-_]?key|(access|account|subscription)[-_]key([-_]id)?|(access|ad|auth|bearer|session)[-_]token"
    r"|secret|password|auth|authorization|credentials?|signature)$|-token$|^(key|token|sig|code)$",
    re.I,
)
_KEY_SHAPE = re.compile(r"\b(?:sk-|AIza|hf_|gsk_)[\w*.-]{8,}")
_KEY_IN_TEXT = re.compile(r"(key|token|secret|pass(word)?|auth\w*)\\?[\"']? ?[:=]|^(Bearer|Basic) ", re.I)
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,12}://[^\s\"'<>]+")
_PUBLIC_QUERY = ("api-version",)


def public_url(url: str) -> str:
    """The URL, safe to show: no user or password, and no query value that could be a key."""
    return _masked(url, lambda name: name not in _PUBLIC_QUERY)


def keyless_url(url: str) -> str:
    """The URL for an endpoint's identity: rotating a key leaves it the same, and any other change does not."""
    return _masked(url, _CREDENTIAL_NAME.search)


def holds_key(url: str) -> bool:
    parts = urlsplit(url)
    return "@" in parts.netloc or any(_CREDENTIAL_NAME.search(name) for name, _ in parse_qsl(parts.query))


def _masked(url: str, hidden: Any) -> str:
    address, _, query = url.partition("#")[0].partition("?")
    pairs = [f"{name}={MASK if hidden(name) else value}" for name, value in parse_qsl(query)]
    return re.sub(r"(?<=://).*@", "", address).rstrip("/") + ("?" + "&".join(pairs) if pairs else "")


def url_secrets(url: str) -> list[str]:
    parts = urlsplit(url)
    values = [pair.partition("=")[2] for pair in parts.query.split("&") if not pair.startswith(_PUBLIC_QUERY)]
    return [form for value in (parts.password or parts.username, *values) if value for form in (value, unquote(value))]


def keyless(value: Any, name: str = "") -> Any:
    """Parameters for a model's identity: rotating a key leaves them the same, and any other change does not."""
    if isinstance(value, dict):
        return {inner: keyless(value[inner], inner) for inner in value}
    if isinstance(value, list):
        return [keyless(item, name) for item in value]
    return MASK if isinstance(value, str) and _CREDENTIAL_NAME.search(name) else value


def public_params(value: Any, hidden: bool = False) -> Any:
    """Parameters, safe to store and show. All text in headers and lists is masked, since any of it could be a key."""
    if isinstance(value, dict):
        return {
            name: MASK if _CREDENTIAL_NAME.search(name) else public_params(inner, hidden or is_secret_name(name))
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [public_params(item, hidden=True) for item in value]
    if isinstance(value, str):
        text = _KEY_SHAPE.sub(MASK, _URL.sub(lambda match: public_url(match[0]), value))
        return MASK if hidden or _KEY_IN_TEXT.search(text) else text
    return value


def hidden_in(params: Any, shown: Any = None) -> Iterator[str]:
    """The strings that `public_params` masks, so that errors can be scrubbed of them too."""
    shown = public_params(params) if shown is None else shown
    if isinstance(params, dict | list):
        for place, inner in params.items() if isinstance(params, dict) else enumerate(params):
            yield from hidden_in(inner, MASK if shown == MASK else shown[place])
    elif isinstance(params, str) and shown != params and len(params) >= 8:
        yield from (params, params.removeprefix("Bearer ").removeprefix("Basic "))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) or re.search("header|connection_?string", name, re.I))


def format_1_view(url: str | None, params: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """An endpoint's URL and parameters as stored format 1 digested them."""

    def masked(table: dict[str, Any]) -> dict[str, Any]:
        inner = {name: masked(value) if isinstance(value, dict) else value for name, value in table.items()}
        return {name: MASK if _SECRET_NAME.search(name) else value for name, value in inner.items()}

    return url and _masked(url, _SECRET_NAME.search), masked(params)


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The keys in parameters or in the environment, at any depth."""
    if isinstance(value, Mapping):
        for inner in value:
            yield from secrets_in(value[inner], inner)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, name if _CREDENTIAL_NAME.search(name) else "")
    elif isinstance(value, str) and len(value) >= 8 and is_secret_name(name):
        yield from (value, value.removeprefix("Bearer ").removeprefix("Basic "))


def without(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def scrub(message: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given secrets, those in the environment and anything that looks like a key, in a third party's error."""
    message = _URL.sub(lambda match: public_url(match[0]), message)
    return _KEY_SHAPE.sub(MASK, without(message, [*secrets, *secrets_in(os.environ)]))
