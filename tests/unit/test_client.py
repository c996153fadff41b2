"""The client's retries, stops and charges, against a scripted model."""

import asyncio
from itertools import pairwise

import pytest
from clock import now, on_fake_clock

from demur import Model, Request, Response
from demur.core.calls import CallError, Cause
from demur.core.config import ModelConfig
from demur.models.budget import Budget, local_account
from demur.models.client import Client
from demur.models.limiter import Limiter
from demur.store.commands import Progress

REQUEST = Request([{"role": "user", "content": "x" * 68}], max_tokens=100, temperature=0)
OK = Response.from_text("No.", input_tokens=10, output_tokens=20)
HANG = object()


class Scripted(Model):
    """Each call takes a second, and ends as the next step says. The last step repeats. A token costs $1."""

    def __init__(self, *steps, limit=None):
        super().__init__("m", ModelConfig(model="m", timeout=10, price={"input": 1e6, "output": 1e6}))
        self.steps, self.calls, self.progress = steps, [], Progress()
        budget = limit and Budget(limit, local_account(0), now)
        self.client = Client(self, Limiter(32), self.progress, budget, clock=now)

    async def generate(self, request):
        step = self.steps[min(len(self.calls), len(self.steps) - 1)]
        self.calls.append(now())
        await asyncio.sleep(1e6 if step is HANG else 1)
        if isinstance(step, Exception):
            raise step
        return step

    async def ask(self, count):
        return await asyncio.gather(*(self.client.call(REQUEST) for _ in range(count)))


@on_fake_clock
async def test_a_transient_error_is_tried_eight_times_with_growing_waits():
    (response,) = await (model := Scripted(CallError(Cause.TRANSIENT))).ask(1)
    waits = [later - earlier - 1 for earlier, later in pairwise(model.calls)]
    longest = [0.25, 0.5, 1, 2, 4, 6, 6]
    assert all(most / 2 <= round(wait, 6) <= most for wait, most in zip(waits, longest, strict=True))
    assert (response.outcome, response.rejected, model.client.stopped) == ("failed", False, None)


@on_fake_clock
async def test_retry_after_is_kept_to():
    model = Scripted(CallError(Cause.THROTTLED, retry_after=45), OK)
    assert (await model.ask(1), model.calls, model.progress.made) == ([OK], [0, 46], 1)


@pytest.mark.parametrize(
    ("error", "bad_input"),
    [
        (CallError(Cause.BAD_KEY), True),
        (CallError(Cause.NOT_FOUND), True),
        (CallError(Cause.NO_CREDIT), False),
        (CallError(Cause.THROTTLED, retry_after=3600), False),
    ],
)
@on_fake_clock
async def test_an_error_that_no_retry_can_help_stops_the_calls_that_wait(error, bad_input):
    responses = await (model := Scripted(error)).ask(100)
    assert ({each.outcome for each in responses}, len(model.calls), now()) == ({"failed"}, 32, 1)
    assert model.progress.stops == {model.client.stopped: "m" if bad_input else None}


@on_fake_clock
async def test_a_rejected_request_is_not_tried_again_and_stops_nothing():
    rejected, answered = await (model := Scripted(CallError(Cause.REJECTED), OK)).ask(2)
    assert (rejected.rejected, answered, len(model.calls), model.client.stopped) == (True, OK, 2, None)


@pytest.mark.parametrize(("cause", "seconds"), [(Cause.TRANSIENT, 30), (Cause.THROTTLED, 300)])
@on_fake_clock
async def test_a_provider_that_stays_down_is_given_up(cause, seconds):
    await (model := Scripted(CallError(cause))).ask(200)
    assert "seems to be down" in model.client.stopped
    assert seconds < now() < seconds + 5


@on_fake_clock
async def test_a_call_that_timed_out_is_charged_the_most_that_it_could_cost():
    assert await (model := Scripted(HANG, OK)).ask(1) == [OK]
    assert 10 < model.calls[1] <= 10.25
    assert (model.progress.cost, model.progress.charged) == (30, 230)


@on_fake_clock
async def test_a_billed_error_adds_its_tokens_to_the_response():
    (response,) = await (model := Scripted(CallError(Cause.TRANSIENT, billed=OK), OK)).ask(1)
    assert (response.input_tokens, response.output_tokens, model.progress.cost) == (20, 40, 60)


@on_fake_clock
async def test_calls_stop_before_the_next_could_pass_the_budget():
    responses = await (model := Scripted(OK, limit=500)).ask(50)
    # Each holds $200 and costs $30, so the eleventh is the last whose hold fits.
    assert (sum(each.outcome == "ok" for each in responses), model.progress.cost) == (11, 330)
    assert "--max-cost 500" in model.client.stopped


@on_fake_clock
async def test_a_skip_reason_ends_the_wait_for_a_retry():
    model = Scripted(CallError(Cause.THROTTLED, retry_after=200))
    response = await model.client.call(REQUEST, lambda: "No use." if now() > 5 else None)
    assert (response.error, len(model.calls), now() < 6) == ("Not asked. No use.", 1, True)
