"""Waiting for a state rather than for a time, and ports for the processes that tests start."""

import asyncio
import socket
import time
from contextlib import ExitStack


def until(condition, seconds=300):
    """The limit is only there so that a failing test ends."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


async def until_async(condition, seconds=300):
    """`until` for a provider's script, which must not block its other calls."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)
    return result


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
