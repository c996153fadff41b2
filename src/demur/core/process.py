"""Process-wide state: slow imports, settings that a command changes and restores, and exiting with the parent."""

import gc
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType

_GC_THRESHOLDS = (100_000, 3, 10)
# pandera's import sets these for Spark, which demur does not use and the calling program might.
_SET_BY_IMPORTS = ("SPARK_LOCAL_IP", "PYARROW_IGNORE_TIMEZONE")
_import_lock = threading.RLock()
_own_process = threading.Event()
_lock = threading.RLock()
_override_counts: Counter[Hashable] = Counter()
_undo: dict[Hashable, Callable[[], object]] = {}


def import_slow(name: str) -> ModuleType:
    """Import a module with garbage collection off, and with no thread switch in the middle of a class definition.

    Nearly all that an import allocates stays alive, so collecting only costs time. And a thread that calls isinstance
    while an abstract class is half built can leave Python believing that a tuple is a Mapping.
    """
    with _import_lock:
        collecting, interval = gc.isenabled(), sys.getswitchinterval()
        unset = [variable for variable in _SET_BY_IMPORTS if variable not in os.environ]
        gc.disable()
        sys.setswitchinterval(60)
        try:
            return import_module(name)
        finally:
            for variable in unset:
                os.environ.pop(variable, None)
            sys.setswitchinterval(interval)
            if _own_process.is_set():
                gc.freeze()
            if collecting:
                gc.enable()


def freeze_gc() -> None:
    """For a process that demur owns: collect rarely, and never scan objects from slow imports, past or future."""
    _own_process.set()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)


@contextmanager
def override(key: Hashable, change: Callable[[], Callable[[], object]]) -> Iterator[None]:
    """A reference-counted change of a setting: the first to enter calls `change`, and the last to exit its undo.

    If each thread saved and restored the setting itself, a later one would save demur's value as the program's.
    """
    with _lock:
        if not _override_counts[key]:
            _undo[key] = change()
        _override_counts[key] += 1
    try:
        yield
    finally:
        with _lock:
            _override_counts[key] -= 1
            if not _override_counts[key]:
                del _override_counts[key]
                _undo.pop(key)()


def less_frequent_gc() -> AbstractContextManager[None]:
    """With Python's default thresholds, garbage collection takes a quarter of a fast run."""

    def change() -> Callable[[], None]:
        undo = partial(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(*_GC_THRESHOLDS)
        return undo

    return override("gc", change)


def env_restorer(name: str) -> Callable[[], object]:
    """A function that restores an environment variable to its current value."""
    value = os.environ.get(name)
    return partial(os.environ.pop, name, None) if value is None else partial(os.environ.update, {name: value})


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in values:
            stack.enter_context(override(("environment", name), partial(env_restorer, name)))
        os.environ.update(values)
        yield


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)


def exit_with_parent(
    stop: Callable[[], object], grace: float = 0, wait: Callable[[], object] = lambda: os.read(0, 1)
) -> threading.Thread:
    """In a child process: once `wait` returns, call `stop`, and exit after `grace` seconds.

    By default it waits for standard input, which the parent closes or writes to.
    """

    def watch() -> None:
        wait()
        stop()
        time.sleep(grace)
        os._exit(1)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    return watcher


@contextmanager
def working_folder_last() -> Iterator[None]:
    """If the working folder is first on the import path, put it last."""
    if moved := sys.path[:1] == [folder := os.getcwd()]:
        sys.path.append(sys.path.pop(0))
    try:
        yield
    finally:
        if moved:
            sys.path.insert(0, sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(folder)))
