"""Facts that turn up late, and call for a second pass: hidden reasoning, a new version, or a changed judge.

A recheck asks a judge again for some of its stored reviews, to see whether it still gives the same verdicts.
"""

import asyncio
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Final

import pyarrow.compute as pc

from demur.analysis.overlap import content_of
from demur.core.calls import Reasoning, Response
from demur.core.protocols import Judge
from demur.core.samples import Sample
from demur.core.text import digest
from demur.pipeline.call import newest_version
from demur.pipeline.context import Context
from demur.pipeline.generate import ReplySource, replies_journal
from demur.pipeline.judge import ReviewSource
from demur.pipeline.parse import verdict_of
from demur.pipeline.plan import Eval, PlannedRun, ReviewRow, judge_key
from demur.store.commands import Command
from demur.store.home import Home
from demur.store.layout import week_folder
from demur.store.records import grouped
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


def known_reasoning(context: Context, evaluation: Eval) -> Reasoning:
    """What this command and earlier ones have found out about the model's reasoning."""
    config = evaluation.config
    return ReplySource(context, config, evaluation.prompts, evaluation.version).check.reasoning if config else ""


def with_stale_replies(context: Context, evals: Sequence[Eval]) -> list[Eval]:
    """The evals to generate again, each updated with the reason."""
    return [each for each in evals if _hid_reasoning(context, each)] or _with_old_replies(context, evals)


def borrowed_to_recheck(home: Home, evals: Sequence[Eval]) -> Iterator[tuple[list[PlannedRun], list[StoredReview]]]:
    """For each judge whose runs have borrowed reviews, those runs and a sample. A pinned judge cannot change."""
    for runs in _runs_by_judge(evals):
        unchecked = [row for run in runs for row, when in run.borrowed if when > run.reuse.checked]
        if unchecked and not runs[0].judge.pinned:
            yield runs, sample_reviews(home, unchecked)


def sample_reviews(home: Home, rows: Sequence[ReviewRow]) -> list[StoredReview]:
    """Up to 20 different readable reviews, at random."""
    table = cache(lambda name: read_table(home, [name]))
    drawn: dict[str, StoredReview] = {}
    for judge, (prompts, replies, reviews), row in random.sample(rows, len(rows)):
        (reply,), (review,) = (table(name).slice(row, 1).to_pylist() for name in (replies, reviews))
        if review["outcome"] != "ok":
            continue
        (prompt,) = table(prompts).slice(table(prompts)["id"].index(reply["id"]).as_py(), 1).to_pylist()
        if verdict := verdict_of(judge, review["review"], sample := Sample.from_row(prompt), reply["reply"]):
            key = digest(judge_key(judge), content_of(prompt), reply["reply"])
            drawn[key] = StoredReview(judge, sample, reply["reply"], verdict, review["version"])
        if len(drawn) == RECHECKED:
            break
    return list(drawn.values())


def recheck_reviews(context: Context, reviews: Sequence[StoredReview]) -> Recheck:
    pairs = [(ReviewSource(context, each.judge, Reuse(context.command.snapshot)), each) for each in reviews]

    async def ask_again() -> list[Response]:
        return await asyncio.gather(*(source.get(each.sample, each.reply, fresh=True) for source, each in pairs))

    changed, failed, new_version = 0, 0, None
    for each, response in zip(reviews, context.run(ask_again), strict=True):
        if response.outcome == "failed":
            failed += 1
        elif verdict_of(each.judge, response.text or "", each.sample, each.reply) != each.verdict:
            changed += 1
        if response.version and each.version and response.version != each.version:
            new_version = response.version
    return Recheck(len(reviews), changed, failed, new_version)


def apply_recheck(command: Command, runs: list[PlannedRun], found: Recheck) -> None:
    """Keep the borrowed reviews only if the judge repeated every verdict in the sample."""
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
        # After failed calls the reviews may still be valid, and a resume checks them again.
        if changed or not found.failed:
            save_reuse(command.home, judge_key(run.judge), run.reuse)


def with_stale_reviews(context: Context, evals: Sequence[Eval]) -> list[Eval]:
    """The evals that hold reviews which a recheck has ruled out, or which are by an older version of their judge."""
    ruled_out = [
        each for each in evals if any(when <= run.reuse.distrusted for run in each.pending for _, when in run.borrowed)
    ]
    return ruled_out or _with_old_reviews(context, evals)


def _hid_reasoning(context: Context, evaluation: Eval) -> bool:
    """Whether a reply was accepted as truncated before the model showed that it reasons."""
    before, evaluation.reasoning = evaluation.reasoning, known_reasoning(context, evaluation)
    if evaluation.reasoning == before:
        return False
    return "truncated" in read_table(context.home, evaluation.replies, ["outcome"])["outcome"].to_pylist()


def _with_old_replies(context: Context, evals: Sequence[Eval]) -> list[Eval]:
    """Where a resumed model's replies are of several versions, pin them all to its newest."""
    found, resumed = [], [each for each in evals if each.resumed and each.version is None]
    for group in grouped(resumed, lambda each: each.config and each.config.model.identity).values():
        versions = {each: _versions(context, each.replies) for each in group}
        if len(set().union(*versions.values())) > 1 and (config := group[0].config):
            newest = newest_version(replies_journal(context, config, context.command.snapshot))
            for each in group:
                each.version = newest
            found += [each for each in group if newest and versions[each] != {newest}]
    return found


def _with_old_reviews(context: Context, evals: Sequence[Eval]) -> list[Eval]:
    """Where a judge's reviews in this command are of several versions, pin them all to its newest."""
    stale = set()
    for runs in _runs_by_judge(evals):
        versions = {run: _versions(context, run.reviews) for run in runs}
        newest = newest_version(context.journal(week_folder(runs[0].judge.identity, context.command.began)))
        if newest and len(set().union(*versions.values())) > 1:
            for run in (run for run in runs if run.reuse.version is None):
                run.reuse = replace(run.reuse, version=newest)
                if versions[run] != {newest}:
                    stale.add(run)
    return [each for each in evals if stale.intersection(each.runs)]


def _runs_by_judge(evals: Sequence[Eval]) -> list[list[PlannedRun]]:
    """The pending runs of each judge that calls a model."""
    runs = [run for each in evals for run in each.pending if run.judge.model]
    return list(grouped(runs, lambda run: run.judge.identity).values())


def _versions(context: Context, tables: list[str]) -> set[str]:
    return set(filter(None, pc.unique(read_table(context.home, tables, ["version"])["version"]).to_pylist()))
