"""A cache of paid responses by key. Its files are written once, so any number of processes can share a folder."""

import base64
import json
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demur.store.home import Home

_SCHEMA: Final = pa.schema([("key", pa.uint64()), ("entry", pa.string())])
_GROUP_ROWS: Final = 128
_SMALL_BYTES: Final = 4 * 2**20
_COMPACT_AT_FILES: Final = 32
# Another process may merge a file away at any time, and a damaged file counts as missing.
_UNREADABLE: Final = (OSError, pa.ArrowException, ValueError, LookupError, TypeError)


def _key_number(key: str) -> int:
    return int(key[:16], 16)


class Journal:
    """Only the keys are held in memory. If a key has several entries, the newest wins."""

    def __init__(self, home: Home, folder: str) -> None:
        self._home, self._folder = home, folder
        self._lock, self._flush_lock = threading.RLock(), threading.Lock()
        self._pending: dict[int, str] = {}
        self._files: dict[str, np.ndarray] = {}
        self._written: dict[int, tuple[str, int]] = {}
        self._footer = lru_cache(64)(self._read_footer)
        self._group = lru_cache(64)(self._read_group)
        self._index()
        self.refresh()

    def add(self, key: str, value: Any) -> None:
        entry = json.dumps({"key": key, "at": time.time(), "value": value})
        with self._lock:
            self._pending[_key_number(key)] = entry

    @property
    def is_empty(self) -> bool:
        return not (self._files or self._pending)

    def get(self, key: str) -> Any:
        """The newest value under a key, or None."""
        return self.get_with_time(key)[0]

    def get_with_time(self, key: str) -> tuple[Any, float]:
        """The newest value under a key, or None, and when it was added."""
        with self._lock:
            while True:
                try:
                    entries = [json.loads(entry) for entry in self._entries(_key_number(key))]
                    break
                except FileNotFoundError:
                    self.refresh()
        newest = max((entry for entry in entries if entry["key"] == key), key=lambda entry: entry["at"], default=None)
        return (newest["value"], newest["at"]) if newest else (None, 0)

    def flush(self) -> None:
        """Make what was added durable. If the write fails, the entries wait for the next flush."""
        with self._flush_lock:
            with self._lock:
                batch = dict(self._pending)
            if not batch:
                return
            keys = np.fromiter(batch, np.uint64)
            name = self._write(pa.table([keys, list(batch.values())], schema=_SCHEMA))
            with self._lock:
                self._files[name] = keys
                for row, (number, entry) in enumerate(batch.items()):
                    self._written[number] = (name, row)
                    if self._pending[number] is entry:
                        del self._pending[number]

    def refresh(self) -> None:
        """Pick up the files that other processes have written or merged."""
        with self._lock:
            while (listed := self._home.sizes(self._folder)).keys() != self._files.keys():
                self._files = {name: self._files[name] if name in self._files else self._keys(name) for name in listed}
                self._index()
                if all(len(keys) for keys in self._files.values()):
                    break

    def compact(self) -> None:
        """Merge the small files, once there are many, so that opening stays quick after years of nights."""
        small = [name for name, size in self._home.sizes(self._folder).items() if size < _SMALL_BYTES]
        for start in range(0, len(small) - _COMPACT_AT_FILES + 1, 8 * _COMPACT_AT_FILES):
            names = small[start : start + 8 * _COMPACT_AT_FILES]
            if tables := {name: table for name in names if (table := self._read_whole(name))}:
                self._write(pa.concat_tables(tables.values()))
                self._home.delete(*tables)

    def keep_only(self, is_kept: Callable[[Any], bool]) -> None:
        """Rewrite it without the other values, or any damaged file. No other process may be using it."""
        for name in self._home.all_files(self._folder):
            table = self._read_whole(name) if name in self._files else None
            kept = [is_kept(json.loads(entry)["value"]) for entry in table["entry"].to_pylist()] if table else []
            if table and any(kept) and not all(kept):
                self._write(table.filter(kept))
            if not (kept and all(kept)):
                self._home.delete(name)

    def _read_whole(self, name: str) -> pa.Table | None:
        with suppress(*_UNREADABLE), self._home.open(name) as file:
            return pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False).cast(_SCHEMA)
        return None

    def _index(self) -> None:
        self._names = list(self._files)
        keys = np.concatenate([np.empty(0, np.uint64), *self._files.values()])
        self._starts = np.cumsum([0, *map(len, self._files.values())])
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]
        self._written = {}

    def _entries(self, number: int) -> list[str]:
        if number in self._pending:
            return [self._pending[number]]
        if number in self._written:
            places = [self._written[number]]
        else:
            first, end = (self._sorted.searchsorted(np.uint64(number), side) for side in ("left", "right"))
            rows = self._order[first:end]
            files = self._starts.searchsorted(rows, "right") - 1
            places = [(self._names[file], int(row - self._starts[file])) for file, row in zip(files, rows, strict=True)]
        groups = [(self._group(name, row // _GROUP_ROWS), row % _GROUP_ROWS) for name, row in places]
        return [group[row].as_py() for group, row in groups if group is not None and row < len(group)]

    def _keys(self, name: str) -> np.ndarray:
        with suppress(*_UNREADABLE):
            return np.frombuffer(base64.b64decode(self._footer(name).metadata[b"keys"]), "<u8")
        return np.empty(0, np.uint64)

    def _read_footer(self, name: str) -> pq.FileMetaData:
        with self._home.open(name) as file:
            return pq.read_metadata(file)

    def _read_group(self, name: str, group: int) -> pa.ChunkedArray | None:
        with self._home.open(name) as file, suppress(*_UNREADABLE):
            parquet = pq.ParquetFile(file, metadata=self._footer(name), page_checksum_verification=True)
            return parquet.read_row_group(group, ["entry"], use_threads=False)["entry"]
        return None

    def _write(self, table: pa.Table) -> str:
        sink = pa.BufferOutputStream()
        options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
        with pq.ParquetWriter(sink, _SCHEMA, compression="zstd", store_schema=False, **options) as writer:
            writer.write_table(table, _GROUP_ROWS)
            # With the keys in the footer too, one small read indexes a file.
            writer.add_key_value_metadata({"keys": base64.b64encode(np.asarray(table["key"], "<u8").tobytes())})
        name = f"{self._folder}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        self._home.write(name, sink.getvalue().to_pybytes())
        return name
