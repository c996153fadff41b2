"""The private parts of Prefect that flows and tasks use, tested by tests/unit/test_internals_prefect.py."""

import json
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, Task
from prefect.context import FlowRunContext, hydrated_context, serialize_context
from prefect.filesystems import LocalFileSystem, WritableFileSystem
from prefect.logging.loggers import flow_run_logger
from prefect.transactions import get_transaction
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect.utilities.urls import url_for

from demur.store.home import Home
from demur.store.tables import intact

__all__ = ["flow_run_logger", "hydrated_context", "run_coro_as_sync", "serialize_context", "url_for"]

P = ParamSpec("P")
R = TypeVar("R")


def flow_context_with(stand_in: Callable[[], None]) -> FlowRunContext:
    """The current flow run's context, with another function and no parameters."""
    context = FlowRunContext.get()
    assert context and context.flow
    return context.model_copy(update={"flow": Flow(stand_in, name=context.flow.name), "parameters": {}})


def stop_runner(runner: Any, ended: Future[None]) -> None:
    """From another thread. A runner cannot be stopped until it has started."""
    while not runner.last_polled and not ended.done():
        wait([ended], 0.1)
    if not ended.done():
        runner.execute_in_background(runner.astop)


def skip_caching() -> None:
    """Keep the current task's result out of the cache."""
    if transaction := get_transaction():
        transaction.write_on_commit = False


def cached_in(home: Home, task: Task[P, R], **options: Any) -> Task[P, R]:
    """A copy of the task that keeps its cache records in the home."""
    copy = task.with_options(**options)
    # `with_options` takes only a block that is saved on the server.
    copy.result_storage = TaskCache(home=home.url)
    return copy


class TaskCache(WritableFileSystem):
    """Prefect's cache records, on whichever machine runs the task. Losing them costs no call."""

    home: str

    def read_path(self, path: str, **options: Any) -> Any:
        """Prefect takes any error here for a cache miss: a record that a kill cut short, or whose tables are gone."""
        record = self._folder().read_path(path, **options)
        if not intact(Home(self.home), json.loads(json.loads(record)["result"])["data"]["tables"]):
            raise FileNotFoundError(f"The tables of {path} are missing or damaged.")
        return record

    def write_path(self, path: str, content: bytes, **options: Any) -> Any:
        return self._folder().write_path(path, content, **options)

    def _resolve_path(self, path: str) -> Any:
        """Prefect calls this on any store that is not saved on its server."""
        return self._folder()._resolve_path(path)

    def _folder(self) -> Any:
        return LocalFileSystem(basepath=str(Home(self.home).local_folder("prefect/cache")))
