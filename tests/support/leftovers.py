"""Searching all that a home stores."""

import io

import pyarrow.parquet as pq

from demur.store.home import Home


def files_with(text):
    """The stored files that hold the text, with Parquet unpacked."""
    home, found = Home.current(), []
    for name in home.all_files(""):
        data = home.read(name) or b""
        if data.startswith(b"PAR1"):
            data = str(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
        if text.encode() in data:
            found.append(name)
    return found
