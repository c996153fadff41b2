"""Threads for blocking functions. ThreadPoolExecutor's would keep Python from exiting while one of them hangs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class DaemonPool:
    """It starts a thread whenever none is idle, so the limiter alone decides how many there are."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._idle, self._threads = threading.Semaphore(0), 0

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        """From one thread at a time."""
        future: Future[Any] = Future()
        self._queue.put((future, work))
        if not self._idle.acquire(blocking=False):
            self._threads += 1
            threading.Thread(target=self._work, name="demur-python", daemon=True).start()
        return future

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        for future, work in iter(self._queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            self._idle.release()
