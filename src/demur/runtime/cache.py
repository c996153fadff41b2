"""How a stage becomes a cached Prefect task."""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.context import TaskRunContext
from prefect.filesystems import LocalFileSystem, WritableFileSystem
from prefect.transactions import get_transaction
from pydantic import BaseModel

from demur.core.text import digest
from demur.store.home import Home
from demur.store.records import Data
from demur.store.tables import intact

P = ParamSpec("P")
R = TypeVar("R")


class Output(BaseModel):
    """A task's result. A table's name is the digest of its content, so names can stand for content in keys."""

    tables: list[str]
    rows: int = 0
    complete: bool = True
    """False if a call failed. Such a result is not cached, so the next command tries those calls again."""
    data: Data | None = None
    borrowed: dict[int, float] = {}
    """The rows of a reviews table that were made for other snapshots, and when they were taken."""


def cached_task(version: int, key: Callable[..., Any]) -> Callable[[Callable[P, Output]], Task[P, Output]]:
    """`key` gets the task's arguments by name and gives all that can change its result.

    Prefect does not see changes to the code that a task calls: raise `version` when the stage's meaning changes.
    """

    def cache_key(run: TaskRunContext, arguments: dict[str, Any]) -> str:
        return f"{run.task.name}-{digest(arguments['context'].home.url, version, key(**arguments))}"

    def decorate(work: Callable[P, Output]) -> Task[P, Output]:
        @wraps(work)
        def cached_if_complete(*args: P.args, **kwargs: P.kwargs) -> Output:
            output = work(*args, **kwargs)
            if not output.complete and (transaction := get_transaction()):
                transaction.write_on_commit = False
            return output

        return Task(
            cached_if_complete,
            cache_key_fn=cache_key,
            persist_result=True,
            result_serializer="json",
            task_run_name=f"{work.__name__} {{name}}",
        )

    return decorate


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
        """Prefect asks this of any store that is not saved on its server."""
        return self._folder()._resolve_path(path)

    def _folder(self) -> Any:
        return LocalFileSystem(basepath=str(Home(self.home).local_folder("prefect/cache")))
