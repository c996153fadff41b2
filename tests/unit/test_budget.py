"""`--max-cost`: holds, their settling and their lapsing."""

import asyncio

from clock import now, on_fake_clock
from hypothesis import given
from hypothesis import strategies as st

from demur.models.budget import Budget, local_account


async def spent(account):
    async with account() as opened:
        return opened["spent"]


@on_fake_clock
async def test_what_earlier_commands_spent_counts():
    budget = Budget(10, local_account(7), now)
    assert (await budget.hold(4, 60), bool(await budget.hold(3, 60))) == (None, True)


@on_fake_clock
async def test_a_hold_waits_for_calls_in_flight_that_may_leave_room():
    budget = Budget(10, local_account(0), now)
    first = await budget.hold(6, 60)
    asyncio.get_running_loop().call_later(5, asyncio.ensure_future, budget.settle(first, 6, 4))
    second = await budget.hold(6, 60)
    assert (bool(second), round(now())) == (True, 5)
    await budget.settle(second, 6, 1)
    assert await budget.hold(6, 60) is None


@on_fake_clock
async def test_a_hold_that_is_never_settled_counts_as_spent_until_it_is():
    budget = Budget(10, account := local_account(0), now)
    lost = await budget.hold(6, 60)
    assert (await budget.hold(6, 60), round(now()), await spent(account)) == (None, 70, 6)
    await budget.settle(lost, 6, 2)
    assert await spent(account) == 2


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 5), st.integers(0, 2)), max_size=15))
@on_fake_clock
async def test_no_order_of_calls_passes_the_limit(calls):
    budget, paid = Budget(12, account := local_account(0), now), []

    async def call(most, cost, seconds):
        if hold := await budget.hold(most, 60):
            await asyncio.sleep(seconds / 10)
            paid.append(min(cost, most))
            await budget.settle(hold, most, paid[-1])

    await asyncio.gather(*(call(*each) for each in calls))
    assert await spent(account) == sum(paid) <= 12
