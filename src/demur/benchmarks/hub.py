"""Data sets on the Hugging Face Hub, always at one commit."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from demur.core.config import BenchmarkConfig
from demur.core.errors import BadInput, error_chain
from demur.core.secrets import scrub
from demur.core.text import digest, shortened
from demur.store.files.limits import check_rows
from demur.store.files.writing import atomic_write
from demur.store.home import Home
from demur.store.layout import hub_prefix

_TIMEOUT_SECONDS: Final = 15
_MAX_BYTES: Final = 4 * 2**30
_COMMIT: Final = re.compile("[0-9a-f]{40}")


def commit_of(repo: str, revision: str | None) -> str:
    """With no network this fails at once, where a download would retry for half a minute."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    info = huggingface_hub.dataset_info(repo, revision=revision, timeout=_TIMEOUT_SECONDS, files_metadata=True)
    if sum(file.size or 0 for file in info.siblings or ()) > _MAX_BYTES:
        raise BadInput(f"It is larger than the limit of {_MAX_BYTES // 2**30} GiB: save the split as a file.")
    return str(info.sha)


@contextmanager
def downloaded(repo: str, commit: str, config: str | None) -> Iterator[Any]:
    """The `datasets` builder of a data set's files. demur caches the rows, so the libraries' caches are thrown away."""
    import datasets
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # Even for a folder, `datasets` would report a download to a host of its own.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        folder = huggingface_hub.snapshot_download(repo, repo_type="dataset", revision=commit, cache_dir=scratch)
        # Given the Hub's name, it would fall back on any cached revision. Given a folder, it reads the card there.
        builder = datasets.load_dataset_builder(folder, config, cache_dir=scratch)
        if builder.name == "csv" and not builder.info.features:
            # pandas would turn NA into a null and 007 into 7.
            text = {"na_filter": False, "converters": dict.fromkeys(range(10_000), str)}
            builder = datasets.load_dataset_builder(folder, config, cache_dir=scratch, **text)
        yield builder


def built(builder: Any, split: str) -> Any:
    builder.download_and_prepare()
    return builder.as_dataset(split)


def as_file(table: BenchmarkConfig) -> tuple[Path, str]:
    """A declared benchmark's rows as JSON Lines, cached in the home, and their commit."""
    assert table.hub
    try:
        pinned = table.revision if _COMMIT.fullmatch(table.revision or "") else None
        commit = pinned or commit_of(table.hub, table.revision)
        name = f"{hub_prefix(table.hub, commit)}-{digest(table.config, table.split)[:8]}.jsonl"
        path = Home.current().local_folder("data") / name
        checksum = path.with_suffix(".sha256")
        if not (path.is_file() and checksum.is_file() and checksum.read_text() == _sha256(path)):
            with downloaded(table.hub, commit_of(table.hub, commit) if pinned else commit, table.config) as builder:
                _save(built(builder, _split(builder, table.split)), path)
            with atomic_write(checksum) as file:
                file.write(_sha256(path).encode())
    except Exception as error:  # The two libraries and their HTTP clients share no base class.
        raise BadInput(f"Could not load the data set {table.hub}. {_reason(error)}") from None
    return path, commit


def _split(builder: Any, wanted: str | None) -> str:
    known = [str(name) for name in builder.config.data_files]
    if wanted in known or (wanted is None and len(known) == 1):
        return wanted or known[0]
    raise BadInput(f"Set `split` to one of {', '.join(known)}.")


def _save(rows: Any, path: Path) -> None:
    check_rows(Path("It"), len(rows))
    names = {column: kind.names for column, kind in rows.features.items() if hasattr(kind, "names")}
    with atomic_write(path) as file:
        for batch in rows.with_format("arrow").iter(1024):
            for row in batch.to_pylist():
                row |= {name: names[name][row[name]] if row[name] not in (None, -1) else None for name in names}
                line = json.dumps(row, default=lambda value: None if isinstance(value, bytes) else str(value))
                file.write(f"{line}\n".encode())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _reason(error: Exception) -> str:
    if isinstance(error, BadInput):
        return str(error)
    if any(hasattr(each, "request") or isinstance(each, ConnectionError) for each in error_chain(error)):
        return (
            f"The Hub did not give it ({type(error).__name__}): check its name and revision, and set HF_TOKEN if it is "
            "gated. Without a network, only a `revision` that is a whole commit id and was fetched before works."
        )
    message = " ".join(scrub(str(error)).partition("Example of usage")[0].split())
    return f"{type(error).__name__}: {shortened(message, 400)}"
