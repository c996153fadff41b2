"""`--max-cost`: each call reserves its maximum cost (a hold) until its real cost is known."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from demur.core.calls import Request
from demur.core.messages import as_json, text_of

Account = dict[str, Any]
"""`spent`, and `holds`: an amount and a deadline by id."""
OpenAccount = Callable[[], AbstractAsyncContextManager[Account]]


def new_account(spent: float) -> Account:
    return {"spent": spent, "holds": {}}


def local_account(spent: float) -> OpenAccount:
    """An account that only this process uses."""
    account = new_account(spent)
    return lambda: nullcontext(account)


def max_input_tokens(request: Request) -> int:
    """No token is shorter than a byte, and a chat template adds a few to each message."""
    # Providers add some hundred tokens of instructions on the use of tools.
    tools = len(as_json(request.tools).encode()) + 1024 if request.tools else 0
    return tools + sum(
        len(text_of(message).encode()) + 32 * (1 + len(message.get("tool_calls", ()))) for message in request.messages
    )


class Budget:
    def __init__(self, limit: float, account: OpenAccount, clock: Callable[[], float] = time.time) -> None:
        """`clock` times the holds' deadlines, so all processes that share the account must agree on it."""
        self.limit, self._account, self._clock = limit, account, clock
        self._lock = asyncio.Lock()

    async def hold(self, amount: float, seconds: float) -> str | None:
        """Reserve `amount` and return the hold's id, waiting for other holds if need be. None if it can never fit."""
        async with self._lock:
            while True:
                async with self._account() as account:
                    holds = account["holds"]
                    # A hold outlives its call if the worker died, and then the call may have been billed.
                    for expired in [name for name, (_, deadline) in holds.items() if deadline < self._clock()]:
                        account["spent"] += holds.pop(expired)[0]
                    if account["spent"] + amount > self.limit:
                        return None
                    if account["spent"] + sum(held for held, _ in holds.values()) + amount <= self.limit:
                        holds[name := uuid.uuid4().hex] = (amount, self._clock() + seconds + 10)
                        return name
                await asyncio.sleep(0.01)

    async def settle(self, hold: str, amount: float, cost: float) -> None:
        """Replace the `amount` that was held by the real cost, even if the hold expired while the call was queued."""
        async with self._account() as account:
            account["spent"] += cost if account["holds"].pop(hold, None) else cost - amount
