"""A backfill's dry run: the calls that its judges would make, and their cost."""

import asyncio
import copy
import time
from collections import Counter
from contextlib import closing, suppress
from functools import cache, partial
from typing import Final

from demur.analysis.results import Backfilled
from demur.core.messages import Message, text_of
from demur.core.protocols import Judge
from demur.core.samples import Sample
from demur.pipeline.context import event_loop
from demur.pipeline.judge import judged_pairs
from demur.pipeline.plan import Plan
from demur.pipeline.review_cache import ReviewCache, reuse_at
from demur.pipeline.second_pass import RECHECKED
from demur.store.journal import Journal
from demur.store.records import Run

_CHARACTERS_PER_TOKEN: Final = 4
_USUAL_REVIEW_TOKENS: Final = 150


def estimate(plan: Plan) -> Backfilled:
    """It leaves out the calls that a truncated review or a changed judge would add."""
    plan.find_stored(None)
    costs = asyncio.run_coroutine_threadsafe(_costs(plan), event_loop()).result()
    found = {
        "runs": sum(len(each.pending) for each in plan.evals),
        "calls": len(costs),
        "cost_usd": None if None in costs else sum(cost or 0.0 for cost in costs),
    }
    return Backfilled([], 0.0, notes=plan.notes, estimate=found)


async def _costs(plan: Plan) -> list[float | None]:
    """The likely cost of each call that would be made."""
    costs, seen, now, journal = [], set(), time.time(), cache(partial(Journal, plan.home))
    rechecked: Counter[str] = Counter()
    for each, planned in plan.runs:
        judge, source = planned.judge, each.source
        if planned.is_stored or not (judge.model and isinstance(source, Run)):
            continue
        reviews = ReviewCache(journal, judge, reuse_at(plan, source.snapshot, judge, now), now)
        price = judge.model.price_at(0)
        pairs = judged_pairs(source.table("prompts").to_pylist(), source.table("replies").to_pylist())
        for sample, reply, messages in await _requests(judge, pairs):
            call = reviews.call(messages)
            if call.key in seen or (not plan.options.rejudge and reviews.own(call)):
                continue
            seen.add(call.key)
            if not plan.options.rejudge and reviews.to_borrow(call, sample, reply):
                rechecked[judge.identity] += 1
                if judge.pinned or rechecked[judge.identity] > RECHECKED:
                    continue
            tokens = sum(len(text_of(message)) for message in messages) / _CHARACTERS_PER_TOKEN
            costs.append(price.of(tokens, _USUAL_REVIEW_TOKENS) if price else None)
    return costs


async def _requests(judge: Judge, pairs: list[tuple[Sample, str]]) -> list[tuple[Sample, str, list[Message]]]:
    """What the judge would send to its model. Each request gets an empty response."""
    requests = []

    async def ask(sample: Sample, reply: str, messages: list[Message]) -> str:
        requests.append((sample, reply, messages))
        return ""

    with closing(copy.copy(judge)) as opened:
        opened.open()
        for pair in pairs:
            with suppress(Exception):
                await opened.review(*pair, partial(ask, *pair))
    return requests
