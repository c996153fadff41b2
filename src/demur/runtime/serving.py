"""Registering the deployments on a Prefect server, and starting their runs until interrupted."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, Final

from prefect import State, get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.settings import temporary_settings
from prefect.states import Cancelled, Crashed

from demur.core.errors import DemurError
from demur.core.process import environment
from demur.runtime.alerts import alert_on_stop
from demur.runtime.internals import flush_events
from demur.runtime.internals.engine import run_coro_as_sync, stop_runner
from demur.runtime.proxy import bypassing_proxy
from demur.runtime.server import Address, server_error

_POLL_SECONDS: Final = 1
_KILLED: Final = "`demur serve` was killed during this run. What was paid for is kept, and a retry resumes it."


@contextmanager
def connected(address: Address, for_runs: dict[str, str]) -> Iterator[None]:
    """Point Prefect at a server, here and in the runs' processes, which also get the variables `for_runs`."""
    # A run's process is `python -m`, which would import any module of the user's that is named like a library's.
    variables = {"PYTHONSAFEPATH": "1", **for_runs}
    try:
        with environment(variables), bypassing_proxy(address), temporary_settings(address.settings):
            yield
    except DemurError:
        raise
    except Exception as error:
        raise server_error(address, error) from None


class Service:
    def __init__(self, deployments: list[RunnerDeployment]) -> None:
        self._runner = Runner("demur", query_seconds=_POLL_SECONDS, prefetch_seconds=0, pause_on_shutdown=False)
        self._ids = {each.name: run_coro_as_sync(self._runner.aadd_deployment(each)) for each in deployments}

    def _runs(self, names: list[str], states: list[str]) -> list[FlowRun]:
        with get_client(sync_client=True) as client:
            return client.read_flow_runs(
                deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [self._ids[n] for n in names]}}),
                flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": states}}}),
            )

    def close_abandoned_runs(self) -> None:
        """Only for a server that no other `serve` uses: there, a run that is marked as running has no process."""
        with get_client(sync_client=True) as client:
            for run in self._runs(list(self._ids), ["PENDING", "RUNNING", "CANCELLING"]):
                state: State[Any] = Crashed(message=_KILLED)
                client.set_flow_run_state(run.id, state, force=True)
                if run.deployment_id == self._ids["nightly"]:
                    alert_on_stop(None, run, state)

    def drop_missed_nights(self) -> None:
        with get_client(sync_client=True) as client:
            for run in (run for run in self._runs(["nightly"], ["SCHEDULED"]) if run.auto_scheduled):
                state: State[Any] = Cancelled(name="Skipped", message="The settings no longer have a [nightly] table.")
                client.set_flow_run_state(run.id, state, force=True)

    def run(self, check: Callable[[], None]) -> None:
        """Until an interrupt, which cancels the running flows, or until `check` raises."""
        ended: Future[None] = Future()

        def work() -> None:
            try:
                asyncio.run(self._runner.start())
                flush_events(timeout=5)  # While the server is still there.
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        # In a thread, the runner leaves the signals alone, and a notebook's event loop too.
        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
        try:
            while not wait([ended], _POLL_SECONDS).done:
                check()
        except KeyboardInterrupt:
            stop_runner(self._runner, ended)
        ended.result()
