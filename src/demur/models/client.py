"""Calls one model, with a rate limit, a budget and bounded retries. It stops when no retry can help."""

import asyncio
import copy
import logging
import random
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Any, Final

from demur.core.calls import JUDGED, CallError, Cause, Request, Response
from demur.core.errors import PLUGIN_ERRORS
from demur.core.messages import Message
from demur.core.protocols import Model
from demur.models.budget import Budget, max_input_tokens
from demur.models.limiter import Limiter
from demur.store.commands import Progress

_TRIES: Final = 8
_NO_REPLY_TRIES: Final = 3
_MAX_NO_REPLIES: Final = 60
"""After so many, and no reply, a sample gets one try. The model is not stopped, since other prompts may suit it."""
_THROTTLED_TRIES: Final = 30
_DOWN_SECONDS: Final = 30
_THROTTLED_SECONDS: Final = 300
_ERRORS_IN_A_ROW: Final = 12
_MAX_FORBIDDEN: Final = 20
_PROBE_TRIES: Final = 3
_PROBE_WAIT_SECONDS: Final = 3
_REJECTIONS: Final = (Cause.REJECTED, Cause.FORBIDDEN)
_PARAMETERS: Final = (Cause.TEMPERATURE, Cause.TOKEN_PARAMETER, Cause.STREAM_ONLY, Cause.PARAMETER)
_BAD_INPUT: Final = (Cause.BAD_KEY, Cause.NO_CREDENTIALS, Cause.BAD_MODEL, Cause.NOT_FOUND, *_PARAMETERS)
_log = logging.getLogger("demur")

SkipReason = Callable[[], str | None]
"""Returns a reason to skip a queued call, or None."""
Permit = Callable[[], AbstractAsyncContextManager[Any]]


class _Skipped(Exception):
    pass


