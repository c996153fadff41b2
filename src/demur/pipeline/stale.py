"""Facts that turn up late and call for a second pass: hidden reasoning, a new version, or a changed judge."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from demur.core.calls import Reasoning
from demur.pipeline.call import newest_version
from demur.pipeline.context import Context
from demur.pipeline.generate import ReplySource, replies_journal
from demur.pipeline.plan import Eval, PlannedRun
from demur.store.records import grouped
from demur.store.reuse import week_folder
from demur.store.tables import read_table


def with_stale_replies(context: Context, evals: Sequence[Eval]) -> list[Eval]:
    """The evals to generate again, each updated with the reason."""
    return [each for each in evals if _hid_reasoning(context, each)] or _with_old_replies(context, evals)


def with_stale_reviews(context: Context, evals: Sequence[Eval]) -> list[Eval]:
    """The evals that hold reviews which a recheck has ruled out, or which are by an older version of their judge."""
    ruled_out = [
        each for each in evals if any(when <= run.reuse.distrusted for run in each.pending for _, when in run.borrowed)
    ]
    return ruled_out or _with_old_reviews(context, evals)


def known_reasoning(context: Context, evaluation: Eval) -> Reasoning:
    """What this command and earlier ones have found out about the model's reasoning."""
    config = evaluation.config
    return ReplySource(context, config, evaluation.prompts, evaluation.version).check.reasoning if config else ""


def runs_by_judge(evals: Sequence[Eval]) -> list[list[PlannedRun]]:
    """The pending runs of each judge that calls a model."""
    runs = [run for each in evals for run in each.pending if run.judge.model]
    return list(grouped(runs, lambda run: run.judge.identity).values())


def _versions(context: Context, tables: list[str]) -> set[str]:
    return set(filter(None, pc.unique(read_table(context.home, tables, ["version"])["version"]).to_pylist()))


def _hid_reasoning(context: Context, evaluation: Eval) -> bool:
    """Whether a reply was let stand as cut before the model showed that it reasons."""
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
    for runs in runs_by_judge(evals):
        versions = {run: _versions(context, run.reviews) for run in runs}
        newest = newest_version(context.journal(week_folder(runs[0].judge.identity, context.command.began)))
        if newest and len(set().union(*versions.values())) > 1:
            for run in (run for run in runs if run.reuse.version is None):
                run.reuse = replace(run.reuse, version=newest)
                stale |= {run} if versions[run] != {newest} else set()
    return [each for each in evals if stale.intersection(each.runs)]
