"""Filling in a request's URL, headers and body. Values go in as JSON values, and are never read as a template."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Final

from demur.core.errors import BadInput
from demur.core.messages import as_json

PLACEHOLDERS: Final = ("prompt", "messages", "temperature", "max_tokens", "tools")
_FIELD: Final = re.compile(r"(\$?)\{([^\W\d]\w*)\}")


def fields_in(template: Any) -> Iterator[str]:
    """Each `{placeholder}` and `${VARIABLE}`, as written."""
    return (match[0] for text in _texts_in(template) for match in _FIELD.finditer(text))


def _texts_in(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from [template] if (inner := _json_in(template)) is None else _texts_in(inner)
    elif isinstance(template, dict | list):
        for inner in template.values() if isinstance(template, dict) else template:
            yield from _texts_in(inner)


def _json_in(text: str) -> Any:
    """The object or list in a text that has fields and is itself JSON, else None."""
    with suppress(ValueError):
        return json.loads(text) if text.lstrip().startswith(("{", "[")) and _FIELD.search(text) else None
    return None


def placeholders_in(name: str, body: Any, elsewhere: Any) -> set[str]:
    """The body's placeholders. One that is unknown, or stands `elsewhere`, raises BadInput."""
    if stray := [field for field in fields_in(elsewhere) if not field.startswith("$")]:
        raise BadInput(f"{name} has {stray[0]} in its url or headers: only the body takes placeholders.")
    found = {field[1:-1] for field in fields_in(body) if not field.startswith("$")}
    if unknown := found - {*PLACEHOLDERS}:
        known = ", ".join(f"{{{each}}}" for each in PLACEHOLDERS)
        raise BadInput(
            f"The body of {name} has the unknown placeholder {{{min(unknown)}}}: "
            f"use {known}, or put spaces inside its braces."
        )
    for text in _texts_in(body):
        if re.search(r"(?<!\$)\{(prompt|messages)\}", text) and "{" in _FIELD.sub("", text):
            raise BadInput(
                f"The body of {name} would paste a prompt into code, where its quotes could break out: "
                'make "{prompt}" a value of its own, as in GraphQL\'s variables.'
            )
    if not found & {"prompt", "messages"}:
        raise BadInput(f"The body of {name} has no {{prompt}} or {{messages}}, so it would not be asked anything.")
    return found


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """`values` is by the field as written. A text that is one field alone becomes its value, of any type."""
    if isinstance(template, dict):
        # OpenAI's API rejects an empty list of tools.
        kept = {name: inner for name, inner in template.items() if inner != "{tools}" or values["{tools}"]}
        return {name: filled(inner, values) for name, inner in kept.items()}
    if isinstance(template, list):
        return [filled(inner, values) for inner in template]
    if not isinstance(template, str):
        return template
    if template in values:
        return values[template]
    if (inner := _json_in(template)) is not None:
        return as_json(filled(inner, values))
    return _FIELD.sub(lambda match: value if isinstance(value := values[match[0]], str) else as_json(value), template)
