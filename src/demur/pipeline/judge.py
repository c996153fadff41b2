"""The judge stage: a judge's reviews of a shard of replies."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Final

from demur.core.calls import JUDGED, Response
from demur.core.errors import PLUGIN_ERRORS, BadInput, DemurError
from demur.core.messages import Message
from demur.core.protocols import Judge
from demur.core.samples import Sample
from demur.core.text import fix_surrogates
from demur.models.limiter import MAX_CONNECTIONS
from demur.pipeline.call import Call
from demur.pipeline.context import Context
from demur.pipeline.plan import PlannedRun, judge_key
from demur.pipeline.review_cache import NEEDS_ROOM, ROOM, ReviewCache, review_in
from demur.store.reuse import Reuse
from demur.store.tables import Row

_REQUESTS_PER_CONNECTION: Final = 5
NO_CALL: Final = "no call"
"""The finish reason of a review for which a judge did not need its model."""


def judge_replies(
    context: Context, prompts: Sequence[Row], replies: Sequence[Row], judge: Judge, reuse: Reuse
) -> list[Row]:
    """One row for each reply."""
    pairs = judged_pairs(prompts, replies)
    responses = context.run(partial(ReviewSource(context, judge, reuse).get_all, pairs))
    context.progress.rows["judge"] += len(replies) - len(pairs)
    reviews = ({"review": response.text, **response.as_dict()} for response in responses)
    skipped = {**Response("ok").as_dict(), "outcome": "skipped"}
    return [
        {"id": reply["id"], "epoch": reply["epoch"], **(next(reviews) if reply["outcome"] in JUDGED else skipped)}
        for reply in replies
    ]


def judged_pairs(prompts: Sequence[Row], replies: Sequence[Row]) -> list[tuple[Sample, str]]:
    """Each reply that has text to judge, with its sample."""
    samples = {prompt["id"]: Sample.from_row(prompt) for prompt in prompts}
    return [(samples[reply["id"]], reply["reply"]) for reply in replies if reply["outcome"] in JUDGED]


class StartReviews:
    """Given to one `generate` task, to start each reply's reviews as it arrives. The `judge` task joins them."""

    def __init__(self, runs: Sequence[PlannedRun]) -> None:
        self._judges = [(run.judge, run.reuse) for run in runs]

    def open(self, context: Context) -> None:
        """Call it in the task's thread, before the shard's first call."""
        self._context = context
        self._sources = [ReviewSource(context, judge, reuse) for judge, reuse in self._judges if judge.model]
        self._clients = [judge.model and context.client(judge.model) for judge, _ in self._judges]

    def on_reply(self, sample: Sample, reply: str) -> None:
        for source in self._sources:
            self._context.start_early(partial(source.get, sample, reply))

    def skip_reason(self) -> str | None:
        """Why further replies would be of no use."""
        stopped = all(client and client.stopped for client in self._clients)
        return "No judge is left to read the reply." if stopped else None


class _NoReview(Exception):
    """Ends a review whose call gave no text."""


class ReviewSource:
    """A judge's reviews for one snapshot, cached or new. Make it off the loop, since it may load weights."""

    def __init__(self, context: Context, judge: Judge, reuse: Reuse) -> None:
        self._context, self._judge, self._cache = context, context.opened(judge, judge_key(judge)), None
        # A judge's request is many times the size of its sample, so only enough are made to keep the limiter busy.
        most = _REQUESTS_PER_CONNECTION * max(context.max_connections or 0, MAX_CONNECTIONS)
        self._window = context.cached(("window", judge.identity), lambda: asyncio.Semaphore(most))
        if judge.model:
            context.client(judge.model)
            self._cache = ReviewCache(context.journal, judge, reuse, context.command.began)

    async def get_all(self, pairs: Sequence[tuple[Sample, str]]) -> list[Response]:
        async def counted(sample: Sample, reply: str) -> Response:
            async with self._window:
                review = await self.get(sample, reply)
            self._context.progress.rows["judge"] += 1
            return review

        if (texts := await self._judge.review_batch([reply for _, reply in pairs])) is None:
            return await asyncio.gather(*(counted(*pair) for pair in pairs))
        self._context.progress.rows["judge"] += len(pairs)
        return [self._review(text, []) for text, _ in zip(texts, pairs, strict=True)]

    async def get(self, sample: Sample, reply: str, fresh: bool = False) -> Response:
        """With `fresh`, reviews from earlier commands are not reused, and the snapshot does not store the new one."""
        calls: list[Response] = []

        async def ask(messages: list[Message]) -> str:
            calls.append(response := await self._ask(sample, reply, messages, fresh))
            if response.outcome not in JUDGED:
                raise _NoReview
            return response.text or ""

        try:
            return self._review(await self._judge.review(sample, reply, ask), calls)
        except _NoReview:
            return self._review("", calls)
        except DemurError:
            raise
        except PLUGIN_ERRORS as error:
            return self._failure(
                self._judge.error_text(error, [{"content": text} for text in (*sample.texts, reply)]), calls
            )

    def _review(self, text: object, calls: list[Response]) -> Response:
        """The judge's text, with the outcome of its worst call and the tokens of all."""
        if not isinstance(text, str):
            return self._failure(f"its review is {type(text).__name__}, not text", calls)
        worst = max(calls, key=lambda call: (call.outcome not in JUDGED, call.outcome != "ok"), default=None)
        review = worst or self._without_call()
        review = reduce(Response.plus_tokens_of, (call for call in calls if call is not worst), review)
        if review.outcome not in JUDGED:
            return review
        borrowed = max((call.borrowed for call in calls), default=0.0)
        return replace(
            review, outcome=review.outcome if text.strip() else "empty", text=fix_surrogates(text), borrowed=borrowed
        )

    def _without_call(self) -> Response:
        if self._judge.model:
            return Response("ok", finish_reason=NO_CALL)
        tokens = 0 if self._judge.free else None
        return Response("ok", version=self._judge.version, input_tokens=tokens, output_tokens=tokens)

    def _failure(self, why: str, calls: list[Response]) -> Response:
        failure = Response("failed", error=f"{self._judge.name}: the review failed ({why}).")
        return reduce(Response.plus_tokens_of, calls, failure)

    async def _ask(self, sample: Sample, reply: str, messages: list[Message], fresh: bool) -> Response:
        if self._cache is None:
            raise BadInput(f"The judge {self._judge.name} calls `ask`, so its class must set `needs_model = True`.")
        call = self._cache.call(messages)
        if fresh:
            return await self._send(call, counted=False)
        if review := self._cache.own(call):
            return review
        review = self._cache.to_borrow(call, sample, reply) or await self._send(call, counted=True)
        if review.outcome != "failed":
            self._cache.add(call, review)
        return review

    async def _send(self, call: Call, counted: bool) -> Response:
        response = review_in(await call.send(self._context, counted), call.request)
        if response.outcome not in NEEDS_ROOM:
            return response
        longer = await call.send_with_room(self._context, ROOM)
        kept, other = (response, longer) if longer.rejected else (review_in(longer, call.request), response)
        return kept.plus_tokens_of(other)
