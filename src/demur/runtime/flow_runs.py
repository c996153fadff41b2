"""What a flow run shows in the Prefect UI: its name, its table and its final state."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect import State, get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed

from demur.analysis.results import Result
from demur.core.text import inert, shortened
from demur.reporting.page import Alert, Page, as_markdown
from demur.runtime.server import is_watched


def current_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def rename(name: str) -> None:
    """Name the current flow run, once its parameters are known to be sound."""
    current_run().name = name
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(current_run().id, name)


def add_artifact(page: Callable[[], Page], key: str = "demur-results") -> None:
    if is_watched():
        with suppress(Exception):  # The runs are stored, whatever becomes of their artifact.
            create_markdown_artifact(as_markdown(page()), key=key, description="Results")


def failed(name: str, sentences: list[str]) -> State[Any]:
    return Failed(name=name, message=shortened(inert(" ".join(sentences)), 2000))


def final_state(result: Result, page: Callable[[Any], Page]) -> State[Any]:
    add_artifact(lambda: [*map(Alert, result.problems), *page(result)])
    if not result.exit_status:
        stored = shortened(", ".join(run.id for run in result.runs), 300)
        return Completed(message=f"Stored as {stored}." if stored else "Nothing was stored.")
    doubts = [f"{run.title}, {run.model}: {doubt}" for run in result.runs for doubt in run.doubts]
    return failed("Incomplete", [*result.problems, *doubts])
