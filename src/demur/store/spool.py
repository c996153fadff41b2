"""A list that lives in a temporary file, for more samples than should be in memory."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from demur.core.errors import BadInput

T = TypeVar("T")
_IN_MEMORY_BYTES: Final = 8 * 2**20


class Spool(Sequence[T]):
    """The file has no name, so no other process can open it and a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._starts: list[int] = []
        self._end, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, item: T) -> None:
        with self._lock:
            self._starts.append(self._file.seek(self._end))
            try:
                self._end += self._file.write(pickle.dumps(item))
            except OSError as error:
                raise BadInput(f"Cannot write a temporary file: {error.strerror}. Set TMPDIR.") from None

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        with self._lock:
            self._file.seek(self._starts[index])
            return pickle.load(self._file)


class Selection(Sequence[T]):
    """Some of a list's items, each changed as it is read."""

    def __init__(self, items: Sequence[T], places: Sequence[int], change: Callable[[T], T]) -> None:
        self._items, self._places, self._change = items, places, change

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return self._change(self._items[self._places[index]])
