"""Providers that stumble, throttle or are down for long enough that real timeouts and pauses run out."""

import asyncio
import random
import socket

import pytest
from provider import RESET, Raw, error, hang, usual

from demur.models import client


def flaky(seed):
    chance = random.Random(seed)

    async def script(call):
        if chance.random() >= 0.2:
            return usual(call)
        fault = chance.choice([error(429, Retry_After=0.1), error(500), RESET, "hang", Raw(200, "<h1>Oops")])
        return await hang() if fault == "hang" else fault

    return script


@pytest.mark.parametrize("source", ["coconot", "own"])
def test_a_fifth_of_calls_failing_changes_no_metric(request, provider, run, named, prompts, source):
    if source == "coconot":
        request.getfixturevalue("data")
    what = {"benchmarks": ["coconot"]} if source == "coconot" else {"prompts": prompts(100)}
    clean = run(**what, **named(""))
    calls, provider.script = provider.count(), flaky(1)
    faulty = run(**what, **named("timeout = 2"), rejudge=True)
    assert faulty.exit_status == 0
    assert [each.metrics for each in faulty.runs] == [each.metrics for each in clean.runs]
    assert provider.count() - calls > 1.15 * calls


def test_concurrency_falls_to_the_providers_limit_and_rises_again(provider, run, prompts):
    seen, turned_away = [], []

    async def script(call):
        if len(seen) < 200 and provider.in_flight["m"] > 4:
            turned_away.append(call)
            return error(429, Retry_After=0.2)
        seen.append(provider.in_flight["m"])
        await asyncio.sleep(0.1)

    provider.script = script
    assert run(prompts=prompts(600), judge="phrases").runs[0].unscored_samples == 0
    assert len(turned_away) < 80
    assert max(seen[300:]) > 8


def test_a_server_that_queues_calls_until_they_time_out_is_not_taken_for_down(provider, run, named, prompts):
    one_at_a_time = asyncio.Lock()

    async def script(call):
        async with one_at_a_time:
            await asyncio.sleep(0.2)

    provider.script = script
    assert run(prompts=prompts(40), model=named("timeout = 1.5")["model"], judge="phrases").exit_status == 0


@pytest.mark.parametrize("role", ["model", "judge"])
def test_a_provider_that_is_down_stops_the_run_and_says_why(run, prompts, monkeypatch, role):
    monkeypatch.setattr(client, "_DOWN_SECONDS", 2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        result = run(prompts=prompts(200), **{"base_url" if role == "model" else "judge_base_url": url})
    assert (result.exit_status, result.runs[0].metric().value) == (3, None)
    assert "seems to be down" in next(iter(result.problems))
