"""Asking a judge again for some of its stored reviews, to see whether it still gives the same verdicts."""

import asyncio
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Final

from demur.analysis.overlap import content_of
from demur.core.calls import Response
from demur.core.protocols import Judge, Sample
from demur.core.text import digest
from demur.pipeline.context import Context
from demur.pipeline.judge import ReviewSource
from demur.pipeline.parse import verdict_of
from demur.pipeline.plan import Eval, PlannedRun, ReviewRow, judge_key
from demur.pipeline.stale import runs_by_judge
from demur.store.commands import Command
from demur.store.home import Home
from demur.store.reuse import Reuse, mark_changed, save_reuse
from demur.store.tables import read_table

RECHECKED: Final = 20


@dataclass(frozen=True)
class StoredReview:
    judge: Judge
    sample: Sample = field(repr=False)
    reply: str = field(repr=False)
    verdict: str
    version: str | None


@dataclass(frozen=True)
class Recheck:
    asked: int
    changed: int
    failed: int
    new_version: str | None


def draw_reviews(home: Home, rows: Sequence[ReviewRow]) -> list[StoredReview]:
    """Up to 20 different readable reviews, at random."""
    table = cache(lambda name: read_table(home, [name]))
    drawn: dict[str, StoredReview] = {}
    for judge, (prompts, replies, reviews), row in random.sample(rows, len(rows)):
        (reply,), (review,) = (table(name).slice(row, 1).to_pylist() for name in (replies, reviews))
        if review["outcome"] != "ok":
            continue
        (prompt,) = table(prompts).slice(table(prompts)["id"].index(reply["id"]).as_py(), 1).to_pylist()
        if verdict := verdict_of(judge, review["review"], prompt["prompt"], reply["reply"]):
            key = digest(judge_key(judge), content_of(prompt), reply["reply"])
            drawn[key] = StoredReview(judge, Sample.from_row(prompt), reply["reply"], verdict, review["version"])
        if len(drawn) == RECHECKED:
            break
    return list(drawn.values())


def recheck_reviews(context: Context, reviews: Sequence[StoredReview]) -> Recheck:
    pairs = [(ReviewSource(context, each.judge, Reuse(context.command.snapshot)), each) for each in reviews]

    async def ask_again() -> list[Response]:
        return await asyncio.gather(*(source.get(each.sample, each.reply, anew=True) for source, each in pairs))

    found = Recheck(len(reviews), 0, 0, None)
    for each, response in zip(reviews, context.run(ask_again), strict=True):
        if response.outcome == "failed":
            found = replace(found, failed=found.failed + 1)
        elif verdict_of(each.judge, response.text or "", each.sample.prompt, each.reply) != each.verdict:
            found = replace(found, changed=found.changed + 1)
        if response.version and each.version and response.version != each.version:
            found = replace(found, new_version=response.version)
    return found


def borrowed_to_recheck(home: Home, evals: Sequence[Eval]) -> Iterator[tuple[list[PlannedRun], list[StoredReview]]]:
    """For each judge whose runs have borrowed reviews, those runs and a sample. Local weights cannot change unseen."""
    for runs in runs_by_judge(evals):
        unchecked = [row for run in runs for row, when in run.borrowed if when > run.reuse.checked]
        if unchecked and not runs[0].judge.pinned:
            yield runs, draw_reviews(home, unchecked)


def apply_recheck(command: Command, runs: list[PlannedRun], found: Recheck) -> None:
    """Keep the borrowed reviews only if the judge gave all that were drawn the same verdicts again."""
    changed = found.new_version or found.changed
    if found.new_version:
        why = f"it now answers as {found.new_version}"
    elif found.changed:
        why = f"{found.changed} of {found.asked} verdicts changed when it was asked again"
    else:
        why = f"{found.failed} of {found.asked} calls to check them failed"
    reason = f"The judge's earlier reviews were not reused, since {why}."
    if changed:
        mark_changed(command.home, runs[0].judge.identity, command.began)
    last = max(when for run in runs for _, when in run.borrowed)
    for run in (run for run in runs if run.borrowed):
        run.reuse = replace(run.reuse, checked=last)
        if changed or found.failed:
            run.reuse = replace(run.reuse, oldest=command.began, distrusted=last, reason=reason)
        # After failed calls the reviews may yet be sound, and a resume checks them again.
        if changed or not found.failed:
            save_reuse(command.home, judge_key(run.judge), run.reuse)
