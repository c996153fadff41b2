"""An adaptive limit on the calls in flight to one model."""

import asyncio
from collections import deque
from typing import Final

_INITIAL_LIMIT: Final = 32
MAX_CONNECTIONS: Final = 256


class Limiter:
    """Finds the provider's limit, much as TCP finds a link's.

    The limit quadruples each round trip until a call is throttled. Each throttled call removes its slot, so the
    limit falls to the provider's real capacity. From there it rises again: slowly at first, and ever faster while
    nothing is throttled.
    """

    def __init__(self, ceiling: int, adaptive: bool = True) -> None:
        self._ceiling = ceiling
        self.limit = float(min(_INITIAL_LIMIT, ceiling) if adaptive else ceiling)
        self.in_flight = 0
        self._calm_rounds: float | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._pause: asyncio.TimerHandle | None = None

    async def acquire(self, first: bool = False) -> None:
        """Wait for a slot. A retry goes `first`, so that its shard is not left waiting for it."""
        waiter = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(waiter)
        self._admit()
        await waiter

    def release(self) -> None:
        self.in_flight -= 1
        self._admit()

    def increase(self) -> None:
        # Raising the limit may cost a call a long wait, which is not worth it when little work is left.
        if len(self._waiting) <= (0 if self._calm_rounds is None else 3 * self.limit):
            return
        if self._calm_rounds is None:
            step = 3.0
        else:
            self._calm_rounds += 1 / self.limit
            step = min(1.0, (self._calm_rounds / 2) ** 2 / self.limit)
        self.limit = min(self._ceiling, self.limit + step)

    def decrease(self) -> None:
        """Lower the limit. Call it for a throttled call, before `release`."""
        self.limit = max(1.0, min(self.limit, self.in_flight - 1))
        self._calm_rounds = 0.0

    def pause(self, seconds: float) -> None:
        """Admit nothing for a while, and then one call at a time until one is answered."""
        self.limit, self._calm_rounds = 1.0, None
        if self._pause is None:
            self._pause = asyncio.get_running_loop().call_later(seconds, self.resume)

    def resume(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._pause = None
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._pause is None and self.in_flight < int(self.limit):
            if not (waiter := self._waiting.popleft()).done():
                self.in_flight += 1
                waiter.set_result(None)
