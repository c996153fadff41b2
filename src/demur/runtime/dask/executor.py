"""A command's Dask cluster: reached or started, checked before any call, and left with nothing running."""

import logging
import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final, TypeVar

import cloudpickle
from distributed import KilledWorker
from prefect import Task
from prefect.context import FlowRunContext
from prefect.futures import PrefectFuture
from prefect.settings import get_current_settings
from prefect_dask.task_runners import DaskTaskRunner

from demur.core.config import Dask
from demur.core.errors import BadInput, Unfinished
from demur.core.process import override
from demur.core.secrets import public_url, scrub
from demur.pipeline.plan import Plan
from demur.runtime.dask import worker
from demur.runtime.dask.internals import SCHEDULER_GONE, run_on_workers, silence_dask
from demur.runtime.dask.shared import SharedContext
from demur.runtime.executor import Executor
from demur.runtime.internals.engine import flow_context_with, serialize_context
from demur.runtime.server import Address, has_lasting_server, start_child

_CONNECT_SECONDS: Final = 10
_WORKER_SECONDS: Final = 60
_CLOSE_SECONDS: Final = 5
_log = logging.getLogger("demur")
R = TypeVar("R")


class DaskExecutor(Executor):
    context_type = SharedContext
    _plugin: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        # A night has its baselines to check, even when its own runs are all stored.
        needed = self.plan.pending or self.plan.origin == "nightly"
        with self._on_cluster(self.plan.dask) if needed and self.plan.dask else super().running():
            yield

    def submit(self, task: Task[..., R], *arguments: Any) -> PrefectFuture[R]:
        """Dask starts a task only when the futures among its parameters are done, so no thread waits for one."""
        with self._flow_context:
            return super().submit(task, *arguments)

    def _task_options(self) -> dict[str, Any]:
        flush = [partial(worker.flush, self.context)]
        return {"on_completion": flush, "on_failure": flush}

    @cached_property
    def _flow_context(self) -> FlowRunContext:
        """Prefect sends this along with each task. The real one's flow and parameters hold the whole plan."""
        return flow_context_with(worker.stand_in_flow)

    @contextmanager
    def _on_cluster(self, dask: Dask) -> Iterator[None]:
        for endpoint in self.plan.endpoints:
            with endpoint.errors_as_bad_input("be pickled for Dask: make its connections and locks in `open`"):
                cloudpickle.dumps(endpoint)
        with ExitStack() as stack:
            if not _log.isEnabledFor(logging.DEBUG):
                stack.enter_context(override("dask", silence_dask))
            address, security = dask.address, None
            if not address:
                address, security = stack.enter_context(_local_cluster(self.plan, dask))
            options = {"security": security, "timeout": _CONNECT_SECONDS}
            self._runner = stack.enter_context(DaskTaskRunner(address=address, client_kwargs=options))
            try:
                client = self._runner.client
            except (OSError, ValueError) as error:
                raise BadInput(
                    f"No Dask scheduler answers at {public_url(address)} ({scrub(str(error))}): "
                    "start it, or correct [dask] in demur.toml."
                ) from None
            stack.callback(self._release_workers, client, last=not dask.address and has_lasting_server())
            try:
                if dask.address:
                    self._check_workers(client)
                yield
            except KilledWorker:
                raise Unfinished("One Dask worker after another died on the same shard: look at their logs.") from None
            except SCHEDULER_GONE:
                raise Unfinished(f"The Dask scheduler at {public_url(address)} has gone away.") from None

    def _check_workers(self, client: Any) -> None:
        if not client.nthreads():
            _log.info("Waiting for a Dask worker.")
            try:
                client.wait_for_workers(1, _WORKER_SECONDS)
            except TimeoutError:
                raise Unfinished(f"No worker joined the Dask scheduler in {_WORKER_SECONDS} s: start one.") from None
        with self._flow_context:
            prefect_context = serialize_context()
        url = get_current_settings().api.url or ""
        arguments = (self.context.command, self.plan.endpoints, version("demur"), prefect_context, url)
        for name, problem in client.run(worker.find_problem, *arguments, on_error="return").items():
            if isinstance(problem, Exception):
                problem = (
                    f"cannot run demur ({scrub(str(problem))}): install the same release, extras and plug-ins there."
                )
            if problem:
                raise BadInput(f"The Dask worker {name} {problem}")
        if (server := Address(url)).is_local:
            self._plugin = f"demur-{self.context.command.id}"
            client.register_plugin(worker.BypassProxy(server), self._plugin)  # For workers that join later.

    def _release_workers(self, client: Any, last: bool) -> None:
        # A worker that misses this call stops by itself, when it finds the command's lock gone.
        with suppress(Exception):
            run_on_workers(client, _CLOSE_SECONDS, worker.close, self.context, last)
            if self._plugin:
                client.unregister_worker_plugin(self._plugin)


@contextmanager
def _local_cluster(plan: Plan, dask: Dask) -> Iterator[tuple[str, Any]]:
    """Start a cluster on this machine, and yield its address and certificates."""
    imports = ["demur.tasks.stages", "demur.runtime.dask.worker", "prefect.flow_engine", "prefect_dask"]
    imports += plan.slow_imports
    log = plan.home.local_folder("prefect") / "dask.log"
    folder = tempfile.mkdtemp(prefix="demur-")
    # The user's folder, which may have modules of any name, stays off every worker's import path.
    env = {**os.environ, "PYTHONSAFEPATH": "1", "TMPDIR": folder}
    with log.open("wb") as output:
        process = start_child(Path(__file__).with_name("local_cluster.py"), [str(dask.workers), *imports], env, output)
    assert process.stdout
    try:
        if not (written := process.stdout.read()):
            raise Unfinished(f"The Dask cluster did not start: see {log}.")
        yield pickle.loads(written)
    finally:
        process.communicate(b"end")
        shutil.rmtree(folder, ignore_errors=True)
