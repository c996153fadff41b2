"""How many calls the limiter lets fly, against a provider that takes a second for each."""

import asyncio
from collections import Counter

from clock import now, on_fake_clock

from demur.models.limiter import Limiter


async def served(limiter, calls, capacity=10_000):
    """How many calls start in each second, and how many the provider turns away."""
    started, seen = Counter(), Counter()

    async def call(again=False):
        await limiter.acquire(first=again)
        if seen["busy"] == capacity:
            seen["turned away"] += 1
            limiter.decrease()
            limiter.release()
            return await call(again=True)
        seen["busy"] += 1
        started[now()] += 1
        await asyncio.sleep(1)
        seen["busy"] -= 1
        limiter.increase()
        limiter.release()

    await asyncio.gather(*(call() for _ in range(calls)))
    return [started[second] for second in sorted(started)], seen["turned away"]


@on_fake_clock
async def test_the_limit_quadruples_each_round_trip_up_to_its_ceiling():
    assert await served(Limiter(256), 1000) == ([32, 128, 256, 256, 256, 72], 0)


@on_fake_clock
async def test_a_fixed_limit_is_used_at_once_and_never_passed():
    assert await served(Limiter(100, adaptive=False), 250) == ([100, 100, 50], 0)


@on_fake_clock
async def test_it_settles_at_what_the_provider_holds():
    started, turned_away = await served(Limiter(256), 1600, capacity=16)
    assert len(started) <= 105  # 100 at best
    assert turned_away < 100


@on_fake_clock
async def test_a_retry_goes_first_and_a_cancelled_wait_takes_no_place():
    limiter, order = Limiter(1), []

    async def call(name):
        await limiter.acquire(first=name == "retry")
        order.append(name)
        await asyncio.sleep(1)
        limiter.release()

    tasks = [asyncio.create_task(call(name)) for name in ("a", "cancelled", "b", "retry")]
    asyncio.get_running_loop().call_later(0.5, tasks[1].cancel)
    await asyncio.wait(tasks)
    assert (order, limiter.in_flight, now()) == (["a", "retry", "b"], 0, 3)


@on_fake_clock
async def test_after_a_pause_one_call_goes_alone():
    (limiter := Limiter(256)).pause(20)
    assert (await served(limiter, 21), now()) == (([1, 4, 16], 0), 23)
