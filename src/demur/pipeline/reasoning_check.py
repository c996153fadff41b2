"""Finding out whether a model's text holds reasoning that no field or opening tag marks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import Final

from demur.core.calls import Reasoning, Response
from demur.core.reasoning import split_at_lone_tag
from demur.core.text import digest
from demur.pipeline.call import Call
from demur.pipeline.context import Context
from demur.pipeline.plan import GenerateConfig
from demur.store.journal import Journal

_REASONING: Final = digest("reasoning")
VOTES: Final = 20
"""How many of a run's first untruncated replies decide whether a lone closing tag ends reasoning."""
_MAX_PROBES: Final = 3


def majority(votes: Sequence[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


class ReasoningCheck:
    """What one run has found out. It is stored in the model's journal, beside its responses.

    A probe repeats a truncated call with more tokens, which is called room. A vote of the run's first replies says
    what a lone closing tag means.
    """

    def __init__(
        self,
        context: Context,
        config: GenerateConfig,
        journal: Journal,
        run: str,
        first_responses: Callable[[], AsyncIterator[tuple[Call, Response]]],
    ) -> None:
        """`run` is a key that sets this run apart from the model's others."""
        self._context, self._config, self._journal = context, config, journal
        self._first_responses, self._room = first_responses, config.reasoning_tokens
        self._probe_key, self._vote_key = digest("probe", config.identity), digest("lone tags", config.identity, run)

    @property
    def reasoning(self) -> Reasoning:
        if self._journal.get(self._vote_key):
            return "unopened"
        return "shown" if self._journal.get(_REASONING) == "shown" else ""

    @property
    def probe(self) -> Response | None:
        """The probe's response, which shows whether truncation hides reasoning."""
        stored = self._journal.get(self._probe_key)
        return None if not stored else Response(**{"outcome": "ok", **stored})

    @property
    def probe_failed(self) -> bool:
        if not self._needs_probe:
            return False
        probe = self.probe
        return probe is None or (probe.outcome in ("failed", "blocked") and not probe.rejected)

    def note_reasoning(self, response: Response) -> None:
        if response.shows and self._journal.get(_REASONING) != "shown":
            self._journal.add(_REASONING, "shown")

    async def without_reasoning(self, response: Response) -> Response:
        if not response.has_lone_tag:
            return response
        if error := await self._vote():
            return Response("failed", error=error).plus_tokens_of(response)
        return response.after_lone_tag() if self.reasoning == "unopened" else response

    async def check_truncated(self, call: Call) -> str | None:
        """Find out whether truncation hides this model's reasoning. Returns an error if only a resume can tell."""
        if error := await self._probe(call):
            return error
        return await self._vote() if self.probe and self.probe.has_lone_tag else None

    async def _probe(self, call: Call) -> str | None:
        """Repeat one truncated call with room. After a few failed probes, truncated replies are judged as they are."""
        client = self._context.client(self._config.model)
        tried: list[str] = self._context.cached(self._probe_key, list)

        async def probe() -> None:
            longer = await replace(call, probe=True).send_with_room(self._context, self._room)
            tried.append(call.key)
            answered = longer.rejected or longer.outcome not in ("failed", "blocked")
            if answered or (len(tried) >= _MAX_PROBES and not (client.stopped or call.skip_reason())):
                tag = split_at_lone_tag(longer.text or "")
                self._journal.add(self._probe_key, replace(longer, text=tag and tag[1], reasoning=None).as_dict())

        while self._needs_probe and self.probe is None:
            if reason := client.stopped or call.skip_reason():
                return f"It is cut, and may hide reasoning. {reason}"
            if call.key in tried:
                break
            await self._context.once(self._probe_key, probe)
        return None

    @property
    def _needs_probe(self) -> bool:
        # A local model's reasoning always shows, since demur sees its chat template.
        return bool(self._room) and not self._config.model.pinned and not self.reasoning

    async def _vote(self) -> str | None:
        """Decide for the run whether lone closing tags end reasoning. Returns an error if only a resume can tell."""
        if self._journal.get(self._vote_key) is None:
            await self._context.once(self._vote_key, self._count_votes)
        if self._journal.get(self._vote_key) is None:
            return "It may hold reasoning, and too many of the run's first replies failed to tell."
        return None

    async def _count_votes(self) -> None:
        first: list[Response] = []
        cut: list[Call] = []
        tagged_cuts = 0
        async for call, response in self._first_responses():
            if response.outcome == "truncated":
                cut.append(call)
                tagged_cuts += response.has_lone_tag
            elif response.outcome == "ok" or (response.outcome == "failed" and not response.rejected):
                first.append(response)
            if len(first) == VOTES:
                break
        votes = [response.has_lone_tag for response in first]
        mostly_tagged = False
        if len(first) < VOTES and cut:
            if await self._probe(cut[0]):
                return
            mostly_tagged = 2 * (sum(votes) + tagged_cuts) > len(votes) + len(cut)
            votes += await self._votes_with_room(cut[: VOTES - len(first)])
        failed = sum(response.outcome == "failed" for response in first)
        # The replies that failed may come with a resume, so they must not be able to change the result.
        if mostly_tagged or majority(votes) or 2 * (sum(votes) + failed) <= len(votes):
            self._journal.add(self._vote_key, mostly_tagged or majority(votes))

    async def _votes_with_room(self, cut: list[Call]) -> list[bool]:
        """With few whole replies, the probe votes too. If it has a tag, more truncated calls get room and vote."""
        longer = [self.probe] if self.probe else []
        if longer and longer[0].has_lone_tag:
            asked = (replace(each, probe=True).send_with_room(self._context, self._room) for each in cut)
            longer = [each for each in await asyncio.gather(*asked) if each.outcome == "ok"] or longer
        return [each.has_lone_tag for each in longer if each.outcome == "ok" or each.has_lone_tag]
