"""Pinned data: from DEMUR_DATA_DIR if that is set, else downloaded once and cached in the home."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from demur.benchmarks import hub
from demur.core.errors import BadInput
from demur.core.text import digest, digest_bytes
from demur.store.files.reading import read_rows
from demur.store.home import Home

_TIMEOUT_SECONDS: Final = 15


def package_file(name: str) -> Path:
    return Path(__file__).with_name("data") / name


def find_published(benchmark: str, models: Sequence[str], name: str) -> str:
    """A published model's name as the data spells it."""
    for model in models:
        if model.lower() == name.lower().removeprefix("published/"):
            return model
    raise BadInput(
        f"{benchmark} publishes no replies of {name!r}; it has {', '.join(models)}. "
        "For others, name their benchmark: do-not-answer or xstest."
    )


def _local_copy(name: str, hint: str) -> Path | None:
    """The file in DEMUR_DATA_DIR, if that is set. `hint` tells the user how to download it into that folder."""
    if not (folder := os.environ.get("DEMUR_DATA_DIR")):
        return None
    if not (path := Path(folder).expanduser() / name).is_file():
        raise BadInput(f"DEMUR_DATA_DIR ({folder}) has no {name}. In that folder, {hint}")
    return path


def _unreachable(name: str, hint: str, error: Exception) -> BadInput:
    return BadInput(
        f"Could not fetch {name} ({type(error).__name__}). Without a network, set DEMUR_DATA_DIR to a folder "
        f"that holds it. On a machine with one, and in that folder, {hint}"
    )


@dataclass(frozen=True)
class HubSplit:
    """A split of a data set on the Hugging Face Hub."""

    repo: str
    revision: str
    config: str | None
    split: str
    rows: int
    local_name: str

    @property
    def origin(self) -> str:
        config = f" of the subset {self.config}" if self.config else ""
        return f"the split {self.split}{config} of huggingface.co/datasets/{self.repo} at revision {self.revision}"

    @property
    def _download_hint(self) -> str:
        folder = f"h.snapshot_download({self.repo!r}, repo_type='dataset', revision={self.revision!r})"
        save = f"to_{'csv' if self.local_name.endswith('.csv') else 'json'}({self.local_name!r})"
        code = f"d.load_dataset({folder}, {self.config!r}, split={self.split!r}).{save}"
        return f'download it from huggingface.co with: python -c "import datasets as d, huggingface_hub as h; {code}"'

    def provenance(self) -> tuple[str, str | None, str]:
        """The source's name, its revision and a fingerprint. A local copy cannot vouch for a revision."""
        if path := _local_copy(self.local_name, self._download_hint):
            return f"DEMUR_DATA_DIR/{self.local_name}", None, digest_bytes(path.read_bytes())
        return self.repo, self.revision, digest(self.origin)

    def read(self, columns: Sequence[str]) -> list[dict[str, str]]:
        if path := _local_copy(self.local_name, self._download_hint):
            rows = self._checked([row.cells for row in read_rows(path, required=columns)], columns, str(path))
        else:
            rows = self._read_cached(Home.current(), columns)
        return [{name: "" if row[name] is None else str(row[name]) for name in columns} for row in rows]

    def _checked(self, rows: list[dict[str, Any]], columns: Sequence[str], source: str) -> list[dict[str, Any]]:
        if len(rows) != self.rows:
            raise BadInput(f"There are {len(rows):,} rows in {source}, where {self.rows:,} are expected.")
        if missing := set(columns) - rows[0].keys():
            raise BadInput(f"There is no column {min(missing)!r} in {source}.")
        return rows

    def _read_cached(self, home: Home, columns: Sequence[str]) -> list[dict[str, Any]]:
        name = f"data/{digest(self.origin)}.json"
        cached = home.read_json(name)
        intact = isinstance(cached, dict) and cached.get("digest") == digest(cached.get("rows"))
        rows = self._checked(cached["rows"] if intact else self._download(), columns, self.origin)
        if not intact:
            home.write_json(name, {"digest": digest(rows), "rows": rows})
        return rows

    def _download(self) -> list[dict[str, Any]]:
        try:
            with hub.downloaded(self.repo, hub.commit_of(self.repo, self.revision), self.config) as builder:
                return list(hub.built(builder, self.split).to_list())
        except Exception as error:  # The two libraries and their HTTP clients share no base class.
            raise _unreachable(self.local_name, self._download_hint, error) from None


@dataclass(frozen=True)
class PinnedFile:
    """A file at a URL, checked by SHA-256."""

    url: str
    sha256: str
    local_name: str

    @property
    def _download_hint(self) -> str:
        return f"download it with: curl -fL --create-dirs -o {self.local_name} {self.url}"

    def read(self) -> bytes:
        home, name = Home.current(), f"data/{self.sha256}{Path(self.local_name).suffix}"
        if path := _local_copy(self.local_name, self._download_hint):
            if not self._matches(data := path.read_bytes()):
                data = data.replace(b"\r\n", b"\n")  # Git on Windows may have changed the line ends.
        elif not self._matches(data := home.read(name) or b"") and self._matches(data := self._download()):
            home.write(name, data)
        if not self._matches(data):
            raise BadInput(f"{path or self.url} is not the pinned file: its SHA-256 should be {self.sha256}.")
        return data

    def _matches(self, data: bytes) -> bool:
        return hashlib.sha256(data).hexdigest() == self.sha256

    def _download(self) -> bytes:
        import httpx

        try:
            return httpx.get(self.url, timeout=_TIMEOUT_SECONDS, follow_redirects=True).raise_for_status().content
        except httpx.HTTPError as error:
            raise _unreachable(self.local_name, self._download_hint, error) from None
