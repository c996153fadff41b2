"""What a Dask worker does for a command besides its tasks. The worker's own loop must stay free, hence the threads."""

import asyncio
from importlib.metadata import version
from typing import Any, Final

from distributed import WorkerPlugin
from prefect import get_client

from demur.core.errors import DemurError
from demur.core.protocols import Endpoint
from demur.core.secrets import public_url
from demur.pipeline.context import Context
from demur.runtime.dask.shared import SharedContext
from demur.runtime.internals.engine import hydrated_context
from demur.runtime.proxy import bypass_proxy
from demur.runtime.server import Address, shutdown
from demur.store.commands import Command

_DELIVERY_SECONDS: Final = 3


class BypassProxy(WorkerPlugin):
    """For the workers of a cluster that demur did not start, which have an environment of their own."""

    def __init__(self, server: Address) -> None:
        self._server = server

    def setup(self, worker: Any) -> None:
        bypass_proxy(self._server)


def stand_in_flow() -> None:
    """The flow that a task is sent with."""


def flush(context: Context, *_: Any, **__: Any) -> None:
    """After each task, so that the flow finds its whole progress, and no late write follows the command's end."""
    context.flush()


async def find_problem(
    command: Command, endpoints: list[Endpoint], release: str, prefect_context: dict[str, Any], url: str
) -> str | None:
    """Why this worker cannot work for the command, as the end of a sentence."""
    if version("demur") != release:
        return f"has demur {version('demur')}: install {release} there."
    bypass_proxy(Address(url))
    try:
        return await asyncio.to_thread(_find_problem, command, endpoints, prefect_context)
    except DemurError as error:
        return f"is not set up as this machine is. {error}"


def _find_problem(command: Command, endpoints: list[Endpoint], prefect_context: dict[str, Any]) -> str | None:
    if command.home.read(command.claim) is None:
        return f"does not share DEMUR_HOME ({command.home}): use a bucket, or a folder that every worker mounts."
    with hydrated_context(prefect_context), get_client(sync_client=True) as prefect:
        if prefect.api_healthcheck():
            return (
                f"cannot reach the Prefect server at {public_url(str(prefect.api_url))}: "
                "set PREFECT_API_URL here to one that every worker reaches."
            )
        for endpoint in endpoints:
            endpoint.check()
    return None


async def close(context: SharedContext, last: bool) -> None:
    """Stop the command's calls and store its responses. After its `last` command, a worker also flushes Prefect."""
    await asyncio.to_thread(context.close)
    for semaphore in context.semaphores:
        await semaphore.close()
    if last:
        await asyncio.to_thread(shutdown, _DELIVERY_SECONDS)
