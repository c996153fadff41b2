"""Keeps demur's calls apart from a host program that uses the same libraries.

LiteLLM is configured through module globals, and many have no override for one call. So inside `isolated()` those
globals read as their defaults, while every other thread and task goes on seeing what the host has set.
"""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

_inside = ContextVar("demur_isolated", default=False)


@contextmanager
def isolated() -> Iterator[None]:
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)


def isolate(module: ModuleType, defaults: dict[str, Any]) -> None:
    """Inside `isolated()`, these globals of the module have these values, and assignments to them are ignored."""
    values = vars(module)

    def setting(name: str, default: Any) -> property:
        def read(_: ModuleType) -> Any:
            return copy.copy(default) if _inside.get() else values.get(name, default)

        def write(_: ModuleType, value: Any) -> None:
            if not _inside.get():
                values[name] = value

        return property(read, write, lambda _: values.pop(name, None))

    settings = {name: setting(name, default) for name, default in defaults.items()}
    module.__class__ = type("module", (type(module),), settings)


def silence(*loggers: str) -> None:
    """Inside `isolated()`, these loggers log nothing."""
    for name in loggers:
        logging.getLogger(name).addFilter(lambda _: not _inside.get())
