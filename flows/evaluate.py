"""fetch, generate, judge, parse and aggregate: the flow behind `demur run`, `demur.run` and the UI's form."""

from itertools import zip_longest
from typing import Any

from prefect import State, flow

from demur.core.options import RunOptions
from demur.pipeline.command import conclude, note_resumable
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
        result = conclude(plan, executor.context)
    return final_state(result, result_page)


def run_stages(executor: Executor, evals: list[Eval]) -> None:
    """Take evals from their prompts to their runs. Backfills and nights use this too."""
    for each in evals:
        _fetch(executor, each)
    note_resumable(executor.plan, executor.context, evals)
    with show_progress(executor.context, evals):
        pending = evals
        while pending:
            failed = _generate_and_judge(executor, pending)
            evals = [each for each in evals if each not in failed]
            # A second pass, if the model turns out to reason, or if it or a judge has changed.
            pending = with_stale_replies(executor.context, evals) or _recheck(executor, evals)
        _parse_and_aggregate(executor, evals)


def _fetch(executor: Executor, each: Eval) -> None:
    if config := each.config:
        selection = (each.benchmark, each.limit, each.guidelines, each.baselines, config.shard_size)
        fetched = executor.call(fetch, config.title, *selection)
        each.data, each.prompts = fetched.data, fetched.tables


def _generate_and_judge(executor: Executor, evals: list[Eval]) -> list[Eval]:
    """Fill in the evals' replies and reviews, and give those that met an error."""
    for each in evals:
        each.reasoning = known_reasoning(executor.context, each)
    # Shard by shard across the evals, so that all models and judges work at once.
    turns = zip_longest(*([(each, index) for index in range(len(each.prompts))] for each in evals))
    submitted = [(each, _submit_shard(executor, each, index)) for turn in turns for each, index in filter(None, turn)]
    preload_schemas(delay=0.15)
    return executor.collect(submitted)


def _submit_shard(executor: Executor, each: Eval, index: int) -> list[Pending]:
    shard, name = each.prompts[index], f"{each.name}, shard {index + 1} of {len(each.prompts)}"
    replies: Pending
    if each.config:
        # Judging starts as each reply arrives, and the `judge` task joins the calls that are under way.
        start_reviews = StartReviews(each.pending)
        known = (" ".join(each.prompts), each.reasoning, each.version)
        replies = executor.submit(generate, name, shard, each.config, *known, start_reviews)
    else:
        replies = Output(tables=[each.replies[index]])
    reviews = [
        executor.submit(judge, f"{name}, by {run.judge.name}", shard, [replies], run.judge, run.reuse)
        for run in each.pending
    ]
    return [replies, *reviews]


def _recheck(executor: Executor, evals: list[Eval]) -> list[Eval]:
    """Ask each judge again for a few of the reviews that were reused, and give the evals to judge again."""
    for runs, reviews in borrowed_to_recheck(executor.plan.home, evals):
        found = executor.submit(recheck, runs[0].judge.name, reviews).result()
        apply_recheck(executor.context.command, runs, found)
    return with_stale_reviews(executor.context, evals)


def _parse_and_aggregate(executor: Executor, evals: list[Eval]) -> None:
    plan, submitted = executor.plan, []
    for each in evals:
        for run in each.pending:
            name = f"{each.name}, by {run.judge.name}"
            verdicts = executor.submit(parse, name, each.shards(run), run.judge, plan.options.grade_parse)
            metrics = executor.submit(aggregate, name, [verdicts], run.judge.scale)
            submitted.append((each, run, verdicts, metrics))
    for each, run, verdicts, metrics in submitted:
        run.run = record(plan, executor.context, each, run, verdicts.result().tables, metrics.result().tables)
