"""The reviews that a snapshot has, and those that it may borrow from other snapshots."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from demur.core.calls import Request, Response
from demur.core.messages import Message, text_of
from demur.core.protocols import Judge
from demur.core.reasoning import split_at_lone_tag
from demur.core.samples import Sample
from demur.core.text import digest
from demur.pipeline.call import Call, is_of_version
from demur.pipeline.parse import verdict_of
from demur.pipeline.plan import Plan, judge_key
from demur.store.commands import Command
from demur.store.journal import Journal
from demur.store.layout import WEEK_SECONDS, JournalId, format_1_reviews_folder, week_folder
from demur.store.migrations import upgraded_response
from demur.store.reuse import Reuse, changed_at, mark_changed, save_reuse, stored_reuse

_MAX_TOKENS: Final = 1024
ROOM: Final = 8192
NEEDS_ROOM: Final = ("truncated", "empty")


def reuse_for(plan: Plan, command: Command, snapshot: str, judge: Judge) -> Reuse:
    """Which of a judge's stored reviews a snapshot may use. With `--rejudge`, it first rules out the older ones."""
    if judge.deterministic:
        return Reuse(snapshot, rejudged=command.started if plan.options.rejudge else 0)
    if plan.options.rejudge and stored_reuse(plan.home, snapshot, judge_key(judge)).rejudged < command.started:
        mark_changed(plan.home, judge.identity, command.started)
        save_reuse(plan.home, judge_key(judge), Reuse(snapshot, rejudged=command.started))
    return reuse_at(plan, snapshot, judge, command.began)


def reuse_at(plan: Plan, snapshot: str, judge: Judge, now: float) -> Reuse:
    """Which of its own reviews a snapshot may use, and which it may borrow at the time `now`."""
    wanted = (snapshot, judge.name, judge.format_1_identity, digest(judge.scale.template))
    in_format_1 = any(
        wanted == (run.snapshot, run.judge, run.judge_setup.identity, run.judge_setup.template)
        for run in plan.format_1_runs
    )
    oldest = max(now - WEEK_SECONDS, changed_at(plan.home, judge.identity))
    return replace(stored_reuse(plan.home, snapshot, judge_key(judge)), oldest=oldest, format_1=in_format_1)


def review_in(response: Response, request: Request) -> Response:
    """The judge's response without its reasoning. One that a filter stopped may end in a draft, so it is blocked."""
    if response.filtered:
        return replace(response, outcome="blocked")
    parts = split_at_lone_tag(response.text or "")
    # A tag that the judge was shown may only be quoted.
    is_own = parts and all(parts[1] not in text_of(message) for message in request.messages)
    return response.after_lone_tag() if is_own else response


class ReviewCache:
    """For one snapshot, and one judge that calls a model. `began` is when this command started."""

    def __init__(self, journal: Callable[[str], Journal], judge: Judge, reuse: Reuse, began: float) -> None:
        assert judge.model
        self._judge, self._model, self._reuse, self._began = judge, judge.model, reuse, began
        # Journals are written in the order in which they are opened. The snapshot's comes later, and so has more.
        self._this_week = journal(week_folder(judge.identity, began))
        self._own = journal(JournalId("reviews", reuse.snapshot, judge.identity).folder)
        self._format_1 = journal(format_1_reviews_folder(judge.format_1_identity)) if reuse.format_1 else None
        self._last_week = journal(week_folder(judge.identity, began - WEEK_SECONDS))

    def call(self, messages: list[Message]) -> Call:
        """A call for a review. It reuses any snapshot's response that has come since this command began."""
        return Call(self._model, self._this_week, Request(messages, _MAX_TOKENS, 0.0), accept_cached=self._is_new)

    def own(self, call: Call) -> Response | None:
        stored, at = self._own.get_with_time(call.key)
        review = Response(**stored) if stored else self._in_format_1(call.request)
        if review is None or at < self._reuse.rejudged or 0 < review.borrowed <= self._reuse.distrusted:
            return None
        return review if is_of_version(review, self._reuse.version) else None

    def to_borrow(self, call: Call, sample: Sample, reply: str) -> Response | None:
        """Another command's review, if it is recent, whole and readable."""
        stored, at = self._this_week.get_with_time(call.key)
        stored, at = (stored, at) if stored else self._last_week.get_with_time(call.key)
        if not (stored and self._reuse.oldest <= at < self._began):
            return None
        review = review_in(Response(**stored), call.request)
        usable = review.outcome == "ok" and is_of_version(review, self._reuse.version)
        if usable and verdict_of(self._judge, review.text or "", sample, reply):
            return replace(review, borrowed=time.time())
        return None

    def add(self, call: Call, review: Response) -> None:
        self._own.add(call.key, review.as_dict())

    def _is_new(self, response: Response) -> bool:
        return response.at >= self._began and is_of_version(response, self._reuse.version)

    def _in_format_1(self, request: Request) -> Response | None:
        """A review that was truncated or empty was followed by one with more tokens."""
        if self._format_1 is None:
            return None
        judge, longer = self._judge.format_1_identity, replace(request, max_tokens=_MAX_TOKENS + ROOM)
        for key, had_room in ((request.key(judge), False), (longer.key(judge, "again"), True)):
            if stored := self._format_1.get(key):
                review = review_in(upgraded_response(stored, 0), request)
                if had_room or review.outcome not in NEEDS_ROOM:
                    return replace(review, had_room=had_room)
        return None
