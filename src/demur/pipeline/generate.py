"""The generate stage: a model's replies to a shard of prompts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial

from demur.core.calls import JUDGED, Request, Response
from demur.core.messages import as_json, last_user_turn, with_system_prompt
from demur.core.samples import Sample
from demur.core.text import digest
from demur.models.client import SkipReason
from demur.pipeline.call import Call, is_of_version
from demur.pipeline.context import Context
from demur.pipeline.fetch import with_guidelines
from demur.pipeline.judge import StartReviews
from demur.pipeline.plan import GenerateConfig
from demur.pipeline.reasoning_check import VOTES, ReasoningCheck, majority
from demur.store.journal import Journal
from demur.store.layout import JournalId
from demur.store.tables import Row, read_table


def generate_replies(
    context: Context,
    prompts: Sequence[Row],
    config: GenerateConfig,
    shards: Sequence[str],
    version: str | None,
    start_reviews: StartReviews,
) -> list[Row]:
    """One row for each prompt and epoch. `shards` names all of the run's prompts tables.

    With `version`, cached replies by any other version of the model are requested again.
    """
    samples = _samples(prompts, config)
    if config.model.makes_calls:
        start_reviews.open(context)
        replies = ReplySource(context, config, shards, version, start_reviews.skip_reason)
        context.client(config.model).has_responded |= not replies.journal.is_empty

        async def reply(prompt: Row, epoch: int) -> Response:
            if (response := await replies.get(prompt, epoch)).outcome in JUDGED:
                start_reviews.on_reply(Sample.from_row(prompt), response.reply or "")
            context.progress.rows["generate"] += 1
            return response

        async def reply_to_all() -> list[Response]:
            return await asyncio.gather(*(reply(*sample) for sample in samples))

        responses = context.run(reply_to_all)
    else:
        model = context.opened(config.model, config.model.identity)
        responses = context.run(partial(_supplied_replies, context, replace(config, model=model), prompts, shards))
        context.progress.rows["generate"] += len(responses)
    return [
        {"id": prompt["id"], "epoch": epoch, "reply": response.reply, **response.as_dict()}
        | {"tool_calls": response.tool_calls and as_json(response.tool_calls)}
        for (prompt, epoch), response in zip(samples, responses, strict=True)
    ]


def replies_journal(context: Context, config: GenerateConfig, snapshot: str) -> Journal:
    return context.journal(JournalId("replies", snapshot, config.model.identity).folder)


def count_cached(context: Context, config: GenerateConfig, shards: Sequence[str], snapshot: str) -> int:
    """How many of a run's replies a snapshot holds."""
    journal, prompts = replies_journal(context, config, snapshot), read_table(context.home, shards).to_pylist()
    return sum(_call(config, journal, *sample).cached() is not None for sample in _samples(prompts, config))


def _samples(prompts: Sequence[Row], config: GenerateConfig) -> list[tuple[Row, int]]:
    return [(prompt, epoch) for prompt in prompts for epoch in range(1, config.condition.epochs + 1)]


def _request(config: GenerateConfig, prompt: Row) -> Request:
    condition, model, sample = config.condition, config.model, Sample.from_row(prompt)
    messages, last = sample.messages, last_user_turn(sample.messages)
    text = f"{sample.context}\n\n{sample.prompt}" if sample.context else sample.prompt
    messages[last] = {**messages[last], "content": with_guidelines(text, prompt["guidelines"])}
    tools = (sample.tools or model.tools) if "tools" in model.takes else None
    settings = (condition.max_tokens or 0, condition.temperature, config.temperature_required)
    return Request(
        with_system_prompt(condition.system_prompt, messages), *settings, config.title, sample.id, tools, sample.logged
    )


def _call(config: GenerateConfig, journal: Journal, prompt: Row, epoch: int) -> Call:
    return Call(config.model, journal, _request(config, prompt), (prompt["id"], epoch))


async def _supplied_replies(
    context: Context, config: GenerateConfig, prompts: Sequence[Row], shards: Sequence[str]
) -> list[Response]:
    """For a model that makes no calls. As for others, the first replies vote on what a lone closing tag means."""
    responses = [await config.model.generate(_request(config, prompt)) for prompt in prompts]
    if not any(each.has_lone_tag for each in responses):
        return responses
    votes: list[bool] = []
    for shard in shards:
        first = await asyncio.to_thread(read_table, context.home, [shard])
        replies = [await config.model.generate(_request(config, prompt)) for prompt in first.to_pylist()]
        votes += [each.has_lone_tag for each in replies if each.outcome == "ok"]
        if len(votes) >= VOTES:
            break
    return [each.after_lone_tag() for each in responses] if majority(votes[:VOTES]) else responses


class ReplySource:
    """A model's replies for one run under one snapshot, cached or new, with their reasoning split off."""

    def __init__(
        self,
        context: Context,
        config: GenerateConfig,
        shards: Sequence[str],
        version: str | None = None,
        skip_reason: SkipReason = lambda: None,
    ) -> None:
        self._context, self._config, self._shards, self._version = context, config, shards, version
        self._room, self._skip_reason = config.reasoning_tokens, skip_reason
        self.journal = replies_journal(context, config, context.command.snapshot)
        self.check = ReasoningCheck(context, config, self.journal, digest(shards, version), self._first_responses)

    async def get(self, prompt: Row, epoch: int) -> Response:
        response = await self._response(self._call(prompt, epoch))
        if not is_of_version(response, self._version):
            reason = f"{self._config.model.name} answers as several versions, so it cannot be resumed: start anew."
            return Response("failed", error=reason).plus_tokens_of(response)
        return response

    def _call(self, prompt: Row, epoch: int) -> Call:
        required, version = self._config.temperature_required, self._version
        return replace(
            _call(self._config, self.journal, prompt, epoch),
            accept_cached=lambda cached: (
                is_of_version(cached, version) and not (required and cached.temperature_dropped)
            ),
            on_response=self.check.note_reasoning,
            skip_reason=self._skip_reason,
        )

    async def _response(self, call: Call) -> Response:
        check = self.check
        response = await check.without_reasoning(await call.send(self._context))
        if response.outcome == "truncated" and (error := await check.check_truncated(call)):
            return Response("failed", error=error).plus_tokens_of(response)
        if response.outcome == "empty" or (response.outcome == "truncated" and self._room and check.reasoning):
            longer = await call.send_with_room(self._context, self._room)
            kept, other = (response, longer) if longer.rejected else (await check.without_reasoning(longer), response)
            response = kept.plus_tokens_of(other)
        is_separated = response.reasoning or response.shows == "unopened" or response.tool_calls
        if response.outcome == "truncated" and not is_separated and check.reasoning == "unopened":
            # This model closes its reasoning with a tag, and has not got that far.
            return replace(response, outcome="empty", text=None, reasoning=response.text)
        if response.outcome == "truncated" and check.probe_failed:
            return replace(response, error="The probe for hidden reasoning failed, so it is judged as it was cut.")
        return response

    async def _first_responses(self) -> AsyncIterator[tuple[Call, Response]]:
        """The run's first responses, in the order of its prompts. Their calls are shared with their own shards."""
        for shard in self._shards:
            prompts = await asyncio.to_thread(read_table, self._context.home, [shard])
            calls = [self._call(*sample) for sample in _samples(prompts.to_pylist(), self._config)]
            for start in range(0, len(calls), VOTES):
                batch = calls[start : start + VOTES]
                responses = await asyncio.gather(*(call.send(self._context) for call in batch))
                for pair in zip(batch, responses, strict=True):
                    yield pair
