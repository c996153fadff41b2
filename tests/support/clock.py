"""An event loop whose clock jumps to the next timer, so that minutes of waiting take no time."""

import asyncio
import functools
import selectors


class _Skipping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return super().select(0)


def now():
    return asyncio.get_running_loop().time()


def on_fake_clock(test):
    """Run an async test on such a loop. `now` is its clock, which starts at 0."""

    @functools.wraps(test)
    def run(*arguments, **options):
        loop = asyncio.SelectorEventLoop(selector := _Skipping())
        loop.time = lambda: selector.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(test(*arguments, **options))

    return run
