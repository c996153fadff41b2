"""Locks between processes and machines that need only atomic writes and consistent listings from the store."""

import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Final

from demur.store.home import CannotStore, Home

_HEARTBEAT_SECONDS: Final = 5
_STALE_SECONDS: Final = 60
_SHARED: Final = ".shared"
_log = logging.getLogger("demur")


def this_process() -> dict[str, Any]:
    import psutil  # Not at the top: a command whose runs are all stored takes no lock.

    return {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}


def has_exited(process: dict[str, Any]) -> bool:
    """Whether a process that `this_process` described is known to have exited. False for one on another host."""
    import psutil

    if process["host"] != socket.gethostname():
        return False
    try:
        found = psutil.Process(process["pid"])
        return abs(found.create_time() - process["born"]) > 5 or found.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _pid_namespace() -> str | None:
    """Containers can share a host name and still not see each other's processes."""
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return None


def is_held(home: Home, claim: str) -> bool:
    """A lock file (claim) expires at once if its holder is known to have exited, or else when its heartbeat stops."""
    holder = home.read_json(claim)
    if holder is None or (holder.get("pids") == _pid_namespace() and has_exited(holder)):
        return False
    return bool(time.time() - holder["beat"] < _STALE_SECONDS)


def _claims(home: Home, name: str) -> list[str]:
    return [claim for claim in home.sizes("locks") if claim.startswith(f"locks/{name}.")]


def is_locked(home: Home, name: str) -> bool:
    return any(is_held(home, claim) for claim in _claims(home, name))


@contextmanager
def lock(home: Home, name: str, on_wait: Callable[[], None], shared: bool = False) -> Iterator[str]:
    """Hold the lock `name`, and yield its claim file. `on_wait` is called once, if another process holds it first.

    Any number may hold it `shared`. One who waits for it alone does not keep them out meanwhile.
    """
    claim = f"locks/{name}.{uuid.uuid4().hex}{_SHARED * shared}"

    def renew() -> None:
        home.write_json(claim, {**this_process(), "pids": _pid_namespace(), "beat": time.time()})

    def held_by_others() -> bool:
        others = [other for other in _claims(home, name) if other != claim and not (shared and other.endswith(_SHARED))]
        expired = [other for other in others if not is_held(home, other)]
        home.delete(*expired)
        return others != expired

    def send_heartbeats() -> None:
        while not released.wait(_HEARTBEAT_SECONDS):
            with suppress(CannotStore):
                renew()

    released, waited = threading.Event(), False
    heartbeat = threading.Thread(target=send_heartbeats, daemon=True)
    try:
        while True:
            # Write the claim, then check again: if two claim at once, at least one sees the other and backs off.
            if not held_by_others():
                renew()
                if not held_by_others():
                    break
                home.delete(claim)
            elif not waited:
                waited = True
                on_wait()
            time.sleep(random.uniform(0.05, 0.3))
        heartbeat.start()
        yield claim
    finally:
        released.set()
        if heartbeat.is_alive():
            heartbeat.join()
        with suppress(CannotStore):  # The claim expires by itself.
            home.delete(claim)


def storing(home: Home) -> AbstractContextManager[str]:
    """Held by whatever stores something that refers to runs or tables, so that `delete` does not run meanwhile."""
    return lock(home, "home", lambda: _log.info("`demur delete` is at work: waiting for it."), shared=True)


def deleting(home: Home) -> AbstractContextManager[str]:
    waiting = "Waiting for the commands that are running to end. Ctrl-C leaves everything as it is."
    return lock(home, "home", lambda: _log.info(waiting))
