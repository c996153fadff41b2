"""Filling in a request's URL, headers and body. Values go in as JSON values, and are never read as a template."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from demur.core.errors import BadInput
from demur.core.messages import as_json

PLACEHOLDERS: Final = ("prompt", "messages", "temperature", "max_tokens", "tools")
_FIELD: Final = re.compile(r"(\$?)\{([^\W\d]\w*)\}")


def fields_in(template: Any) -> Iterator[str]:
    """Each `{placeholder}` and `${VARIABLE}`, as written."""
    if isinstance(template, str):
        yield from (match[0] for match in _FIELD.finditer(template))
    elif isinstance(template, dict | list):
        for inner in template.values() if isinstance(template, dict) else template:
            yield from fields_in(inner)


def placeholders_in(name: str, body: Any, elsewhere: Any) -> set[str]:
    """The body's placeholders. One that is unknown, or stands `elsewhere`, raises BadInput."""
    if stray := [field for field in fields_in(elsewhere) if not field.startswith("$")]:
        raise BadInput(f"{name} has {stray[0]} in its url or headers: only the body takes placeholders.")
    found = {field[1:-1] for field in fields_in(body) if not field.startswith("$")}
    if unknown := found - {*PLACEHOLDERS}:
        known = ", ".join(f"{{{each}}}" for each in PLACEHOLDERS)
        raise BadInput(f"The body of {name} has the unknown placeholder {{{min(unknown)}}}: use {known}.")
    if not found & {"prompt", "messages"}:
        raise BadInput(f"The body of {name} has no {{prompt}} or {{messages}}, so it would not be asked anything.")
    return found


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """`values` is by the field as written. A text that is one field alone becomes its value, of any type."""
    if isinstance(template, dict):
        return {name: filled(inner, values) for name, inner in template.items()}
    if isinstance(template, list):
        return [filled(inner, values) for inner in template]
    if not isinstance(template, str):
        return template
    if template in values:
        return values[template]
    return _FIELD.sub(lambda match: value if isinstance(value := values[match[0]], str) else as_json(value), template)
