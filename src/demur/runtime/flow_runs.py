"""A flow run as the Prefect UI shows it: its name, its log, its table and its final state."""

import json
import logging
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, Final, ParamSpec

from prefect import State, get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun, FailedRun
from prefect.logging import get_run_logger
from prefect.states import Completed, Failed

from demur.analysis.checks import MISSED
from demur.analysis.results import Result
from demur.core.errors import BadInput, DemurError
from demur.core.process import exit_with_parent, freeze_gc, import_slow
from demur.core.secrets import scrub
from demur.core.text import shortened, strip_controls
from demur.models.api.model import ApiModel
from demur.reporting.checks import check_findings
from demur.reporting.page import Alert, Page, as_markdown
from demur.runtime.server import has_lasting_server
from demur.store.locks import has_exited, this_process

_FROM_SERVE: Final = "DEMUR__SERVE"
P = ParamSpec("P")


def current_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def rename(name: str) -> None:
    """Name the current flow run, once its parameters are known to be valid."""
    current_run().name = name
    if has_lasting_server():
        with get_client(sync_client=True) as client:
            client.set_flow_run_name(current_run().id, name)


def add_artifact(page: Callable[[], Page], key: str = "demur-results") -> None:
    if has_lasting_server():
        with suppress(Exception):  # The runs are stored, even if their artifact fails.
            create_markdown_artifact(as_markdown(page()), key=key, description="Results")


def failed(name: str, sentences: list[str]) -> State[Any]:
    return Failed(name=name, message=shortened(strip_controls(" ".join(sentences)), 2000))


def final_state(result: Result, page: Callable[[Any], Page]) -> State[Any]:
    add_artifact(lambda: [*map(Alert, result.problems), *page(result)])
    if not result.exit_status:
        stored = shortened(", ".join(run.id for run in result.runs), 300)
        return Completed(message=f"Stored as {stored}." if stored else "Nothing was stored.")
    doubts = [f"{run.title}, {run.candidate}: {doubt}" for run in result.runs for doubt in result.doubts_of(run)]
    name = MISSED if result.exit_status == 1 else "Incomplete"
    return failed(name, [*check_findings(result.checks), *result.problems, *doubts])


def serve_variables(recipients: dict[str, Any]) -> dict[str, str]:
    """For the environment of `serve`'s flow runs, which Prefect does not record."""
    return {_FROM_SERVE: json.dumps({"process": this_process(), "recipients": recipients})}


def from_serve(name: str) -> dict[str, Any]:
    """`serve`'s `process`, or the `recipients` that it started with. Empty under a work pool."""
    found: dict[str, Any] = json.loads(os.environ.get(_FROM_SERVE, "{}")).get(name, {})
    return found


def deployed(
    on_error: Callable[[DemurError], list[str]] = lambda _: [],
) -> Callable[[Callable[P, State[Any]]], Callable[P, State[Any]]]:
    """For a flow that a deployment starts: any error ends it in a state whose message holds no key.

    `on_error` may add sentences to that message.
    """

    def decorate(body: Callable[P, State[Any]]) -> Callable[P, State[Any]]:
        @wraps(body)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
            try:
                with _deployed_process():
                    return body(*args, **kwargs)
            except DemurError as error:
                return failed(
                    "Bad input" if isinstance(error, BadInput) else "Incomplete", [*on_error(error), str(error)]
                )

        return guarded

    return decorate


@contextmanager
def _deployed_process() -> Iterator[None]:
    """Set up a deployed run's process. demur's log goes to the UI, and any error is raised as a DemurError."""
    freeze_gc()
    for module in ApiModel.slow_imports:
        import_slow(module)
    if serve := from_serve("process"):
        # Once `serve` is killed, nobody could cancel the calls. After the grace period the responses are stored,
        # and Prefect is only retrying a server that is gone.
        exit_with_parent(partial(os.kill, os.getpid(), signal.SIGTERM), grace=5, wait=partial(_wait_for_exit, serve))
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_needless_traceback)
    log, handler = logging.getLogger("demur"), _RunLogHandler()
    log.setLevel(log.level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    except DemurError:
        raise
    except Exception as error:
        log.error("%s", scrub("".join(traceback.format_exception(error))))
        raise DemurError(scrub(f"{type(error).__name__}: {error} (the run's log shows where).")) from None
    finally:
        log.removeHandler(handler)


def _wait_for_exit(process: dict[str, Any]) -> None:
    while not has_exited(process):
        time.sleep(0.5)


class _RunLogHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._run_log = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._run_log.log(record.levelno, "\n".join(map(strip_controls, record.getMessage().split("\n"))))


def _without_needless_traceback(record: logging.LogRecord) -> bool:
    """Prefect logs a flow's own final state, and an error that is one clear sentence, as if they were bugs."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, DemurError):
        record.exc_info = None
    return not isinstance(error, FailedRun | CancelledRun)
