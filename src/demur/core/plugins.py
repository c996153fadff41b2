"""Benchmarks, models and judges that other packages register as entry points."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal, TypeVar

from demur.core.config import ModelConfig
from demur.core.errors import PLUGIN_ERRORS, BadInput, DemurError
from demur.core.protocols import Endpoint
from demur.core.secrets import scrub
from demur.core.text import shortened

Group = Literal["benchmarks", "models", "judges"]
E = TypeVar("E", bound=Endpoint)

_installed = cache(entry_points)


def rescan_plugins() -> None:
    """Clear the cached entry points. A scan takes milliseconds, so each command scans only once."""
    _installed.cache_clear()


def plugin_names(group: Group) -> list[str]:
    return sorted({point.name.lower() for point in _installed().select(group=f"demur.{group}")})


def find_plugin(group: Group, name: str) -> EntryPoint | None:
    found = [point for point in _installed().select(group=f"demur.{group}") if point.name.lower() == name.lower()]
    if len({point.value for point in found}) > 1:
        raise BadInput(f"Two plug-ins are named {name} ({found[0].value} and {found[1].value}): uninstall one.")
    return found[0] if found else None


@contextmanager
def plugin_errors(point: EntryPoint) -> Iterator[None]:
    """An exception in a plug-in's code becomes BadInput that names the plug-in."""
    try:
        yield
    except DemurError:
        raise
    except PLUGIN_ERRORS as error:
        message = " ".join(scrub(str(error)).split()).rstrip(".")
        raise plugin_error(point, f"failed with {type(error).__name__}: {shortened(message, 500)}") from error


def plugin_error(point: EntryPoint, problem: str) -> BadInput:
    return BadInput(f"The plug-in {point.name} ({point.value}) {problem}.")


def plugin_endpoint(group: Group, protocol: type[E], name: str, config: ModelConfig) -> E | None:
    """The model or judge of the plug-in that the name begins with, if there is one."""
    if (point := find_plugin(group, config.model.partition("/")[0])) is None:
        return None
    with plugin_errors(point):
        endpoint: E = point.load()(name, config)
    if protocol not in type(endpoint).__mro__ or not hasattr(endpoint, "config"):
        raise plugin_error(point, f"must subclass demur.{protocol.__name__}, and call its __init__")
    if inspect.iscoroutinefunction(endpoint.open) or inspect.iscoroutinefunction(endpoint.close):
        raise plugin_error(point, "must define `open` and `close` with `def`, not `async def`")
    endpoint.version = endpoint.version or (point.dist.version if point.dist else None)
    return endpoint
