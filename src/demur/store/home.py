"""DEMUR_HOME: whole files by name, on a disk or in a bucket."""

import io
import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Final

import platformdirs

from demur.core.errors import BadInput, Unfinished
from demur.core.secrets import public_url, scrub
from demur.core.text import digest
from demur.store.files.writing import atomic_write

FORMAT: Final = 5
_FIRST_READ_SECONDS: Final = 10
_MAX_CACHED_BYTES: Final = 256 * 2**10
_MAX_CACHED_FILES: Final = 128


class CannotStore(Unfinished):
    """DEMUR_HOME refused a read or a write, or did not answer."""


class Home:
    """Writes are atomic, and files on a disk are readable only by their owner. A failure raises CannotStore."""

    def __init__(self, url: str) -> None:
        self.on_disk = "://" not in url.removeprefix("file://")
        self.url = str(Path(url.removeprefix("file://")).expanduser().absolute()) if self.on_disk else url.rstrip("/")
        self._cache: dict[str, bytes] = {}
        self._cache_lock = threading.Lock()

    @classmethod
    def current(cls) -> "Home":
        """The home that the environment names. One that cannot be read, or is in a newer format, is refused."""
        home = cls(os.environ.get("DEMUR_HOME") or platformdirs.user_data_dir("demur"))
        if not home.on_disk and (not home.url.startswith("s3://") or {"@", "?"} & set(home.url)):
            raise BadInput(
                "DEMUR_HOME must be a folder or s3://BUCKET/PREFIX, with the endpoint in AWS_ENDPOINT_URL "
                "and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        try:
            with suppress(ValueError, LookupError, TypeError):  # A damaged format file counts as missing.
                home.check_format(json.loads(home.read("format.json", _FIRST_READ_SECONDS) or b"")["format"])
        except CannotStore as error:
            raise BadInput(str(error)) from None
        return home

    def check_format(self, stored: int) -> None:
        if stored > FORMAT:
            raise BadInput(f"{self} holds stored format {stored}, and this demur reads up to {FORMAT}: upgrade demur.")

    def mark_format(self) -> None:
        """Call it before storing anything. Files of older formats are never rewritten: `migrations` reads them."""
        if self.read_json("format.json") != {"format": FORMAT}:
            self.write_json("format.json", {"format": FORMAT})

    def __str__(self) -> str:
        return self.url if self.on_disk else public_url(self.url)

    def __reduce__(self) -> tuple[type["Home"], tuple[str]]:
        return Home, (self.url,)

    @cached_property
    def _filesystem(self) -> Any:
        import fsspec

        if self.on_disk:
            return fsspec.filesystem("file")
        # With its own defaults, boto tries a dead endpoint for 15 s, and s3fs asks a file's size before each read.
        boto = {"retries": {"mode": "standard", "total_max_attempts": 3}}
        boto |= fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        try:
            return fsspec.filesystem("s3", use_listings_cache=False, max_concurrency=1, config_kwargs=boto)
        except ImportError:
            raise BadInput(f"DEMUR_HOME is {self}, which needs the `s3` extra: pip install '.[s3]'.") from None

    @contextmanager
    def _translate_errors(self, verb: str) -> Iterator[None]:
        """Raise any failure as CannotStore, except FileNotFoundError for a missing file."""
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # Each filesystem has errors of its own.
            if "NoSuchBucket" in str(error.__cause__):
                reason = "its bucket does not exist, so create it or correct the name"
            elif isinstance(error, FileNotFoundError) and verb != "written":
                raise
            else:
                reason = getattr(error, "strerror", None) or scrub(str(error)).rstrip(".") or "it does not answer"
                reason += "" if self.on_disk else "; check AWS_ENDPOINT_URL and the AWS credentials"
            raise CannotStore(f"DEMUR_HOME ({self}) cannot be {verb}: {reason}.") from None

    def local_folder(self, name: str) -> Path:
        """A private folder on this machine, for what cannot live in a bucket, such as Prefect's database."""
        root = Path(self.url) if self.on_disk else platformdirs.user_state_path("demur") / digest(self.url)
        with self._translate_errors("written"):
            return _make_private_folder(root / name)

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    def read(self, name: str, seconds: float | None = None) -> bytes | None:
        """None for a file that is missing. `seconds` is the timeout for a bucket."""
        with suppress(FileNotFoundError), self._translate_errors("read"):
            return bytes(self._filesystem.cat_file(self.path(name), timeout=seconds))
        return None

    def read_many(self, names: list[str]) -> list[bytes]:
        """In a bucket the reads run concurrently."""
        with self._translate_errors("read"):
            found = self._filesystem.cat_ranges([self.path(name) for name in names], None, None) if names else []
            if failures := [each for each in found if isinstance(each, Exception)]:
                raise failures[0]
        return list(found)

    def read_folder(self, folder: str, suffix: str = "") -> dict[str, bytes]:
        """The contents of a folder's files, by name in order."""
        while True:
            names = [name for name in self.sizes(folder) if name.endswith(suffix)]
            try:
                return dict(zip(names, self.read_many(names), strict=True))
            except FileNotFoundError:
                if self.sizes(folder).keys() >= set(names):  # Otherwise one was deleted meanwhile.
                    raise

    def read_json(self, name: str) -> Any:
        """None for a file that is missing or damaged."""
        try:
            return json.loads(self.read(name) or b"null")
        except ValueError:
            return None

    def open(self, name: str) -> IO[bytes]:
        """For reading parts of a file that is written only once. Raises FileNotFoundError."""
        if (data := self._cache.get(name)) is None:
            with self._translate_errors("read"):
                file: IO[bytes] = self._filesystem.open(self.path(name), "rb", cache_type="none")
                if self.on_disk or file.size > _MAX_CACHED_BYTES:  # type: ignore[attr-defined]
                    return file
                with file:
                    self._update_cache(name, data := file.read())
        return io.BytesIO(data)

    def _update_cache(self, name: str, data: bytes | None) -> None:
        """Cache a small file, or evict it. Journals reread their files, and each trip to a bucket blocks all calls."""
        with self._cache_lock:
            self._cache.pop(name, None)
            if data is not None and len(data) <= _MAX_CACHED_BYTES:
                self._cache[name] = data
            if len(self._cache) > _MAX_CACHED_FILES:
                del self._cache[next(iter(self._cache))]

    def sizes(self, folder: str) -> dict[str, int]:
        """The finished files in a folder, by name in order."""
        try:
            with self._translate_errors("read"):
                entries = self._filesystem.ls(self.path(folder), detail=True)
        except FileNotFoundError:
            # On a disk this also means that a file was deleted during the listing.
            return self.sizes(folder) if self.on_disk and os.path.isdir(self.path(folder)) else {}
        found = {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries if entry["type"] == "file"}
        return {f"{folder}/{name}": found[name] for name in sorted(found) if not name.startswith(".")}

    def all_files(self, folder: str) -> dict[str, int]:
        """The sizes of the files at any depth, with the drafts that killed writers have left."""
        with suppress(FileNotFoundError), self._translate_errors("read"):
            root = self.url.removeprefix("s3://")
            found = self._filesystem.find(self.path(folder), detail=True)
            return {path.removeprefix(f"{root}/"): entry["size"] for path, entry in found.items()}
        return {}

    def write(self, name: str, data: bytes) -> None:
        with self._translate_errors("written"):
            if self.on_disk:
                _make_private_folder((path := Path(self.path(name))).parent)
                with atomic_write(path) as file:
                    file.write(data)
            else:
                self._filesystem.pipe_file(self.path(name), data)
                self._update_cache(name, data)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def delete(self, *names: str) -> None:
        def remove(name: str) -> None:
            self._update_cache(name, None)
            with suppress(FileNotFoundError), self._translate_errors("changed"):
                self._filesystem.rm_file(self.path(name))

        with ThreadPoolExecutor(10) as pool:
            list((pool.map if len(names) > 1 else map)(remove, names))

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError), self._translate_errors("changed"):
            self._filesystem.rm(self.path(folder), recursive=True)


def _make_private_folder(folder: Path) -> Path:
    if not folder.is_dir():
        _make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
