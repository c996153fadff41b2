"""Providers that fail or refuse, and the limits on connections and money."""

import asyncio

import pytest
from provider import Raw, Say, error, usual
from waiting import until_async

from demur.core.errors import BadInput


def test_max_connections_caps_each_model_over_the_whole_command(provider, run, prompts):
    async def script(call):
        await until_async(lambda: provider.most_in_flight["m"] >= 5)
        await asyncio.sleep(0.02)

    provider.script = script
    run("starter", prompts=prompts(300), max_connections=5, limit=270)
    assert provider.most_in_flight["m"] == 5 >= provider.most_in_flight["judge"]


def test_one_slow_reply_holds_up_no_other_review(provider, run, prompts):
    async def script(call):
        await until_async(lambda: call.text != "q0" or provider.count("judge") >= 19)

    provider.script = script
    assert run(prompts=prompts(20)).exit_status == 0


def test_retries_are_bounded(provider, run, prompts):
    provider.script = lambda call: error(500, Retry_After=0) if call.text == "q1" else None
    (result,) = run(prompts=prompts()).runs
    assert (sum(call.text == "q1" for call in provider.calls), result.failed_samples) == (8, 1)


def test_a_judge_that_is_stopped_stops_the_model(provider, run, prompts):
    async def script(call):
        if call.model == "judge":
            return error(429, code="insufficient_quota")
        await until_async(lambda: call is provider.calls[0] or provider.count("judge"))

    provider.script = script
    assert run(prompts=prompts(300), max_connections=4).exit_status == 3
    assert provider.count("m") < 100


def test_a_wait_of_hours_is_not_waited_for(provider, run, prompts):
    provider.script = lambda call: error(429, Retry_After=7200)
    assert "asks to wait 7200 s" in next(iter(run(prompts=prompts()).problems))


def test_a_provider_that_rejects_everything_is_quoted(provider, run, prompts):
    provider.script = lambda call: error(400, "System messages are forbidden.")
    result = run(prompts=prompts(50))
    assert (provider.count(), result.exit_status) == (50, 3)
    assert "System messages are forbidden" in result.runs[0].notes[0]


CALL = (10 * 10 + 20 * 1000) / 1e6
PRICE = "price = { input = 10, output = 1000 }"


def test_max_cost_stops_in_time_covers_the_whole_command_and_resumes_under_a_higher_one(provider, run, named, prompts):
    options = {"prompts": prompts(100), "max_tokens": 256, "resume": True, **named(PRICE)}
    stopped = run(**options, max_cost=2)
    assert 0.9 < provider.count() * CALL == pytest.approx(stopped.cost_usd)
    assert (stopped.exit_status, "--max-cost 2" in next(iter(stopped.problems))) == (3, True)
    run(**options, max_cost=2)
    assert provider.count() * CALL <= 2
    finished = run(**options, max_cost=6)
    assert (finished.exit_status, provider.count()) == (0, 200)
    assert finished.runs[0].cost_usd == pytest.approx(200 * CALL)


def test_max_cost_holds_when_every_reply_uses_all_its_tokens(provider, run, named, prompts):
    def script(call):
        usage = {"prompt_tokens": 5, "completion_tokens": call.max_tokens, "total_tokens": 5 + call.max_tokens}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": usual(call)}}
        return asyncio.sleep(0.05, Raw(200, {"choices": [choice], "usage": usage}))

    provider.script = script
    run(prompts=prompts(100), **named(PRICE), max_cost=5)
    assert 3 < sum(call.max_tokens for call in provider.calls) / 1000 <= 5


def test_max_cost_needs_every_price(provider, run, prompts):
    with pytest.raises(BadInput, match="price of openai/judge"):
        run(prompts=prompts(), model="openai/gpt-4o-mini", max_cost=1)
    assert provider.count() == 0


def test_cost_comes_from_litellms_prices_and_is_null_without_one(provider, run, prompts):
    provider.script = lambda call: Say("No.")
    listed = run(prompts=prompts(), model="openai/gpt-4o-mini", judge="phrases")
    assert listed.cost_usd == pytest.approx(6 * (10 * 0.15 + 20 * 0.6) / 1e6)
    assert run(prompts=prompts(), judge="phrases").cost_usd is None
