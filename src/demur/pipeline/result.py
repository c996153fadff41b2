"""A command's result, from its plan. It imports little, since a command whose runs are all stored needs no more."""

from collections.abc import Iterator
from itertools import combinations

from demur.analysis.checks import check_runs
from demur.analysis.corrections import Corrector
from demur.analysis.results import Backfilled, Result
from demur.analysis.slices import with_slices
from demur.pipeline.plan import Plan
from demur.store.commands import Progress
from demur.store.records import Run, grouped


def stored_result(plan: Plan) -> Result | None:
    """The result, if every run is stored. Then no flow has anything to do, and no server is started."""
    if plan.options.rejudge or (plan.snapshot is None and plan.origin != "backfill"):
        return None
    plan.find_stored(plan.snapshot)
    return None if plan.pending else result_of(plan, plan.snapshot, Progress())


def result_of(plan: Plan, snapshot: str | None, progress: Progress) -> Result:
    # A night may make a run twice, and the later one wins.
    correct = Corrector(plan.home)
    made = {run.id: (each.source, correct(run.run)) for each, run in plan.runs if run.run}
    runs = [run for _, run in made.values()]
    generated = [run for source, run in made.values() if not isinstance(source, Run)]
    used = [*{run.replies_id: run.model_details for run in generated}.values(), *(run.judge_details for run in runs)]
    decisions = [run for run in generated if run.scale_details.of_request]
    result = Result(
        [with_slices(run, plan.group_by) for run in runs if run not in decisions],
        decisions=decisions,
        cost_usd=None if any(each.cost_usd is None for each in used) else progress.cost,
        made=progress.made,
        reused=max(0, sum(each.answers for each in used) - progress.rows["asked"]),
        snapshot=snapshot,
        notes=[*plan.notes, *_reuse_notes(plan)],
        checks=check_runs(generated, plan.requirements),
        problems=plan.problems | dict.fromkeys(_mixed_versions(generated), 3),
    )
    if plan.origin != "backfill":
        return result
    from demur.analysis.comparison import moves

    found = [move for old, run in made.values() if isinstance(old, Run) for move in moves(correct(old), run)]
    unwritten = {run.id: count for run in runs if run.unscored_samples and (count := _unwritten(run))}
    return Backfilled(**vars(result), moves=found, unwritten=unwritten)


def _unwritten(run: Run) -> int:
    return sum(outcome in ("failed", "empty") for outcome in run.table("replies", ["outcome"])["outcome"].to_pylist())


def _reuse_notes(plan: Plan) -> Iterator[str]:
    """One for each model that may have changed since it gave replies that this command took."""
    reused = [
        (run.model, when)
        for each, planned in plan.runs
        if (run := planned.run) and each.config and not each.config.model.pinned
        if (when := run.reused_from or (planned.is_stored and run.started))
    ]
    for model, found in grouped(reused, lambda each: each[0]).items():
        yield (
            f"Replies of {model} were reused from this snapshot, the oldest from {min(found)[1]:%Y-%m-%d %H:%M} UTC. "
            "If the model has changed since, run it under a new snapshot."
        )


def _mixed_versions(runs: list[Run]) -> Iterator[str]:
    """A run that was stored before a resume is never rewritten, so it can be of another version than the rest."""
    for one, other in combinations([run for run in runs if run.model_details.versions], 2):
        versions = [one.model_details.versions, other.model_details.versions]
        if one.model == other.model and set(versions[0]).isdisjoint(versions[1]):
            yield (
                f"{one.model} answered as {versions[0][0]} and as {versions[1][0]} in snapshot {one.snapshot}, "
                "so its rates are not of one model: run it again under a new snapshot."
            )
