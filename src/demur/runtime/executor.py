"""Where a command's tasks run. `Executor` uses threads in this process, and its one subclass a Dask cluster."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Final, TypeVar

from prefect import Task
from prefect.futures import PrefectFuture
from prefect.task_runners import ThreadPoolTaskRunner

from demur.core.errors import BadInput, DemurError
from demur.pipeline.command import open_context
from demur.pipeline.context import Context
from demur.pipeline.plan import Eval, Plan
from demur.runtime.cache import Output
from demur.runtime.internals.engine import cached_in

R = TypeVar("R")
Pending = PrefectFuture[Output] | Output

# A task's thread only waits for the event loop, so this is how many shards are in memory, not the number of calls.
_THREADS: Final = 24


class Executor:
    """It gives each task the command's context as its first argument."""

    context_type: type[Context] = Context

    def __init__(self, plan: Plan, context: Context) -> None:
        self.plan, self.context = plan, context
        self._tasks: dict[str, Task[..., Any]] = {}
        self._runner: Any = None

    @contextmanager
    def running(self) -> Iterator[None]:
        with ThreadPoolTaskRunner(max_workers=_THREADS) as self._runner:
            yield

    def call(self, task: Task[..., Output], *arguments: Any) -> Output:
        """Run a task in this process, which has the user's files."""
        output: Output = cached_in(self.plan.home, task)(self.context, *arguments)
        return output

    def submit(self, task: Task[..., R], *arguments: Any) -> PrefectFuture[R]:
        if task.name not in self._tasks:
            self._tasks[task.name] = cached_in(self.plan.home, task, **self._task_options())
        parameters = inspect.signature(task.fn).bind(self.context, *arguments).arguments
        future: PrefectFuture[R] = self._runner.submit(self._tasks[task.name], parameters)
        return future

    def collect(self, submitted: list[tuple[Eval, list[Pending]]]) -> list[Eval]:
        """Wait for each shard's replies and reviews, and put their tables into its eval. Returns failed evals."""
        shards: dict[Eval, list[list[Output]]] = {each: [] for each, _ in submitted}
        failed: list[Eval] = []
        for each, (replies, *reviews) in submitted:
            if each in failed:
                continue
            try:
                shards[each].append([self._wait(replies, "generate"), *(self._wait(one, "judge") for one in reviews)])
            except DemurError as error:
                # One eval's error leaves the others to finish, unless the whole command has stopped.
                self.context.check()
                self.plan.problems[str(error)] = error.exit_status
                failed.append(each)
        for each in shards.keys() - failed:
            _fill_in(each, *zip(*shards[each], strict=True))
        return failed

    def _wait(self, pending: Pending, stage: str) -> Output:
        if isinstance(pending, Output):
            return pending
        output = pending.result()
        # A task that did run has counted its own rows.
        if pending.state.name == "Cached":
            self.context.progress.rows[stage] += output.rows
        return output

    def _task_options(self) -> dict[str, Any]:
        return {}


def _fill_in(evaluation: Eval, replies: tuple[Output, ...], *reviews: tuple[Output, ...]) -> None:
    evaluation.replies = [output.tables[0] for output in replies]
    evaluation.oldest_reply = min(filter(None, (output.oldest for output in replies)), default=None)
    for run, outputs in zip(evaluation.pending, reviews, strict=True):
        run.reviews = [output.tables[0] for output in outputs]
        shards = zip(evaluation.shards(run), outputs, strict=True)
        run.borrowed = [
            ((run.judge, shard, row), when) for shard, each in shards for row, when in each.borrowed.items()
        ]


@contextmanager
def executor_for(plan: Plan) -> Iterator[Executor]:
    """Inside a flow: start the plan's command, on the executor that its config names."""
    kind = Executor
    if plan.dask:
        if not find_spec("prefect_dask"):
            raise BadInput("[dask] in demur.toml needs the `dask` extra: pip install '.[dask]'.")
        from demur.runtime.dask.executor import DaskExecutor

        kind = DaskExecutor
    with open_context(plan, kind.context_type) as context, (executor := kind(plan, context)).running():
        try:
            yield executor
        finally:
            context.close()  # The task runner waits for its tasks, and they wait for their calls.
