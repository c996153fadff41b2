"""A night: ask the models afresh, compare each run with its baseline, and alert people unless all is fine."""

from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Cancelled

from demur.flows.evaluate import run_stages
from demur.pipeline.command import finish_command
from demur.pipeline.night import (
    Night,
    apply_baseline_recheck,
    baseline_checks,
    baselines_to_recheck,
    compare_night,
    plan_rejudging,
)
from demur.pipeline.plan import Plan
from demur.pipeline.planning import plan_run
from demur.runtime.alerts import alert_on_error, alert_on_stop, night_snapshot, night_state
from demur.runtime.executor import executor_for
from demur.runtime.flow_runs import current_run, deployed, rename
from demur.runtime.schedule import Superseded, night_lock, nightly_config
from demur.store.home import Home
from demur.store.locks import storing
from demur.tasks.stages import recheck


@flow(name="nightly", on_crashed=[alert_on_stop], on_cancellation=[alert_on_stop])
@deployed(on_error=alert_on_error)
def nightly(config: str = "") -> State[Any]:
    """Run what [nightly] in demur.toml describes, and compare each run with its baseline.

    Args:
        config: The settings file, which is read anew each night (default: the one that DEMUR_CONFIG names).
    """
    flow_run = current_run()
    rename(f"night {night_snapshot(flow_run)}")
    options = nightly_config(Path(config) if config else None)
    due = flow_run.expected_start_time if flow_run.auto_scheduled else None
    try:
        with night_lock(home := Home.current(), options.config, due, retry=flow_run.run_count > 1), storing(home):
            plan = plan_run(options.model_copy(update={"snapshot": night_snapshot(flow_run)}), "nightly")
            night = run_night(plan, options.alpha)
    except Superseded as reason:
        return Cancelled(name="Skipped", message=str(reason))
    return night_state(night, options)


def run_night(plan: Plan, alpha: float) -> Night:
    """Make tonight's runs, and compare them with baselines that have the same judge."""
    with executor_for(plan) as executor:
        run_stages(executor, plan.pending)
        checks, command = baseline_checks(plan), executor.context.command
        for group, reviews in baselines_to_recheck(plan.home, checks):
            found = executor.submit(recheck, group[0].judge.name, reviews).result()
            apply_baseline_recheck(plan, command, group, found)
        run_stages(executor, plan_rejudging(plan, command, checks))
        result = finish_command(plan, executor.context)
    return compare_night(plan.home, result, checks, alpha, plan.group_by)
