"""Sets up and tears down one command: its checks, its locks, its context and its result."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from demur.analysis.baselines import baselines_of
from demur.analysis.results import Result
from demur.core.errors import BadInput
from demur.pipeline.context import Context
from demur.pipeline.generate import count_cached, replies_journal
from demur.pipeline.plan import Eval, Plan
from demur.pipeline.result import result_of
from demur.pipeline.review_cache import reuse_for
from demur.store.commands import begin_command
from demur.store.locks import storing
from demur.store.records import Run
from demur.store.runs import save_run

_log = logging.getLogger("demur")


@contextmanager
def open_context(plan: Plan, kind: type[Context] = Context) -> Iterator[Context]:
    """Lock the plan's snapshot, and find which of its runs are still to be made."""
    identity, options = plan.identity, plan.options
    with ExitStack() as stack:
        stack.enter_context(storing(plan.home))
        _drop_deleted(plan)
        plan.check_endpoints()
        which = (plan.snapshot, plan.resume, plan.new_snapshot, plan.origin == "nightly")
        command = stack.enter_context(begin_command(plan.home, identity, plan.journals, *which))
        if command.resumed:
            _log.info("Resuming snapshot %s.", command.snapshot)
        spent = command.progress(earlier_too=True).charged
        with closing(kind(command, options.max_connections, options.max_cost, spent)) as context:
            context.open()
            try:
                _prepare(plan, context)
                yield context
            except BadInput:
                raise
            except BaseException:
                _log.warning("Stopped. %s", _how_to_resume(plan, command.snapshot))
                raise


def _drop_deleted(plan: Plan) -> None:
    """A backfill was planned before it held the lock, so `delete` may have come in between."""
    sources = {each: each.source.id for each in plan.evals if isinstance(each.source, Run)}
    stored = plan.home.sizes("runs") if sources else {}
    for each in (each for each, run_id in sources.items() if f"runs/{run_id}.json" not in stored):
        plan.evals.remove(each)
        plan.notes.append(f"Run {sources[each]} was deleted meanwhile, and is left out.")


def _prepare(plan: Plan, context: Context) -> None:
    command = context.command
    plan.find_stored(command.snapshot, command.started)
    for each in plan.pending:
        snapshot = each.snapshot_or(command.snapshot)
        for run in each.pending:
            run.reuse = reuse_for(plan, command, snapshot, run.judge)
        if each.config and not each.config.model.pinned:
            each.resumed = not replies_journal(context, each.config, snapshot).is_empty


def drop_empty(plan: Plan, evals: list[Eval]) -> list[Eval]:
    """Returns the evals that have prompts. A judge's decisions may have left a subset with none."""
    for each in (each for each in evals if each.config and not each.prompts):
        assert each.config
        plan.evals.remove(each)
        title, message = each.benchmark.title, f"No row was decided to be in {each.benchmark.title}, so it has no rate."
        baselines = baselines_of(plan.home, each.config.model.name, title) if plan.origin == "nightly" else []
        if each.data and each.data.undecided:
            plan.problems[f"{message} {each.data.undecided:,} rows got no `expected`, and could belong there."] = 3
        elif lost := [run.id for run in baselines if run.prompt_set == each.benchmark.prompt_set]:
            plan.problems[f"{message} Its baseline {lost[0]} has one: check the policy and the judge."] = 3
        elif message not in plan.notes:
            plan.notes.append(message)
    return [each for each in evals if each.prompts]


def warn_if_resumable(plan: Plan, context: Context, evals: list[Eval]) -> None:
    """Say how many replies `--resume` would reuse. This comes before the first call, so there is time for a Ctrl-C."""
    if (snapshot := context.command.resumable) is None:
        return
    if kept := sum(count_cached(context, each.config, each.prompts, snapshot) for each in evals if each.config):
        message = (
            f"The model is asked anew. --resume would keep {kept:,} replies of snapshot {snapshot}: "
            f"if the model is still the same, --snapshot {snapshot} takes them at any time."
        )
        _log.warning("%s", message)
        plan.notes.append(message)


def finish_command(plan: Plan, context: Context) -> Result:
    """Store the new runs, and return the command's result."""
    command = context.command
    context.compact()
    context.check()
    progress = command.progress()
    plan.problems |= {reason: 2 if name else 3 for reason, name in progress.stops.items()}
    planned = [run for _, run in plan.runs]
    unusable = set(progress.stops.values())
    new = [each for each in planned if not each.is_stored]
    for each in new:
        # A wrong key or name leaves a run with nothing in it, which would only clutter the history.
        if (run := each.run) and run.failed_samples == run.samples and {run.model, run.judge} & unusable:
            each.run = None
    for run in {each.id: each.run for each in new if each.run}.values():
        save_run(plan.home, run)
    if command.resumed:
        plan.notes.append(f"This command was unfinished, and resumed snapshot {command.snapshot}.")
    elif plan.resume == "newest" and not (plan.snapshot or any(each.is_stored for each in planned)):
        plan.notes.append("There was nothing to resume, so the command started anew.")
    result = result_of(plan, command.snapshot, progress)
    if not plan.problems and result.is_complete:
        context.close()
        command.finish()
    else:
        result = replace(result, notes=[*result.notes, _how_to_resume(plan, command.snapshot)])
    plan.result = result
    return result


def _how_to_resume(plan: Plan, snapshot: str) -> str:
    if plan.origin == "nightly" or plan.new_snapshot:
        by_form = ", or give the same form with resume set" if plan.new_snapshot else ""
        return f"What was paid for is kept. To resume, retry the flow run in the Prefect UI{by_form}."
    flags = f" with --resume or --snapshot {snapshot}" if plan.origin == "run" and not plan.snapshot else ""
    return f"What was paid for is kept. To resume, give the same command again{flags}."
