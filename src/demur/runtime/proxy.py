"""Keeping the requests to a Prefect server on this machine, and its password, away from the user's proxy.

Prefect's clients and the processes that it starts take proxies from the environment only, hence `no_proxy`.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

from demur.core.process import env_restorer, override
from demur.runtime.internals import flush_events
from demur.runtime.server import Address

_FLUSH_SECONDS: Final = 5
_lock = threading.Lock()


def bypass_proxy(server: Address) -> None:
    """Add a local server to `no_proxy`, with its port, so that other addresses on its host still use the proxy."""
    if not _would_be_proxied(server):
        return
    url = urlsplit(server.url)
    host = url.hostname or ""
    # httpx matches no default port, and cannot read an IPv6 address with a port.
    entry = host if ":" in host or url.port in (None, 80, 443) else f"{host}:{url.port}"
    with _lock:
        listed = getproxies_environment().get("no", "")
        if entry not in listed.split(","):
            os.environ["no_proxy"] = f"{listed},{entry}".lstrip(",")  # In Python it wins over NO_PROXY.


@contextmanager
def bypassing_proxy(server: Address) -> Iterator[None]:
    """`bypass_proxy`, until Prefect has nothing left to send."""
    if not _would_be_proxied(server):
        yield
        return
    with override("proxy", _saved_no_proxy):
        bypass_proxy(server)
        yield


def _would_be_proxied(server: Address) -> bool:
    proxies = getproxies_environment()
    return server.is_local and proxies.pop("no", "") != "*" and bool(proxies)


def _saved_no_proxy() -> Callable[[], None]:
    restore = env_restorer("no_proxy")

    def undo() -> None:
        # Prefect's background threads reconnect when they like, so the entry stays if they cannot be stopped.
        if flush_events(_FLUSH_SECONDS):
            restore()

    return undo
