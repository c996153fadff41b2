"""A new judge on stored replies: the flow behind `demur backfill`, `demur.backfill` and the UI's form."""

from typing import Any

from prefect import State, flow

from demur.core.options import BackfillOptions
from demur.flows.evaluate import run_stages
from demur.pipeline.command import finish_command
from demur.pipeline.estimate import estimate
from demur.pipeline.plan import Plan
from demur.pipeline.planning import plan_backfill
from demur.reporting.summary import backfill_page
from demur.runtime.executor import executor_for
from demur.runtime.flow_runs import final_state
from demur.runtime.forms import planned_from


@flow(name="backfill", validate_parameters=False)
@planned_from(BackfillOptions, plan_backfill)
def backfill(plan: Plan) -> State[Any]:
    """Have a new judge, template or parse mode read stored runs. No model is called."""
    if plan.dry_run:
        return final_state(estimate(plan), backfill_page)
    with executor_for(plan) as executor:
        run_stages(executor, plan.pending)
        result = finish_command(plan, executor.context)
    return final_state(result, backfill_page)
