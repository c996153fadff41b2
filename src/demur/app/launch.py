"""demur run and demur backfill: plan the command here, and then run its flow in this process."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from demur.core.errors import DemurError, error_chain
from demur.core.options import OUTPUT_OPTIONS, BackfillOptions, RunOptions
from demur.core.process import environment, import_slow, less_frequent_gc, override
from demur.runtime.server import NO_TELEMETRY, find_server, server_error, start_server
from demur.store.home import Home

if TYPE_CHECKING:
    from demur.analysis.results import Result
    from demur.pipeline.plan import Plan


def run(options: RunOptions) -> "Result":
    if options.snapshot is None:
        start_server(Home.current())  # A server is sure to be needed, and starts while the rest is imported.
    from demur.pipeline.planning import plan_run

    result = launch(plan_run(options), "evaluate")
    if options.markdown or options.junit:
        from demur.reporting.junit import result_suites, write_gate_files
        from demur.reporting.summary import result_page

        write_gate_files(options, lambda: result_page(result), lambda: result_suites(result))
    return result


def backfill(options: BackfillOptions) -> "Result":
    from demur.pipeline.planning import plan_backfill

    if (plan := plan_backfill(options)).dry_run:
        from demur.pipeline.estimate import estimate

        return estimate(plan)
    return launch(plan, "backfill")


def launch(plan: "Plan", name: str) -> "Result":
    """Run the flow of that name in `demur.flows`, unless all of the plan's runs are stored."""
    from demur.pipeline.result import stored_result

    with less_frequent_gc(), environment(NO_TELEMETRY):
        return stored_result(plan) or _run_flow(plan, name)


def _run_flow(plan: "Plan", name: str) -> "Result":
    start_server(plan.home)
    # The slow imports come before the wait for the server, which starts meanwhile.
    for module in plan.slow_imports:
        import_slow(module)
    flow = getattr(import_slow(f"demur.flows.{name}"), name)
    from prefect.context import FlowRunContext
    from prefect.settings import temporary_settings

    from demur.runtime.forms import Planned
    from demur.runtime.proxy import bypassing_proxy

    address = find_server(plan.home)
    # Inside a flow of the user's own, this one is its subflow, on its server.
    settings = {} if FlowRunContext.get() else {**address.settings, "PREFECT_CLIENT_MAX_RETRIES": 2}
    try:
        with override("console", _silence_console), bypassing_proxy(address), temporary_settings(settings):
            parameters = plan.options.model_dump(mode="json", exclude=set(OUTPUT_OPTIONS))
            state = flow(**parameters, plan=Planned(plan), return_state=True)
    except Exception as error:
        trouble = server_error(address, error)
        if plan.result:
            return replace(plan.result, notes=[*plan.result.notes, f"{trouble} The runs are stored all the same."])
        # Prefect may have failed while it was reporting the flow's own error.
        own = (each for each in error_chain(error) if isinstance(each, DemurError | KeyboardInterrupt))
        raise next(own, trouble) from None
    if plan.result is None:
        state.result()  # It raises the flow's error.
        raise DemurError("Prefect did not run the flow; --verbose shows why.")
    return plan.result


def _silence_console() -> Callable[[], None]:
    """Keep Prefect's log off the console, unless demur's is at DEBUG. Its server still gets it. Returns the undo."""
    undo = ExitStack()
    for handler in logging.getLogger().handlers:
        if handler.name == "console" and not logging.getLogger("demur").isEnabledFor(logging.DEBUG):
            undo.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL + 1)
    return undo.close