class Client:
    def __init__(
        self,
        model: Model,
        limiter: Limiter,
        progress: Progress,
        budget: Budget | None = None,
        permit: Permit = nullcontext,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`model` must be open. `permit` is held during each call, for a limit that other processes share."""
        self.name, self._model, self._is_priced = model.name, model, model.price_at(0) is not None
        self._limiter, self._progress, self._budget = limiter, progress, budget
        self._permit, self._clock = permit, clock
        self.stopped: str | None = None
        """Why it makes no more calls."""
        self.has_responded = False
        self._errors_in_a_row = self._forbidden = self._no_replies = 0
        self._answered_at = self._failing_since = 0.0

    async def call(self, request: Request, skip_reason: SkipReason = lambda: None, probe: bool = False) -> Response:
        """The response, or a `failed` one that says why there is none. Either has the tokens of every billed try.

        A `probe` is an optional call. It gets few retries, and stops the client only when credit or budget runs out.
        """
        tries = {"throttled": 0, "failed": 0}
        billed: Response | None = None
        while True:
            await self._limiter.acquire(first=probe or any(tries.values()))
            entered = self._clock()
            try:
                response = await self._attempt(request, skip_reason)
                break
            except _Skipped as skipped:
                response = Response("failed", error=f"Not asked. {skipped}")
                break
            except CallError as error:
                _log.debug("%s: %s.", self.name, error)
                if error.billed:
                    billed = error.billed.plus_tokens_of(billed) if billed else error.billed
                # OpenRouter rejects a token limit that the credit left does not cover.
                if probe and error.cause is Cause.NO_CREDIT and "max_tokens" in error.detail:
                    error.cause = Cause.REJECTED
                if not probe or error.cause is Cause.NO_CREDIT:
                    self._on_error(error, entered)
                kind = "throttled" if error.cause is Cause.THROTTLED else "failed"
                tries[kind] += 1
                rejected = error.cause in _REJECTIONS or (probe and error.cause in _PARAMETERS)
                hopeless = (
                    error.cause is Cause.NO_REPLY and self._no_replies > _MAX_NO_REPLIES and not self.has_responded
                )
                if self.stopped or rejected or hopeless or _out_of_tries(error, tries, probe):
                    response = Response("failed", error=f"{self.name}: {error}.", rejected=rejected)
                    break
                backoff = min(6.0, 0.125 * 2 ** tries[kind]) * random.uniform(0.5, 1)
                retry_at = self._clock() + (backoff if error.retry_after is None else error.retry_after)
            finally:
                self._limiter.release()
            while (left := retry_at - self._clock()) > 0 and not (self.stopped or skip_reason()):
                await asyncio.sleep(min(left, 0.5))
        return response.plus_tokens_of(billed) if billed else response

    async def _attempt(self, request: Request, skip_reason: SkipReason) -> Response:
        timeout = self._model.timeout_for(request)
        max_cost = cost = self._max_cost(request)
        async with self._permit():
            hold = await self._reserve(max_cost, timeout, skip_reason)
            self._progress.charged += max_cost
            try:
                started = self._clock()
                response = await self._generate(request, timeout)
                cost = self._record_cost(response, max_cost)
            except CallError as error:
                if error.billed:
                    cost = self._record_cost(error.billed, max_cost)
                elif error.cause is not Cause.TIMEOUT:  # A call that timed out may be billed all the same.
                    cost = 0.0
                raise
            finally:
                self._progress.charged += cost - max_cost
                if self._budget and hold:
                    await self._budget.settle(hold, max_cost, cost)
        self._progress.made += 1
        self._errors_in_a_row, self._answered_at, self.has_responded = 0, self._clock(), True
        self._limiter.resume()
        # A server that queues calls rather than throttle them shows its limit only by growing slow.
        if self._clock() - started < timeout / 4:
            self._limiter.increase()
        return response

    async def _generate(self, request: Request, timeout: float) -> Response:
        """Whatever a model raises or returns, this ends in a Response or a CallError."""
        own = replace(request, messages=[_copied(message) for message in request.messages])  # The model may edit them.
        try:
            async with asyncio.timeout(None if self._model.enforces_timeout else timeout):
                response = await self._model.generate(own)
        except CallError:
            raise
        except TimeoutError:
            raise CallError(Cause.TIMEOUT, f"{timeout:.0f} s") from None
        except PLUGIN_ERRORS as error:
            raise CallError(Cause.TRANSIENT, self._model.error_text(error, request.messages)) from None
        if not isinstance(response, Response) or (response.outcome in JUDGED and not response.reply):
            raise CallError(Cause.BAD_MODEL)
        return response

    def _max_cost(self, request: Request) -> float:
        if not self._is_priced:
            return 0.0
        if price := self._model.price_at(tokens := max_input_tokens(request)):
            return price.of(tokens, request.max_tokens + self._model.thinking_budget)
        if self._budget:
            raise _Skipped(f"--max-cost needs the price of so long a prompt to {self.name}: give one in demur.toml.")
        return 0.0

    def _record_cost(self, response: Response, max_cost: float) -> float:
        """Add a call's cost to the progress. Returns the charge to the budget: `max_cost` if the cost is unknown."""
        read, written = response.input_tokens, response.output_tokens
        if read is None or written is None or not (price := self._is_priced and self._model.price_at(read)):
            return max_cost
        self._progress.cost += (cost := price.of(read, written))
        return cost

    async def _reserve(self, max_cost: float, timeout: float, skip_reason: SkipReason) -> str | None:
        if reason := self.stopped or skip_reason():
            raise _Skipped(reason)
        if not (self._budget and max_cost):
            return None
        hold = await self._budget.hold(max_cost, timeout)
        if hold is None:
            self._stop(f"The next call could pass --max-cost {self._budget.limit:g}: resume with a higher limit.")
        elif self.stopped or skip_reason():
            await self._budget.settle(hold, max_cost, 0)
        else:
            return hold
        raise _Skipped(self.stopped or skip_reason())

    def _on_error(self, error: CallError, since: float) -> None:
        reason = f"{self.name} was stopped: {error}."
        if error.cause in (*_BAD_INPUT, Cause.NO_CREDIT, Cause.UNRESPONSIVE):
            self._stop(reason, bad_input=error.cause in _BAD_INPUT)
        elif error.cause is Cause.FORBIDDEN:
            self._count_forbidden(reason)
        elif error.cause is Cause.REJECTED:
            return
        elif error.cause is Cause.NO_REPLY:
            self._no_replies += 1
        elif (error.retry_after or 0) > _THROTTLED_SECONDS:
            self._stop(f"{reason} It asks to wait {error.retry_after:.0f} s.")
        else:
            self._slow_down(error, since)

    def _count_forbidden(self, reason: str) -> None:
        self._forbidden += 1
        if self.has_responded or self._forbidden < _MAX_FORBIDDEN:
            return
        # A firewall answers sooner than a model, so the calls in flight get to finish first.
        if self._limiter.in_flight > 1:
            self._limiter.decrease()
        else:
            self._stop(f"{reason} It gave {self._forbidden} calls a 403, and answered none.", bad_input=True)

    def _slow_down(self, error: CallError, since: float) -> None:
        throttled = error.cause is Cause.THROTTLED
        if throttled or error.cause is Cause.TIMEOUT:
            self._limiter.decrease()
        if not self._errors_in_a_row:
            self._failing_since = max(since, self._answered_at)
        self._errors_in_a_row += 1
        failing = self._clock() - self._failing_since
        # A small run has few calls, and would take many timeouts to reach the usual count.
        enough = 3 if throttled or failing > _THROTTLED_SECONDS else _ERRORS_IN_A_ROW
        # While other calls are in flight, the provider may just be full.
        if self._errors_in_a_row < enough or (throttled and self._limiter.in_flight > 1):
            return
        if failing > (_THROTTLED_SECONDS if throttled else _DOWN_SECONDS):
            self._stop(f"{self.name} seems to be down, with no answer for {failing:.0f} s: {error}.")
        else:
            self._limiter.pause(1.0 if error.retry_after is None else error.retry_after)

    def _stop(self, reason: str, bad_input: bool = False) -> None:
        if not self.stopped:
            self.stopped = reason
            self._progress.stops[reason] = self.name if bad_input else None
            self._limiter.resume()


def _copied(message: Message) -> Message:
    return copy.deepcopy(message) if "tool_calls" in message else dict(message)


def _out_of_tries(error: CallError, tries: dict[str, int], probe: bool) -> bool:
    if probe:
        retryable = (
            error.cause in (Cause.TRANSIENT, Cause.THROTTLED) and (error.retry_after or 0) <= _PROBE_WAIT_SECONDS
        )
        return not retryable or sum(tries.values()) >= _PROBE_TRIES
    most = _NO_REPLY_TRIES if error.cause is Cause.NO_REPLY else _TRIES
    return tries["throttled"] >= _THROTTLED_TRIES or tries["failed"] >= most
