"""The flow behind `demur run`, `demur.run` and the UI's form.

fetch ──> generate ──> judge ──> parse ──> aggregate
prompts   replies      reviews   verdicts  metrics
"""

from typing import Any

from prefect import State, flow

from demur.core.options import RunOptions
from demur.pipeline.command import drop_empty, finish_command, warn_if_resumable
from demur.pipeline.judge import StartReviews
from demur.pipeline.plan import Eval, Plan
from demur.pipeline.planning import plan_run
from demur.pipeline.record import record
from demur.pipeline.second_pass import (
    apply_recheck,
    borrowed_to_recheck,
    known_reasoning,
    with_stale_replies,
    with_stale_reviews,
)
from demur.reporting.summary import result_page
from demur.runtime.cache import Output
from demur.runtime.executor import Executor, Pending, executor_for
from demur.runtime.flow_runs import final_state
from demur.runtime.forms import planned_from
from demur.runtime.progress import show_progress
from demur.schemas.checks import preload_schemas
from demur.tasks.stages import aggregate, fetch, generate, judge, parse, recheck


@flow(name="evaluate", validate_parameters=False)
@planned_from(RunOptions, plan_run)
def evaluate(plan: Plan) -> State[Any]:
    """Ask models, judge their replies and give the rates. The table is under the run's Artifacts."""
    with executor_for(plan) as executor:
        run_stages(executor, plan.pending)
        result = finish_command(plan, executor.context)
    return final_state(result, result_page)


def run_stages(executor: Executor, evals: list[Eval]) -> None:
    """Run the five stages, which fill in each eval's tables and runs. Backfills and nights use this too."""
    # Rows with no `expected` go through the stages first, for a judge to sort them into subsets.
    for decides in (True, False):
        if some := [each for each in evals if each.decides == decides]:
            _five_stages(executor, some)


def _five_stages(executor: Executor, evals: list[Eval]) -> None:
    context = executor.context
    _fetch(executor, evals)
    evals = drop_empty(executor.plan, evals)
    warn_if_resumable(executor.plan, context, evals)
    with show_progress(context, evals):
        pending = evals
        while pending:
            failed = _generate_and_judge(executor, pending)
            evals = [each for each in evals if each not in failed]
            # A second pass, if the model turns out to reason, or if it or a judge has changed.
            pending = with_stale_replies(context, evals) or _recheck(executor, evals)
        _parse_and_aggregate(executor, evals)


def _fetch(executor: Executor, evals: list[Eval]) -> None:
    for each in evals:
        if each.config and not (each.decisions and each.decisions.run is None):
            fetched = executor.call(fetch, each.config.title, each.benchmark, each.fetch_config)
            each.data, each.prompts = fetched.data, fetched.tables


def _generate_and_judge(executor: Executor, evals: list[Eval]) -> list[Eval]:
    """Fill in the evals' replies and reviews, and return the evals that failed."""
    for each in evals:
        each.reasoning = known_reasoning(executor.context, each)
    # Every eval's first shard, then every second one, so that all models and judges work at once.
    shards = [(each, index) for each in evals for index in range(len(each.prompts))]
    shards.sort(key=lambda shard: shard[1])
    submitted = [(each, _submit_shard(executor, each, index)) for each, index in shards]
    preload_schemas(delay=0.15)
    return executor.collect(submitted)


def _submit_shard(executor: Executor, each: Eval, index: int) -> list[Pending]:
    prompts, name = each.prompts[index], f"{each.name}, shard {index + 1} of {len(each.prompts)}"
    replies: Pending
    if each.config:
        # Judging starts as each reply arrives, and the `judge` task joins the calls that are in flight.
        start_reviews = StartReviews(each.pending)
        run_state = (" ".join(each.prompts), each.reasoning, each.version)
        replies = executor.submit(generate, name, prompts, each.config, *run_state, start_reviews)
    else:
        replies = Output(tables=[each.replies[index]])  # A backfill's replies are stored already.
    reviews = [
        executor.submit(judge, f"{name}, by {run.judge.name}", prompts, [replies], run.judge, run.reuse)
        for run in each.pending
    ]
    return [replies, *reviews]


def _recheck(executor: Executor, evals: list[Eval]) -> list[Eval]:
    """Ask each judge again for a few of the reviews that were reused, and return the evals to judge again."""
    for runs, reviews in borrowed_to_recheck(executor.plan.home, evals):
        found = executor.submit(recheck, runs[0].judge.name, reviews).result()
        apply_recheck(executor.context.command, runs, found)
    return with_stale_reviews(executor.context, evals)


def _parse_and_aggregate(executor: Executor, evals: list[Eval]) -> None:
    plan, submitted = executor.plan, []
    for each in evals:
        for run in each.pending:
            name = f"{each.name}, by {run.judge.name}"
            verdicts = executor.submit(parse, name, each.shards(run), run.judge, run.reuse, plan.options.grade_parse)
            metrics = executor.submit(aggregate, name, [verdicts], run.judge.scale, each.undecided)
            submitted.append((each, run, verdicts, metrics))
    for each, run, verdicts, metrics in submitted:
        run.run = record(plan, executor.context, each, run, verdicts.result().tables, metrics.result().tables)
