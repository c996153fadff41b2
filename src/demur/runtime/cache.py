"""How a stage becomes a cached Prefect task."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from prefect import Task
from prefect.context import TaskRunContext
from pydantic import BaseModel

from demur.core.text import digest
from demur.runtime.internals.engine import skip_caching
from demur.store.records import Data

P = ParamSpec("P")


class Output(BaseModel):
    """A task's result. A table's name is the digest of its content, so a cache key needs only the name."""

    tables: list[str]
    rows: int = 0
    complete: bool = True
    """False if a call failed. Such a result is not cached, so the next command retries those calls."""
    data: Data | None = None
    borrowed: dict[int, float] = {}
    """The rows of a reviews table that were made for other snapshots, and when they were taken."""
    oldest: float | None = None
    """When the first reply of a replies table was received."""


def cached_task(version: int, key: Callable[..., Any]) -> Callable[[Callable[P, Output]], Task[P, Output]]:
    """`key` gets the task's arguments by name and returns all that can change its result.

    Prefect does not see changes to the code that a task calls: raise `version` when the stage's meaning changes.
    """

    def cache_key(run: TaskRunContext, arguments: dict[str, Any]) -> str:
        command = arguments["context"].command
        # A deleted snapshot's tables may live on in another run, and its records on another machine.
        return f"{run.task.name}-{digest(command.home.url, command.last_deletion, version, key(**arguments))}"

    def decorate(work: Callable[P, Output]) -> Task[P, Output]:
        @wraps(work)
        def cached_if_complete(*args: P.args, **kwargs: P.kwargs) -> Output:
            output = work(*args, **kwargs)
            if not output.complete:
                skip_caching()
            return output

        return Task(
            cached_if_complete,
            cache_key_fn=cache_key,
            persist_result=True,
            result_serializer="json",
            task_run_name=f"{work.__name__} {{name}}",
        )

    return decorate
