"""What a running command has made durable, read from its journals' files."""

import json

import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem


def stored_answers(home, files=None):
    """How many replies and reviews are stored. `files` is the file system of a home that is not on the disk."""
    files = files or LocalFileSystem()
    keys = set()
    for name in files.glob(f"{home}/calls/*/*/*.parquet"):
        with files.open(name) as file:
            entries = map(json.loads, pq.read_table(file)["entry"].to_pylist())
        keys |= {entry["key"] for entry in entries if isinstance(entry["value"], dict) and "outcome" in entry["value"]}
    return len(keys)
