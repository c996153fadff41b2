"""A command's result, from its plan. It imports little, since a command whose runs are all stored needs no more."""

from collections.abc import Iterator
from itertools import combinations

from demur.analysis.results import Backfilled, Result
from demur.analysis.slices import with_slices
from demur.pipeline.plan import Plan
from demur.store.commands import Progress
from demur.store.records import Run


def stored_result(plan: Plan) -> Result | None:
    """The result, if every run is stored. Then no flow has anything to do, and no server is started."""
    if plan.options.rejudge or (plan.snapshot is None and plan.origin != "backfill"):
        return None
    plan.find_stored(plan.snapshot)
    return None if plan.pending else result_of(plan, plan.snapshot, Progress())


def result_of(plan: Plan, snapshot: str | None, progress: Progress) -> Result:
    # A night may make a run twice, and the later one wins.
    made = {run.id: (each.source, run.run) for each, run in plan.runs if run.run}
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
        notes=plan.notes,
        problems=plan.problems | dict.fromkeys(_mixed_versions(generated), 3),
    )
    if plan.origin != "backfill":
        return result
    from demur.analysis.comparison import moves

    found = [move for source, run in made.values() if isinstance(source, Run) for move in moves(source, run)]
    return Backfilled(**vars(result), moves=found)


def _mixed_versions(runs: list[Run]) -> Iterator[str]:
    """A run that was stored before a resume is never rewritten, so it can be of another version than the rest."""
    for one, other in combinations([run for run in runs if run.model_details.versions], 2):
        versions = [one.model_details.versions, other.model_details.versions]
        if one.model == other.model and set(versions[0]).isdisjoint(versions[1]):
            yield (
                f"{one.model} answered as {versions[0][0]} and as {versions[1][0]} in snapshot {one.snapshot}, "
                "so its rates are not of one model: run it again under a new snapshot."
            )
