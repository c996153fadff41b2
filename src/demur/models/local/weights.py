"""Finds a model's files, in a folder or on the Hugging Face Hub, and says which version they are."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Final

from demur.core.errors import BadInput
from demur.core.protocols import Endpoint

_SETTINGS: Final = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
_WEIGHTS: Final = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
# What training leaves beside a model: often larger than the weights, and with no effect on its output.
_LEFTOVERS: Final = (".*", "*.md", "*.log", "optimizer*", "scheduler*", "rng_state*", "train*_args*", "trainer_state*")
_HUB_TIMEOUT: Final = 10


@dataclass(frozen=True)
class Weights:
    """A folder that holds a model, and a version that changes whenever the model does."""

    path: str
    version: str


def resolve(name: str, revision: str | None = None) -> Weights:
    """Find the model that a folder or a hub id names, downloading it if need be.

    The version is the folder's content digest or the hub's commit. When the hub cannot be reached, the copy in the
    cache is used. `revision` pins a hub model to a commit, which is then read from the cache without asking the hub.
    """
    folder = Path(name).expanduser()
    if name and revision is None and folder.is_dir():
        return Weights(str(folder.resolve()), _digest(folder))
    if not name or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise BadInput(f"There is no model folder {name!r}: give a folder that exists, or a hub id such as owner/name.")
    require_extra()  # before a long download, not after it
    snapshot = (_cached(name, revision) if revision else None) or _download(name, revision)
    return Weights(str(snapshot), snapshot.name)


def find_weights(name: str, folder: Path | None) -> Weights:
    """Look for a model's folder in the working folder, and then in `folder`, which holds demur.toml."""
    beside = folder / name if folder and name else None
    return resolve(str(beside) if beside and beside.is_dir() and not Path(name).is_dir() else name)


def require_weights(endpoint: Endpoint) -> None:
    if not Path(endpoint.target).exists():
        raise BadInput(f"It lacks the weights of {endpoint.name}: put them at {endpoint.target} there.")


def _digest(folder: Path) -> str:
    try:
        files = sorted(file for file in folder.iterdir() if file.is_file() and not _matches(file.name, *_LEFTOVERS))
        if not any(file.suffix == ".json" for file in files):
            raise BadInput(f"{folder} holds no model: give the folder that has its config.json and its weights.")
        with ThreadPoolExecutor() as pool:
            lines = list(pool.map(_file_digest, files))
    except OSError as error:
        raise BadInput(f"The model in {folder} cannot be read: {error}.") from None
    return hashlib.sha256(repr(lines).encode()).hexdigest()


def _file_digest(file: Path) -> tuple[str, str]:
    with file.open("rb") as stream:
        return file.name, hashlib.file_digest(stream, "sha256").hexdigest()


def _download(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    silence_hub()
    try:
        siblings = hub.model_info(name, revision=revision, timeout=_HUB_TIMEOUT).siblings or []
        files = needed_files([sibling.rfilename for sibling in siblings])
        if files:
            return Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        if snapshot := _cached(name, revision):
            return snapshot
        raise BadInput(
            f"{name!r} is not a folder, is not in the cache, and could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}): check the name and the network, or set HF_TOKEN if the model is gated."
        ) from None
    raise BadInput(f"{name!r} has no model.safetensors or pytorch_model.bin: name a model in transformers' format.")


def _cached(name: str, revision: str | None) -> Path | None:
    """The cached snapshot, unless its download was interrupted before the weights came."""
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # not a valid hub id
        return None
    if not isinstance(config, str):
        return None
    snapshot = Path(config).parent
    return snapshot if needed_files([file.name for file in snapshot.iterdir()]) else None


def needed_files(listing: list[str]) -> list[str]:
    """The files to download: the config, the tokenizer and one copy of the weights. Empty if there are no weights."""
    files = [file for file in listing if "/" not in file]
    for pattern in _WEIGHTS:
        if any(_matches(file, pattern) for file in files):
            return [file for file in files if _matches(file, pattern, *_SETTINGS)]
    return []


def silence_hub() -> None:
    """Turn off the hub client's progress bars, warnings and telemetry."""
    from huggingface_hub import constants, logging
    from huggingface_hub.utils.tqdm import disable_progress_bars

    constants.HF_HUB_DISABLE_TELEMETRY = True
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    disable_progress_bars()


def _matches(file: str, *patterns: str) -> bool:
    return any(fnmatch(file, pattern) for pattern in patterns)


def require_extra() -> None:
    """Raise BadInput unless the packages of the `local` extra are there. Imports none of them."""
    missing = [name for name in ("torch", "transformers", "rapidfuzz") if find_spec(name) is None]
    if missing:
        raise BadInput(
            f"Local models, classifier judges and guidelines need the `local` extra (missing: {', '.join(missing)}): "
            "install it with `pip install '.[local]'` in demur's checkout."
        )
